"""How long a sampler runs, whether to trust its chains, and their draws as ArviZ takes them."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pymc_decide._data.names import fix_seed, quote, whole_number

_refit_draws = ContextVar("refit_draws", default=0)
_pooled = ContextVar("pooled", default=False)
_choosing = ContextVar("choosing", default=False)
_OWN_ARGUMENTS = {"draws", "chains", "random_seed", "progressbar", "model", "return_inferencedata"}
#: Those of pm.sample's arguments that nutpie takes too, with the same meaning.
_TUNING_ARGUMENTS = {"tune", "target_accept", "cores"}


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def refitting(draws: int) -> AbstractContextManager[None]:
    """Within this, a fit is one of many, also inside a stack or a pipeline.

    Only its predictions are used, so it keeps at most `draws` draws, and it leaves the checks of
    the table to the fit on all rows.
    """
    return _setting(_refit_draws, draws)


def is_refit() -> bool:
    return bool(_refit_draws.get())


def pooling() -> AbstractContextManager[None]:
    """Within this, a fit is a member of a stack, which uses only its predictions."""
    return _setting(_pooled, True)


def is_pooled() -> bool:
    return _pooled.get()


def choosing() -> AbstractContextManager[None]:
    """Within this, a refit only serves to choose among models or to weigh them. No result shows
    its predictions, so they may be rough."""
    return _setting(_choosing, True)


def is_choosing() -> bool:
    return _choosing.get()


@dataclass(frozen=True)
class Run:
    draws: int
    chains: int
    seed: int
    progressbar: bool
    sample_kwargs: dict[str, Any]

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> "Run":
        extra = {} if params["sample_kwargs"] is None else params["sample_kwargs"]
        if not isinstance(extra, Mapping):
            raise TypeError(
                f"sample_kwargs must be a dict of pm.sample's arguments, not {extra!r}."
            )
        if taken := _OWN_ARGUMENTS & set(extra):
            raise ValueError(
                f"sample_kwargs cannot set {quote(sorted(taken))}. Use the estimator's own draws=, "
                "chains=, random_state= and progressbar=."
            )
        return cls(
            whole_number(params["draws"], "draws", least=2),
            whole_number(params["chains"], "chains"),
            fix_seed(params["random_state"]),
            bool(params["progressbar"]) and not is_refit(),
            dict(extra),
        )

    def arguments(self) -> dict[str, Any]:
        """What `read` turns into this."""
        names = ("draws", "chains", "progressbar", "sample_kwargs")
        return {name: getattr(self, name) for name in names} | {"random_state": self.seed}

    def require_only(self, honoured: set[str], sampler: str) -> None:
        """For a sampler that is not NUTS. In a refit, the fit to all rows has checked this."""
        if not is_refit() and (others := set(self.sample_kwargs) - honoured):
            raise ValueError(
                f"sample_kwargs has {quote(sorted(others))}, which {sampler} cannot honour. Drop "
                'that, or pass sampler="nuts".'
            )

    @property
    def size(self) -> int:
        return self.draws * self.chains

    @property
    def case_draws(self) -> int:
        """Those that are kept. In a refit NUTS still makes all, which its own checks need."""
        return min(_refit_draws.get() or self.size, self.size)

    @property
    def needs_pymc(self) -> bool:
        """Whether `sample_kwargs` ask for more than tuning, which only ``pm.sample`` can give."""
        return not set(self.sample_kwargs) <= _TUNING_ARGUMENTS
