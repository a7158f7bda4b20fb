"""A solved Gaussian problem: the posterior of the numeric columns, and what it rests on."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pymc_decide._data.maps import FEWEST_ROWS
from pymc_decide._families.gaussian import gibbs
from pymc_decide._families.gaussian.blocks import ConjugateBlock, GaussianBlock, GaussianDraws
from pymc_decide._families.gaussian.conflict import warn_of_conflict
from pymc_decide._families.gaussian.conjugate import NormalInverseWishart
from pymc_decide._families.gaussian.default_prior import Prior
from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.members import Conjugates
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.problem import Problem, whole_moments
from pymc_decide._families.gaussian.screening import singularity
from pymc_decide._families.gaussian.statistics import Statistics
from pymc_decide._families.gaussian.structure import STRUCTURES, pool
from pymc_decide._families.protocols import Degenerate
from pymc_decide._sampling.diagnostics import Diagnostics
from pymc_decide._types import Array, FloatArray, IntArray


@dataclass(frozen=True)
class GaussianFit:
    block: GaussianBlock
    by_feature: Moments  #: before standardising: enough to recognise the training rows
    #: Behind the maximum-likelihood estimate, if there is one. A refit leaves its EM for later.
    sample: Moments | Statistics | None
    prior: Prior | None
    sample_stats: xr.Dataset | None = None
    diagnostics: Diagnostics | None = None
    exposes_a_row: bool = False  #: one that has missing values

    @classmethod
    def of(cls, problem: Problem) -> tuple["GaussianFit", FloatArray | None]:
        """The fit, and the draws of the class probabilities if its sampler made any."""
        run, coordinates, statistics = problem.settings.run, problem.coordinates, problem.statistics
        chains, draws, members = None, None, None
        if problem.sampler == "exact" and problem.prior is not None:
            members = problem.prior.members.updated(problem.moments)
        elif problem.sampler == "exact":
            members = Conjugates.single(NormalInverseWishart.from_reference(problem.moments))
        elif problem.sampler == "gibbs" and run.brief:
            few, members = gibbs.sample_briefly(problem)
            draws = few if members is None else None
        elif problem.sampler == "gibbs":
            chains, members = gibbs.sample(problem)
        else:
            from pymc_decide._families.gaussian.graph.sampling import sample

            chains = sample(problem)
        block: GaussianBlock
        draws = draws if chains is None else chains.draws
        if members is None:
            assert draws is not None
            block = GaussianDraws(coordinates, draws)
        else:
            block = ConjugateBlock(coordinates, members, run.case_draws, run.seed, draws)
        if not run.brief:
            warn_of_conflict(problem, block)
        estimate: Moments | Statistics | None = problem.moments
        if problem.gaps is not None:
            estimate = (
                statistics if run.brief else whole_moments(statistics, problem.units, ridge=0)
            )
        exposed = problem.gaps is not None and problem.gaps.expose_a_row(FEWEST_ROWS)
        fit = cls(block, statistics.by_feature, estimate, problem.prior, exposes_a_row=exposed)
        if chains is None:
            return fit, None
        chains.diagnostics.warn()
        return replace(
            fit, sample_stats=chains.stats, diagnostics=chains.diagnostics
        ), chains.shares

    @property
    def learned(self) -> dict[str, float]:
        return {} if self.prior is None else self.prior.learned

    def was_fitted_to(self, rows: FloatArray, codes: IntArray) -> bool:
        """Whether each feature has the counts, means and scatter of the training rows."""
        coordinates, n_labels = self.block.coordinates, len(self.by_feature.count)
        given = Moments.of(STRUCTURES["diagonal"], n_labels, coordinates.standard(rows), codes)
        fitted = self.by_feature.standardised(coordinates.units)
        slack = 1e-6 + 1e-14 * abs(coordinates.units.center / coordinates.units.scale).max()
        return (
            np.array_equal(given.count, fitted.count)
            and np.allclose(given.mean, fitted.mean, slack, slack)
            and np.allclose(given.scatter.sum(axis=0), fitted.scatter.sum(axis=0), slack, slack)
        )

    def sample_estimate(self, unbiased: bool, labels: Array, features: Array) -> GaussianDraws:
        sample = self.sample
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
