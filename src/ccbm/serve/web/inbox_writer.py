"""The server's way into its inbox."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ccbm.data.images import ImageSource, open_image
from ccbm.errors import CcbmError, ImageError
from ccbm.serve.inbox import Inbox, InboxFullError
from ccbm.serve.reasoning import Prediction
from ccbm.serve.web.limits import Refusal
from ccbm.serve.web.metrics import Metrics

log = logging.getLogger(__name__)


class InboxWriter:
    """Writes to an inbox off the event loop, one request at a time."""

    def __init__(self, inbox: Inbox, metrics: Metrics) -> None:
        self.inbox, self._outcomes = inbox, metrics.inbox
        self._thread, self._fault = ThreadPoolExecutor(1, "ccbm-inbox"), ""

    async def offer(self, decisions: Sequence[tuple[ImageSource, Prediction]]) -> None:
        """Keep the photos of unknown and unsure answers. A fault of the inbox never costs a client its answer."""
        for image, prediction in decisions:
            if self.inbox.wants(prediction):
                await asyncio.get_running_loop().run_in_executor(self._thread, self._offer, image, prediction)

    def _offer(self, image: ImageSource, prediction: Prediction) -> None:
        try:
            self._outcomes.labels("kept" if self.inbox.offer(image, prediction) else "passed over").inc()
        except (CcbmError, OSError) as error:
            self._note_fault(error)

    async def report(self, content: bytes, label: str, max_pixels: int) -> str | None:
        """Keep a photo with its label, and return None, or else why that photo is not kept."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._report, content, label, max_pixels)

    def _report(self, content: bytes, label: str, max_pixels: int) -> str | None:
        try:
            open_image(content, max_pixels)
            is_kept = self.inbox.report(content, label)
        except ImageError as error:
            return str(error)
        except InboxFullError as error:
            raise Refusal(507, str(error)) from error
        except (CcbmError, OSError) as error:
            self._note_fault(error)
            raise Refusal(507, "The inbox cannot be written. The server's log says why.") from error
        self._outcomes.labels("reported" if is_kept else "passed over").inc()
        return None if is_kept else "it was purged, and is never stored again"

    def _note_fault(self, error: Exception) -> None:
        self._outcomes.labels("failed").inc()
        cause = error if isinstance(error, OSError) else error.__cause__
        fault = str(cause.strerror if isinstance(cause, OSError) else error)
        if fault != self._fault:  # Or each photo would add a line to the log.
            log.warning("Cannot write to the inbox %s: %s.", self.inbox.folder, fault)
        self._fault = fault
