from pathlib import Path

import pytest

from ccbm import CcbmError
from ccbm.data.documents import load_json_or_yaml
from ccbm.data.text_files import read_json_lines


@pytest.mark.parametrize(
    ("form", "text"), [("yaml", "Lemon:\n  - yellow peel"), ("json", '{"Lemon": ["yellow peel"]}')]
)
def test_a_document_may_keep_the_fences_of_a_chat(form, text):
    assert load_json_or_yaml(f"```{form}\n{text}\n```\n", Path(f"a.{form}")) == {"Lemon": ["yellow peel"]}


def test_json_lines_may_keep_the_fences_of_a_chat_and_keep_their_numbers():
    assert list(read_json_lines('```jsonl\n{"a": 1}\n```', Path("a.jsonl"))) == [(2, {"a": 1})]


def test_an_array_over_several_lines_is_refused_with_the_form_that_is_wanted():
    with pytest.raises(CcbmError, match=r"line 1 is not JSON.*one whole object on each line"):
        list(read_json_lines('[\n{"a": 1}\n]', Path("a.jsonl")))
