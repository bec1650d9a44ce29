from pathlib import Path

import pytest
import tomli_w
from hypothesis import example, given
from hypothesis import strategies as st

from ccbm.errors import CcbmError
from ccbm.settings import Settings, read_settings, write_settings
from tests.support.damage import NAMES, assert_read_or_refused, damaged, jumbled

DEFAULTS = tomli_w.dumps(Settings().model_dump(exclude_none=True))
NUMBERS = [
    (section, name)
    for section, values in Settings().model_dump().items()
    if isinstance(values, dict)
    for name, value in values.items()
    if not isinstance(value, str | bool)
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("settings") / "ccbm.toml"


@pytest.mark.parametrize("value", [10**30, -(10**30), "inf", "nan", "0x" + "f" * 9000], ids=lambda own: str(own)[:4])
def test_every_number_has_a_limit(path, value):
    assert len(NUMBERS) > 30
    for section, name in NUMBERS:
        path.write_text(f"[{section}]\n{name} = {value}")
        with pytest.raises(CcbmError, match=rf"ccbm\.toml: {section}\.{name} .{{10,200}}$"):
            read_settings(path)


def test_the_release_s_files_open_even_with_numbers_that_mean_no_limit(path):
    released = sorted((Path(__file__).parent / "fixtures" / "format-1").rglob("ccbm.toml"))
    assert released
    for file in released:
        text = file.read_text().replace("seed = 0", "seed = 20261229040841")
        path.write_text(text.replace("examples_per_task = 150", "examples_per_task = 999999999"))
        assert (read_settings(path).format_version, read_settings(path).learning.seed) == (1, 20261229040841)


@given(NAMES, st.integers(0, 2**63 - 1), st.floats(0, 1e15), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_settings_come_back_as_they_were_written(path, encoder, seed, pull, encoding):
    settings = Settings(encoder=encoder, learning={"seed": seed}, cc_cbm={"pull": pull})
    write_settings(path, settings)
    assert read_settings(path) == settings
    path.write_text(f"# As Notepad saves it\n{path.read_text('utf-8')}", encoding, newline="\r\n")
    assert read_settings(path) == settings


@given(damaged(DEFAULTS.encode()) | jumbled(*'[]{}=."\n1', "learning", "seed", "encoder", "format_version"))
@example(b"encoder = " + b"9" * 5000)
@example(b"encoder = 0x" + b"f" * 9000)
@example(b"format_version = 0x" + b"f" * 9000)
def test_any_bytes_are_settings_or_refused(path, content):
    path.write_bytes(content)
    assert_read_or_refused(read_settings, path)
