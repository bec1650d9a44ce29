"""One thread runs the model, on all that came in while it was busy. So no request waits for a batch to fill."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.serve.model import Outputs
from ccbm.serve.web.versions import Version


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
