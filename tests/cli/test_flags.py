import pytest

from ccbm.cli.flags import build_language_model
from tests.support.commands import cc


def test_photos_are_shown_only_when_asked_for(chat):
    flags = ("m", chat.url, None, None, False, None, None)
    assert not build_language_model(*flags).show_photos
    assert build_language_model(*flags, show_photos=True).show_photos


@pytest.mark.parametrize("command", ["run", "bench"])
def test_showing_photos_needs_a_language_model(command, tmp_path):
    result = cc(command, tmp_path, "--show-photos", "--project", tmp_path / "project")
    assert result.status == 2
    assert "--show-photos is for a language model" in result.err
