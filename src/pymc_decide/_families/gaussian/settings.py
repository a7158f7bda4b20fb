"""A discriminant's arguments, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pymc_decide._data.arguments import flag, one_of
from pymc_decide._families.gaussian.structure import STRUCTURES, Structure
from pymc_decide._sampling.run import Run
from pymc_decide.priors import LKJ, Conjugate, Reference


@dataclass(frozen=True)
class Settings:
    structure: Structure
    prior: Conjugate | Reference | LKJ
    concentration: Any
    likelihood: str
    sampler: str
    categorical: Any
    gaussianize: bool
    run: Run
    choose: bool = False  #: held-out rows choose the structure, and until then it is "shared"

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> "Settings":
        prior = Conjugate() if params["prior"] is None else params["prior"]
        if not isinstance(prior, Conjugate | Reference | LKJ):
            raise TypeError(
                f"prior must be priors.Conjugate(), priors.Reference() or priors.LKJ(), not "
                f"{prior!r}. Class probabilities go in concentration= or classify(prevalence=)."
            )
        name = one_of(params["covariance"], ("auto", *STRUCTURES), "covariance")
        choose = name == "auto" and prior == Conjugate()
        if name == "auto":  # a stated prior may give each class a covariance of its own
            name = "shared" if choose else getattr(prior, "covariance", "full")
        settings = cls(
            STRUCTURES[name],
            prior,
            params["concentration"],
            one_of(params["likelihood"], ("normal", "student"), "likelihood"),
            one_of(params["sampler"], ("auto", "exact", "gibbs", "nuts"), "sampler"),
            params["categorical"],
            flag(params["gaussianize"], "gaussianize"),
            Run.read(params),
            choose,
        )
        settings._refuse_conflicts()
        return settings

    def arguments(self) -> dict[str, Any]:
        """What `read` turns into these settings, with the structure as it was chosen."""
        names = ("prior", "concentration", "likelihood", "sampler", "categorical", "gaussianize")
        own = {name: getattr(self, name) for name in names}
        return {"covariance": self.structure.name} | own | self.run.arguments()

    @property
    def student(self) -> bool:
        return self.likelihood == "student"

    def sampler_for(self, gaps: bool) -> str:
        """The sampler that runs. `gaps` are those among features that share a covariance."""
        if self.sampler != "auto":
            return self.sampler
        if isinstance(self.prior, LKJ):
            return "nuts"
        if not (gaps or self.student):
            return "exact"
        return "nuts" if self.run.needs_pymc else "gibbs"

    def _refuse_conflicts(self) -> None:
        lkj = isinstance(self.prior, LKJ)
        if lkj and self.sampler in ("exact", "gibbs"):
            raise ValueError(
                f"There is no {self.sampler} sampler for the LKJ prior. Use sampler='nuts'."
            )
        if self.student and self.sampler == "exact":
            raise ValueError(
                "There is no exact sampler for likelihood='student'. Use sampler='gibbs' or 'nuts'."
            )
        if self.sampler == "gibbs" and self.run.needs_pymc:
            raise ValueError(
                f"sample_kwargs={self.run.sample_kwargs!r} are for pm.sample, which "
                "sampler='gibbs' does not use. It takes 'tune'. Drop them, or use sampler='nuts'."
            )
