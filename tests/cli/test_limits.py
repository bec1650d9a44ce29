"""Past a limit, a command exits with 2 and names it, in 3 GB. What users really bring is within all of them."""

import json
import shutil

import numpy as np
import pyarrow
import pytest
from PIL import Image

import ccbm
from ccbm.conceptbank.answers.file import read_answers_file
from ccbm.conceptbank.sources.file import read_concepts_file
from ccbm.core import limits
from ccbm.core.limits import GB, MB
from ccbm.data.lists import read_list_rows
from ccbm.data.parquet import row_bytes, row_labels
from ccbm.data.reading import read_dataset
from tests.support import oversized
from tests.support.commands import cc
from tests.support.oversized import alias_tree, class_labels, lines, nested, npz, repeated, rows, sparse, table, text
from tests.support.photos import png, snapshot

ADD, BUILD, TEACH = "tasks add {}", "concepts build --from {}", "concepts teach {}"
BENCH = "bench {} --tasks 1 --settings {}"
ANSWERS = "class,concept,answer\n"
WIDE = ",".join(f"c{number}" for number in range(1000))


def case(command, name, limit, write, *, slow=False):
    marks = [pytest.mark.slow] if slow else []
    return pytest.param(
        command, name, limit, write, id=f"{command.split()[1].strip('{}') or 'bench'}-{name}", marks=marks
    )


def million():
    return list(map(hex, range(10**6)))


def alias_chain():
    return "- &a0 [x]\n" + "".join(f"- &a{level + 1} [*a{level}]\n" for level in range(1200))


def arrays(**changes):
    return lambda path: np.savez(path, **oversized.GOOD_ARRAYS | changes)


def different_labels():
    return {"image": repeated(b"x", 100_001), "label": np.arange(100_001).astype(str)}


def huge_cell():
    return {"image": [bytes(600 * MB)], "label": ["Lemon"]}


def shards(path):
    for number in range(3):
        table(rows(2_000_000))(path / f"train-{number}.parquet")


def deep_column():
    kind = pyarrow.int8()
    for _ in range(300):
        kind = pyarrow.struct({"a": kind})
    return {"image": [b"x"], "label": ["Lemon"], "more": pyarrow.nulls(1, kind)}


def shared_prefixes():
    """Cells that the file stores as differences from each other."""
    cells = pyarrow.array([bytes(MB)] * 100)
    return {"image": pyarrow.chunked_array([cells] * 30), "label": repeated("Lemon", 3000)}


WIDE_OBJECT = json.dumps(dict.fromkeys(["class", *WIDE.split(",")], 1))
FOUR_GB = {"embeddings": ("<f4", (10**6, 1024)), "labels": ("<i8", (10**6,))}
DELTA = {"use_dictionary": False, "column_encoding": {"image": "DELTA_BYTE_ARRAY"}, "write_statistics": False}
FILES = [
    # Nesting, both past what a parser can take and only past the limit.
    case(BUILD, "deep.json", limits.NESTING, text(lambda: nested(100_000))),
    case(BUILD, "101.json", limits.NESTING, text(lambda: nested(101))),
    case(BUILD, "deep.yaml", limits.NESTING, text(lambda: nested(100_000))),
    case(BUILD, "dashes.yaml", limits.NESTING, text(lambda: "- " * 100_000 + "x")),
    case(BUILD, "chain.yaml", limits.NESTING, text(alias_chain)),
    case(TEACH, "deep.json", limits.NESTING, text(lambda: nested(5000, '[{"class":', "}]"))),
    case(TEACH, "deep.jsonl", limits.NESTING, text(lambda: f'{{"class": "Lemon", "round": {nested(900)}}}')),
    case(ADD, "deep.jsonl", limits.NESTING, text(lambda: nested(100_000))),
    case(BENCH, "deep.toml", limits.NESTING, text(lambda: f"encoder = {nested(5000)}")),
    case(BENCH, "dotted.toml", limits.NESTING, text(lambda: "encoder" + ".a" * 1500 + " = 1")),
    case(BENCH, "most-dots.toml", limits.NESTING, text(lambda: "a" + ".a" * 9990 + " = 1"), slow=True),
    case(ADD, "deep.parquet", limits.NESTING, table(rows(1), features=lambda: nested(100_000))),
    # Aliases.
    case(BUILD, "aliases.yaml", limits.YAML_VALUES, text(lambda: alias_tree(12))),
    case(TEACH, "aliases.yaml", limits.YAML_VALUES, text(lambda: alias_tree(12))),
    case(BUILD, "long-alias.yaml", limits.CONCEPTS_FILE, text(lambda: alias_tree(5, "x" * 100_000))),
    # Sizes.
    case(ADD, "4gb.csv", limits.LIST_FILE, sparse(4 * GB, b"path,label\n")),
    case(ADD, "4gb.jsonl", limits.LIST_FILE, sparse(4 * GB)),
    case(BUILD, "4gb.txt", limits.CONCEPTS_FILE, sparse(4 * GB)),
    case(TEACH, "4gb.csv", limits.CONCEPTS_FILE, sparse(4 * GB)),
    case(BENCH, "4gb.toml", limits.SETTINGS_FILE, sparse(4 * GB)),
    case(ADD, "footer.parquet", limits.PARQUET_FOOTER, sparse(4 * GB, b"PAR1", b"\0\0\0\xe0PAR1")),
    # Lengths.
    case(BUILD, "20mb.txt", limits.PHRASE, text(lambda: "x" * 20 * MB)),
    case(BUILD, "accents.txt", limits.PHRASE, text(lambda: "a" + "\u0301\u0316" * MB)),  # Quadratic to normalise.
    case(BUILD, "phrase.json", limits.PHRASE, text(lambda: json.dumps({"Lemon": ["x" * 1001]}))),
    case(BUILD, "phrase.yaml", limits.PHRASE, text(lambda: "Lemon: [" + "x" * 1001 + "]")),
    case(BUILD, "phrase.csv", limits.PHRASE, text(lambda: "concept\n" + "x" * 1001)),
    case(BUILD, "20mb.csv", limits.LINE, text(lambda: "class,concept\nLemon," + "x" * 20 * MB)),
    case(BUILD, "class.csv", limits.CLASS_NAME, text(lambda: "class,concept\n" + "x" * 501 + ",round")),
    case(TEACH, "phrase.csv", limits.PHRASE, text(lambda: f"{ANSWERS}Lemon,{'x' * 1001},yes")),
    case(TEACH, "heading.csv", limits.PHRASE, text(lambda: f"class,{'x' * 1001}\nLemon,yes")),
    case(TEACH, "answer.jsonl", limits.PHRASE, text(lambda: json.dumps({"class": "Lemon", "round": "9" * 1001}))),
    case(TEACH, "class.csv", limits.CLASS_NAME, text(lambda: f"{ANSWERS}{'x' * 501},round,yes")),
    case(ADD, "commas.csv", limits.LINE, text(lambda: "," * 6 * MB)),
    case(ADD, "open-quote.csv", limits.CELL, text(lambda: 'path,label\n"' + "a.jpg,Lemon\n" * 20_000)),
    case(ADD, "class.csv", limits.CLASS_NAME, text(lambda: "path,label\na.jpg," + "x" * 501)),
    case(ADD, "path.csv", limits.PATH, text(lambda: "path,label\n" + "x/" * 5000 + ",Lemon")),
    case(ADD, "class.npz", limits.CLASS_NAME, arrays(classes=["a", "x" * 501])),
    case(ADD, "class.parquet", limits.CLASS_NAME, table(rows(100_000, label="x" * MB))),
    case(ADD, "class-label.parquet", limits.CLASS_NAME, class_labels(lambda: ["x" * 501])),
    # Counts.
    case(BUILD, "million.txt", limits.CONCEPTS, text(lambda: "\n".join(million()))),
    case(BUILD, "million.json", limits.CONCEPTS, text(lambda: json.dumps({"Lemon": million()})), slow=True),
    case(BUILD, "million.yaml", limits.YAML_VALUES, lines("", "- shape #\n", 10**6), slow=True),
    case(BUILD, "million.csv", limits.CONCEPTS, lines("class,concept\n", "Lemon,shape #\n", 10**6), slow=True),
    case(BUILD, "classes.csv", limits.CLASSES, lines("class,concept\n", "c#,round\n", 100_001), slow=True),
    case(TEACH, "million.csv", limits.CONCEPTS, lines(ANSWERS, "Lemon,shape #,no\n", 10**6), slow=True),
    case(TEACH, "classes.csv", limits.CLASSES, lines(ANSWERS, "c#,round,no\n", 100_001), slow=True),
    case(TEACH, "wide.csv", limits.ANSWERS, lines(f"class,{WIDE}\n", "c#" + ",1" * 1000 + "\n", 2001)),
    case(TEACH, "long.csv", limits.ANSWERS, lines(ANSWERS, "Lemon,round,no\n", 2_000_001), slow=True),
    case(TEACH, "wide.jsonl", limits.ANSWERS, lines("", f"{WIDE_OBJECT}\n", 2001), slow=True),
    case(ADD, "rows.csv", limits.ROWS, text(lambda: "a.jpg,b\n" * 5_000_001)),
    case(ADD, "emoji.csv", limits.ROWS, text(lambda: "\U0001f34b" + "a.jpg,b\r\n" * 55_000_000), slow=True),
    case(ADD, "classes.csv", limits.CLASSES, lines("path,label\n", "a.jpg,#\n", 100_001), slow=True),
    case(ADD, "class-labels.parquet", limits.CLASSES, class_labels(lambda: list(range(100_001)))),
    case(ADD, "classes.parquet", limits.CLASSES, table(different_labels)),
    # Small files that unpack to too much.
    case(ADD, "60-million.parquet", limits.ROWS, table(rows(10**6), groups=60), slow=True),
    case(ADD, "6-million.parquet", limits.ROWS, table(rows(10**6), groups=6)),
    case(ADD, "shards", limits.ROWS, shards),
    case(ADD, "groups.parquet", limits.PARQUET_BOMB, table(rows(150, bytes(MB)), groups=100), slow=True),
    case(ADD, "group.parquet", limits.ROW_GROUP, table(rows(10**6, bytes(MB))), slow=True),
    case(ADD, "delta.parquet", limits.ROW_GROUP, table(shared_prefixes, **DELTA), slow=True),
    case(ADD, "cell.parquet", limits.IMAGE_FILE, table(huge_cell), slow=True),
    case(ADD, "terabytes.npz", limits.ARRAYS, npz(embeddings=("<f4", (10**9, 768)))),
    case(ADD, "claims.npz", limits.NPZ_BOMB, npz(**FOUR_GB)),
    case(ADD, "bomb.npz", limits.NPZ_BOMB, npz(True, **FOUR_GB), slow=True),
    case(ADD, "rows.npz", limits.ROWS, npz(True, labels=("|i1", (6 * 10**6,)))),
    case(ADD, "empty-names.npz", limits.CLASSES, npz(classes=("<U0", (10**12,)))),
    case(ADD, "wide.npz", limits.DIMENSIONS, npz(True, embeddings=("<f2", (2, 10**6)))),
]


@pytest.fixture(scope="module")
def capped():
    with oversized.capped_command_line() as run:
        yield run


@pytest.fixture(scope="module")
def added(tmp_path_factory):
    """A project with one task of embeddings. Its encoder does not exist, so a refusal must come before any work."""
    root = tmp_path_factory.mktemp("added")
    np.savez(root / "data.npz", **oversized.GOOD_ARRAYS)
    ccbm.Project.create(root, encoder="model").add_task(root / "data.npz")
    return root


def assert_refused(result, limit, place):
    assert result.status == 2, result.err
    assert f"at most {limit}" in result.err
    assert place in result.err
    assert len(result.err) < 1000


@pytest.mark.parametrize(("command", "name", "limit", "write"), FILES)
def test_a_file_past_a_limit_is_refused_by_that_limit(capped, added, tmp_path, command, name, limit, write):
    before = snapshot(added)
    write(path := tmp_path / name)
    result = capped(*[path if word == "{}" else word for word in command.split()], "--project", added)
    shutil.rmtree(tmp_path)
    assert_refused(result, limit, name)
    assert snapshot(added) == before


@pytest.mark.parametrize(
    ("name", "limit", "write"),
    [
        ("ccbm.toml", limits.LEARNING_SEED, text(lambda: f"[learning]\nseed = {10**30}")),
        ("ccbm.toml", limits.EPOCHS, text(lambda: f"[cc_cbm]\nepochs = {10**12}")),
        ("ccbm.toml", limits.NESTING, text(lambda: f"encoder = {nested(5000)}")),
        ("task.json", limits.NESTING, text(lambda: nested(100_000))),
        ("task.json", limits.RECORD_FILE, sparse(4 * GB)),
    ],
)
def test_a_project_s_own_file_past_a_limit_is_refused(capped, added, tmp_path, name, limit, write):
    write(next(shutil.copytree(added, tmp_path / "copy").rglob(name)))
    assert_refused(capped("status", "--project", tmp_path / "copy"), limit, name)


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        (f"tasks add {{}} --seed {10**30}", limits.ORDER_SEED),
        (f"bench {{}} --tasks 1 --seeds 1 {10**30}", limits.ORDER_SEED),
        ("bench {} --tasks 1 --seeds " + " ".join(map(str, range(1001))), limits.SEEDS),
        ("bench {} --tasks 1 --jobs 1000", limits.JOBS),
        (f"bench {{}} --tasks 1 --epochs {10**12}", limits.EPOCHS),
        ("bench {} --tasks 1 --image-size 100000", limits.IMAGE_SIDE),
        (f"bench {{}} --tasks 1 --concepts-per-class {10**30}", limits.CUT_OFF),
        (f"controller train --epochs {10**12}", limits.EPOCHS),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_flag_past_a_limit_is_refused(added, tmp_path, line, limit):
    arrays(classes=["Kiwi", "Plum"])(data := tmp_path / "new.npz")
    assert_refused(cc(*[data if word == "{}" else word for word in line.split()], "--project", added), limit, "")


def test_an_image_past_a_limit_is_skipped_by_name(capped, added, tmp_path):
    (photos := tmp_path / "photos" / "Sun").mkdir(parents=True)
    (photos / "0.png").write_bytes(png("sun"))
    sparse(4 * GB, png("sun"))(photos / "huge.png")
    Image.new("1", (9000, 9000)).save(photos / "wide.png")
    project = shutil.copytree(added, tmp_path / "copy")
    strict, lenient = (
        capped("tasks", "add", photos.parent, "--project", project, *more) for more in (["--strict"], [])
    )
    assert (strict.status, lenient.status) == (2, 0)
    assert f"huge.png: is past the limit of {limits.IMAGE_FILE}" in strict.err
    assert f"{limits.PIXELS.most:,} pixels" in lenient.err


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("short.npz", npz(embeddings=("<f4", (2, 10_000))), "claims to be (2, 10000) float32, but holds less"),
        ("names.npz", npz(encoder=("<U0", (10**12,))), "encoder must be one name"),
        ("schema.parquet", table(deep_column), "cannot be read as Parquet"),
    ],
)
def test_a_header_that_cannot_be_true_is_refused(capped, added, tmp_path, name, write, message):
    write(tmp_path / name)
    result = capped("tasks", "add", tmp_path / name, "--project", added)
    assert (result.status, message in result.err) == (2, True), result.err


def test_the_shared_data_is_within_the_limits(shared):
    for name in ("cifar100/concepts-lg-cbm.json", "cifar100/concepts-gpt3.json", "grocery/concepts.json"):
        assert read_concepts_file(shared / name).keys() == json.loads((shared / name).read_text()).keys()
    assert len(read_dataset(shared / "grocery" / "train.npz", []).examples) == 2640


@pytest.mark.slow
def test_a_million_embeddings_of_20_000_classes_are_read(tmp_path):
    embeddings = np.random.default_rng(0).random((10**6, 64), np.float32).astype(np.float16).repeat(12, axis=1)
    arrays = {"embeddings": embeddings, "labels": np.arange(10**6) % 20_000, "classes": np.arange(20_000).astype(str)}
    np.savez(tmp_path / "a.npz", **arrays, encoder="model")
    dataset = read_dataset(tmp_path / "a.npz", ["model"])
    (tmp_path / "a.npz").unlink()
    assert (len(dataset.examples), len(dataset.classes)) == (10**6, 20_000)


@pytest.mark.slow
def test_a_list_and_a_parquet_file_of_imagenet_s_size_are_read(tmp_path):
    count, names = 1_281_167, np.array([f"species {number}" for number in range(20_000)])
    labels = names[np.arange(count) % len(names)].tolist()
    (tmp_path / "a.jpg").touch()
    (tmp_path / "a.csv").write_text("path,label,note\n" + "".join(f"a.jpg,{label},{'x' * 99}\n" for label in labels))
    assert [label for _, label in read_list_rows(tmp_path / "a.csv", "train")] == labels
    for name, column in (("text", pyarrow.array(labels)), ("categories", pyarrow.array(labels).dictionary_encode())):
        content = pyarrow.table({"image": [b"x"] * (count - 1) + [png("sun")], "label": column})
        pyarrow.parquet.write_table(content, path := tmp_path / f"{name}.parquet")
        assert (row_labels(path), row_bytes(path, count - 1)) == (labels, png("sun"))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".json", ".yaml"])
def test_100_000_sentences_for_5_000_classes_are_read(tmp_path, suffix):
    sentence = "A photo of it shows a long, slender body with many small scales, as in picture"
    content = {f"class {name}": [f"{sentence} {name}.{number}" for number in range(20)] for name in range(5000)}
    (path := tmp_path / f"a{suffix}").write_text(json.dumps(content, indent=1))
    assert read_concepts_file(path) == content
    assert len(read_answers_file(path)) == 100_000


def test_a_table_whose_header_is_longer_than_a_cell_may_be_is_read(tmp_path):
    concepts = [f"a long and slender shape number {number}" for number in range(5000)]
    (tmp_path / "a.csv").write_text(f"class,{','.join(concepts)}\nLemon{',yes' * len(concepts)}")
    assert [row.concept for row in read_answers_file(tmp_path / "a.csv")] == concepts
