"""Predictions, evaluations and their views, from a project that is not exported."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ccbm
from ccbm import CcbmError, Failure, Predictor
from tests.support.arrays import images
from tests.support.photos import photo


def test_a_project_predicts_as_its_export_does_and_keeps_nothing(trained):
    before = sorted(trained.path.rglob("*"))
    photos, labels = images(["sun", "plum"], count=2)
    exported, own = (
        source((photos, labels)) for source in (Predictor(trained.path / "model.onnx").predict_all, trained.predict)
    )
    assert (own.labels, own.accuracy, own.probabilities.shape) == (labels, 100, (4, 6))
    np.testing.assert_allclose(own.concept_scores, exported.concept_scores, atol=1e-3)
    X = ccbm.embed(photos, trained.encoder)
    np.testing.assert_array_equal(trained.predict(X).probabilities, own.probabilities)
    assert trained.predict(photos[0]).label == trained.predict(X[0]).label == "sun"
    assert trained.predict(X, task=1).classes == ["cherry", "fern"]
    assert trained.predict(trained.path / "test").accuracy == trained.evaluate().last_accuracy
    assert sorted(trained.path.rglob("*")) == before


def test_the_matrices_follow_overrides_and_mark_failures(trained):
    reason = trained.predict(photo("sun", 0)).concepts[0]
    results = trained.predict([photo("sun", 0), None], overrides={reason.name: -9})
    assert results.to_frame("concept_scores").loc[0, reason.name] == -9
    assert results.to_frame("probabilities").loc[0, results.labels[0]] == pytest.approx(results[0].probability)
    assert isinstance(results[1], Failure)
    assert np.isnan(results.probabilities[1]).all()
    assert results.to_frame().loc[1, "error"] == results[1].error


def test_new_data_is_evaluated_as_the_held_out_images_are(copy, caplog):
    assert copy.evaluate(data=copy.path / "test") == copy.evaluate()
    photos, labels = images(["sun", "lake", "fern"], count=1)
    assert copy.evaluate(data=(photos, ["sun", "plum", "moon"])).matrix[-1] == [None, 0, 100]
    assert "none of the model's classes: moon (1)" in caplog.text
    with pytest.raises(CcbmError, match=r"It has: no label \(3\)"):
        copy.evaluate(data=photos)
    assert len(copy.predict(photos).classes) == 6
    copy.merge_classes(["sun", "lake"], "view")
    assert copy.predict((photos, labels)).truth == ["view", "view", "fern"]
    assert copy.evaluate(data=(photos, labels)).accuracies == [100] * 3 + [copy.predict((photos, labels)).accuracy]


def test_results_are_tables_whose_text_stays_text(copy):
    copy.rename_class("sun", name := "<b>$sun$</b>")
    results, audit = copy.predict(copy.path / "test" / "sun", versus=True), copy.audit(quick=True)
    for view in (results, results[0], copy.class_concepts(name), audit, copy):
        assert "<b>" not in view._repr_html_()
        assert isinstance(view.to_frame(), pd.DataFrame)
    assert "&lt;b&gt;$sun$&lt;/b&gt; (" in results[0]._repr_html_()
    assert list(audit.to_frame()["fidelity"]) == [concept.fidelity for concept in audit.concepts]
    assert copy.evaluate().to_frame().loc[3, "all"] == copy.evaluate(3).last_accuracy
    assert copy.concepts(1).to_frame()["kept"].sum() == len(copy.concepts(1).kept)
    bars = results[0].plot().axes[0].patches
    assert [bar.get_width() for bar in bars] == list(results[0].to_frame()["contribution"])
    for figure in (copy.evaluate().plot(), copy.sankey(name)):
        assert isinstance(figure, Figure)
        assert figure._repr_png_().startswith(b"\x89PNG")
