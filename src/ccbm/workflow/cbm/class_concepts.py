"""The concepts by which a model knows one class."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ccbm.errors import CcbmError, suggestion
from ccbm.onnx_io.contract import Basis, Metadata
from ccbm.plots.tables import Table, Tabular

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ConceptWeight(NamedTuple):
    concept: str
    weight: float
    basis: Basis


@dataclass(frozen=True)
class ClassConcepts(Tabular):
    """The concepts that a class weights, heaviest first. A negative weight counts a concept against it."""

    name: str
    concepts: list[ConceptWeight]

    def plot(self) -> "Figure":
        """Draw the weights as bars."""
        return self._table().plot()

    def _table(self) -> Table:
        return Table(f"The concepts of {self.name}", ConceptWeight._fields, self.concepts, bars="weight")


def read_class_concepts(metadata: Metadata, class_name: str) -> ClassConcepts:
    spellings = metadata.spellings()
    if (name := spellings.get(class_name)) is None:
        raise CcbmError(f"The model has no class {class_name!r}.{suggestion(class_name, spellings.values())}")
    head, class_id = metadata.head, metadata.classes.index(name)
    weights = zip(head.concept_ids[class_id], head.weights[class_id], strict=True)
    return ClassConcepts(name, [ConceptWeight(metadata.concepts[i], w, metadata.concept_bases[i]) for i, w in weights])
