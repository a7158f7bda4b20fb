"""Predict each training row of a discriminant from all the others."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_decide._data.labels import MISSING
from pymc_decide._data.names import counted
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._fitting.effort import FULL_EFFORT, Effort
from pymc_decide._fitting.inference_data import likelihood_dataset, pareto_smooth
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.refit import Refits, folds_for_ranking, leave_each_out, notable_copies
from pymc_decide._models.discriminant.fit import Design, Discriminant
from pymc_decide._models.discriminant.problem import Settings
from pymc_decide._models.discriminant.product import Classes, Product
from pymc_decide._prediction.draws import RowJob, WeightedDraws
from pymc_decide._prediction.prediction import Cases
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, warn
from pymc_decide.priors import LKJ

_MOST_K = 0.7  #: the usual limit for Pareto-smoothed weights (Vehtari, Gelman and Gabry 2017)
_MOST_COSTLY_FITS = 200  #: where each one chooses its structure, or runs a Gibbs sampler


def left_out_cases(fit: Discriminant, training: Training, prevalence: Any) -> Cases:
    """After NUTS a refit for each row would take too long, so there only the folds are refitted."""
    settings, posterior, training = fit.settings, fit.posterior, training.copy()
    stated, lkj = posterior.read_prevalence(prevalence), isinstance(settings.prior, LKJ)
    run = replace(settings.run, progressbar=False)
    if not lkj:  # the quickest sampler gives the same posterior
        settings, run = replace(settings, sampler="auto"), replace(run, sample_kwargs={})
    refits = Refits(
        partial(_refit, replace(settings, run=run)), training, FULL_EFFORT.for_refit(run.size)
    )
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
        cases = leave_each_out(refits, posterior, stated)
    return replace(cases, folds=folds_for_ranking(refits, posterior, stated, few=lkj))


def _refit(settings: Settings, prepared: Prepared, effort: Effort) -> Discriminant:
    run = replace(settings.run, effort=effort)
    return Design.of(replace(settings, run=run), prepared).solve()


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
