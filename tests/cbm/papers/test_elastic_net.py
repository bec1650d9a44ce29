import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.papers.elastic_net import Penalty, solve

ZERO = (np.zeros((4, 30)), np.zeros(4))


@pytest.fixture(scope="module")
def problem():
    """Scores that are strongly correlated, as those of concepts are, and classes of unequal size."""
    random = np.random.default_rng(0)
    labels = random.choice(4, 300, p=[0.5, 0.25, 0.15, 0.1])
    hidden = random.normal(size=(300, 6)) + random.normal(size=(4, 6))[labels]
    scores = hidden @ random.normal(size=(6, 30)) + 0.5 * random.normal(size=(300, 30))
    return (scores - scores.mean(axis=0)) / scores.std(axis=0), labels


def objective(problem, weights, biases, penalty):
    scores, labels = problem
    net = penalty.l1_share * np.abs(weights).sum() + (1 - penalty.l1_share) / 2 * np.square(weights).sum()
    return log_loss(labels, np.exp(log_softmax(scores @ weights.T + biases))) + penalty.strength * net


@pytest.mark.parametrize("penalty", [Penalty(0.02), Penalty(0.003, l1_share=0.9), Penalty(0.01, l1_share=0.5)])
def test_it_reaches_the_optimum_of_scikit_learn(problem, penalty):
    reference = LogisticRegression(
        C=1 / (300 * penalty.strength),
        l1_ratio=penalty.l1_share,
        solver="saga",
        tol=1e-8,
        max_iter=50_000,
        random_state=0,
    )
    if getattr(reference, "penalty", None) == "l2":  # Before scikit-learn 1.8, l1_ratio alone has no effect.
        reference.penalty = "elasticnet"
    reference.fit(*problem)
    found = solve(*problem, ZERO, penalty, tolerance=1e-8, max_iterations=5000)
    assert found.converged
    best = objective(problem, reference.coef_, reference.intercept_, penalty)
    assert objective(problem, found.weights, found.biases, penalty) == pytest.approx(best, abs=1e-8)
    np.testing.assert_allclose(found.weights, reference.coef_, atol=2e-3)
    assert np.array_equal(found.weights == 0, reference.coef_ == 0)
    assert (found.weights == 0).any()

    usual = solve(problem[0].astype("f"), problem[1], ZERO, penalty)
    assert usual.converged
    assert objective(problem, usual.weights.astype("d"), usual.biases, penalty) == pytest.approx(best, abs=1e-4)


def test_the_pull_is_that_of_equation_4(problem):
    scores, labels = problem
    random = np.random.default_rng(1)
    weights, biases = random.normal(size=(4, 30)), random.normal(size=4)
    found = solve(scores, labels, (weights, biases), Penalty(0, pull=0.4), tolerance=1e-8)
    errors = np.exp(log_softmax(scores @ found.weights.T + found.biases)) - np.eye(4)[labels]
    np.testing.assert_allclose(errors.T @ scores / 300, -0.8 * (found.weights - weights), atol=1e-7)
    np.testing.assert_allclose(errors.mean(axis=0), -0.8 * (found.biases - biases), atol=1e-7)


def test_it_says_when_it_has_not_converged_and_only_then(problem, caplog):
    assert solve(*problem, ZERO, Penalty(0.02)).converged
    assert not caplog.text
    found = solve(*problem, ZERO, Penalty(0.0007), max_iterations=2)
    assert (found.converged, found.iterations) == (False, 2)
    assert "has not converged after 2 iterations" in caplog.text
