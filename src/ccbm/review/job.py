"""Long work that goes on while the page asks how far it is."""

import logging
import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ccbm.core.progress import OnProgress, Progress
from ccbm.errors import CcbmError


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
