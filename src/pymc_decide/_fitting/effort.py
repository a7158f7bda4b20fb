"""How much work a fit is worth, which follows from what it will be used for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Effort:
    """What a solver is told about the use of its fit. The default is a fit for the user."""

    #: For a refit, which is one of many and serves only to predict: the most draws that it keeps.
    most_draws: int | None = None
    #: Only the fit's predictions are needed and not its parameters, as of a stack's member.
    is_member: bool = False
    #: The fit only serves to choose among models or to weigh them, so it may be approximate.
    is_rough: bool = False

    @property
    def is_refit(self) -> bool:
        return self.most_draws is not None

    def for_refit(self, draws: int) -> "Effort":
        return replace(self, most_draws=draws)

    def for_member(self) -> "Effort":
        return replace(self, is_member=True)

    def for_choice(self, draws: int) -> "Effort":
        return replace(self, most_draws=draws, is_rough=True)


FULL_EFFORT = Effort()
_carried = ContextVar("effort", default=FULL_EFFORT)


@contextmanager
def carrying(effort: Effort) -> Iterator[None]:
    """Carry the effort through a public `fit`, to any model of ours within it.

    A scikit-learn pipeline has no argument that could take it there.
    """
    token = _carried.set(effort)
    try:
        yield
    finally:
        _carried.reset(token)


def carried_effort() -> Effort:
    """Give the effort that a pipeline carries. Only the public `fit` of a model asks for it."""
    return _carried.get()
