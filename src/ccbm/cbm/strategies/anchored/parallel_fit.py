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
    left = threading.Event()

    def go_on() -> None:
        if left.is_set():
            raise CancelledError

    if core_count() == 1:
        yield lambda: work(go_on)
        return
    with _threads_each(core_count() // 2), ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work, go_on).result
        finally:
            left.set()


@contextmanager
def _threads_each(most: int) -> Iterator[None]:
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    with threadpool_limits(min(most, before), user_api="blas"):
        torch.set_num_threads(min(most, before))
        try:
            yield
        finally:
            torch.set_num_threads(before)
