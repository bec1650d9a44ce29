import re
import shutil

from tests.support.commands import cc, cc_json
from tests.support.photos import write_photos


def test_the_report_stands_alone_and_puts_mistakes_first(trained, tmp_path):
    photos = write_photos(tmp_path / "photos", ["fern", "sun"], count=2)
    shutil.move(photos / "fern" / "0.png", photos / "sun" / "<b onload=x>.png")
    (photos / "sun" / "empty.png").touch()
    counts = cc_json("report", trained.path / "model.onnx", photos, "-o", tmp_path / "report.html", "--top", 2)
    assert [counts[name] for name in ("images", "labelled", "correct", "skipped")] == [4, 4, 3, 1]
    page = (tmp_path / "report.html").read_text()
    cards = page.split("<article")[1:]
    assert "Should be sun" in cards[0]
    assert [(card.count("data:image/jpeg"), card.count('class="bar')) for card in cards] == [(1, 2)] * 4
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "&lt;b onload=x&gt;" in page
    assert "empty.png: the file is empty" in page


def test_bars_are_as_long_as_their_contributions(trained):
    bars = re.findall(
        r'width:([\d.]+)%"></div></td><td class="value">([+-][\d.]+)', (trained.path / "report.html").read_text()
    )
    widths, values = ([abs(float(bar[column])) for bar in bars] for column in (0, 1))
    scale = max(widths) / max(values)
    assert max(abs(width - scale * value) for width, value in zip(widths, values, strict=True)) < 0.5


def test_no_usable_image_writes_no_report(trained, tmp_path):
    (tmp_path / "empty.png").touch()
    result = cc("report", trained.path / "model.onnx", tmp_path, "-o", tmp_path / "report.html")
    assert (result.status, (tmp_path / "report.html").exists()) == (2, False)
