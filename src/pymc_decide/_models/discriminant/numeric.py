"""The fit to the numeric columns, its plug-in estimates, and its saved form."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pymc_decide._checks.watchlist import Exposure
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.diagnostics import Diagnostics
from pymc_decide._fitting.posterior import Degenerate
from pymc_decide._fitting.run import Run
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.methods import choose_method
from pymc_decide._models.discriminant.posterior import ConjugateBlock, GaussianBlock, GaussianDraws
from pymc_decide._models.discriminant.prior import Prior
from pymc_decide._models.discriminant.problem import (
    Problem,
    singularity,
    warn_of_conflict,
)
from pymc_decide._saving.record import TRANSFORM, Layout, Record
from pymc_decide._statistics.missing_values import MissingPatterns, Statistics, whole_moments
from pymc_decide._statistics.moments import STRUCTURES, Moments, pool
from pymc_decide._statistics.normal_scores import FEWEST_ROWS, Coordinates, Units
from pymc_decide._types import Array, FloatArray, IntArray

MOMENTS: Layout = Moments, ("count", "mean", "scatter")
PATTERNS: Layout = MissingPatterns, ("label", "observed", "count", "mean", "scatter")
_UNITS: Layout = Units, ("center", "scale")
_DRAWS: Layout = Gaussians, ("mean", "cov", "dof")
_STACK: Layout = NormalInverseWishart, ("mean", "kappa", "nu", "psi")


@dataclass(frozen=True)
class GaussianFit:
    block: GaussianBlock
    by_feature: Moments  #: before standardising: enough to recognise the training rows
    #: Behind the maximum-likelihood estimate, if there is one. A refit leaves its EM for later.
    sample: Moments | Statistics | None
    prior: Prior | None
    exposure: Exposure
    sample_stats: xr.Dataset | None = None
    diagnostics: Diagnostics | None = None
    exposes_a_row: bool = False  #: one that has missing values

    @classmethod
    def of(cls, problem: Problem) -> tuple["GaussianFit", FloatArray | None]:
        """The fit, and the draws of the class probabilities if its sampler made any."""
        run = problem.settings.run
        solution = choose_method(problem)(problem)
        block: GaussianBlock
        if solution.members is None:
            assert solution.draws is not None
            block = GaussianDraws(problem.coordinates, solution.draws)
        else:
            block = ConjugateBlock(
                coordinates=problem.coordinates,
                members=solution.members,
                size=run.case_draws,
                seed=run.seed,
                sampled=solution.draws,
                is_imputed=solution.diagnostics is not None,
            )
        if not run.effort.is_refit:
            warn_of_conflict(problem, block)
        if solution.diagnostics is not None:
            solution.diagnostics.warn()

        by_feature = problem.statistics.by_feature
        incomplete = problem.incomplete
        fit = cls(
            block=block,
            by_feature=by_feature,
            sample=_classical_moments(problem),
            prior=problem.prior,
            exposure=Exposure(support=np.minimum(by_feature.count, FEWEST_ROWS)),
            sample_stats=solution.sample_stats,
            diagnostics=solution.diagnostics,
            exposes_a_row=incomplete is not None and incomplete.expose_a_row(FEWEST_ROWS),
        )
        return fit, solution.class_probabilities

    def with_exposure(self, exposure: Exposure, observed: Statistics | None) -> "GaussianFit":
        """Add what the search of the rows found. The classical estimate sets no cell apart."""
        sample = observed if exposure.n_cells_apart else self.sample
        return replace(self, exposure=exposure, sample=sample)

    @property
    def learned(self) -> dict[str, float]:
        return {} if self.prior is None else self.prior.learned

    def was_fitted_to(self, rows: FloatArray, codes: IntArray) -> bool:
        """Whether each feature has the counts, means and scatter of the training rows."""
        coordinates, n_labels = self.block.coordinates, len(self.by_feature.count)
        given = Moments.of(STRUCTURES["diagonal"], n_labels, coordinates.standard(rows), codes)
        fitted = self.by_feature.standardised(coordinates.units)
        slack = 1e-6 + 1e-14 * abs(coordinates.units.center / coordinates.units.scale).max()
        same_scatter = self.exposure.n_cells_apart > 0 or np.allclose(
            given.scatter.sum(axis=0), fitted.scatter.sum(axis=0), slack, slack
        )
        return (
            np.array_equal(given.count, fitted.count)
            and np.allclose(given.mean, fitted.mean, slack, slack)
            and same_scatter
        )

    def sample_estimate(self, unbiased: bool, labels: Array, features: Array) -> GaussianDraws:
        sample = self.sample
        if sample is None and self.exposure.n_cells_apart:
            raise Degenerate(
                "The sample plug-in is not in this model's file, since it would give a training "
                "row away.",
                "Use plug_in('posterior_mean'), or fit again.",
            )
        if isinstance(sample, Statistics):
            sample = whole_moments(sample, self.block.coordinates.units, ridge=0)
        if sample is None:
            fault: str | None = "the observed values are too few, or collinear, for a maximum"
        else:
            fault = singularity(sample, labels, features)
        if sample is None or fault is not None:
            raise Degenerate(
                f"The sample plug-in is undefined, since its covariance is singular: {fault}.",
                "Use plug_in('posterior_mean') with the default prior, or drop such columns.",
            )
        divisor = sample.dof if unbiased else pool(sample.count, len(sample.scatter))
        known = Gaussians(sample.mean[None], (sample.scatter / divisor[..., None, None])[None])
        return GaussianDraws(self.block.coordinates, known)

    def posterior_mean(self) -> GaussianDraws:
        if isinstance(self.block, GaussianDraws):
            return self.block.average()
        members = self.block.members
        if (members.stack.nu <= members.stack.size + 1).any():
            raise Degenerate(
                "With so few rows the covariance has no posterior mean under Reference().",
                "Use plug_in('mle'), or the default prior.",
            )
        average = members.average
        cov = average.psi / (average.nu - average.size - 1)[..., None, None]
        return GaussianDraws(self.block.coordinates, Gaussians(average.mean[None], cov[None]))


def _classical_moments(problem: Problem) -> Moments | Statistics | None:
    """Give the moments behind the maximum-likelihood estimate. A refit leaves its EM for later."""
    if problem.incomplete is None:
        return problem.moments
    if problem.settings.run.effort.is_refit:
        return problem.statistics
    return whole_moments(problem.statistics, problem.units, ridge=0)


def record_fit(fit: GaussianFit) -> Record:
    block, checks = fit.block, fit.diagnostics
    diagnostics = checks and [checks.divergences, checks.r_hat, checks.ess, checks.sampler]
    record = Record({"learned": fit.learned, "diagnostics": diagnostics})
    record.values["exposes_a_row"] = fit.exposes_a_row
    record.values["has_lone_row"] = fit.exposure.has_lone_row
    record.values["n_cells_apart"] = fit.exposure.n_cells_apart
    record.arrays["support"] = fit.exposure.support
    record.put("units", block.coordinates.units, _UNITS)
    record.put("maps", block.coordinates.transforms, TRANSFORM)
    if isinstance(block, ConjugateBlock):
        _put_members(record, "posterior", block.members)
        record.put("draws", block.sampled, _DRAWS)
    else:
        record.put("draws", block.classes, _DRAWS)
    if fit.prior is not None:
        _put_members(record, "prior", fit.prior.members)
        record.put("prior_average", fit.prior.average, _STACK)
    record.put("features", fit.by_feature, MOMENTS)
    if not fit.exposure.n_cells_apart:
        record.put("sample", fit.sample, MOMENTS)
    record.put_statistics(fit.sample_stats)
    return record


def read_fit(record: Record, schema: Schema, run: Run) -> GaussianFit:
    units, transforms = record.get("units", _UNITS), record.get("maps", TRANSFORM)
    coordinates = Coordinates(np.flatnonzero(schema.numeric), units, transforms)
    members, draws = _get_members(record, "posterior"), record.get("draws", _DRAWS)
    block: GaussianBlock = GaussianDraws(coordinates, draws)
    if members is not None:
        is_imputed = bool(record.values["diagnostics"])
        block = ConjugateBlock(coordinates, members, run.size, run.seed, draws, is_imputed)
    prior, average = _get_members(record, "prior"), record.get("prior_average", _STACK)
    return GaussianFit(
        block,
        record.get("features", MOMENTS),
        record.get("sample", MOMENTS),
        None if prior is None else Prior(prior, average, record.values["learned"]),
        Exposure(
            support=record.arrays["support"],
            has_lone_row=record.values["has_lone_row"],
            n_cells_apart=record.values["n_cells_apart"],
        ),
        record.get_statistics(),
        record.values["diagnostics"] and Diagnostics(*record.values["diagnostics"]),
        record.values.get("exposes_a_row", False),
    )


def _put_members(record: Record, name: str, members: Conjugates) -> None:
    record.put(name, members.stack, _STACK)
    record.put(name, members, (Conjugates, ("weights", "tied", "drift")))


def _get_members(record: Record, name: str) -> Conjugates | None:
    if (stack := record.get(name, _STACK)) is None:
        return None
    own = record.part(name).arrays
    return Conjugates(own["weights"], stack, own["tied"], own.get("drift"))
