"""What all parts of `Project` share: its folder, its settings and its pretrained models."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ccbm.api.settings import apply_settings, save_changes
from ccbm.core.arguments import checked
from ccbm.core.files import PathLike
from ccbm.core.progress import OnProgress, ProgressBars
from ccbm.settings import Settings
from ccbm.store.layout import Item
from ccbm.store.store import Store
from ccbm.workflow.cbm.own_export import renew_export
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.workspace import Workspace
from ccbm.workflow.writing import changing, writing


class ProjectBase:
    def __init__(self, path: PathLike, on_progress: OnProgress | None) -> None:
        self._on_progress = on_progress or ProgressBars()
        self._adopt(Store(Path(path)))

    def _adopt(self, store: Store) -> None:
        self._store, self._embedders = store, Embedders(store, self._on_progress)

    def _workspace(self) -> Workspace:
        """Start a call. It sees `ccbm.toml` as it is now, and keeps the loaded models unless that names others."""
        if isinstance(self._on_progress, ProgressBars):
            self._on_progress.watch_call()
        current = Store(self._store.root)
        if _name_models(current.settings) == _name_models(self._store.settings):
            self._store.settings = current.settings
        else:
            self._adopt(current)
        return Workspace(self._store, self._embedders, self._on_progress)

    def _writing(self) -> AbstractContextManager[Workspace]:
        """Start a call that changes the project."""
        return changing(self._workspace())

    @property
    def path(self) -> Path:
        return self._store.root

    @property
    def settings(self) -> Settings:
        """The settings, by their sections in `ccbm.toml`. To change some, call `configure`."""
        return self._workspace().store.settings

    @property
    def encoder(self) -> str:
        return self.settings.encoder

    @property
    def backbone(self) -> str | None:
        return self.settings.backbone

    @checked
    def configure(self, **settings: Any) -> None:
        """Change settings in `ccbm.toml`, for whatever is built or learned from now on.

        Those of `[learning]` and `[concepts]` go by their names, and any other section takes a dict.

        >>> project.configure(concepts_per_class=5, hold_out=False, lg_cbm={"sparsity": 0.01})
        """
        if apply_settings(before := self.settings, settings) != before:
            with writing(self._workspace()) as workspace:
                before = workspace.store.settings
                save_changes(workspace.store.path(Item.SETTINGS), before, apply_settings(before, settings))
                renew_export(self._workspace())  # It follows `[unknown]`.


def _name_models(settings: Settings) -> tuple[str | None, ...]:
    """List the settings that a store's paths and the loaded models depend on."""
    models = settings.encoder, settings.backbone, settings.concepts.sentence_model
    return *models, settings.shared, settings.cache.precision
