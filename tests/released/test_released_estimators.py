"""Estimators that commit aa20ca5 pickled, after two calls of `partial_fit`: cherry and fern, then lake and plum.

That commit's own code wrote them once, and `expected.json` has what it answered to `stored.py`. They are never written
again. `plain` has exact concepts by class, `language-model` asked the tests' chat server, and `min-per-class` has that
retired setting. An estimator stores a model folder's full path, so they name the models of `format-1` by hub ids.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import ccbm
from tests.released.stored import EMBEDDINGS, ask_estimator, ask_model, unpack, write_hub_cache
from tests.support.history import assert_holds
from tests.support.photos import LOOKS, photo

pytestmark = pytest.mark.parametrize(
    "name", ["plain", "language-model", pytest.param("min-per-class", marks=pytest.mark.slow)]
)

LEARNED = ["cherry", "fern", "lake", "plum"]


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    return write_hub_cache(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def expected(name, hub_cache, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub_cache))
    monkeypatch.chdir(tmp_path)
    return unpack("aa20ca5", tmp_path)["estimators"][name]


@pytest.fixture
def estimator(name, expected, default_chat):
    return pickle.loads(Path("estimators", f"{name}.pickle").read_bytes())


def new_photos(classes, count):
    labels = np.repeat(classes, count)
    return [photo(label, f"new{index}") for index, label in enumerate(labels)], labels


def test_it_predicts_and_explains_as_it_did_and_pickles_again(estimator, expected):
    assert_holds(ask_estimator(estimator), expected)
    assert_holds(ask_estimator(pickle.loads(pickle.dumps(estimator))), expected)
    images, labels = new_photos(LEARNED, 1)
    assert estimator.score(images, labels) == 1
    assert estimator.n_tasks_ == 2


def test_it_goes_on_learning_and_its_concepts_keep_their_scores(name, estimator, expected, default_chat):
    images, labels = new_photos(["sun"], 5)
    estimator.partial_fit(ccbm.embed(images, "tiny/clip"), labels)
    assert bool(default_chat.requests) == (name == "language-model")
    assert_holds(estimator.transform(EMBEDDINGS)[:, : len(expected["concepts"])].tolist(), expected["scores"])

    again = pickle.loads(pickle.dumps(estimator))
    assert ask_estimator(again) == ask_estimator(estimator)
    again.partial_fit(*new_photos(["snow"], 5))
    assert again.n_tasks_ == 4
    assert again.score(*new_photos([*LEARNED, "sun", "snow"], 1)) == 1


def test_it_becomes_a_project_that_is_edited_and_learns(estimator, expected):
    project = estimator.to_project("shop-of-estimator")
    assert [(status.classes, status.model) for status in project.status()] == [
        (LEARNED[:2], "ready"),
        (LEARNED[2:], "ready"),
    ]
    predictions = project.predict(EMBEDDINGS, top=2, versus=True)
    assert_holds([prediction.to_dict() for prediction in predictions], expected["explanations"])

    banned = expected["explanations"][0]["concepts"][0]["name"]
    project.ban_concept(banned)
    project.add_task(new_photos(["sun"], 5))
    project.build_concepts(concepts={"sun": LOOKS["sun"]}, exact=True)
    project.train()
    assert ask_model(project.path)["edits"] == [f"banned {banned!r}"]
    assert project.evaluate(data=new_photos([*LEARNED, "sun"], 1)).last_accuracy == 100
