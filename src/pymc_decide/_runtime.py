"""Long jobs: in blocks, on the cores that are ours, within a limit, and showing progress."""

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

PATIENCE_SECONDS = 2.0
_LOG_PATIENCE_SECONDS = 8.0
_REFRESH_SECONDS = 0.2
_busy = threading.Lock()
BLOCK_FLOATS = 2**18
_MOST_THREADS = 8
Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_MIB = 4096  #: for one request, which leaves room on a laptop


@contextmanager
def progress(description: str | None, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps.

    Only the outermost job shows a bar, and only if it has a description.
    """
    if description is None or not _busy.acquire(blocking=False):
        yield lambda: None
        return
    with ExitStack() as stack:
        stack.callback(_busy.release)
        due, done = time.monotonic() + PATIENCE_SECONDS, 0
        show: Callable[[int], None] | None = None

        def advance() -> None:
            nonlocal due, done, show
            done += 1
            if done < total and time.monotonic() >= due:
                show = show or stack.enter_context(_bar(description, total))
                show(done)
                due = time.monotonic() + _REFRESH_SECONDS

        yield advance


@contextmanager
def _bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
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

        def show(done: int) -> None:
            bar.update(task, completed=done)
            handle.update(bar)

        try:
            yield show
        finally:
            handle.update({"text/plain": ""}, raw=True)
    elif console.is_terminal:
        with bar:
            yield lambda done: bar.update(task, completed=done, refresh=True)
    else:
        with notice(f"{description}: this takes a while.", _LOG_PATIENCE_SECONDS):
            yield lambda done: None


@contextmanager
def notice(text: str | None, seconds: float = PATIENCE_SECONDS) -> Iterator[None]:
    """One line on the error stream, if the work lasts so long. It suits a log as well."""
    timer = threading.Timer(seconds, print, [text], {"file": sys.stderr, "flush": True})
    timer.daemon = True
    if text is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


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
    n_threads = thread_limit()
    waiting: deque[Future[Result]] = deque()
    inherit = partial(set_config, **get_config())
    with one_blas_thread(), ThreadPoolExecutor(n_threads, initializer=inherit) as pool:
        try:
            for item in items:
                waiting.append(pool.submit(work, item))
                if len(waiting) > 2 * n_threads:
                    finish(waiting.popleft().result())
            while waiting:
                finish(waiting.popleft().result())
        finally:
            pool.shutdown(cancel_futures=True)


def one_blas_thread() -> Any:
    """A context for many small products. NumPy and SciPy each have a pool of threads, and those
    spend more time waiting for each other than they save."""
    return _libraries().select(user_api="blas").limit(limits=1)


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


class BeyondTheRows(ValueError):
    """The rows are too few or too wide for a model, although its settings are in order."""


class TooLarge(ValueError):
    """A request beyond the limit on memory."""


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Raise unless `floats` double-precision numbers are within the limit.

    The limit is fixed, so that what is refused does not depend on the machine.
    """
    needed, limit = 8 * floats / 2**20, max(_MOST_MIB, get_config()["working_memory"])
    if needed > limit:
        raise TooLarge(
            f"{what} would need {needed / 1024:,.1f} GB of memory, and the limit is "
            f"{limit / 1024:,.1f} GB. {remedy} If the machine has room, raise the limit with "
            "sklearn.set_config(working_memory=), in MB."
        )
