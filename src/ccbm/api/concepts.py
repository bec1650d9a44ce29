"""The methods of `Project` that choose, edit and teach its concepts."""

from collections.abc import Mapping
from pathlib import Path

from ccbm.api.base import ProjectBase
from ccbm.api.concept_forms import Answers, Concepts
from ccbm.api.staging import Staging
from ccbm.conceptbank.answers.file import write_questions
from ccbm.conceptbank.bank import Bank, Concept
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.core.arguments import check_arguments
from ccbm.core.files import PathLike
from ccbm.data.in_memory import Data
from ccbm.errors import CcbmError
from ccbm.workflow.cbm.edit import EditSummary, add_concept, ban_concept
from ccbm.workflow.cbm.questions import Question, choose_questions
from ccbm.workflow.cbm.teach import TeachingSummary, teach_answers, teach_by_model, teach_file
from ccbm.workflow.steps.concepts import build_banks, require_bank
from ccbm.workflow.steps.ownership import list_concepts
from ccbm.workflow.steps.unapplied import warn_of_unused_source


@check_arguments
class ConceptMethods(ProjectBase):
    def build_concepts(
        self,
        task: int | None = None,
        *,
        concepts: Concepts = None,
        file: Concepts = None,
        llm: LanguageModel | None = None,
        exact: bool = False,
    ) -> dict[int, Bank]:
        """Build the bank of one task, or of every task that has none, and return the banks by task.

        `concepts` is a dict of each class's phrases, a list of phrases, a DataFrame or a file. An `llm` may write them
        instead, and with neither they come from the built-in vocabulary. `exact` takes them as they are.
        """
        with self._writing() as workspace, Staging(workspace) as staging:
            source = staging.concept_source(concepts, file, llm, exact)
            if not (banks := build_banks(workspace, task, source)):
                warn_of_unused_source(workspace, source)
            return banks

    def concepts(self, task: int) -> Bank:
        """Return a task's bank, with its `kept` and `dropped` concepts."""
        return require_bank(self._store, task)

    def list_concepts(self, task: int | None = None) -> list[tuple[int, Concept]]:
        """List each concept with its task, and with the owners that later tasks and edits have left it."""
        return list_concepts(self._store, task)

    def ban_concept(self, concept: str, class_name: str | None = None) -> EditSummary:
        """Take a concept from one class or from all, in the latest model and every later one."""
        with self._writing() as workspace:
            return ban_concept(workspace, concept, class_name)

    def add_concept(self, concept: str, class_name: str) -> EditSummary:
        """Make a class use a concept, in the latest model and every later one. This also lifts a ban for it."""
        with self._writing() as workspace:
            return add_concept(workspace, concept, class_name)

    def teach(
        self,
        answers: Answers = None,
        *,
        about: Data = None,
        llm: LanguageModel | None = None,
        per_class: int = 5,
        all_yes: bool = False,
    ) -> TeachingSummary:
        """Store answers about classes or photos. If every task is learned, they are learned now, as a new task.

        `answers` is a file, a DataFrame, or a dict: {(class, concept): True}, {class: {concept: True}} or
        {class: [concept]}. With `about`, which are images or embeddings that the project has, it is a DataFrame with a
        row for each and a column a concept. In its place an `llm` with `show_photos` may answer `per_class` questions.
        A table of classes and concepts without answers is refused, unless `all_yes` says that each pair is a yes.
        """
        with self._writing() as workspace, Staging(workspace) as staging:
            if llm and answers is None:
                return teach_by_model(workspace, llm, per_class)
            if llm or answers is None:
                raise CcbmError(
                    "Answers come from a file or from a vision model. Give FILE, or --llm with --show-photos."
                )
            if isinstance(answers, Mapping) and about is None and all(isinstance(key, tuple) for key in answers):
                return teach_answers(workspace, answers)
            return teach_file(workspace, staging.answers(answers, about, "answers", all_yes))

    def questions(self, per_class: int = 5, *, file: PathLike | None = None) -> list[Question]:
        """Choose the open questions that help most. `file` gets them as a CSV to fill in and give to `teach`."""
        questions = choose_questions(self._workspace(), per_class)
        if file is not None:
            write_questions(Path(file), questions)
        return questions
