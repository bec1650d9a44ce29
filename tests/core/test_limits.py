import json
import re
import tomllib
from pathlib import Path

import pytest

from ccbm.core import limits
from ccbm.errors import CcbmError

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"


def test_the_manual_s_table_and_the_source_agree():
    rows = re.findall(r"(?m)^\| (\d[^|]*) \| ([^|]*) \|", PAGE.read_text())
    in_source = [str(limit) for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert [f"{most} {what}".replace("`", "") for most, what in rows] == in_source


def test_a_limit_itself_is_allowed():
    limits.EPOCHS.check(100_000, "--epochs")
    with pytest.raises(CcbmError, match=r"^--epochs is past a limit: at most 100,000 epochs, not 100,001\. Give"):
        limits.EPOCHS.check(100_001, "--epochs")
    with pytest.raises(CcbmError, match="at most 500 MB in an image, not 501 MB"):
        limits.IMAGE_FILE.check(500 * limits.MB + 1, "a.png")


@pytest.mark.parametrize("amount", [float("nan"), float("inf"), 10**400, 10**5000], ids=["nan", "inf", "e400", "e5000"])
def test_any_number_gives_a_short_message(amount):
    with pytest.raises(CcbmError, match=r"^.{50,200}$"):
        limits.TIMEOUT.check(amount, "--timeout")


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-16"])
def test_json_may_be_nested_up_to_the_limit_however_wide_it_is(encoding):
    def parse(text):
        return limits.parse_nested(text.encode(encoding) if encoding else text, "a.json")

    deepest = '[{"a":' * 50 + "1" + "}]" * 50
    assert parse(deepest) == json.loads(deepest)
    assert parse(json.dumps([[]] * 500)) == [[]] * 500
    with pytest.raises(CcbmError, match="at most 100 levels"):
        parse(f"[{deepest}]")


def test_toml_is_too_deep_without_any_bracket():
    with pytest.raises(CcbmError, match="at most 100 levels"):
        limits.parse_nested("a." * 100 + "a = 1", "a.toml", tomllib.loads)
