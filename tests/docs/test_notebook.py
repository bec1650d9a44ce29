"""The example notebook runs from top to bottom."""

import ast
from pathlib import Path

import nbformat
import pytest
from IPython.core.formatters import DisplayFormatter
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples" / "arrays_to_explanations.ipynb"


def run_cell(source, names):
    """Run a cell in this process, and return the value of its last line if that is an expression."""
    module = ast.parse(source)
    last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.parse("None").body[0].value
    exec(compile(module, NOTEBOOK.name, "exec"), names)
    return eval(compile(ast.Expression(last), NOTEBOOK.name, "eval"), names)


def test_it_runs_on_the_tiny_models_and_shows_tables_and_figures(models, monkeypatch):
    monkeypatch.setattr("ccbm.conceptbank.picker._LEAST_MERIT", -9)  # A random encoder bears no phrase out.
    parameters, *cells = (cell.source for cell in nbformat.read(NOTEBOOK, 4).cells if cell.cell_type == "code")
    run_cell(parameters, names := {})
    names.update(ENCODER=str(models.clip), IMAGES_PER_CLASS=6)
    names["SETTINGS"].update(sentence_model=str(models.sentences), activation_quantile=0)
    shown = [DisplayFormatter().format(run_cell(cell, names))[0] for cell in cells]
    assert [sum(kind in forms for forms in shown) for kind in ("text/html", "image/png")] == [7, 3]
    assert (len(names["explanations"]), len(names["evaluation"].matrix)) == (18, 3)


@pytest.mark.real
@pytest.mark.slow
def test_it_finds_the_drawings_true_attributes_with_the_real_encoder():
    notebook = nbformat.read(NOTEBOOK, 4)
    checks = "assert evaluation.last_accuracy > 90 and audit.truth.true > 90, (evaluation, audit.truth)"
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    NotebookClient(notebook, timeout=900).execute()
