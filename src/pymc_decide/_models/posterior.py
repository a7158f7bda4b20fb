"""What is believed about the classes' parameters: the part that all Gaussian models share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._inputs.features import Columns, is_lazy, read_features
from pymc_decide._inputs.prevalence import Prevalence, stated_prevalence
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.scorers import ExactPosterior, ExactScorer, GaussianDensities, Marginals
from pymc_decide._models.structure import dense, flat, variances
from pymc_decide._models.units import Units
from pymc_decide._prediction.prediction import Cases
from pymc_decide._prediction.scorer import Scorer, WeightedDraws
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import Array, FloatArray


@dataclass(frozen=True)
class Posterior:
    labels: Array
    columns: Columns
    units: Units
    parameters: ExactPosterior | Gaussians
    prevalence: Prevalence
    seed: int = 0

    @property
    def draws(self) -> Gaussians:
        parameters = self.parameters
        return parameters.draws if isinstance(parameters, ExactPosterior) else parameters

    @property
    def linear(self) -> bool:
        """Whether its own rule is linear in x."""
        known = self.parameters
        return isinstance(known, Gaussians) and len(known) == 1 and known.linear

    @cached_property
    def densities(self) -> GaussianDensities:
        return GaussianDensities(Marginals(self.units, self.draws))

    def outline(self) -> tuple[FloatArray, FloatArray]:
        """Roughly, each class's means (K, d) and deviations (G, d), in the user's units."""
        if isinstance(known := self.parameters, ExactPosterior):
            mean, cov = known.family.mean, known.family.psi / known.family.nu[..., None, None]
        else:
            mean, cov = known.mean.mean(axis=0), np.median(known.cov, axis=0)
        return flat(self.units.user_mean(mean)), np.sqrt(variances(cov)) * self.units.scale

    def prevalence_draws(self, prevalence: Prevalence | None = None) -> FloatArray:
        """(draw, label), to go with `draws`."""
        rng = np.random.default_rng([self.seed, 1])
        return (prevalence or self.prevalence).draws(len(self.draws), rng)

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        prior = prevalence or self.prevalence
        if isinstance(self.parameters, ExactPosterior):
            return ExactScorer(self.parameters, self.units, prior)
        return WeightedDraws(self.densities, prior, self.seed)

    def cases(self, X: Any, prevalence: Any, model: str, *, lasting: bool = True) -> Cases:
        """`lasting` cases hold a copy of X, so that later changes to it do not reach them."""
        stated = stated_prevalence(prevalence, self.labels)
        table = read_features(X, self.columns, model)
        if lasting and not is_lazy(table.values):
            table = replace(table, values=np.array(table.values, order="C"))
        return Cases(self.scorer(stated), table, stated, self.labels)

    def dataset(self, chains: int) -> xr.Dataset:
        """The draws in the user's units, with the user's names."""
        draws, width = self.draws, len(self.columns.features)
        require_memory(
            2 * len(draws) * draws.cov.shape[1] * width**2,
            f"{len(draws):,} draws of the covariance matrices of {width:,} features",
            "Fit with fewer draws= or features.",
        )
        cov = dense(self.units.user_cov(draws.cov))
        arrays = {
            "mu": flat(self.units.user_mean(draws.mean)),
            "cov": cov[:, 0] if cov.shape[1] == 1 else cov,
            "class_prob": self.prevalence_draws(),
        }
        if draws.dof is not None:
            arrays["degrees_of_freedom"] = draws.dof.copy()
        by_chain = {name: a.reshape(chains, -1, *a.shape[1:]) for name, a in arrays.items()}
        return name_draws(by_chain, self.labels, self.columns.features)


def name_draws(arrays: dict[str, Any], labels: Array, features: Array) -> xr.Dataset:
    """Label (chain, draw, ...) arrays of the parameters."""
    dims = parameter_dims(pooled=arrays["cov"].ndim == 4)
    chains, draws = arrays["mu"].shape[:2]
    coords = {"chain": np.arange(chains), "draw": np.arange(draws), "label": labels}
    variables = {name: (("chain", "draw", *dims[name]), values) for name, values in arrays.items()}
    return xr.Dataset(variables, coords | {"feature": features, "feature_bis": features})


def parameter_dims(pooled: bool) -> dict[str, tuple[str, ...]]:
    return {
        "mu": ("label", "feature"),
        "cov": ("label", "feature", "feature_bis")[int(pooled) :],
        "class_prob": ("label",),
        "degrees_of_freedom": (),
    }


def posterior_of(model: Any, name: str = "model") -> Posterior:
    if not hasattr(type(model), "_posterior"):
        raise TypeError(
            f"{name} must be a fitted BayesianDiscriminant or a GaussianClasses, not "
            f"{type(model).__name__}: this needs the classes' means and covariances."
        )
    return model._posterior
