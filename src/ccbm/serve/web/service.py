"""From images to decisions, whichever protocol they came by."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from ccbm.core.threads import decoder_count
from ccbm.errors import CcbmError
from ccbm.serve.inbox import Inbox
from ccbm.serve.inference import prepare_image
from ccbm.serve.maps import BOX
from ccbm.serve.model import Outputs
from ccbm.serve.reasoning import Overrides, Prediction
from ccbm.serve.web import decision_log
from ccbm.serve.web.batching import Batcher
from ccbm.serve.web.inbox_writer import InboxWriter
from ccbm.serve.web.limits import Limits, Queue, Refusal, Ticket
from ccbm.serve.web.metrics import Metrics
from ccbm.serve.web.versions import Version, Versions

log = logging.getLogger(__name__)

_FULL_DISK_SECONDS = 5.0
_Result = TypeVar("_Result")
# An image file's content, or a tensor: H x W x 3 pixels, or an embedding.
Source = bytes | NDArray[Any]


class Service:
    def __init__(self, versions: Versions, limits: Limits, audit_log: Path | None, inbox: Inbox | None) -> None:
        self.versions, self.limits, self.queue = versions, limits, Queue(limits.max_queue)
        self.metrics = Metrics(versions, lambda: self.queue.length)
        self.inbox_writer = InboxWriter(inbox, self.metrics) if inbox else None
        self._batcher = Batcher(self.metrics.batches.observe)
        self._decoders = ThreadPoolExecutor(decoder_count(), "ccbm-decode")
        self._audit_log, self._log_writer = audit_log, ThreadPoolExecutor(1, "ccbm-audit")
        self._log_fault: tuple[float, str | None] | None = None  # When the last write failed, and why.
        try:
            if audit_log:
                decision_log.append_entries(audit_log, [])
        except OSError as error:
            raise CcbmError(f"Cannot write the audit log {audit_log}: {error.strerror}.") from error

    async def check_ready(self) -> None:
        """Raise the 503 that a prediction would get now, if any."""
        self.queue.check_room(1)
        if self._audit_log is None:
            return
        # A full disk still lets the log be opened. That fault must lapse, since no request comes to an unready server.
        if self._log_fault and time.monotonic() < self._log_fault[0] + _FULL_DISK_SECONDS:
            raise _log_refusal(self._log_fault[1])
        try:
            await asyncio.get_running_loop().run_in_executor(
                self._log_writer, decision_log.append_entries, self._audit_log, []
            )
        except OSError as error:
            raise _log_refusal(error.strerror) from error

    async def run_in_thread(self, work: Callable[..., _Result], *arguments: object) -> _Result:
        """Run `work` off the event loop, which must stay free to refuse quickly."""
        return await asyncio.get_running_loop().run_in_executor(self._decoders, work, *arguments)

    async def run(
        self, version: Version, sources: Sequence[Source], ticket: Ticket, where: bool
    ) -> list[Outputs | str]:
        """Run the model on a request's sources, and return each one's outputs or its problem."""
        if len(sources) > self.limits.images_per_request:
            raise self.limits.too_many_images()
        ticket.hold(len(sources))
        return await asyncio.gather(*(self._run_source(version, source, where) for source in sources))

    async def _run_source(self, version: Version, source: Source, where: bool) -> Outputs | str:
        prepared: Any = source, None
        if preprocessing := version.entry.preprocessing:
            prepared = await self.run_in_thread(prepare_image, source, preprocessing, self.limits.max_pixels)
        if isinstance(prepared, str):
            self.metrics.images.labels("failed").inc()
            return prepared
        row, box = prepared
        outputs = await self._batcher.run(version, row, where) | {BOX: box}
        self.metrics.images.labels("unknown" if outputs["unknown"] else "labelled").inc()
        return outputs

    async def record(
        self, version: Version, decisions: Sequence[tuple[Source, Prediction]], overrides: Overrides | None = None
    ) -> None:
        """Log decisions, and offer their photos to the inbox, where the server has either."""
        await self._log(version, decisions, overrides)
        if self.inbox_writer and version.entry.preprocessing:
            await self.inbox_writer.offer(decisions)

    async def _log(
        self, version: Version, decisions: Sequence[tuple[Source, Prediction]], overrides: Overrides | None
    ) -> None:
        """Write decisions to the audit log, if there is one. A decision that cannot be logged is not given out."""
        if (path := self._audit_log) is None:
            return

        def write() -> None:
            contents = (source if isinstance(source, bytes) else source.tobytes() for source, _ in decisions)
            pairs = zip((hashlib.sha256(content).hexdigest() for content in contents), decisions, strict=True)
            decision_log.append_entries(
                path,
                [decision_log.make_entry(version, image, prediction, overrides) for image, (_, prediction) in pairs],
            )

        try:
            await asyncio.get_running_loop().run_in_executor(self._log_writer, write)
        except OSError as error:
            log.warning("Cannot write the audit log %s: %s.", path, error.strerror)
            self._log_fault = time.monotonic(), error.strerror
            raise _log_refusal(error.strerror) from error
        self._log_fault = None


def _log_refusal(reason: str | None) -> Refusal:
    return Refusal(503, f"The audit log cannot be written ({reason}), so no answer is given.")
