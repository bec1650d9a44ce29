"""Embed what is said of each class in words, on which a class with few photos leans."""

import numpy as np

from ccbm.cbm.edits import all_concepts
from ccbm.cbm.strategies.base import Strategy
from ccbm.core.arrays import Floats
from ccbm.core.names import plain_name
from ccbm.workflow.steps.ownership import edited_ownership
from ccbm.workflow.steps.workspace import Workspace


def describe_classes(workspace: Workspace, task: int, strategy: Strategy) -> dict[str, Floats]:
    """Return `FitOptions.descriptions` for the classes in use after `task`, if the strategy has a use for them."""
    if not strategy.learns_from_names:
        return {}
    embed, owned = workspace.embedders.texts, edited_ownership(workspace.store, task).owned
    names, phrases = embed([plain_name(name) for name in owned]), all_concepts(owned)
    vectors = dict(zip(phrases, embed(phrases), strict=True))
    return {
        name: np.stack([vector, np.mean([vectors[text] for text in texts] or [vector], axis=0)])
        for (name, texts), vector in zip(owned.items(), names, strict=True)
    }
