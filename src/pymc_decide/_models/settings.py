"""An estimator's arguments, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pymc_decide._inputs.names import quote
from pymc_decide._inputs.settings import fix_seed, one_of, whole_number
from pymc_decide._models.structure import STRUCTURES, Structure
from pymc_decide.priors import LKJ, Conjugate, Reference

_OWN_ARGUMENTS = {"draws", "chains", "random_seed", "progressbar", "model", "return_inferencedata"}


@dataclass(frozen=True)
class Settings:
    structure: Structure
    prior: Conjugate | Reference | LKJ
    concentration: Any
    likelihood: str
    sampler: str
    draws: int
    chains: int
    seed: int
    progressbar: bool
    sample_kwargs: dict[str, Any]

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> "Settings":
        prior = Conjugate() if params["prior"] is None else params["prior"]
        if not isinstance(prior, Conjugate | Reference | LKJ):
            raise TypeError(
                f"prior must be priors.Conjugate(), priors.Reference() or priors.LKJ(), not "
                f"{prior!r}. Class probabilities go in concentration= or classify(prevalence=)."
            )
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
        settings = cls(
            STRUCTURES[one_of(params["covariance"], STRUCTURES, "covariance")],
            prior,
            params["concentration"],
            one_of(params["likelihood"], ("normal", "student"), "likelihood"),
            one_of(params["sampler"], ("auto", "exact", "nuts"), "sampler"),
            whole_number(params["draws"], "draws", least=2),
            whole_number(params["chains"], "chains"),
            fix_seed(params["random_state"]),
            bool(params["progressbar"]),
            dict(extra),
        )
        if settings.sampler == "exact" and settings.obstacle:
            raise ValueError(
                f"There is no exact sampler for {settings.obstacle}. Use sampler='nuts'."
            )
        return settings

    def arguments(self) -> dict[str, Any]:
        """What `read` turns into these settings."""
        own = dict(vars(self))
        return {"covariance": own.pop("structure").name, "random_state": own.pop("seed")} | own

    @property
    def size(self) -> int:
        return self.draws * self.chains

    @property
    def student(self) -> bool:
        return self.likelihood == "student"

    @property
    def obstacle(self) -> str | None:
        """What rules out a closed form, whatever the data."""
        if isinstance(self.prior, LKJ):
            return "the LKJ prior"
        return "likelihood='student'" if self.student else None

    @property
    def needs_nuts(self) -> bool:
        return self.sampler == "nuts" or self.obstacle is not None
