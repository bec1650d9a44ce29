import pytest

from ccbm.conceptbank.sources.file import read_concepts_file, select_classes
from ccbm.errors import CcbmError

EXPECTED = {"Crème": ["round, flat", "golden top"], "no": ["007 label"]}
FILES = {
    "a.json": '{"Crème": ["round, flat"], "no": ["007 label"], "Crème": ["golden top"]}',
    "a.yaml": "Crème:\n  - round, flat\n  - golden top\nno: [007 label]\n",
    "a.csv": 'class,concept\nCrème,"round, flat"\nCrème,golden top\nno,007 label\n',
    "b.csv": "My list\n\nConcept;Class;Note\nround, flat;Crème;x\n\ngolden top;Crème;\n007 label;no\n",
    "a.tsv": "Crème\tround, flat\nCrème\tgolden top\nno\t007 label\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_concepts(tmp_path, name, encoding):
    (tmp_path / name).write_text(FILES[name], encoding=encoding, newline="\r\n")
    assert read_concepts_file(tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "```\n# mine\n- \x1b[32m3 dots\x1b[0m\n\n2. long, thin\n• 3 dots\n"),
        ("a.json", '["3 dots", "long, thin"]'),
        ("a.csv", 'concept\n3 dots\n"long, thin"\n'),
    ],
)
def test_plain_lists(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_concepts_file(tmp_path / name) == ["3 dots", "long, thin"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"a": [', "cannot be parsed"),
        ("a.json", '{"a": "red"}', "'a' must be a list"),
        ("a.json", "{}", "no concepts"),
        ("a.txt", "", "no concepts"),
        ("a.csv", "class\nlemon\n", "none of concepts"),
        ("a.csv", "class,concept\na,red\na,long, thin\n", "line 3"),
        ("a.csv", "class,concept\n,red\n", "has no class"),
    ],
)
def test_bad_files_name_the_fault(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(CcbmError, match=message):
        read_concepts_file(tmp_path / name)


def test_classes_match_by_name_and_others_are_passed_over(tmp_path):
    content = {"red apple.": ["red"], "pear": ["green"]}
    assert select_classes(content, ["Red_Apple", "kiwi"], tmp_path) == {"Red_Apple": ["red"], "kiwi": []}
    with pytest.raises(CcbmError, match="Did you mean 'pear'"):
        select_classes(content, ["pears"], tmp_path)
