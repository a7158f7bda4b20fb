"""The package's warnings, and the ways to give them, hold them back or give each only once."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

#: A warning points past the frames of these. The last two stand between our own frames.
_OUR_PACKAGES = ("pymc_decide", "functools", "contextlib")
#: The list that collects warnings, while they are held back.
_held: ContextVar[list[Warning] | None] = ContextVar("held", default=None)


class DecideWarning(UserWarning):
    """The base of every warning from this package.

    A filter on this class applies to :class:`DataWarning`, :class:`ModelWarning` and
    :class:`SamplingWarning` alike.
    """


class DataWarning(DecideWarning):
    """An input is usable, but looks like a mistake."""


class ModelWarning(DecideWarning):
    """The model does not fit the data, or a part of it rests on the prior alone."""


class SamplingWarning(DecideWarning):
    """A Monte Carlo result is less accurate than it looks."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package, however deep the call is."""
    held = _held.get()
    if held is not None:
        held.append(category(message))
        return
    frame = inspect.currentframe()
    level = 1
    while frame is not None and _package_of(frame) in _OUR_PACKAGES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def _package_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").split(".")[0]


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
    """Give each distinct warning once, at the end of work that reads its data several times."""
    held: list[Warning] = []
    try:
        with holding_warnings() as held:
            yield
    finally:
        distinct = dict.fromkeys((type(warning), str(warning)) for warning in held)
        for category, message in distinct:
            warn(message, category)
