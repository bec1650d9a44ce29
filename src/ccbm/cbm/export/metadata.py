"""A concept model's ONNX metadata."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.evaluation.diff import class_weights, heaviest_first
from ccbm.cbm.model import ConceptModel, Head, Linear
from ccbm.data.preprocessing import Preprocessing
from ccbm.onnx_io.contract import FIRST_FORMAT, UNNAMED_FORMAT, HeadTable, Metadata, Provenance

_NEVER = -1e30  # The bias of a class that is no longer in use. JSON has no infinity.


def _typical_scores(checkpoint: Checkpoint) -> tuple[list[float], list[float]]:
    """Each concept's score where it is present and where it is absent, at least a unit apart."""
    bottleneck, head = checkpoint.model.bottleneck, checkpoint.model.head
    distances = (checkpoint.memory.means - checkpoint.memory.centre) @ bottleneck.rows.T
    owners, others = (
        (distances * mask).sum(axis=0) / np.maximum(mask.sum(axis=0), 1) for mask in (head.owned, ~head.owned)
    )
    absent = head.concept_means + np.minimum(others, 0)
    return np.maximum(head.concept_means + owners, absent + 1).tolist(), absent.tolist()


def expand_to_all_ids(model: ConceptModel, catalogue: Catalogue) -> ConceptModel:
    """Give the model a place for each class that was retired or merged away, so that no id ever moves."""

    def expand(values: NDArray[Any], filler: float = 0) -> NDArray[Any]:
        expanded = np.full((len(catalogue.names), *values.shape[1:]), filler, values.dtype)
        expanded[catalogue.active] = values
        return expanded

    head, unnamed = model.head, model.unnamed
    biases = expand(head.biases, _NEVER)
    return replace(
        model,
        head=Head(catalogue.names, expand(head.weights), expand(head.owned), biases, head.concept_means),
        unnamed=None if unnamed is None else Linear(expand(unnamed.weights), expand(unnamed.biases)),
    )


def build_metadata(
    checkpoint: Checkpoint, catalogue: Catalogue, preprocessing: Preprocessing | None, provenance: Provenance
) -> Metadata:
    model, (present, absent) = expand_to_all_ids(checkpoint.model, catalogue), _typical_scores(checkpoint)
    head, concepts = model.head, model.bottleneck.concepts
    ids = [heaviest_first(row) for row in head.weights]
    weights = [row[used].tolist() for row, used in zip(head.weights, ids, strict=True)]
    has_unnamed = model.unnamed is not None
    return Metadata(
        format_version=UNNAMED_FORMAT if has_unnamed else FIRST_FORMAT,
        has_unnamed=has_unnamed,
        classes=head.classes,
        class_tasks=catalogue.tasks,
        retired=sorted(set(range(len(head.classes))) - set(catalogue.active)),
        former_names=catalogue.former_names(),
        concepts=concepts,
        concept_bases=model.bottleneck.all_bases(),
        class_concepts=class_weights(checkpoint.model),
        head=HeadTable(
            concept_ids=ids,
            weights=weights,
            biases=head.biases.tolist(),
            concept_means=head.concept_means.tolist(),
            present=present,
            absent=absent,
            temperature=model.temperature,
        ),
        preprocessing=preprocessing,
        provenance=provenance,
        classes_without_photos=checkpoint.classes_without_photos,
    )
