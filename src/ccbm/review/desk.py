"""Turn a review into what its page shows, and the page's commands into decisions. One request is served at a time."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Literal, Self

from pydantic import BaseModel, NonNegativeInt

from ccbm.core.progress import OnProgress, Progress
from ccbm.data.examples import Example
from ccbm.data.images import decode
from ccbm.data.originals import find_photo
from ccbm.errors import CcbmError
from ccbm.plots.pages import thumbnail
from ccbm.review.session import ReviewSession
from ccbm.review.state import ReviewState
from ccbm.review.views import Waiting, describe_item, describe_learned, describe_review
from ccbm.review.worklist import Photo
from ccbm.store.decisions import Decision


class Job(logging.Handler):
    """Runs `work` in a thread, and keeps its progress, the notices that it logs, and its result or its error."""

    def __init__(self, title: str, work: Callable[[OnProgress], object]) -> None:
        super().__init__(logging.WARNING)
        self._state: dict[str, Any] = {"title": title, "running": True, "notices": []}
        self._thread = threading.Thread(target=self._run, args=(work,), name="ccbm-review-job")
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return bool(self._state["running"])

    def describe(self) -> dict[str, Any]:
        return dict(self._state)

    def wait(self) -> None:
        self._thread.join()

    def emit(self, record: logging.LogRecord) -> None:
        self._state["notices"] = list(dict.fromkeys([*self._state["notices"], record.getMessage()]))

    def _note_progress(self, progress: Progress) -> None:
        self._state["progress"] = asdict(progress)

    def _run(self, work: Callable[[OnProgress], object]) -> None:
        logging.getLogger("ccbm").addHandler(self)
        try:
            self._state["result"] = work(self._note_progress)
        except (CcbmError, OSError) as error:
            self._state["error"] = str(error)
        except Exception as error:
            self._state["error"] = f"An error in ccbm: {error!r}. The terminal has the details."
            raise
        finally:
            logging.getLogger("ccbm").removeHandler(self)
            self._state["running"] = False


Tab = Literal["reported", "suspects", "groups", "unlabelled", "questions"]


class Place(BaseModel):
    """What the page looks at: an item of a tab. Without a tab, the first that has anything."""

    tab: Tab | None = None
    at: NonNegativeInt = 0


class Command(BaseModel):
    """What a person did at `place`. `photos` are digests, and `decision` is the id of the one to undo."""

    action: Literal["label", "discard", "answer", "ban", "undo", "learn", "refresh"]
    place: Place
    photos: list[str] = []
    name: str | None = None
    concept: str = ""
    yes: bool = False
    decision: str | None = None


class Desk:
    """Entering it finds all that waits, which may take long. Leaving it waits for any learning to end."""

    def __init__(self, review: ReviewSession, state: ReviewState) -> None:
        self._review = review
        self._state = state
        self._turn = threading.Lock()
        self._job: Job | None = None
        self._showable: dict[str, Example] = {}

    def __enter__(self) -> Self:
        self._list_waiting()
        return self

    def __exit__(self, *error: object) -> None:
        if self._job:
            self._job.wait()

    def _list_waiting(self) -> dict[Tab, Sequence[Waiting]]:
        review = self._review
        with self._state.open() as worklist:
            waiting: dict[Tab, Sequence[Waiting]] = {
                "reported": review.reported(),
                "suspects": review.suspects(),
                "groups": review.groups(),
                "unlabelled": review.unlabelled(),
                "questions": review.questions(),
            }
            self._showable = worklist.by_key
        return waiting

    def _learn(self, on_progress: OnProgress) -> object:
        try:
            return describe_learned(self._review.learn(on_progress))
        finally:
            with suppress(CcbmError):  # The next view meets it again, and must not cost this result.
                self._list_waiting()

    def _look_again(self) -> None:
        def look(_: OnProgress) -> None:
            self._list_waiting()

        self._review.refresh()
        self._job = Job("Looking at the photos", look)

    def view(self, place: Place) -> dict[str, Any]:
        with self._turn:
            return self._view(place)

    def _view(self, place: Place) -> dict[str, Any]:
        job = self._job.describe() if self._job else {}
        if not job.get("running") and not job.get("error") and self._state.is_outdated():
            self._look_again()
            return self._view(place)
        if job.get("running"):
            return {"job": job}
        with self._state.open() as worklist:
            waiting = self._list_waiting()
            tab = place.tab or next((tab for tab, items in waiting.items() if items), "suspects")
            at = max(0, min(place.at, len(waiting[tab]) - 1))
            return describe_review(self._state, worklist) | {
                "job": job or None,
                "counts": {tab: len(items) for tab, items in waiting.items()},
                "tab": tab,
                "at": at,
                "item": describe_item(worklist, waiting[tab][at]) if waiting[tab] else None,
            }

    def do(self, command: Command) -> dict[str, Any]:
        """Carry out a command, and return the view that follows."""
        with self._turn:
            if self._job and self._job.is_running:
                raise CcbmError("The review is busy. Wait for it to end.")
            self._job = None
            place = command.place
            match command.action:
                case "label":
                    self._review.label(self._locate(command.photos), command.name or "")
                case "discard":
                    self._review.discard(self._locate(command.photos))
                case "answer":
                    self._review.answer((command.name or "", command.concept), command.yes)
                case "ban":
                    self._review.ban(command.concept, command.name)
                case "undo":
                    place = self._undo(command.decision, place)
                case "learn":
                    self._job = Job("Learning", self._learn)
                case "refresh":
                    self._look_again()
            return self._view(place)

    def _locate(self, keys: list[str]) -> list[str]:
        with self._state.open() as worklist:
            if not all(key in worklist.by_key for key in keys):
                raise CcbmError("That photo is no longer under review. Reload the page.")
            return [worklist.by_key[key].location for key in keys]

    def _undo(self, decision_id: str | None, place: Place) -> Place:
        """Undo a decision, and return the place of what it was about, if that waits again."""
        decision = next((d for d in self._review.pending() if d.id == decision_id), None)
        if decision is None:
            raise CcbmError("That decision is no longer pending. Reload the page.")
        self._review.undo(decision)
        places = [
            Place(tab=tab, at=at)
            for tab, items in self._list_waiting().items()
            for at, item in enumerate(items)
            if _is_about(decision, item)
        ]
        return next((found for found in places if found.tab == place.tab), places[0] if places else place)

    def classes(self) -> list[str]:
        with self._turn:
            return self._state.new_workspace().history.catalogue.classes

    def picture(self, key: str, size: int) -> bytes | None:
        """Return a JPEG of a photo that is under review, if it is still there. It has no metadata."""
        with self._turn:
            photo = find_photo(self._showable[key]) if key in self._showable else None
        return None if photo is None else thumbnail(decode(photo), size)


def _is_about(decision: Decision, item: Waiting) -> bool:
    keys = [photo.key for photo in decision.photos]
    if isinstance(item, Photo):
        return keys == [item.example.key]
    if isinstance(item, list):
        return len(keys) > 1 and any(photo.example.key == keys[0] for photo in item)
    return decision.action == "answer" and item == (decision.class_name, decision.concept)
