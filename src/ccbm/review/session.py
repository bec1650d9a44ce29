"""List what waits for a person, store each decision, and learn them."""

import os
from collections.abc import Iterable

from ccbm.core.files import PathLike
from ccbm.core.names import NameIndex, phrase_key, tidy
from ccbm.core.progress import OnProgress, public_call
from ccbm.data.examples import Example
from ccbm.data.originals import read_verified_bytes
from ccbm.errors import CcbmError, abbreviate
from ccbm.review.learn import Learned, learn_decisions, take_back_unfinished
from ccbm.review.state import ReviewState
from ccbm.review.worklist import Photo, Worklist, is_decided
from ccbm.serve.inbox import check_label
from ccbm.store.decisions import Decision
from ccbm.workflow.concepts import ConceptSource
from ccbm.workflow.edit import find_unfit_concepts, plan_ban
from ccbm.workflow.questions import Question
from ccbm.workflow.teach import explain_unteachable

# Photos as they are listed, or by their paths.
Photos = Photo | PathLike | Iterable[Photo | PathLike]


class ReviewSession:
    """A review without its page. Each decision is on disk when its method returns, and pending until `learn`."""

    def __init__(self, state: ReviewState, source: ConceptSource) -> None:
        self._state = state
        self._source = source
        self._decisions = state.decisions
        state.new_workspace().history.require_tasks()
        for path in (state.data, source.file):
            if path and not path.exists():
                raise CcbmError(f"{path} does not exist.")

    def refresh(self) -> None:
        """Look at the data again, for photos that have come since. Changes to the project are noticed anyway."""
        self._state.drop_worklist()

    def pending(self) -> list[Decision]:
        """List the decisions that are not learned.

        Returns:
            Those decisions, oldest first. `str` of one says what it is.
        """
        with self._state.open():
            return self._decisions.pending()

    def reported(self) -> list[Photo]:
        """List the inbox's photos that clients sent with a label.

        Returns:
            Those that no decision has settled.
        """
        with self._state.open() as worklist:
            decided_at = {photo.key: d.time for d in self._decisions.log().decisions for photo in d.photos}
            reported = (photo for photo in worklist.new_photos if photo.kind == "reported")
            return [photo for photo in reported if not is_decided(worklist.inbox_photos[photo.example], decided_at)]

    def suspects(self) -> list[Photo]:
        """List the training photos whose labels look wrong. One that a person kept stays out.

        Returns:
            Those photos, the worst first.
        """
        with self._state.open() as worklist:
            decided = self._state.decided_keys("keep")
            return [photo for photo in worklist.suspects if photo.example.key not in decided]

    def unlabelled(self) -> list[Photo]:
        """List the data's photos without a label.

        Returns:
            Those photos, first the ones whose labels would help most.
        """
        with self._state.open() as worklist:
            decided = self._state.decided_keys("discard")
            return [p for p in worklist.new_photos if p.kind == "unlabelled" and p.example.key not in decided]

    def groups(self) -> list[list[Photo]]:
        """List the groups of unlabelled photos that may be new classes.

        Returns:
            Each group's photos. To name a group, give it to `label`.
        """
        with self._state.open() as worklist:
            decided = self._state.decided_keys("discard")
            groups = ([photo for photo in group if photo.example.key not in decided] for group in worklist.groups)
            return [group for group in groups if len(group) > 1]

    def questions(self) -> list[Question]:
        """List the open questions about classes that help most.

        Returns:
            Pairs of a class and a concept, which `answer` takes.
        """
        with self._state.open() as worklist:
            closed = {(d.class_name, phrase_key(d.concept)) for d in self._decisions.pending() if d.concept}
            return [
                question
                for question in worklist.questions
                if closed.isdisjoint((name, phrase_key(question.concept)) for name in (question.class_name, None))
            ]

    def label(self, photos: Photos, name: str) -> Decision:
        """Give photos a class, which may be a new one. They may be the data's, or any of the training photos.

        Args:
            photos: One or more photos as the review lists them, or their paths.
            name: The class.

        Returns:
            The decision, which `undo` takes.

        Raises:
            CcbmError: A photo is not under review, or the class is retired or has no usable name.
        """
        with self._state.open() as worklist:
            examples = _find_examples(worklist, photos)
            name = self._spell_class(worklist, check_label(name))
            known = worklist.known.training
            is_kept = all(example.key in known and known[example.key].label == name for example in examples)
            if not is_kept:
                examples = [self._keep_safe(worklist, example) for example in examples]
            stored = tuple(self._decisions.describe_photo(example, known.get(example.key)) for example in examples)
            return self._add(Decision(action="keep" if is_kept else "label", photos=stored, class_name=name))

    def confirm(self, photo: Photo) -> Decision:
        """Say that a photo's `label` is right.

        Args:
            photo: A photo as the review lists it.

        Returns:
            The decision, which `undo` takes.

        Raises:
            CcbmError: The photo is no longer under review.
        """
        return self.label(photo, photo.label)

    def discard(self, photos: Photos) -> Decision:
        """Say that some of the data's photos, or the reports of them, are of no use. They are not listed again.

        Args:
            photos: One or more photos as the review lists them, or their paths.

        Returns:
            The decision, which `undo` takes.

        Raises:
            CcbmError: A photo is a training photo, or is not under review.
        """
        with self._state.open() as worklist:
            examples = _find_examples(worklist, photos)
            new = {photo.example.key for photo in worklist.new_photos}
            known = [example.location for example in examples if example.key not in new]
            if known:
                raise CcbmError(f"{known[0]} is a training photo, which a review can only give another label.")
            return self._add(Decision(action="discard", photos=tuple(map(self._decisions.describe_photo, examples))))

    def answer(self, question: tuple[str, str], yes: bool) -> Decision:
        """Say whether the photos of a class show a concept.

        Args:
            question: The class and the concept.
            yes: The answer.

        Returns:
            The decision, which `undo` takes.

        Raises:
            CcbmError: The class is unknown, the phrase cannot be a concept, or the project cannot learn answers.
        """
        with self._state.open() as worklist:
            self._require_teachable(worklist)
            if isinstance(question, str) or len(question) != 2 or yes not in (True, False):
                raise CcbmError(f"Answer (class, concept) with True or False, unlike {question!r} with {yes!r}.")
            name = worklist.known.catalogue.require_active(question[0])
            concept = tidy(question[1])
            problems = find_unfit_concepts(worklist.workspace, [concept])
            if problems:
                raise CcbmError(problems[concept])
            return self._add(Decision(action="answer", class_name=name, concept=concept, yes=yes))

    def ban(self, concept: str, class_name: str | None = None) -> Decision:
        """Take a reason from one class, or from all.

        Args:
            concept: The concept's phrase.
            class_name: The class that must not use it. Without one, no class may.

        Returns:
            The decision, which `undo` takes.

        Raises:
            CcbmError: The class does not have the concept, or the project cannot learn from a review's bans.
        """
        with self._state.open() as worklist:
            self._require_teachable(worklist)
            ban = plan_ban(worklist.workspace.history, concept, class_name)
            return self._add(Decision(action="ban", class_name=ban.class_name, concept=ban.concept))

    def undo(self, decision: Decision | None = None) -> Decision:
        """Take back a pending decision.

        Args:
            decision: The one to take back, by default the last.

        Returns:
            That decision.

        Raises:
            CcbmError: It is not pending.
        """
        with self._state.open():
            pending = [d for d in self._decisions.pending() if decision is None or d.id == decision.id]
            if not pending:
                subject = "That decision is not" if decision else "No decision is"
                raise CcbmError(f"{subject} pending. To take back what was learned, run: cc tasks rollback TASK")
            self._decisions.remove(pending[-1])
            return pending[-1]

    @public_call()
    def learn(self, on_progress: OnProgress | None = None) -> Learned:
        """Learn all pending decisions as one new task, renew the project's `model.onnx`, and say what changed.

        While a task is not learned yet, they join the tasks that wait for `train` instead.

        Args:
            on_progress: A callback in place of the project's own.

        Returns:
            What was learned.

        Raises:
            CcbmError: The task cannot be learned. It is then taken back, and the decisions stay pending.
        """
        workspace = self._state.new_workspace()
        workspace.on_progress = on_progress or workspace.on_progress
        with self._state.open():
            try:
                return learn_decisions(workspace, self._decisions, self._source)
            finally:
                take_back_unfinished(workspace, self._decisions)
                self.refresh()

    def _add(self, decision: Decision) -> Decision:
        self._decisions.update(decisions=(*self._decisions.log().decisions, decision))
        return decision

    def _spell_class(self, worklist: Worklist, name: str) -> str:
        if name in worklist.known.catalogue:
            return worklist.known.catalogue.require_active(name)
        return NameIndex((new, new) for new in self._state.new_classes(worklist)).get(name, name)

    def _keep_safe(self, worklist: Worklist, example: Example) -> Example:
        """Copy an inbox's photo into the project, since the inbox may drop it."""
        if example not in worklist.inbox_photos:
            return example
        if not example.path.exists():
            raise CcbmError("That photo has left the inbox to make room for others. Discard it, or look again.")
        return self._decisions.save_copy(example, read_verified_bytes(example))

    def _require_teachable(self, worklist: Worklist) -> None:
        if not worklist.is_teachable:
            problem = explain_unteachable(worklist.workspace.history) or "Nothing is learned yet."
            raise CcbmError(f"{problem} So a review takes only labels. See: cc concepts --help")


def _find_examples(worklist: Worklist, photos: Photos) -> list[Example]:
    examples = {}
    for photo in [photos] if isinstance(photos, Photo | str | os.PathLike) else photos:
        if isinstance(photo, Photo):
            example = worklist.by_key.get(photo.example.key)
        else:
            example = worklist.by_location.get(os.fspath(photo)) or worklist.by_location.get(os.path.realpath(photo))
        if example is None:
            place = photo.path if isinstance(photo, Photo) else os.fspath(photo)
            raise CcbmError(f"{abbreviate(place, 200)} is neither a training photo nor a new one of the review's data.")
        examples[example.key] = example
    if not examples:
        raise CcbmError("Give one photo or more.")
    return list(examples.values())
