"""From images to decisions, whichever protocol they came by: in batches, into the audit log, and into the inbox."""

import asyncio
import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ccbm.core.threads import decoder_count
from ccbm.data.images import ImageSource, open_image
from ccbm.errors import CcbmError, ImageError
from ccbm.serve.inbox import Inbox, InboxFullError
from ccbm.serve.inference import prepare_image
from ccbm.serve.model import BOX, Outputs
from ccbm.serve.reasoning import Overrides, Prediction
from ccbm.serve.web import service as decision_log
from ccbm.serve.web.limits import Limits, Queue, Refusal, Ticket
from ccbm.serve.web.metrics import Metrics
from ccbm.serve.web.versions import Version, Versions

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Job:
    version: Version
    row: NDArray[Any]
    where: bool
    future: "asyncio.Future[Outputs]"


class Batcher:
    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self._on_batch = on_batch
        self._thread = ThreadPoolExecutor(1, "ccbm-model")
        self._waiting: list[_Job] = []
        self._runner: asyncio.Task[None] | None = None

    async def run(self, version: Version, row: NDArray[Any], where: bool) -> Outputs:
        """Run one image at the model's size, or one embedding, in the next batch."""
        job = _Job(version, row, where, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._drain())
        return await job.future

    async def _drain(self) -> None:
        while self._waiting:
            version = self._waiting[0].version
            jobs = [job for job in self._waiting if job.version == version][: version.entry.batch_size]
            batched = set(jobs)
            self._waiting = [job for job in self._waiting if job not in batched]
            self._on_batch(len(jobs))
            try:
                batch, where = np.stack([job.row for job in jobs]), any(job.where for job in jobs)
                rows = await asyncio.get_running_loop().run_in_executor(self._thread, version.run, batch, where)
            except Exception as error:  # Each waiting request must hear of it, and the next batch still run.
                for job in (job for job in jobs if not job.future.done()):
                    job.future.set_exception(error)
                continue
            for job, row in zip(jobs, rows, strict=True):
                if not job.future.done():
                    job.future.set_result(row)


def make_entry(
    version: Version, image_sha256: str, prediction: Prediction, overrides: Overrides | None
) -> dict[str, Any]:
    provenance = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "image_sha256": image_sha256,
        "model_sha256": version.head.sha256,
        "backbone_sha256": version.entry.sha256,
        "task": version.task,
    }
    return provenance | prediction.to_dict() | ({"overrides": overrides} if overrides else {})


def append_entries(path: Path, entries: list[dict[str, Any]]) -> None:
    """Append all the entries or none. The file is opened each time, so it may be rotated by renaming it."""
    data = "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
    with path.open("a+b", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        if end and data:
            file.seek(end - 1)
            data = data if file.read(1) == b"\n" else b"\n" + data  # A kill may have cut the last line short.
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(end)
            raise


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
