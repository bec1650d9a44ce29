"""Share the cores among fits. Each is many small operations, which gain little from more threads of their own."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from ccbm.core.parallel import core_count

_Result = TypeVar("_Result")
_CLASSES_PER_THREAD = 128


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
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work, check_cancelled).result
        finally:
            cancelled.set()


@contextmanager
def limit_threads(classes: int, fits: int = 1) -> Iterator[None]:
    """Give each of so many `fits` the threads that its classes keep busy.

    A library's threads wait for each other after every operation. Where those are small, and another program has
    taken a core, that waiting takes several times as long as the work.
    """
    import scipy.linalg  # noqa: F401 - it has a BLAS of its own, and only a loaded one is limited
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    threads = max(min(classes // _CLASSES_PER_THREAD, core_count() // fits, before), 1)
    with threadpool_limits(threads, user_api="blas"):
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)
