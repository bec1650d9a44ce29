"""`Project.controller`: the workflow for whole networks."""

from pathlib import Path

from ccbm.cbm.evaluation.metrics import Evaluation
from ccbm.controller.dissection import Dissection
from ccbm.controller.evolution import Evolution
from ccbm.core.files import PathLike, optional_path
from ccbm.store import Store
from ccbm.workflow.cbm import measure
from ccbm.workflow.controller import dissect, networks, train
from ccbm.workflow.steps.embedders import Embedders


class Controller:
    """Concept Controller on a project's tasks, concepts and cache. Its networks stand beside the concept models.

    A `network` is a timm model, by name or folder, or `torchvision:NAME`. A `probe` is any folder or Parquet file
    of images. An argument left at None comes from the last task, or else from `[controller]` in `ccbm.toml`.
    """

    def __init__(self, store: Store, models: Embedders) -> None:
        self._store, self._models = store, models

    def train_task(
        self,
        task: int,
        *,
        strategy: str | None = None,
        network: str | None = None,
        pretrained: bool | None = None,
        image_size: int | None = None,
        epochs: int | None = None,
        probe: PathLike | None = None,
    ) -> train.NetworkSummary:
        """Train the last task's network on this one, whose images must be there. Earlier ones' need not."""
        given = {
            "strategy": strategy,
            "network": network,
            "pretrained": pretrained,
            "image_size": image_size,
            "epochs": epochs,
        }
        with self._store.writing():
            return train.train_task(self._store, self._models, task, given, optional_path(probe))

    def train(
        self,
        *,
        strategy: str | None = None,
        network: str | None = None,
        pretrained: bool | None = None,
        image_size: int | None = None,
        epochs: int | None = None,
        probe: PathLike | None = None,
    ) -> list[train.NetworkSummary]:
        """Train every task that is new or stale. With another strategy or network than before, that is all."""
        given = {
            "strategy": strategy,
            "network": network,
            "pretrained": pretrained,
            "image_size": image_size,
            "epochs": epochs,
        }
        with self._store.writing():
            return train.train(self._store, self._models, given, optional_path(probe))

    def evaluate(self, task: int | None = None) -> Evaluation:
        """The figures as of a task, by default the latest trained."""
        return measure.evaluation_of(self._store, networks.require_network(self._store, task)[1])

    def dissect(
        self,
        page: PathLike | None = None,
        task: int | None = None,
        *,
        network: str | None = None,
        weights: PathLike | None = None,
        image_size: int | None = None,
        probe: PathLike | None = None,
        file: PathLike | None = None,
        layer: str | None = None,
    ) -> Dissection:
        """Name the units of a task's network, or of any other, after the concepts of `file` or of the bank."""
        source, paths = (network, optional_path(weights), image_size), (optional_path(probe), optional_path(file))
        return dissect.dissect(self._store, self._models, optional_path(page), task, source, *paths, layer)

    def report(
        self, page: PathLike | None = None, *, probe: PathLike | None = None, file: PathLike | None = None
    ) -> Evolution:
        """Each unit's concept by task, the share that keep theirs, and the sizes of the subnetworks."""
        return dissect.evolution(self._store, self._models, *map(optional_path, (page, probe, file)))

    def export(self, path: PathLike, task: int | None = None, *, probe: PathLike | None = None) -> Path:
        """Write a task's network as ONNX, with its units' names."""
        return dissect.export(self._store, self._models, Path(path), task, optional_path(probe))
