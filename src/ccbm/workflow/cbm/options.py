"""Gather what a fit is told beside a task's images: edits, answers, the classes' words and corrected photos."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ccbm.cbm.edits import Edit, all_concepts
from ccbm.cbm.strategy import Strategy
from ccbm.cbm.training_task import FitOptions
from ccbm.core.arrays import Floats
from ccbm.core.names import plain_name
from ccbm.settings import task_seed
from ccbm.workflow.cbm.corrections import load_corrections
from ccbm.workflow.cbm.teaching import apply_answers
from ccbm.workflow.steps.ownership import edited_ownership
from ccbm.workflow.steps.workspace import Workspace


def gather_options(
    workspace: Workspace, task: int, strategy: Strategy, edits: Sequence[Edit], concepts_per_class: int, seed: int
) -> FitOptions:
    """Return the options for the model of `task`, without its `texts`. `seed` is the project's."""
    current_edits = workspace.store.catalogue(task).update_edit_names(edits)
    unnamed = workspace.store.settings.learning.unnamed
    options = FitOptions({}, current_edits, concepts_per_class, task_seed(seed, task), unnamed=unnamed)
    if strategy.learns_from_few:
        descriptions, corrections = describe_classes(workspace, task, edits), load_corrections(workspace, task)
        options = replace(options, descriptions=descriptions, corrections=corrections)
    return apply_answers(workspace, task, strategy, options)


def describe_classes(workspace: Workspace, task: int, edits: Sequence[Edit]) -> dict[str, Floats]:
    """Return `FitOptions.descriptions` for the classes in use after `task`."""
    embed, owned = workspace.embedders.texts, edited_ownership(workspace.store, task, edits).owned
    names, phrases = embed([plain_name(name) for name in owned]), all_concepts(owned)
    rows, vectors = {text: row for row, text in enumerate(phrases)}, embed(phrases)
    return {
        name: np.stack([vector, vectors[[rows[text] for text in texts]].mean(axis=0) if texts else vector])
        for (name, texts), vector in zip(owned.items(), names, strict=True)
    }
