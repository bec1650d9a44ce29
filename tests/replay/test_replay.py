import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.nn.functional import cross_entropy

from ccbm.replay.exemplars import add_exemplars, balanced_sample
from ccbm.replay.methods import Rehearsal, der, gem, project_gradient, retrieve_interfered
from ccbm.settings import ReplaySettings


def rehearsal(**settings):
    """Class 0 lies along one axis and class 1 along the other, each an earlier task. Class 2 is new."""
    model = torch.nn.Linear(2, 3, bias=False)
    torch.nn.init.zeros_(model.weight)
    labels = torch.tensor([0, 0, 1, 1])
    logits = torch.tensor([[4.0, 0, 0], [4, 0, 0], [0, 4, 0], [0, 4, 0]])
    return Rehearsal(
        model, torch.eye(2)[labels], labels, labels, logits, ReplaySettings(**settings), 2, 0.1, torch.Generator()
    )


def new_loss(model):
    return cross_entropy(model(torch.tensor([[1.0, 0]])), torch.tensor([2]))


def test_the_memory_takes_classes_in_turn():
    labels = np.repeat([0, 1, 2], [50, 2, 50])
    chosen = balanced_sample(labels, 12, 0)
    assert np.bincount(labels[chosen]).tolist() == [5, 2, 5]
    assert len(set(chosen)) == 12
    assert len(balanced_sample(labels, 500, 0)) == 102


def test_stored_logits_rank_later_classes_last():
    first = add_exemplars(None, np.zeros((1, 2)), np.array([0]), np.array([[3.0, -1]]))
    second = add_exemplars(first, np.ones((1, 2)), np.array([2]), np.array([[0.0, 1, 5]]))
    assert second.logits.tolist() == [[3, -1, -1], [0, 1, 5]]
    assert second.tasks.tolist() == [0, 1]


def test_gem_projects_as_a_general_solver_does():
    gradient, *old = np.random.default_rng(3).normal(size=(5, 12))
    old = np.array(old)
    assert (old @ gradient < 0).any()
    constraint = {"type": "ineq", "fun": lambda x: old @ x}
    nearest = minimize(lambda x: np.square(x - gradient).sum(), gradient, constraints=constraint, tol=1e-12).x
    np.testing.assert_allclose(project_gradient(torch.tensor(gradient), torch.tensor(old), 0), nearest, atol=0.005)
    agreeing = torch.tensor(old[0])
    assert project_gradient(agreeing, agreeing[None], 0.5) is agreeing


def test_a_gem_step_raises_no_old_tasks_loss():
    own = rehearsal()
    before = [own.loss(torch.where(own.tasks == task)[0]).item() for task in (0, 1)]
    gem(own, new_loss(own.model))
    own.model.weight.data -= 0.01 * own.model.weight.grad
    assert own.model.weight.any()
    assert all(own.loss(torch.where(own.tasks == task)[0]) <= before[task] + 1e-5 for task in (0, 1))


def test_mir_retrieves_the_examples_that_the_new_batch_overlaps():
    own = rehearsal()
    new_loss(own.model).backward()
    assert sorted(retrieve_interfered(own).tolist()) == [0, 1]
    assert not own.model.weight.any()


def test_der_draws_the_model_to_the_stored_logits():
    own = rehearsal(der_labels=0, der_logits=1)
    for _ in range(200):
        own.model.zero_grad()
        der(own, 0 * new_loss(own.model))
        own.model.weight.data -= 0.5 * own.model.weight.grad
    assert own.model(own.inputs).detach() == pytest.approx(own.logits, abs=0.01)
