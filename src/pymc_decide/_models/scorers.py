"""Posteriors applied to rows in the user's units, each with its own missing features."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from pymc_decide._inputs.prevalence import Prevalence
from pymc_decide._models.case_draws import CaseDraws
from pymc_decide._models.conjugate import NormalInverseWishart
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.units import Units
from pymc_decide._prediction.rows import group_positions, patterns
from pymc_decide._prediction.scorer import Scorer, WeightedDraws
from pymc_decide._types import FloatArray, IntArray

_PATTERNS_KEPT = 4
Model = TypeVar("Model", CaseDraws, Gaussians)


@dataclass(frozen=True)
class Marginals(Generic[Model]):
    """A model, and its latest marginals. Rows arrive sorted by their pattern, so few are kept."""

    units: Units
    whole: Model
    _kept: dict[bytes, Model] = field(default_factory=dict)

    def apply(self, work: Callable[[Model, FloatArray], Any], rows: FloatArray) -> Any:
        """`work(marginal, standardised rows)` gives an array, or a tuple of them, rows first."""
        rows = self.units.rows(rows)
        if not (missing := np.isnan(rows)).any():
            return work(self.whole, rows)
        groups, parts = group_positions(patterns(missing)), []
        for group in groups:
            observed = ~missing[group[0]]
            parts.append(work(self._marginal(observed), rows[group].compress(observed, axis=1)))
        order = np.argsort(np.concatenate(groups))
        if isinstance(parts[0], tuple):
            return tuple(np.concatenate(side)[order] for side in zip(*parts, strict=True))
        return np.concatenate(parts)[order]

    def _marginal(self, observed: Any) -> Model:
        if observed.all():
            return self.whole
        if (model := self._kept.get(observed.tobytes())) is None:
            if len(self._kept) >= _PATTERNS_KEPT:
                self._kept.clear()
            model = self._kept[observed.tobytes()] = self.whole.marginal(observed)
        return model


@dataclass(frozen=True)
class GaussianDensities:
    marginals: Marginals[Gaussians]

    @property
    def n_draws(self) -> int:
        return len(self.marginals.whole)

    @property
    def floats_per_row(self) -> int:
        whole = self.marginals.whole
        if len(whole) == 1:
            return whole.width + whole.n_labels * whole.mean.shape[2]
        return max(whole.n_labels * len(whole) // 2, whole.cov[0, 0].size)

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        marginals = self.marginals
        if draws is None and self.n_draws > 1:
            return marginals.apply(Gaussians.log_density, rows)
        if draws is not None and self.n_draws > 1:
            marginals = Marginals(marginals.units, marginals.whole.take(draws))
        specific = marginals.apply(Gaussians.relative_log_density, rows)
        return specific, np.zeros(specific.shape[::2])

    def typicality(self, rows: FloatArray) -> FloatArray:
        return self.marginals.apply(Gaussians.typicality, rows)


@dataclass(frozen=True)
class ExactPosterior:
    """A conjugate posterior. Whole draws are made on first use, and only once."""

    family: NormalInverseWishart
    size: int
    seed: int

    @cached_property
    def draws(self) -> Gaussians:
        return self.family.draw(self.size, np.random.default_rng([self.seed, 0]))


@dataclass
class ExactScorer(Scorer):
    posterior: ExactPosterior
    units: Units
    prior: Prevalence

    @property
    def n_parameter_draws(self) -> int:
        return self.posterior.size

    @property
    def floats_per_row(self) -> int:
        family = self.posterior.family
        return family.mean[0].size + family.kappa.size

    @cached_property
    def _marginals(self) -> Marginals[CaseDraws]:
        exact = self.posterior
        return Marginals(self.units, CaseDraws(exact.family, self.prior, exact.size, exact.seed))

    @cached_property
    def _whole_draws(self) -> WeightedDraws:
        densities = GaussianDensities(Marginals(self.units, self.posterior.draws))
        return WeightedDraws(densities, self.prior, self.posterior.seed)

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self._marginals.apply(_log_predictive, rows), np.full(len(rows), float(self.n_draws))

    def case_draws(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        weights = np.full((1, self.n_draws), 1 / self.n_draws)
        return self._marginals.apply(CaseDraws.probabilities, rows), weights

    def log_joint(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        return self._whole_draws.log_joint(rows, draws)

    def typicality(self, rows: FloatArray) -> FloatArray:
        return self._marginals.apply(_typicality, rows)


def _log_predictive(model: CaseDraws, rows: FloatArray) -> FloatArray:
    return model.posterior.log_predictive(model.posterior.distances(rows))


def _typicality(model: CaseDraws, rows: FloatArray) -> FloatArray:
    return model.posterior.typicality(model.posterior.distances(rows))
