import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ccbm import CcbmError
from ccbm.conceptbank.sources.file import read_concepts_file, select_classes
from ccbm.core.names import NameIndex
from tests.support.damage import NAMES, assert_read_or_refused, jumbled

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


CITRUS = {"Lemon": ["yellow peel", "pointed ends"], "Kiwi": ["fuzzy skin"]}


@pytest.mark.parametrize(
    "text",
    [
        "Lemon,Kiwi\nyellow peel,fuzzy skin\npointed ends",
        "Fruit; by me\n\n;Lemon;Kiwi\n0;yellow peel;fuzzy skin\n1;pointed ends;",
        "Lemon,yellow peel,pointed ends\nKiwi,fuzzy skin",
        "Class,Concept 1,Concept 2\nLemon,yellow peel,pointed ends\nKiwi,fuzzy skin",
        "yellow peel,Lemon\npointed ends,Lemon\nfuzzy skin,Kiwi",
        "My concepts\nLemon,yellow peel\nKiwi,fuzzy skin\nLemon,pointed ends",
        "class,concept,answer\nLemon,yellow peel,\nKiwi,fuzzy skin,Yes\nLemon,pointed ends,",
    ],
)
def test_the_known_classes_tell_which_way_a_table_runs(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert read_concepts_file(tmp_path / "a.csv", CITRUS) == CITRUS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Lemon,Plum\nyellow peel,dark skin", "its first row or its first column"),
        ("Lemon,Kiwi\nyellow peel,fuzzy, brown skin", "line 2: the concept 'brown skin' has no class"),
        ("Lemon,round\nLemon,long, thin\nKiwi,fuzzy", "line 2: 3 cells"),
        ("class,round,fuzzy\nLemon,1,0", "line 2: '1' is an answer.*cc concepts teach"),
        ("class,concept,answer\nLemon,round,yes\nLemon,fuzzy,no", "line 3: 'no' is an answer"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(CcbmError, match=message):
        read_concepts_file(tmp_path / "a.csv", CITRUS)


def test_a_repeated_key_loses_nothing(tmp_path):
    (tmp_path / "a.yaml").write_text("Lemon:\n  - yellow peel\nKiwi: [fuzzy skin]\nLemon: [pointed ends]\nLemon:\n")
    assert read_concepts_file(tmp_path / "a.yaml") == CITRUS


def test_classes_may_share_a_list_or_a_phrase_by_an_alias(tmp_path):
    (path := tmp_path / "a.yaml").write_text("Lemon: &citrus [&peel peel]\nLime: *citrus\nLime: [green]\nKiwi: [*peel]")
    assert read_concepts_file(path) == {"Lemon": ["peel"], "Lime": ["peel", "green"], "Kiwi": ["peel"]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("concepts")


PHRASES = st.lists(NAMES, min_size=1, max_size=3, unique=True)
WRITERS = [
    (".json", json.dumps),
    (".JSON", lambda content: json.dumps(content, indent="\t", ensure_ascii=False)),
    (".yaml", yaml.safe_dump),
    (".yml", lambda content: "# Mine\n---\n" + yaml.safe_dump(content, default_flow_style=True, allow_unicode=True)),
]


@given(
    PHRASES | st.dictionaries(NAMES, PHRASES, min_size=1, max_size=3),
    st.sampled_from(WRITERS),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_concepts_come_back_as_they_were_written(root, content, writer, encoding, end):
    (path := root / f"a{writer[0]}").write_text(writer[1](content), encoding, newline=end)
    assert read_concepts_file(path) == content


@given(jumbled("&a ", "*a", "&b ", "*b", "- ", ": ", "? ", "<<", "!!set ", "---\n", "\n", "  ", *"[]{},x|'"))
def test_any_yaml_is_read_or_refused(root, content):
    (path := root / "a.yaml").write_bytes(content)
    assert_read_or_refused(read_concepts_file, path)


def select(keys, classes, others=()):
    spellings = NameIndex((name, name) for name in [*classes, *others])
    return select_classes({key: [key] for key in keys}, classes, spellings, "a.json")


def test_keys_match_in_any_spelling_and_by_plain_names():
    classes = ["Red_Apple", "001.Grey_Heron", "SaltMarsh", "mute swan", "Q", "q"]
    keys = ["red apple.", "Grey Heron", "salt marsh", "002.Mute_Swan", "Q", "q"]
    assert select([*keys, "pear"], classes, ["Pear"]) == ({c: [key] for c, key in zip(classes, keys, strict=True)}, [])


def test_each_key_without_a_class_is_named_with_the_nearest_and_likely_slips_come_first():
    keys = [*(f"plum {number}" for number in range(30)), "Lemmon", "Kiwi", "kiwi", "002.Crane"]
    selected, (unmatched, lacking, joined) = select(keys, ["Lemon", "Kiwi", "001.Crane"], ["Plum"])
    assert selected == {"Lemon": [], "Kiwi": ["Kiwi", "kiwi"], "001.Crane": []}
    assert "'Lemmon' (nearest: Lemon), '002.Crane' (nearest: 001.Crane), 'plum 0' (nearest: Plum)" in unmatched
    assert "no concepts for Lemon, 001.Crane" in lacking
    assert "'Kiwi' and 'kiwi' for Kiwi" in joined


def test_a_file_for_none_of_the_classes_is_refused():
    with pytest.raises(CcbmError, match="Did you mean 'pear'"):
        select(["pear"], ["pears"])
