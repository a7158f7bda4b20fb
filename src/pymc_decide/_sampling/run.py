"""How long a sampler runs, and from which seed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pymc_decide._data.arguments import fix_seed, whole_number
from pymc_decide._data.names import quote

_OWN_ARGUMENTS = {"draws", "chains", "random_seed", "progressbar", "model", "return_inferencedata"}
_TUNING_ARGUMENTS = {"tune", "target_accept", "cores", "maxdepth"}


@dataclass(frozen=True)
class Run:
    draws: int
    chains: int
    seed: int
    progressbar: bool
    sample_kwargs: dict[str, Any]
    brief: int = 0  #: for a refit, of which only predictions are used: the most draws a case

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
            bool(params["progressbar"]),
            dict(extra),
        )

    def arguments(self) -> dict[str, Any]:
        """What `read` turns into this."""
        names = ("draws", "chains", "progressbar", "sample_kwargs")
        return {name: getattr(self, name) for name in names} | {"random_state": self.seed}

    def briefly(self, size: int) -> "Run":
        """For one of many refits. NUTS keeps its length, which its own checks need."""
        return replace(self, brief=size, progressbar=False)

    @property
    def size(self) -> int:
        return self.draws * self.chains

    @property
    def case_draws(self) -> int:
        return min(self.brief, self.size) if self.brief else self.size

    @property
    def needs_pymc(self) -> bool:
        """Whether `sample_kwargs` ask for more than tuning, which only ``pm.sample`` can give."""
        return not set(self.sample_kwargs) <= _TUNING_ARGUMENTS
