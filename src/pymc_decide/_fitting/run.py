"""How long a sampler runs: the user's settings, and the effort that the fit is worth."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pymc_decide._data.names import quote
from pymc_decide._data.options import fix_seed, whole_number
from pymc_decide._fitting.effort import FULL_EFFORT, Effort

_OWN_ARGUMENTS = {"draws", "chains", "random_seed", "progressbar", "model", "return_inferencedata"}
#: Those of pm.sample's arguments that nutpie takes too, with the same meaning.
_TUNING_ARGUMENTS = {"tune", "target_accept", "cores"}


@dataclass(frozen=True)
class Run:
    """The settings that every sampler takes."""

    draws: int  #: in each chain
    chains: int
    seed: int
    progressbar: bool
    sample_kwargs: dict[str, Any]
    effort: Effort = FULL_EFFORT

    @classmethod
    def read(cls, params: Mapping[str, Any], effort: Effort = FULL_EFFORT) -> "Run":
        """Check and gather those of an estimator's parameters that concern its sampler."""
        sample_kwargs = {} if params["sample_kwargs"] is None else params["sample_kwargs"]
        if not isinstance(sample_kwargs, Mapping):
            raise TypeError(
                f"sample_kwargs must be a dict of pm.sample's arguments, not {sample_kwargs!r}."
            )
        if taken := _OWN_ARGUMENTS & set(sample_kwargs):
            raise ValueError(
                f"sample_kwargs cannot set {quote(sorted(taken))}. Use the estimator's own draws=, "
                "chains=, random_state= and progressbar=."
            )
        return cls(
            draws=whole_number(params["draws"], "draws", least=2),
            chains=whole_number(params["chains"], "chains"),
            seed=fix_seed(params["random_state"]),
            progressbar=bool(params["progressbar"]) and not effort.is_refit,
            sample_kwargs=dict(sample_kwargs),
            effort=effort,
        )

    def arguments(self) -> dict[str, Any]:
        """Give the parameters that `read` turns into these settings."""
        return {
            "draws": self.draws,
            "chains": self.chains,
            "progressbar": self.progressbar,
            "sample_kwargs": self.sample_kwargs,
            "random_state": self.seed,
        }

    def require_only(self, honoured: set[str], sampler: str) -> None:
        """Raise if `sample_kwargs` ask for more than a sampler other than NUTS can give."""
        if self.effort.is_refit:  # the fit to all rows has checked this
            return
        if others := set(self.sample_kwargs) - honoured:
            raise ValueError(
                f"sample_kwargs has {quote(sorted(others))}, which {sampler} cannot honour. Drop "
                'that, or pass sampler="nuts".'
            )

    @property
    def size(self) -> int:
        """The draws of all chains together."""
        return self.draws * self.chains

    @property
    def case_draws(self) -> int:
        """The draws that are kept. In a refit NUTS still makes all, which its own checks need."""
        if self.effort.most_draws is None:
            return self.size
        return min(self.effort.most_draws, self.size)

    @property
    def needs_pymc(self) -> bool:
        """Whether `sample_kwargs` ask for more than tuning, which only ``pm.sample`` can give."""
        return not set(self.sample_kwargs) <= _TUNING_ARGUMENTS
