"""A progress bar that appears only once a job has proved long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

PATIENCE_SECONDS = 2.0
_LOG_PATIENCE_SECONDS = 8.0
_REFRESH_SECONDS = 0.2
_busy = threading.Lock()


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
