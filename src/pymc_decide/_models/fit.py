"""A solved problem: all that a fitted estimator knows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._inputs.prevalence import Prevalence
from pymc_decide._models.compat import inference_data
from pymc_decide._models.conjugate import NormalInverseWishart
from pymc_decide._models.data.moments import Moments
from pymc_decide._models.diagnostics import Diagnostics
from pymc_decide._models.posterior import Posterior
from pymc_decide._models.problem import Problem, whole_moments
from pymc_decide._models.scorers import ExactPosterior
from pymc_decide._models.settings import Settings
from pymc_decide._types import FloatArray


@dataclass(frozen=True)
class Fit:
    settings: Settings
    posterior: Posterior
    rows: FloatArray  #: (K,)
    by_feature: Moments  #: in the user's units: enough to recognise the training rows
    sample: Moments | None  #: behind the maximum-likelihood estimate, if there is one
    prior: NormalInverseWishart | None
    learned: dict[str, float]
    sample_stats: xr.Dataset | None = None
    diagnostics: Diagnostics | None = None

    @classmethod
    def of(cls, problem: Problem) -> "Fit":
        settings, statistics, stats, diagnostics = problem.settings, problem.statistics, None, None
        parameters: Any
        if problem.needs_nuts:
            from pymc_decide._models.graph.sampling import sample

            parameters, shares, stats = sample(problem)
            prevalence = Prevalence.from_samples(shares)
            (diagnostics := Diagnostics.of(parameters, shares, stats)).warn()
        else:
            parameters = ExactPosterior(_closed_form(problem), settings.size, settings.seed)
            prevalence = Prevalence.from_counts(problem.concentration + statistics.rows)
        complete = problem.gaps is None
        return cls(
            settings,
            Posterior(
                problem.labels,
                problem.columns,
                problem.units,
                parameters,
                prevalence,
                settings.seed,
            ),
            statistics.rows,
            statistics.by_feature,
            problem.moments if complete else whole_moments(statistics, problem.units, ridge=0),
            problem.conjugate,
            problem.learned,
            stats,
            diagnostics,
        )

    @cached_property
    def idata(self) -> Any:
        return inference_data(self.groups())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "idata"}

    def groups(self) -> dict[str, xr.Dataset]:
        posterior = self.posterior.dataset(self.settings.chains)
        if self.sample_stats is None:
            return {"posterior": posterior}
        coords = {dim: posterior[dim].values for dim in ("chain", "draw")}
        stats = self.sample_stats.copy(deep=True).assign_coords(coords)
        return {"posterior": posterior, "sample_stats": stats}


def prior_predictive(problem: Problem, size: int, seed: int) -> xr.Dataset:
    """Draws of the parameters from the prior, and under each one a row of each class."""
    settings, rng = problem.settings, np.random.default_rng(seed)
    if problem.conjugate is None or settings.student:
        from pymc_decide._models.graph.model import Graph

        draws, shares = Graph.of(problem).prior_draws(size, seed)
        prevalence = Prevalence.from_samples(shares)
    else:
        draws = problem.conjugate.draw(size, rng)
        prevalence = Prevalence.from_counts(problem.concentration)
    believed = Posterior(problem.labels, problem.columns, problem.units, draws, prevalence, seed)
    rows = np.concatenate([draws.sample(k, 1, rng) for k in range(draws.n_labels)], axis=1)
    rows = rows * problem.units.scale + problem.units.center
    result = believed.dataset(chains=1)
    return result.assign(x=(("chain", "draw", "label", "feature"), rows[None]))


def _closed_form(problem: Problem) -> NormalInverseWishart:
    if problem.conjugate is None:
        return NormalInverseWishart.from_reference(problem.moments)
    return problem.conjugate.updated(problem.moments)
