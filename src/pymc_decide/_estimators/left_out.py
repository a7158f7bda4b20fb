"""Recognise the training rows, and give them the scorer that leaves each out.

The scorers here take rows whose last column is the label's code.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_decide._data.labels import MISSING, Target
from pymc_decide._data.names import counted
from pymc_decide._data.prevalence import log, stated_prevalence
from pymc_decide._data.rows import Rows, read_rows_for
from pymc_decide._data.tables import row_name
from pymc_decide._data.training import Training
from pymc_decide._families.discriminant import Discriminant
from pymc_decide._families.gaussian.blocks import ConjugateBlock
from pymc_decide._families.gaussian.left_out import ExactLeftOut
from pymc_decide._families.product import Classes, Product
from pymc_decide._prediction.jobs import RowJob
from pymc_decide._prediction.prediction import Cases
from pymc_decide._prediction.scorer import WeightedDraws
from pymc_decide._runtime.memory import require_memory
from pymc_decide._sampling.compat import pareto_smooth
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, warn

_MOST_K = 0.7


def left_out_cases(fit: Discriminant, X: Any, y: Any, prevalence: Any) -> Cases:
    posterior, rows = fit.posterior, _with_codes(training_rows(fit, X, y))
    stated = stated_prevalence(prevalence, posterior.labels)
    prior, block = stated or posterior.prevalence, posterior.blocks[0]
    if len(posterior.blocks) == 1 and isinstance(block, ConjugateBlock) and block.sampled is None:
        scorer = ExactLeftOut(posterior, block, prior, stated is None)
        job = RowJob(
            lambda own, _: (1.0 * scorer.undefined(own),), ((),), scorer.floats_per_row, ""
        )
        if (lost := np.flatnonzero(job.on(rows)[0])).size:
            raise ValueError(
                f"Without row {row_name(rows.index, lost[0])} ({counted(lost.size, 'such row')}) "
                "too few rows are left for this prior, or they are collinear. Use the default "
                "prior."
            )
        return Cases(scorer, rows, stated, posterior.labels, left_out=True)
    densities = _Smoothed.of(posterior)
    k = RowJob(densities.pareto_k, ((),), densities.floats_per_row, "Smoothing").on(rows)[0]
    if count := int((~(k <= _MOST_K)).sum()):
        warn(
            f"For {count:,} of {counted(len(k), 'row')} the Pareto k is above {_MOST_K}, so their "
            "leave-one-out probabilities are unreliable and likely too kind. The prediction's "
            "pareto_k says which: refit without each of those to score it.",
            SamplingWarning,
        )
    weighted = WeightedDraws(densities, prior, posterior.seed)
    return Cases(
        weighted, rows, stated, posterior.labels, knows_typicality=False, pareto_k=k, left_out=True
    )


def pointwise_log_likelihood(fit: Discriminant, X: Any, y: Any, joint: bool) -> xr.Dataset:
    training, run = training_rows(fit, X, y), fit.settings.run
    rows, densities = _with_codes(training), _Smoothed.of(fit.posterior)
    what = f"The log likelihood of {len(rows):,} rows under {run.size:,} draws"
    require_memory(2 * len(rows) * run.size, what, "Use leave_one_out.")
    work = partial(densities.log_likelihood, joint)
    values = RowJob(work, ((run.size,),), densities.floats_per_row, "Scoring").on(rows)[0]
    if joint:
        values += densities.classes.log_jacobian(training.rows.values)[:, None]
    by_chain = values.T.reshape(run.chains, run.draws, len(values))
    coords = {"chain": np.arange(run.chains), "draw": np.arange(run.draws)}
    coords["obs"] = np.arange(len(values)) if rows.index is None else rows.index
    return xr.Dataset({"y": (("chain", "draw", "obs"), by_chain)}, coords)


def training_rows(fit: Discriminant, X: Any, y: Any) -> Training:
    """The rows with the fit's own labels and levels. They must be those that it was fitted to."""
    posterior, rows = fit.posterior, read_rows_for(X, fit.posterior.schema)
    if rows.lazy:
        raise TypeError("This needs the training rows in memory. Pass X.compute().")
    codes = Training.of(rows, y).target.codes_among(posterior.labels)
    if not fit.was_fitted_to(rows.values, codes):
        raise ValueError(
            "X and y are not the training rows: their counts, means or variances differ from "
            "those of the fit. For new rows, use classify."
        )
    return Training(rows, Target(posterior.labels, codes, rows.index))


def _with_codes(training: Training) -> Rows:
    return replace(training.rows, values=np.c_[training.rows.values, training.codes])


@dataclass(frozen=True)
class _Smoothed:
    """Takes a row out of a chain's draws by Pareto-smoothed importance sampling."""

    classes: Classes
    log_prevalence: FloatArray  #: (label, draw), as fitted

    @classmethod
    def of(cls, posterior: Product) -> "_Smoothed":
        return cls(posterior.draws, log(posterior.prevalence_draws()).T)

    @property
    def n_draws(self) -> int:
        return len(self.classes)

    @property
    def floats_per_row(self) -> int:
        return 2 * self.classes.floats_per_row

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        specific, common = self.classes.log_density(rows[:, :-1])
        return specific, common + self._weights(rows, specific, common)[0]

    def typicality(self, rows: FloatArray) -> None:
        return None

    def pareto_k(self, rows: FloatArray, at: IntArray) -> tuple[FloatArray]:
        return (self._weights(rows, *self.classes.log_density(rows[:, :-1]))[1],)

    def log_likelihood(self, joint: bool, rows: FloatArray, at: IntArray) -> tuple[FloatArray]:
        """(obs, draw): log p(x, label | θ), or log p(label | x, θ)."""
        specific, common = self.classes.log_density(rows[:, :-1])
        rest = common if joint else -logsumexp(specific + self.log_prevalence, axis=1)
        return (np.where(rows[:, -1:] == MISSING, 0.0, self._own(rows, specific) + rest),)

    def _own(self, rows: FloatArray, specific: FloatArray) -> FloatArray:
        codes = rows[:, -1].astype(int)
        return specific[np.arange(len(rows)), codes] + self.log_prevalence[codes]

    def _weights(
        self, rows: FloatArray, specific: FloatArray, common: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The joint ratios are smoothed: their tail bounds that of the conditional ones, whose k
        is high also for rows that are classified beyond doubt."""
        weights, k = np.zeros_like(common), np.zeros(len(rows))
        if (fitted := rows[:, -1] != MISSING).any():
            weights[fitted], k[fitted] = pareto_smooth((self._own(rows, specific) + common)[fitted])
        return weights, k
