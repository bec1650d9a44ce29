"""Run two fits at once. Each is many small operations, which gain little from more threads of their own."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from ccbm.core.threads import core_count

_Result = TypeVar("_Result")


@contextmanager
def parallel_fit(work: Callable[[Callable[[], None]], _Result]) -> Iterator[Callable[[], _Result]]:
    """Yield a function that gives the result of `work`, which starts at once if there is a core for it.

    `work` must call its argument often. That is how it is stopped when the block ends early, as on Ctrl-C.
    """
    cancelled = threading.Event()

    def check_cancelled() -> None:
        if cancelled.is_set():
            raise CancelledError

    if core_count() == 1:
        yield lambda: work(check_cancelled)
        return
    with _limit_threads(core_count() // 2), ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work, check_cancelled).result
        finally:
            cancelled.set()


@contextmanager
def _limit_threads(limit: int) -> Iterator[None]:
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    with threadpool_limits(min(limit, before), user_api="blas"):
        torch.set_num_threads(min(limit, before))
        try:
            yield
        finally:
            torch.set_num_threads(before)
