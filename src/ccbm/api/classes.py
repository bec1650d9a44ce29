"""The methods of `Project` that change its classes."""

from collections.abc import Sequence

from ccbm.api.base import ProjectBase
from ccbm.api.concept_forms import Concepts
from ccbm.api.staging import Staging
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.core.arguments import check_arguments
from ccbm.workflow.cbm.classes import ClassStatus, change_classes, list_classes
from ccbm.workflow.cbm.named_classes import add_classes


@check_arguments
class ClassMethods(ProjectBase):
    def list_classes(self) -> list[ClassStatus]:
        """List every class with its id and state."""
        return list_classes(self._store)

    def add_classes(
        self,
        names: Sequence[str],
        *,
        concepts: Concepts = None,
        file: Concepts = None,
        llm: LanguageModel | None = None,
        exact: bool = False,
    ) -> int:
        """Learn classes from their names and concepts alone, as a new task. Photos of them may come later."""
        with self._writing() as workspace, Staging(workspace) as staging:
            return add_classes(workspace, list(map(str, names)), staging.concept_source(concepts, file, llm, exact))

    def rename_class(self, name: str, new_name: str) -> int:
        """Rename a class. Like every change to classes, this needs no photo, and returns the task that it makes."""
        return self._change_classes("rename", [name], new_name)

    def merge_classes(self, names: Sequence[str], into: str) -> int:
        """Make one class of several. `into` is a known class or a new name."""
        return self._change_classes("merge", names, into)

    def retire_classes(self, names: Sequence[str]) -> int:
        """Never give these labels again, until they are restored."""
        return self._change_classes("retire", names)

    def restore_classes(self, names: Sequence[str]) -> int:
        """Bring retired classes back."""
        return self._change_classes("restore", names)

    def _change_classes(self, action: str, names: Sequence[str], name: str | None = None) -> int:
        with self._writing() as workspace:
            return change_classes(workspace, action, list(map(str, names)), name)
