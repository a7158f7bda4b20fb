"""Predict each training row of a discriminant from all the others.

With r = κ / (κ - 1) and t = 1 - r q, the row's own distance becomes r² q / t and log det Ψ gains
log t. Under a shared covariance another class's distance gains r (z_k · z_c)² / t.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_decide._data.labels import MISSING
from pymc_decide._data.names import counted
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Rows
from pymc_decide._data.tables import row_name
from pymc_decide._data.training import Training
from pymc_decide._fitting.inference_data import likelihood_dataset, pareto_smooth
from pymc_decide._fitting.refit import Refits, folds_for_ranking, leave_each_out, notable_copies
from pymc_decide._models.discriminant.conjugate import (
    Conjugates,
    NormalInverseWishart,
    log_student,
    predictive_tail,
)
from pymc_decide._models.discriminant.fit import Design, Discriminant
from pymc_decide._models.discriminant.posterior import ConjugateBlock
from pymc_decide._models.discriminant.problem import Settings
from pymc_decide._models.discriminant.product import Classes, Product
from pymc_decide._prediction.draws import RowJob, Scorer, WeightedDraws
from pymc_decide._prediction.prediction import Cases
from pymc_decide._runtime import require_memory
from pymc_decide._statistics.moments import flat
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, warn
from pymc_decide.priors import LKJ, Conjugate

_MOST_K = 0.7  #: the usual limit for Pareto-smoothed weights (Vehtari, Gelman and Gabry 2017)
_MOST_COSTLY_FITS = 200  #: where each one chooses its structure, or runs a Gibbs sampler


@dataclass
class ExactLeftOut(Scorer):
    """For one conjugate block of one member. It takes the training rows by position."""

    posterior: Product
    block: ConjugateBlock
    training: Training
    prior: Prevalence
    learned_prevalence: bool

    @property
    def n_parameter_draws(self) -> int:
        return self.block.size

    @property
    def floats_per_row(self) -> int:
        return self.block.floats_per_row

    @cached_property
    def _family(self) -> NormalInverseWishart:
        return self.block.members[0]

    def integrate(self, at: Array) -> tuple[FloatArray, FloatArray]:
        seen, own, q, kappa, nu, log_det = self._downdated(at)
        with np.errstate(invalid="ignore"):
            terms = log_student(q, kappa, nu, log_det, self._family.size)
        result = np.where(seen[:, None], terms, 0.0).sum(axis=-1)
        if self.learned_prevalence and self.prior.counts is not None:
            result += np.log1p(-own / self.prior.counts)
        return result, np.full(len(at), float(self.n_draws))

    def typicality(self, at: Array) -> FloatArray:
        seen, _, q, kappa, nu, _ = self._downdated(at)
        p, result = self._family.size, np.empty(len(at))
        for i, blocks in enumerate(seen):
            own = q[[i]][..., blocks], kappa[[i]][..., blocks], nu[[i]][..., blocks]
            result[i] = predictive_tail(*own, p)[0]
        return result

    def case_draws(self, at: Array) -> tuple[FloatArray, FloatArray]:
        result = np.empty((len(at), len(self.prior.mean), self.n_draws))
        for i, (row, label) in enumerate(zip(*self._split(at), strict=True)):
            family, prior = self._family, self.prior
            if label != MISSING:
                family = family.without(row, label)
                if self.learned_prevalence:
                    prior = Prevalence.from_counts(prior.counts - np.eye(len(prior.mean))[label])
            block = replace(self.block, members=Conjugates.single(family))
            scorer = replace(self.posterior, blocks=(block,)).scorer(prior)
            result[i] = scorer.case_draws(self.training.rows.values[at[[i]]])[0][0]
        return result, np.full((1, self.n_draws), 1 / self.n_draws)

    def undefined(self, at: Array) -> BoolArray:
        """The rows without which the posterior is improper."""
        seen, _, q, kappa, nu, _ = self._downdated(at)
        proper = np.isfinite(q) & (kappa > 0) & (nu > self._family.size - 1)
        return (seen[:, None] & ~proper).any(axis=(1, 2))

    def _split(self, at: Array) -> tuple[FloatArray, IntArray]:
        return self.block.coordinates.standard(self.training.rows.values[at]), self.training.codes[
            at
        ]

    @cached_property
    def _between_means(self) -> FloatArray:
        family = self._family
        return family.distances(np.ascontiguousarray(flat(family.mean)))

    def _downdated(self, at: Array) -> tuple[Any, ...]:
        """The blocks seen (obs, B), the own label (obs, K), and q, kappa, nu and log det psi."""
        family, (values, codes) = self._family, self._split(at)
        seen = ~np.isnan(values).reshape(len(values), *family.mean.shape[1:]).any(axis=-1)
        own = (codes[:, None] == np.arange(len(family.mean))).astype(float)
        q, mine = family.distances(np.nan_to_num(values)), own[..., None] > 0
        changed = mine | (len(family.nu) == 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            r = (family.kappa / (family.kappa - 1))[codes][:, None]
            own_q = q[np.arange(len(q)), codes][:, None]
            t = np.where(r * own_q < 1 - 1e-9, 1 - r * own_q, np.nan)
            others = q
            if len(family.nu) == 1:
                others = q + r * ((q + own_q - self._between_means[codes]) / 2) ** 2 / t
            q = np.where(mine, r**2 * q / t, others)
            log_det = family.log_det + np.where(changed, np.log(t), 0.0)
        return seen, own, q, family.kappa - mine, family.nu - changed, log_det


def left_out_cases(fit: Discriminant, training: Training, prevalence: Any) -> Cases:
    """After NUTS a refit for each row would take too long, so there only the folds are refitted."""
    settings, posterior, training = fit.settings, fit.posterior, training.copy()
    stated, lkj = posterior.read_prevalence(prevalence), isinstance(settings.prior, LKJ)
    run = replace(settings.run, progressbar=False)
    if not lkj:  # the quickest sampler gives the same posterior
        settings, run = replace(settings, sampler="auto"), replace(run, sample_kwargs={})
    refits = Refits(partial(_refit, replace(settings, run=run)), training, run.size)
    copied = notable_copies(training) is not None
    if copied and lkj:
        raise ValueError(
            "Many rows are exact copies of others, so leaving one out hides nothing from the fit. "
            "Use validate, which keeps copies in one fold."
        )
    if not copied and fit.diagnostics is not None and fit.diagnostics.sampler == "NUTS":
        cases = _smoothed_cases(posterior, training, stated)
    elif copied or settings.choose or fit.diagnostics is not None:
        cases = leave_each_out(refits, posterior, stated, _MOST_COSTLY_FITS)
    else:
        cases = _downdated_cases(fit, training, stated) or leave_each_out(refits, posterior, stated)
    return replace(cases, folds=folds_for_ranking(refits, posterior, stated, few=lkj))


def _refit(settings: Settings, training: Training) -> Discriminant:
    return Design.of(settings, training).solve()


def _downdated_cases(
    fit: Discriminant, training: Training, stated: Prevalence | None
) -> Cases | None:
    """In closed form, if nothing but the posterior itself was learned from the rows."""
    posterior, prior, (block, *others) = fit.posterior, fit.settings.prior, fit.posterior.blocks
    learned = isinstance(prior, Conjugate) and any(value is None for value in vars(prior).values())
    if learned or others or not isinstance(block, ConjugateBlock):
        return None
    if fit.gaussian is not None and fit.gaussian.exposure.n_cells_apart:
        return None
    members = block.members
    if (
        block.coordinates.transforms
        or len(members) > 1
        or len(members[0].nu) < members.n_covariances
    ):
        return None
    rows = _positions(training)
    scorer = ExactLeftOut(posterior, block, training, stated or posterior.prevalence, not stated)
    job = RowJob(lambda at, _: (1.0 * scorer.undefined(at),), ((),), scorer.floats_per_row, "")
    if (lost := np.flatnonzero(job.on(rows)[0])).size:
        raise ValueError(
            f"Without row {row_name(rows.index, lost[0])} ({counted(lost.size, 'such row')}) too "
            "few rows are left for this prior, or they are collinear. Use the default prior."
        )
    return Cases(scorer, rows, stated, posterior.labels, left_out=True)


def _smoothed_cases(posterior: Product, training: Training, stated: Prevalence | None) -> Cases:
    rows, densities = _positions(training), _Smoothed.of(posterior, training)
    k = RowJob(densities.pareto_k, ((),), densities.floats_per_row, "Smoothing").on(rows)[0]
    if count := int((~(k <= _MOST_K)).sum()):
        warn(
            f"For {count:,} of {counted(len(k), 'row')} the Pareto k is above {_MOST_K}, so their "
            "leave-one-out probabilities are unreliable and likely too kind. The prediction's "
            "pareto_k says which: refit without each of those to score it.",
            SamplingWarning,
        )
    weighted = WeightedDraws(densities, stated or posterior.prevalence, posterior.seed)
    return Cases(weighted, rows, stated, posterior.labels, pareto_k=k, left_out=True)


def pointwise_log_likelihood(fit: Discriminant, training: Training, joint: bool) -> xr.Dataset:
    run = fit.settings.run
    rows, densities = _positions(training), _Smoothed.of(fit.posterior, training)
    what = f"The log likelihood of {len(rows):,} rows under {run.size:,} draws"
    require_memory(2 * len(rows) * run.size, what, "Use leave_one_out.")
    work = partial(densities.log_likelihood, joint)
    values = RowJob(work, ((run.size,),), densities.floats_per_row, "Evaluation").on(rows)[0]
    if joint:
        values += densities.classes.log_jacobian(training.rows.values)[:, None]
    return likelihood_dataset(values, run, rows.index)


def _positions(training: Training) -> Rows:
    return Rows.positions(len(training.rows), training.rows.index)


@dataclass(frozen=True)
class _Smoothed:
    """Takes a training row, given by position, out of the draws by Pareto-smoothed weights."""

    classes: Classes
    log_prevalence: FloatArray  #: (label, draw), as fitted
    training: Training
    typicality = None

    @classmethod
    def of(cls, posterior: Product, training: Training) -> "_Smoothed":
        return cls(posterior.draws, log(posterior.prevalence_draws()).T, training)

    @property
    def n_draws(self) -> int:
        return len(self.classes)

    @property
    def floats_per_row(self) -> int:
        return 2 * self.classes.floats_per_row

    def log_density(
        self, at: Array, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        specific, common, own = self._terms(at)
        return specific, common + self._weights(at, own + common)[0]

    def pareto_k(self, at: Array, _: IntArray) -> tuple[FloatArray]:
        common, own = self._terms(at)[1:]
        return (self._weights(at, own + common)[1],)

    def log_likelihood(self, joint: bool, at: Array, _: IntArray) -> tuple[FloatArray]:
        """(obs, draw): log p(x, label | θ), or log p(label | x, θ)."""
        specific, common, own = self._terms(at)
        rest = common if joint else -logsumexp(specific + self.log_prevalence, axis=1)
        return (np.where(self.training.codes[at, None] == MISSING, 0.0, own + rest),)

    def _terms(self, at: IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The two parts of the log densities, and the first for the row's label, with its prior."""
        specific, common = self.classes.log_density(self.training.rows.values[at])
        codes = self.training.codes[at]
        return specific, common, specific[np.arange(len(at)), codes] + self.log_prevalence[codes]

    def _weights(self, at: IntArray, log_joint: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The joint ratios are smoothed: their tail bounds that of the conditional ones, whose k
        is high also for rows that are classified with certainty."""
        weights, k = np.zeros_like(log_joint), np.zeros(len(at))
        if (fitted := self.training.codes[at] != MISSING).any():
            weights[fitted], k[fitted] = pareto_smooth(log_joint[fitted])
        return weights, k
