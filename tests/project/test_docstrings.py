"""The API reference is generated from these docstrings."""

import inspect

import pytest

import ccbm
from ccbm.project import Controller, Labels
from ccbm.review import Review

METHODS = {
    f"{owner.__name__}.{name}": method
    for owner in (ccbm.Project, Controller, Labels, Review, ccbm.Predictor, ccbm.Inbox, ccbm.Predictions)
    for name, method in inspect.getmembers(owner, callable)
    if not name.startswith("_") and method.__module__.startswith("ccbm")
}


def test_every_public_method_documents_its_arguments_and_its_result():
    for name, method in METHODS.items():
        text, signature = inspect.getdoc(method), inspect.signature(method)
        assert [p for p in signature.parameters if p != "self" and f"{p}:" not in text] == [], name
        assert signature.return_annotation is None or "Returns:" in text or "Yields:" in text, name


@pytest.mark.parametrize("name", ["create", "run", "add_task", "build_concepts", "train_task", "predict", "export"])
def test_the_main_methods_give_their_errors_and_an_example(name):
    text = inspect.getdoc(METHODS[f"Project.{name}"])
    assert "Raises:" in text
    assert "Example:" in text
