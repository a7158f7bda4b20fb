"""The fit to the numeric columns, its plug-in estimates, and its saved form."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pymc_decide._checks.watchlist import Exposure
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.diagnostics import Diagnostics
from pymc_decide._fitting.posterior import Degenerate
from pymc_decide._fitting.run import Run
from pymc_decide._models.discriminant.checks import singularity, warn_of_conflict
from pymc_decide._models.discriminant.components import Components
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.methods import Solution, choose_method
from pymc_decide._models.discriminant.posterior import ConjugateBlock, GaussianBlock, GaussianDraws
from pymc_decide._models.discriminant.prior import MixturePrior
from pymc_decide._models.discriminant.problem import Problem
from pymc_decide._saving.record import TRANSFORM, Layout, Record
from pymc_decide._statistics.missing_values import MissingPatterns, Statistics, completed_moments
from pymc_decide._statistics.moments import STRUCTURES, Moments, pool
from pymc_decide._statistics.normal_scores import FEWEST_ROWS, Coordinates, Units
from pymc_decide._types import Array, FloatArray, IntArray

MOMENTS: Layout = (Moments, ("count", "mean", "scatter"))
PATTERNS: Layout = (MissingPatterns, ("label", "observed", "count", "mean", "scatter"))
_UNITS: Layout = (Units, ("center", "scale"))
_DRAWS: Layout = (Gaussians, ("mean", "cov", "dof"))
_STACK: Layout = (NormalInverseWishart, ("mean", "kappa", "nu", "psi"))
_MIXTURE: Layout = (Conjugates, ("weights", "tied", "drift"))
_COMPONENTS: Layout = (Components, ("loadings", "weights", "residual_mean", "residual_cov"))

_TOLERANCE = 1e-6  #: in standard units, within which two tables have the same moments
_ROUNDING = 1e-14  #: of a feature's centre. It widens that tolerance for a feature far from 0


@dataclass(frozen=True)
class GaussianFit:
    """The posterior of the numeric columns, with all else that their fit has to remember."""

    block: GaussianBlock
    by_feature: Moments  #: before standardising: enough to recognise the training rows
    #: Behind the maximum-likelihood estimate, if there is one. A refit leaves its EM for later.
    sample: Moments | Statistics | None
    prior: MixturePrior | None
    exposure: Exposure
    sample_stats: xr.Dataset | None = None
    diagnostics: Diagnostics | None = None
    exposes_a_row: bool = False  #: one that has missing values
    components: Components | None = None  #: where `prior` and `sample` are of their scores

    @classmethod
    def of(cls, problem: Problem) -> tuple["GaussianFit", FloatArray | None]:
        """Give the fit, and the draws of the class probabilities if its sampler made any."""
        solve = choose_method(problem)
        solution = solve(problem)
        block = _block_of(solution, problem)
        if not problem.settings.run.effort.is_refit and problem.components is None:
            warn_of_conflict(
                block,
                prior=problem.settings.prior,
                beliefs=problem.beliefs,
                moments=problem.expected,
                labels=problem.labels,
                features=problem.schema.features,
            )
        if solution.diagnostics is not None:
            solution.diagnostics.warn()

        by_feature = problem.statistics.by_feature
        incomplete = problem.statistics.incomplete
        fit = cls(
            block=block,
            by_feature=by_feature,
            sample=_classical_moments(problem),
            prior=problem.prior,
            exposure=Exposure(support=np.minimum(by_feature.count, FEWEST_ROWS)),
            sample_stats=solution.sample_stats,
            diagnostics=solution.diagnostics,
            exposes_a_row=incomplete is not None and incomplete.expose_a_row(FEWEST_ROWS),
            components=problem.components,
        )
        return fit, solution.class_probabilities

    def with_exposure(self, exposure: Exposure, observed: Statistics | None) -> "GaussianFit":
        """Add what the search of the rows found. The classical estimate sets no cell apart."""
        sample = observed if exposure.n_cells_apart else self.sample
        return replace(self, exposure=exposure, sample=sample)

    @property
    def learned(self) -> dict[str, float]:
        """What a conjugate prior learned from the rows, by name."""
        return {} if self.prior is None else self.prior.learned

    def was_fitted_to(self, rows: FloatArray, codes: IntArray) -> bool:
        """Say whether each feature has the counts, means and scatter of the training rows."""
        coordinates = self.block.coordinates
        units = coordinates.units
        candidate = Moments.of(
            structure=STRUCTURES["diagonal"],
            n_labels=len(self.by_feature.count),
            values=coordinates.standard(rows),
            codes=codes,
        )
        fitted = self.by_feature.standardised(units)
        tolerance = _TOLERANCE + _ROUNDING * abs(units.center / units.scale).max()

        def are_close(left: FloatArray, right: FloatArray) -> bool:
            return np.allclose(left, right, rtol=tolerance, atol=tolerance)

        if not np.array_equal(candidate.count, fitted.count):
            return False
        if not are_close(candidate.mean, fitted.mean):
            return False
        if self.exposure.n_cells_apart > 0:  # then the fitted scatter is not that of the rows
            return True
        return are_close(candidate.scatter.sum(axis=0), fitted.scatter.sum(axis=0))

    def sample_estimate(self, labels: Array, features: Array, *, unbiased: bool) -> GaussianDraws:
        """Give the sample means and covariances as one draw, or raise if there are none."""
        sample = self.sample
        if sample is None and self.exposure.n_cells_apart:
            raise Degenerate(
                "The sample plug-in is not in this model's file, since it would give a training "
                "row away.",
                "Use plug_in('posterior_mean'), or fit again.",
            )
        if isinstance(sample, Statistics):
            sample = completed_moments(sample, self.block.coordinates.units, ridge=0)
            if sample is not None and self.components is not None:
                sample = self.components.project(sample)
        if sample is None:
            raise _singular_plug_in("the observed values are too few, or collinear, for a maximum")
        if self.components is not None:
            features = np.array([f"component {place + 1}" for place in range(len(self.components))])
        fault = singularity(sample, labels, features)
        if fault is not None:
            raise _singular_plug_in(fault)

        divisor = sample.dof if unbiased else pool(sample.count, len(sample.scatter))
        cov = sample.scatter / divisor[..., None, None]
        return self._as_known(sample.mean, cov)

    def posterior_mean(self) -> GaussianDraws:
        """Give the posterior means of the classes' means and covariances, as one draw."""
        if isinstance(self.block, GaussianDraws):
            return self.block.average()
        members = self.block.members
        # An inverse-Wishart(nu, psi) matrix of size p has the mean psi / (nu - p - 1), if any.
        if (members.stack.nu <= members.stack.size + 1).any():
            raise Degenerate(
                "With so few rows the covariance has no posterior mean under Reference().",
                "Use plug_in('mle'), or the default prior.",
            )
        average = members.average
        cov = average.psi / (average.nu - average.size - 1)[..., None, None]
        return self._as_known(average.mean, cov)

    def _as_known(self, mean: FloatArray, cov: FloatArray) -> GaussianDraws:
        classes = Gaussians(mean[None], cov[None])
        if self.components is not None:
            classes = self.components.lift(classes)
        return GaussianDraws(self.block.coordinates, classes)


def _block_of(solution: Solution, problem: Problem) -> GaussianBlock:
    """Give the posterior in closed form if the solution has one, and otherwise as draws."""
    if solution.members is None:
        assert solution.draws is not None
        return GaussianDraws(problem.coordinates, problem.lift(solution.draws))
    run = problem.settings.run
    return ConjugateBlock(
        coordinates=problem.coordinates,
        members=solution.members,
        size=run.case_draws,
        seed=run.seed,
        sampled=solution.draws,
        is_imputed=solution.diagnostics is not None,
        components=problem.components,
    )


def _classical_moments(problem: Problem) -> Moments | Statistics | None:
    """Give the moments behind the maximum-likelihood estimate. A refit leaves its EM for later."""
    if problem.incomplete is None:
        return problem.moments
    if problem.settings.run.effort.is_refit:
        return problem.statistics
    return completed_moments(problem.statistics, problem.units, ridge=0)


def _singular_plug_in(fault: str) -> Degenerate:
    return Degenerate(
        f"The sample plug-in is undefined, since its covariance is singular: {fault}.",
        "Use plug_in('posterior_mean') with the default prior, or drop such columns.",
    )


def record_fit(fit: GaussianFit) -> Record:
    """Give the saved form of the fit, without the sample moments if they would give a row away."""
    diagnostics = None
    if fit.diagnostics is not None:
        diagnostics = [
            fit.diagnostics.divergences,
            fit.diagnostics.r_hat,
            fit.diagnostics.ess,
            fit.diagnostics.sampler,
        ]
    record = Record(
        values={
            "learned": fit.learned,
            "diagnostics": diagnostics,
            "exposes_a_row": fit.exposes_a_row,
            "has_lone_row": fit.exposure.has_lone_row,
            "n_cells_apart": fit.exposure.n_cells_apart,
        },
        arrays={"support": fit.exposure.support},
    )

    block = fit.block
    record.put("units", block.coordinates.units, _UNITS)
    record.put("maps", block.coordinates.transforms, TRANSFORM)
    record.put("components", fit.components, _COMPONENTS)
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
    """Rebuild the fit that `record_fit` wrote."""
    diagnostics = None
    if record.values["diagnostics"]:
        diagnostics = Diagnostics(*record.values["diagnostics"])

    coordinates = Coordinates(
        columns=np.flatnonzero(schema.numeric),
        units=record.get("units", _UNITS),
        transforms=record.get("maps", TRANSFORM),
    )
    members = _get_members(record, "posterior")
    draws = record.get("draws", _DRAWS)
    components = record.get("components", _COMPONENTS)
    block: GaussianBlock
    if members is None:
        block = GaussianDraws(coordinates, draws)
    else:
        block = ConjugateBlock(
            coordinates=coordinates,
            members=members,
            size=run.size,
            seed=run.seed,
            sampled=draws,
            is_imputed=diagnostics is not None,
            components=components,
        )

    prior = None
    prior_members = _get_members(record, "prior")
    if prior_members is not None:
        prior = MixturePrior(
            members=prior_members,
            average=record.get("prior_average", _STACK),
            learned=record.values["learned"],
        )

    return GaussianFit(
        block=block,
        by_feature=record.get("features", MOMENTS),
        sample=record.get("sample", MOMENTS),
        prior=prior,
        exposure=Exposure(
            support=record.arrays["support"],
            has_lone_row=record.values["has_lone_row"],
            n_cells_apart=record.values["n_cells_apart"],
        ),
        sample_stats=record.get_statistics(),
        diagnostics=diagnostics,
        exposes_a_row=record.values.get("exposes_a_row", False),
        components=components,
    )


def _put_members(record: Record, name: str, members: Conjugates) -> None:
    record.put(name, members.stack, _STACK)
    record.put(name, members, _MIXTURE)


def _get_members(record: Record, name: str) -> Conjugates | None:
    stack = record.get(name, _STACK)
    if stack is None:
        return None
    arrays = record.part(name).arrays
    return Conjugates(
        weights=arrays["weights"], stack=stack, tied=arrays["tied"], drift=arrays.get("drift")
    )
