"""What training, the audit, the card and the questions say of unnamed evidence."""

import pytest

from ccbm import Predictor
from tests.support.commands import cc, cc_json
from tests.support.onnx_checks import trained_model
from tests.support.photos import write_photos

CONCEPTS = {"cherry": ["a red skin"], "fern": ["green fronds"], "lake": ["blue water"]}


@pytest.fixture
def banned(project, tmp_path):
    """A project in which two classes have lost their only concepts."""
    project.add_task(write_photos(tmp_path / "train", CONCEPTS, 12), write_photos(tmp_path / "test", CONCEPTS, 4))
    project.build_concepts(concepts=CONCEPTS, exact=True)
    project.ban_concept("green fronds")
    project.ban_concept("blue water")
    return project


def test_every_summary_gives_the_explained_share_of_the_exported_model(banned, tmp_path):
    (summary,) = cc_json("cbm", "train", "--project", banned.path)
    audit = cc_json("cbm", "audit", "--project", banned.path)
    photos = sorted(tmp_path.glob("test/*/*"))
    found = list(Predictor(banned.export(tmp_path / "model.onnx")).predict_many(photos))
    explained = 100 * sum(prediction.explained for prediction in found) / len(photos)
    named = 100 * sum(p.named_label == path.parent.name for p, path in zip(found, photos, strict=True)) / len(photos)
    assert (audit["accuracy"], explained < 70) == (100, True)
    assert (summary["explained"], audit["explained"], audit["named_accuracy"]) == pytest.approx(
        (explained, explained, named)
    )
    assert summary["unnamed_pairs"] == audit["unnamed_pairs"]
    assert ["fern", "lake"] in [pair["classes"] for pair in audit["unnamed_pairs"]]
    assert "  fern and lake, in about" in cc("cbm", "audit", "--quick", "--project", banned.path).out
    assert f"{explained:.1f}% are explained" in banned.card()
    assert "| fern and lake |" in banned.card()


def test_questions_start_with_the_classes_that_only_unnamed_evidence_tells_apart(banned):
    assert banned.questions(1)[0].class_name == "cherry"
    (summary,) = banned.train()
    assert [question.class_name for question in banned.questions(1)[:2]] == summary.unnamed_pairs[0].classes
    assert summary.unnamed_pairs[0].classes == ["fern", "lake"]
    banned.teach({("fern", "feathery leaves"): True, ("lake", "ripples"): True})
    audit = banned.audit(quick=True)
    assert (audit.explained, audit.unnamed_pairs) == (100, [])


def test_a_strict_bottleneck_has_the_accuracy_of_the_concepts_alone(banned, caplog):
    banned.train()
    named = banned.audit(quick=True).named_accuracy
    banned.configure(unnamed=False)
    assert banned.train() == []
    assert "unnamed = False was not applied" in caplog.text
    summary = banned.train_task(1)
    assert (summary.accuracy, summary.explained, summary.unnamed_pairs) == (pytest.approx(named), 100, [])
    assert trained_model(banned, 1).unnamed is None
    assert "the concepts' scores alone decide" in banned.card()


def test_a_model_without_any_concept_learns_and_is_audited(banned, tmp_path):
    banned.ban_concept("a red skin")
    (summary,) = banned.train()
    assert (summary.concepts, summary.accuracy) == (0, 100)
    assert "0.0 (0 to 0)" in cc("cbm", "audit", "--project", banned.path).out
    assert "use 0 concepts" in banned.card()
    assert len(banned.add_concept("ripples", "lake").change.concepts_added) == 1
