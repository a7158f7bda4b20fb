"""The registry of the models and priors that a file may name.

A file holds no code, only these names, which are therefore part of the format.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from pymc_decide.priors import LKJ, Conjugate, Reference

#: Each class by its saved name. Models enter themselves, with `saved_as`.
_KINDS: dict[str, Any] = {"Conjugate": Conjugate, "Reference": Reference, "LKJ": LKJ}
Kind = TypeVar("Kind", bound=type)


def saved_as(name: str) -> Callable[[Kind], Kind]:
    """Make a decorator that enters a model or a prior in the registry under this name."""

    def register(kind: Kind) -> Kind:
        _KINDS[name] = kind
        return kind

    return register


def saved_name(kind: type) -> str:
    """Give a class's saved name, or that of the nearest class from which it derives."""
    names = {registered: name for name, registered in _KINDS.items()}
    for base in kind.__mro__:
        if base in names:
            return names[base]
    raise TypeError(f"A {kind.__name__} cannot be saved, since it has no saved form.")


def kind_saved_as(name: str) -> Any:
    """Give the class that a file names, or raise if this release has none of that name."""
    if name not in _KINDS:
        raise ValueError(f"This file holds a {name!r}, which this pymc-decide does not know.")
    return _KINDS[name]
