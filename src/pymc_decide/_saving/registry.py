"""The classes that a file may name, by names that are part of the format."""

from collections.abc import Callable
from typing import Any, TypeVar

from pymc_decide.priors import LKJ, Conjugate, Reference

#: The registry: each class that a file may name. The names are part of the format.
_KINDS: dict[str, Any] = {"Conjugate": Conjugate, "Reference": Reference, "LKJ": LKJ}
Kind = TypeVar("Kind", bound=type)


def saved_as(name: str) -> Callable[[Kind], Kind]:
    """Enter a model or a prior in the registry."""

    def register(kind: Kind) -> Kind:
        _KINDS[name] = kind
        return kind

    return register


def saved_name(kind: type) -> str:
    """Its own, or that of the nearest class from which it derives."""
    names = {known: name for name, known in _KINDS.items()}
    if not (found := [names[base] for base in kind.__mro__ if base in names]):
        raise TypeError(f"A {kind.__name__} cannot be saved, since it has no saved form.")
    return found[0]


def kind_saved_as(name: str) -> Any:
    if name not in _KINDS:
        raise ValueError(f"This file holds a {name!r}, which this pymc-decide does not know.")
    return _KINDS[name]
