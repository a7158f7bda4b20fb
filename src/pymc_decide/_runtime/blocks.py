"""Work in blocks that fit the processor's cache, on the cores that are ours to use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from pymc_decide._runtime.progress import progress

BLOCK_FLOATS = 2**18
_MOST_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def slices(total: int, floats_each: int, floats: int = BLOCK_FLOATS) -> list[slice]:
    """Cut `total` items into blocks of about `floats` numbers. No items make one empty block."""
    size = max(1, floats // max(1, floats_each))
    return [slice(start, min(start + size, total)) for start in range(0, max(total, 1), size)]


def for_each(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    description: str | None,
    collect: Callable[[Result], Any] = lambda result: None,
    *,
    threads: bool = True,
) -> None:
    """Pass each item's result to `collect`, in order, with few results waiting at a time.

    Only the main thread starts others: inside Dask, or inside another job, the cores are taken.
    """
    on_main = threading.current_thread() is threading.main_thread()
    with progress(description, len(items)) as advance:

        def finish(result: Result) -> None:
            collect(result)
            advance()

        if threads and on_main and len(items) > 2 and thread_limit() > 1:
            _in_threads(work, items, finish)
        else:
            for item in items:
                finish(work(item))


def gather(
    work: Callable[[Item], Result], items: Sequence[Item], description: str, *, threads: bool = True
) -> list[Result]:
    """Each item's result, in order."""
    results: list[Result] = []
    for_each(work, items, description, results.append, threads=threads)
    return results


def _in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], finish: Callable[[Result], None]
) -> None:
    blas, n_threads = _libraries().select(user_api="blas"), thread_limit()
    waiting: deque[Future[Result]] = deque()
    with blas.limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
        try:
            for item in items:
                waiting.append(pool.submit(work, item))
                if len(waiting) > 2 * n_threads:
                    finish(waiting.popleft().result())
            while waiting:
                finish(waiting.popleft().result())
        finally:
            pool.shutdown(cancel_futures=True)


def thread_limit() -> int:
    """The least of the limits that threadpoolctl, OpenMP and joblib's workers set."""
    limits = [library.num_threads for library in _libraries().lib_controllers]
    stated = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if stated.isdigit():
        limits.append(int(stated))
    return max(min(_cores(), _MOST_THREADS, *limits), 1)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _cores() -> int:
    return cpu_count()
