"""`Project.controller`: the workflow for whole networks."""

from collections.abc import Callable
from pathlib import Path
from typing import TypedDict, Unpack

from ccbm.cbm.evaluation.metrics import Evaluation
from ccbm.controller.dissection import Dissection, Evolution
from ccbm.core.arguments import check_arguments
from ccbm.core.files import PathLike, optional_path
from ccbm.workflow.controller.dissect import NamingData, NetworkChoice, dissect, report_evolution
from ccbm.workflow.controller.export import export_network
from ccbm.workflow.controller.networks import require_network
from ccbm.workflow.controller.train import NetworkSummary, train, train_task
from ccbm.workflow.steps.status import evaluation_of
from ccbm.workflow.steps.workspace import Workspace
from ccbm.workflow.writing import changing


class _Overrides(TypedDict, total=False):
    """The settings under `[controller]` that a call may replace."""

    strategy: str | None
    network: str | None
    pretrained: bool | None
    image_size: int | None
    epochs: int | None


@check_arguments
class Controller:
    """Concept Controller on a project's tasks, concepts and cache. Its networks stand beside the concept models.

    A `network` is a timm model, by name or folder, or `torchvision:NAME`. A `probe` is any folder or Parquet file
    of images. An argument left at None comes from the last task, or else from `[controller]` in `ccbm.toml`.
    """

    def __init__(self, open_workspace: Callable[[], Workspace]) -> None:
        self._open_workspace = open_workspace

    def train_task(
        self,
        task: int,
        *,
        probe: PathLike | None = None,
        **overrides: Unpack[_Overrides],
    ) -> NetworkSummary:
        """Train the last task's network on this one, whose images must be there. Earlier ones' need not."""
        workspace = self._open_workspace()
        with changing(workspace):
            return train_task(workspace, task, dict(overrides), optional_path(probe))

    def train(
        self,
        *,
        probe: PathLike | None = None,
        **overrides: Unpack[_Overrides],
    ) -> list[NetworkSummary]:
        """Train every task that is new or stale. Another strategy or network than before trains all again."""
        workspace = self._open_workspace()
        with changing(workspace):
            return train(workspace, dict(overrides), optional_path(probe))

    def evaluate(self, task: int | None = None) -> Evaluation:
        """Return accuracy and forgetting as of a task, by default the latest trained."""
        store = self._open_workspace().store
        return evaluation_of(store, require_network(store, task)[1])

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
        choice = NetworkChoice(task, network, optional_path(weights), image_size)
        data = NamingData(optional_path(probe), optional_path(file))
        return dissect(self._open_workspace(), choice, data, layer, optional_path(page))

    def report(
        self, page: PathLike | None = None, *, probe: PathLike | None = None, file: PathLike | None = None
    ) -> Evolution:
        """Report each unit's concept by task, the share that keep theirs, and the sizes of the subnetworks."""
        data = NamingData(optional_path(probe), optional_path(file))
        return report_evolution(self._open_workspace(), data, optional_path(page))

    def export(self, path: PathLike, task: int | None = None, *, probe: PathLike | None = None) -> Path:
        """Write a task's network as ONNX, with its units' names."""
        return export_network(self._open_workspace(), Path(path), task, optional_path(probe))
