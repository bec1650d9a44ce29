"""Every Python example in the manuals of commits bec1d7a and aa20ca5 still runs, but for what the changelog names.

They run as written, in a folder where the default models' names are folders of tiny models. The one other stand-in is
the address of the language model.
"""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import ccbm
from tests.released.manual import CONCEPTS, relax_filters, write_class, write_inputs
from tests.released.stored import FIXTURES
from tests.support.photos import photo

ENCODER = "google/siglip-base-patch16-224"
SENTENCE_MODEL = "sentence-transformers/all-mpnet-base-v2"


def read_examples():
    """Return each example's source by its commit, its page and its number there."""
    parts = re.split(r"(?m)^## (.*)\n", (FIXTURES / "released-examples.txt").read_text())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


EXAMPLES = read_examples()


def run(example, replacing=("", ""), **names):
    """Run an example with the names that its page takes for granted, and return all names."""
    assert replacing[0] in EXAMPLES[example]
    names["ccbm"] = ccbm
    exec(compile(EXAMPLES[example].replace(*replacing), example, "exec"), names)
    return names


@pytest.fixture(scope="module")
def inputs(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("examples")
    write_inputs(root, models.clip)
    shutil.copytree(models.clip, root / ENCODER)
    shutil.copytree(models.sentences, root / SENTENCE_MODEL)
    return root


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))


@pytest.fixture
def project():
    """A project with March's lemons and limes, which are not learned yet."""
    project = ccbm.Project.create("shop")
    relax_filters(project.path)
    project.add_task("photos/march", "photos/held-out")
    return project


@pytest.fixture
def learned(project):
    project.build_concepts(file="concepts.json")
    project.train()
    return project


def list_photos(folder):
    paths = sorted(Path(folder).glob("*/*.png"))
    return paths, [path.parent.name for path in paths]


def test_each_example_is_named_in_a_test():
    source = Path(__file__).read_text()
    assert [name for name in EXAMPLES if f'"{name}"' not in source and "notebook" not in name] == []


@pytest.mark.parametrize("example", ["bec1d7a README.md 1", "aa20ca5 README.md 1"])
def test_the_readme_learns_exports_and_explains(example, capsys):
    prediction = ccbm.Predictor(run(example)["model"]).predict("lemon.jpg")
    assert prediction.label == "Lemon"
    assert capsys.readouterr().out == f"{prediction.concepts}\n"


def test_onnxruntime_alone_labels_a_photo(learned, capsys):
    learned.export("model.onnx")
    run("bec1d7a onnx.md 1")
    run("aa20ca5 onnx.md 1")
    assert capsys.readouterr().out == "Lemon\nLemon\n"


@pytest.mark.parametrize("example", ["bec1d7a commands.md 1", "aa20ca5 python.md 3"])
def test_a_language_model_writes_the_concepts(example, project, chat):
    run(example, ("http://127.0.0.1:8080/v1", chat.url), project=project)
    assert "groceries in a shop" in str(chat.requests[0])
    assert {concept.text for _, concept in project.list_concepts()} == {"round shape", "shiny skin"}


def test_the_estimator_and_a_project_learn_from_memory():
    images, y = list_photos("photos/march")
    test_images, y_test = list_photos("photos/held-out")
    names = run("aa20ca5 python.md 1", images=images, test_images=test_images, y=y)
    assert names["model"].explain(names["X_test"])[0].label == "Lemon"

    paths, products = list_photos("photos/april")
    frame = pd.DataFrame({"path": map(str, paths), "product": products})
    project = run("aa20ca5 python.md 2", X=names["X"], y=y, X_test=names["X_test"], y_test=y_test, frame=frame)[
        "project"
    ]
    assert [(len(status.classes), status.images) for status in project.status()] == [(2, 12), (4, 24)]
    assert project.settings.learning.concepts_per_class == 5


def test_settings_are_configured_but_for_the_one_that_the_changelog_retires(project):
    with pytest.raises(ccbm.CcbmError, match="min_per_class"):
        run("aa20ca5 python.md 4", project=project)
    run("aa20ca5 python.md 4", ("min_per_class", "picks_per_class"), project=project)
    settings = ccbm.Project("shop").settings
    assert (settings.concepts.picks_per_class, settings.learning.hold_out, settings.lg_cbm.sparsity) == (3, False, 0.01)


def test_questions_are_listed_and_answers_taught(learned, capsys):
    Path("kept-back.csv").write_text("class,concept,answer\nLemon,pointed ends,yes\nLime,green peel,yes\n")
    run("aa20ca5 teaching.md 1", project=learned)
    *questions, share = capsys.readouterr().out.splitlines()
    assert "Lemon yellow peel" in questions
    assert 0 < float(share) <= 100
    assert learned.status()[-1].answers == 2


def test_a_program_fills_an_inbox(learned):
    run("aa20ca5 serving.md 1", predictor=ccbm.Predictor(learned.export("model.onnx")))
    assert [reported.label for reported in learned.labels.review("inbox").reported()] == ["Lime"]


@pytest.mark.slow
def test_a_review_is_decided_and_learned(capsys):
    write_class(Path("photos/Kiwi"), "plum", 8, "kiwi")
    write_class(Path("photos/Granny-Smith"), "fern", 8, "apple")
    for name in ("march", "april", "held-out"):
        shutil.rmtree(Path("photos", name))
    photo("fern", "misfiled").save("photos/Kiwi/17.jpg")
    project = ccbm.Project.create("shop", hold_out=False)
    concepts = {"Kiwi": ["fuzzy brown skin", "wooden shelf"], "Granny-Smith": CONCEPTS["Lime"]}
    project.run("photos", concepts=concepts, exact=True)
    predictor = ccbm.Predictor("shop/model.onnx")
    inbox = ccbm.Inbox("inbox", below=1.0)
    inbox.report("lime.jpg", "Granny-Smith")
    for index in range(8):
        photo("sun", index).save("new.png")
        inbox.offer("new.png", predictor.predict("new.png"))

    learned = run("aa20ca5 review.md 1", project=project)["learned"]
    assert capsys.readouterr().out.startswith(f"{project.status()[-1].task} 10 [] ")
    predictor = ccbm.Predictor(learned.model)
    assert predictor.predict("lemon.jpg").label == "Lemon"
    assert predictor.metadata.provenance.edits == ["banned 'wooden shelf'"]


def test_the_notebook_s_imports_draw_its_images():
    names = run("aa20ca5 notebook 2", **run("aa20ca5 notebook 1"))
    assert len(names["images"]) == 9 * 12


@pytest.mark.slow
def test_the_notebook_runs_but_for_the_setting_that_the_changelog_retires():
    names = run("aa20ca5 notebook 1", ('"min_per_class": 1, ', ""))
    names["SETTINGS"].update(class_similarity=0.999, duplicate_similarity=0.999, activation_quantile=0)
    for example in [name for name in EXAMPLES if "notebook" in name][1:]:
        names = run(example, **names)
    assert (len(names["explanations"]), len(names["evaluation"].matrix)) == (36, 3)
    assert names["audit"].truth is not None
