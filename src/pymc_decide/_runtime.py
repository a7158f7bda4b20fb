"""Run long jobs in blocks and threads, show their progress, and keep to a limit on memory."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from joblib import cpu_count
from sklearn import get_config, set_config
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE_SECONDS = 2.0  #: a job that ends sooner shows nothing
_LOG_PATIENCE_SECONDS = 8.0  #: the further wait before a log, which can show no bar, gets a line
_REFRESH_SECONDS = 0.2  #: between two updates of a bar
BLOCK_FLOATS = 2**18  #: the working memory of one block, which is to stay in the cache
_MOST_THREADS = 8
_WAITING_PER_THREAD = 2  #: items that may have been submitted and not yet collected
_MOST_MIB = 4096  #: for one request, which leaves room on a laptop
_BYTES_PER_FLOAT = 8

_progress_lock = threading.Lock()  #: held by the one job that may show its progress


@contextmanager
def progress(description: str | None, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps.

    Only the outermost job shows a bar, and only if it has a description.
    """
    if description is None or not _progress_lock.acquire(blocking=False):
        yield lambda: None
        return
    with ExitStack() as stack:
        stack.callback(_progress_lock.release)
        next_update = time.monotonic() + PATIENCE_SECONDS
        n_done = 0
        show: Callable[[int], None] | None = None

        def advance() -> None:
            nonlocal next_update, n_done, show
            n_done += 1
            if n_done < total and time.monotonic() >= next_update:
                if show is None:
                    show = stack.enter_context(_bar(description, total))
                show(n_done)
                next_update = time.monotonic() + _REFRESH_SECONDS

        yield advance


@contextmanager
def _bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that shows how many steps are done, in a notebook, a terminal or a log."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(description, total=total)
    if console.is_jupyter:
        # rich's own live display needs ipywidgets; an updated output needs nothing.
        from IPython.display import display

        handle = display(bar, display_id=True)

        def show(n_done: int) -> None:
            bar.update(task, completed=n_done)
            handle.update(bar)

        try:
            yield show
        finally:
            handle.update({"text/plain": ""}, raw=True)
    elif console.is_terminal:
        with bar:
            yield lambda n_done: bar.update(task, completed=n_done, refresh=True)
    else:
        with notice(f"{description}: this takes a while.", _LOG_PATIENCE_SECONDS):
            yield lambda n_done: None


@contextmanager
def notice(text: str | None, seconds: float = PATIENCE_SECONDS) -> Iterator[None]:
    """Print one line on the error stream, if the work lasts so long. It suits a log as well."""
    timer = threading.Timer(seconds, print, args=[text], kwargs={"file": sys.stderr, "flush": True})
    timer.daemon = True
    if text is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def slices(total: int, floats_each: int, floats: int = BLOCK_FLOATS) -> list[slice]:
    """Cut `total` items into blocks of about `floats` numbers. No items make one empty block."""
    block_size = max(1, floats // max(1, floats_each))
    starts = range(0, max(total, 1), block_size)
    return [slice(start, min(start + block_size, total)) for start in starts]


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
    is_main_thread = threading.current_thread() is threading.main_thread()
    with progress(description, len(items)) as advance:

        def finish(result: Result) -> None:
            collect(result)
            advance()

        if threads and is_main_thread and len(items) > 2 and thread_limit() > 1:
            _in_threads(work, items, finish)
        else:
            for item in items:
                finish(work(item))


def gather(
    work: Callable[[Item], Result], items: Sequence[Item], description: str, *, threads: bool = True
) -> list[Result]:
    """Do the work for each item, and list the results in order."""
    results: list[Result] = []
    for_each(work, items, description, results.append, threads=threads)
    return results


def _in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], finish: Callable[[Result], None]
) -> None:
    """Do the work in a pool of threads, and call `finish` in this one, in the items' order."""
    n_threads = thread_limit()
    waiting: deque[Future[Result]] = deque()
    inherit_config = partial(set_config, **get_config())  # scikit-learn's is for one thread
    with one_blas_thread(), ThreadPoolExecutor(n_threads, initializer=inherit_config) as pool:
        try:
            for item in items:
                waiting.append(pool.submit(work, item))
                if len(waiting) > _WAITING_PER_THREAD * n_threads:
                    finish(waiting.popleft().result())
            while waiting:
                finish(waiting.popleft().result())
        finally:
            pool.shutdown(cancel_futures=True)


def one_blas_thread() -> Any:
    """Give a context in which BLAS has one thread, as suits many small products.

    NumPy and SciPy each have a pool of threads, and those spend more time waiting for each other
    than they save.
    """
    return _thread_pools().select(user_api="blas").limit(limits=1)


def thread_limit() -> int:
    """Give the least of the limits that threadpoolctl, OpenMP and joblib's workers set."""
    limits = [library.num_threads for library in _thread_pools().lib_controllers]
    openmp_limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if openmp_limit.isdigit():
        limits.append(int(openmp_limit))
    return max(min(_cores(), _MOST_THREADS, *limits), 1)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _cores() -> int:
    return cpu_count()


class BeyondTheRows(ValueError):
    """The rows are too few or too wide for a model, although its settings are in order."""


class TooLarge(ValueError):
    """A request is beyond the limit on memory."""


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Raise unless `floats` double-precision numbers are within the limit.

    The limit is fixed, so that what is refused does not depend on the machine.
    """
    needed_mib = _BYTES_PER_FLOAT * floats / 2**20
    limit_mib = max(_MOST_MIB, get_config()["working_memory"])
    if needed_mib > limit_mib:
        raise TooLarge(
            f"{what} would need {needed_mib / 1024:,.1f} GB of memory, and the limit is "
            f"{limit_mib / 1024:,.1f} GB. {remedy} If the machine has room, raise the limit with "
            "sklearn.set_config(working_memory=), in MB."
        )
