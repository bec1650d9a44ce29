"""Work on several threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def core_count() -> int:
    """Return how many cores this process should use: `OMP_NUM_THREADS`, or else all that it may run on."""
    omp_threads = os.environ.get("OMP_NUM_THREADS", "")
    if omp_threads.isdecimal() and int(omp_threads):
        return int(omp_threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decoder_count() -> int:
    """Return how many images to decode at a time. They are few, since each thread holds a whole one."""
    return min(core_count(), 8)


def map_in_threads(work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int) -> Generator[_Result]:
    """Yield `work(item)` for each item, in order.

    The threads stay only a little ahead of the caller, where an executor's `map` would take in every item. They
    work in the caller's context, so that the stages which they name reach its display.
    """
    in_flight: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            in_flight.append(pool.submit(copy_context().run, work, item))
            if len(in_flight) > 2 * threads:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
