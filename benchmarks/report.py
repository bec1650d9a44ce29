"""How long a report of 50,000 images takes to open and to filter in Chromium, beside one of 500.

    python benchmarks/report.py MODEL.onnx PHOTOS [--images 50000]

The photos are explained once, and their results, thumbnails and maps repeated.
"""

import argparse
import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path

from measuring import in_turns
from playwright.sync_api import Page, sync_playwright

from ccbm.serve.inference import BatchPredictor
from ccbm.serve.maps import ConceptMaps
from ccbm.serve.model import ExportedModel
from ccbm.serve.reasoning import Reasoner
from ccbm.serve.reports import write_report


def open_and_filter(page: Page, path: Path) -> dict[str, float]:
    def opened() -> None:
        page.goto(path.as_uri())
        page.wait_for_selector("article img")

    return in_turns({"open": opened, "filter": lambda: page.select_option("#label", index=1)}, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=50_000)
    options = parser.parse_args()
    model = ExportedModel(options.model)
    reasoner = Reasoner(model.metadata, 5, None, False, ConceptMaps(model))
    cases = list(BatchPredictor(model, reasoner, True).cases([options.photos]))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        rules = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=rules).new_page()
        for count in (500, options.images):
            path = Path(folder, f"{count}.html")
            write_report(islice(cycle(cases), count), model, path, "benchmark", 5)
            times = ", ".join(f"{taken:.2f} s to {what}" for what, taken in open_and_filter(page, path).items())
            print(f"{count} images: {path.stat().st_size / 1e6:.1f} MB, {times}")


if __name__ == "__main__":
    main()
