"""The package's warnings."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_OURS = ("pymc_decide", "functools", "contextlib")  # the last two stand between our frames
_held: ContextVar[list[Warning] | None] = ContextVar("held", default=None)


class DecideWarning(UserWarning):
    """The base of every warning from this package."""


class DataWarning(DecideWarning):
    """An input is usable, but looks like a mistake."""


class ModelWarning(DecideWarning):
    """The model does not fit the data, or a part of it rests on the prior alone."""


class SamplingWarning(DecideWarning):
    """A Monte Carlo result is less accurate than it looks."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package, however deep the call is."""
    if (held := _held.get()) is not None:
        held.append(category(message))
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] in _OURS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def holding_warnings() -> Iterator[list[Warning]]:
    """Collect this thread's warnings in place of showing them, as for one of many refits."""
    held: list[Warning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """For work that reads the same data several times."""
    held: list[Warning] = []
    try:
        with holding_warnings() as held:
            yield
    finally:
        for category, message in dict.fromkeys((type(one), str(one)) for one in held):
            warn(message, category)
