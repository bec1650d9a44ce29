"""Multinomial logistic regression under an elastic net, by accelerated proximal descent."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ccbm.cbm.calibration import log_softmax
from ccbm.core.arrays import Floats, Integers

log = logging.getLogger(__name__)

L1_SHARE = 0.99  # Both papers' alpha.
_CHECK_EVERY = 5
_INNER_STEPS = (10, 100)
_MAX_CURVATURE = 0.5  # Of the softmax's loss, in any direction of the logits (Böhning 1992).


@dataclass(frozen=True)
class Penalty:
    """`strength * (l1_share * |W|_1 + (1 - l1_share) / 2 * |W|^2) + pull * |parameters - start|^2`."""

    strength: float
    l1_share: float = L1_SHARE
    pull: float = 0.0


@dataclass(frozen=True)
class Solution:
    """The solver's result. `violation` is the largest entry of the least subgradient, which is 0 at the optimum."""

    weights: Floats
    biases: Floats
    converged: bool
    violation: float
    iterations: int


def solve(
    scores: Floats,
    labels: Integers,
    start: tuple[Floats, Floats],
    penalty: Penalty,
    tolerance: float = 1e-4,
    max_iterations: int = 500,
    on_iteration: Callable[[], None] = lambda: None,
) -> Solution:
    """Minimise mean cross-entropy plus `penalty` for N x K `scores`, from C x K weights and C biases.

    Concept scores are nearly collinear, which stalls plain proximal steps. So each step minimises a
    quadratic model in the metric of the scores' Gram matrix, at a cost that does not depend on N.
    """
    problem = _Problem(scores, labels, start, penalty)
    point = ahead = problem.start
    logits = logits_ahead = problem.inputs @ point.T
    value = problem.loss(logits)[0] + problem.penalty(point)
    momentum = 1.0
    curvature = _MAX_CURVATURE / 8
    iterations = 0
    violation = problem.violation(point, logits)
    while violation > tolerance and iterations < max_iterations:
        moved, moved_logits, loss, curvature = problem.step(ahead, logits_ahead, 0.8 * curvature)
        moved_value = loss + problem.penalty(moved)
        share, momentum = _accelerate(1.0 if moved_value > value else momentum)
        ahead = moved + share * (moved - point)
        logits_ahead = moved_logits + share * (moved_logits - logits)
        point = moved
        logits = moved_logits
        value = moved_value
        iterations += 1
        if iterations % _CHECK_EVERY == 0 or iterations == max_iterations:
            violation = problem.violation(point, logits)
        on_iteration()
    converged = violation <= tolerance
    if not converged:
        log.warning(
            "The elastic net has not converged after %d iterations: its gradient is %.2g, against a tolerance of %.2g. "
            "The head is usable but not the optimum. Raise solver_iterations under [cc_cbm] in ccbm.toml.",
            iterations,
            violation,
            tolerance,
        )
    return Solution(point[:, :-1].copy(), point[:, -1].copy(), converged, violation, iterations)


def _accelerate(momentum: float) -> tuple[float, float]:
    """Return FISTA's share of the last move to repeat, and its next momentum."""
    following = (1 + (1 + 4 * momentum**2) ** 0.5) / 2
    return (momentum - 1) / following, following


def _soft_threshold(values: Floats, by: Floats) -> Floats:
    shrunk: Floats = values - np.clip(values, -by, by)
    return shrunk


class _Problem:
    """The objective over points of C x (K + 1): the weights, then the biases, which the net leaves alone."""

    def __init__(self, scores: Floats, labels: Integers, start: tuple[Floats, Floats], penalty: Penalty) -> None:
        count, concepts = scores.shape
        self.inputs = np.hstack([scores, np.ones((count, 1), scores.dtype)])
        self.start = np.column_stack(start).astype(scores.dtype)
        self._truth = (np.arange(count), labels)
        self._gram = self.inputs.T @ self.inputs / count
        self._largest = float(np.linalg.eigvalsh(self._gram)[-1])
        self._inner_steps = int(np.clip(2 * count // concepts, *_INNER_STEPS))
        is_weight = (np.arange(concepts + 1) < concepts).astype(scores.dtype)
        self._l1 = penalty.strength * penalty.l1_share * is_weight
        self._l2 = penalty.strength * (1 - penalty.l1_share) * is_weight
        self._pull = penalty.pull

    def loss(self, logits: Floats) -> tuple[float, Floats]:
        """Return the cross-entropy, and the log probabilities."""
        logs = log_softmax(logits)
        return -float(logs[self._truth].mean(dtype=np.float64)), logs

    def penalty(self, point: Floats) -> float:
        parts = self._l1 * np.abs(point) + self._l2 / 2 * point**2 + self._pull * (point - self.start) ** 2
        return float(parts.sum(dtype=np.float64))

    def _gradient(self, logs: Floats) -> Floats:
        errors = np.exp(np.maximum(logs, -40))  # Denormal numbers can slow the product.
        errors[self._truth] -= 1
        gradient: Floats = errors.T @ self.inputs / len(errors)
        return gradient

    def violation(self, point: Floats, logits: Floats) -> float:
        smooth = self._gradient(log_softmax(logits)) + self._l2 * point + 2 * self._pull * (point - self.start)
        subgradient = np.where(point == 0, _soft_threshold(smooth, self._l1), smooth + self._l1 * np.sign(point))
        return float(np.abs(subgradient).max())

    def step(self, point: Floats, logits: Floats, curvature: float) -> tuple[Floats, Floats, float, float]:
        """Return the next point, its logits and loss, and the least tried curvature whose model lay above the loss."""
        before, logs = self.loss(logits)
        gradient = self._gradient(logs)
        while True:
            moved = self._minimise_model(point, gradient, curvature)
            moved_logits = self.inputs @ moved.T
            move = moved - point
            loss = self.loss(moved_logits)[0]
            bound = before + float((move * (gradient + curvature / 2 * move @ self._gram)).sum(dtype=np.float64))
            if loss <= bound or curvature >= _MAX_CURVATURE:
                return moved, moved_logits, loss, curvature
            curvature = min(2 * curvature, _MAX_CURVATURE)

    def _minimise_model(self, centre: Floats, gradient: Floats, curvature: float) -> Floats:
        steepest = curvature * self._largest
        constant = 2 * self._pull * self.start - gradient
        point = ahead = centre
        momentum = 1.0
        for _ in range(self._inner_steps):
            target = steepest * ahead + constant - curvature * (ahead - centre) @ self._gram
            moved = _soft_threshold(target, self._l1) / (steepest + self._l2 + 2 * self._pull)
            share, momentum = _accelerate(momentum)
            ahead = moved + share * (moved - point)
            point = moved
        return point
