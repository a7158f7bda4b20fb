"""Recognise the training rows, and give them the scorer that leaves each out."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._inputs.features import Table, is_lazy, read_features, row_name
from pymc_decide._inputs.labels import read_labels
from pymc_decide._inputs.names import counted
from pymc_decide._inputs.prevalence import log, stated_prevalence
from pymc_decide._models.data.moments import Moments
from pymc_decide._models.fit import Fit
from pymc_decide._models.left_out.exact import ExactLeftOut
from pymc_decide._models.left_out.smoothed import SmoothedLeftOut
from pymc_decide._models.posterior import Posterior
from pymc_decide._models.scorers import ExactPosterior
from pymc_decide._models.structure import STRUCTURES
from pymc_decide._prediction.prediction import Cases
from pymc_decide._prediction.rows import RowJob
from pymc_decide._prediction.scorer import WeightedDraws
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import ModelWarning, SamplingWarning, warn

_MOST_K = 0.7
_ROWS_A_FEATURE = 5


def left_out_cases(fit: Fit, X: Any, y: Any, prevalence: Any) -> Cases:
    posterior, table = fit.posterior, training_rows(fit, X, y)
    stated = stated_prevalence(prevalence, posterior.labels)
    prior, width = stated or posterior.prevalence, len(posterior.columns.features)
    if fit.learned and fit.rows.sum() < _ROWS_A_FEATURE * width:
        warn(
            f"With {fit.rows.sum():,.0f} rows for {counted(width, 'feature')}, each left-out row "
            "still shapes what the prior learned, which biases the scores and favours a shared "
            "covariance. Refit instead, as with scikit-learn's cross_val_predict.",
            ModelWarning,
        )
    if isinstance(posterior.parameters, ExactPosterior):
        scorer = ExactLeftOut(posterior.parameters, posterior.units, prior, stated is None)
        job = RowJob(
            lambda rows, _: (1.0 * scorer.undefined(rows),), ((),), scorer.floats_per_row, ""
        )
        if (rows := np.flatnonzero(job.on(table)[0])).size:
            raise ValueError(
                f"Without row {row_name(table.index, rows[0])} ({counted(rows.size, 'such row')}) "
                "too few rows are left for this prior, or they are collinear. Use the default "
                "prior."
            )
        return Cases(scorer, table, stated, posterior.labels, left_out=True)
    densities = _smoothed(posterior)
    k = RowJob(densities.pareto_k, ((),), densities.floats_per_row, "Smoothing").on(table)[0]
    if count := int((~(k <= _MOST_K)).sum()):
        warn(
            f"For {count:,} of {counted(len(k), 'row')} the Pareto k is above {_MOST_K}, so their "
            "leave-one-out probabilities are unreliable and likely too kind. The prediction's "
            "pareto_k says which: refit without each of those to score it.",
            SamplingWarning,
        )
    weighted = WeightedDraws(densities, prior, posterior.seed)
    return Cases(
        weighted, table, stated, posterior.labels, knows_typicality=False, pareto_k=k, left_out=True
    )


def pointwise_log_likelihood(fit: Fit, X: Any, y: Any, joint: bool) -> xr.Dataset:
    posterior, table, settings = fit.posterior, training_rows(fit, X, y), fit.settings
    what = f"The log likelihood of {len(table.values):,} rows under {settings.size:,} draws"
    require_memory(2 * len(table.values) * settings.size, what, "Use leave_one_out.")
    densities = _smoothed(posterior)
    work = partial(densities.log_likelihood, joint)
    values = RowJob(work, ((settings.size,),), densities.floats_per_row, "Scoring").on(table)[0]
    if joint:
        values -= (~np.isnan(table.values[:, :-1]) @ np.log(posterior.units.scale))[:, None]
    by_chain = values.T.reshape(settings.chains, settings.draws, len(values))
    coords = {"chain": np.arange(settings.chains), "draw": np.arange(settings.draws)}
    coords["obs"] = np.arange(len(values)) if table.index is None else table.index
    return xr.Dataset({"y": (("chain", "draw", "obs"), by_chain)}, coords)


def training_rows(fit: Fit, X: Any, y: Any) -> Table:
    """The rows with their label's code as a last column. They must be those of the fit."""
    posterior, table = fit.posterior, read_features(X, fit.posterior.columns)
    if is_lazy(table.values):
        raise TypeError("This needs the training rows in memory. Pass X.compute().")
    target = read_labels(y, len(table.values), table.index)
    target.require_labels(excused=np.isnan(table.values).all(axis=1))
    codes = target.codes_among(posterior.labels)
    if not are_training_rows(fit, table.values, codes):
        raise ValueError(
            "X and y are not the training rows: their counts, means or variances differ from "
            "those of the fit. For new rows, use classify."
        )
    return replace(table, values=np.c_[table.values, codes])


def are_training_rows(fit: Fit, values: FloatArray, codes: IntArray) -> bool:
    units = fit.posterior.units
    given = Moments.of(STRUCTURES["diagonal"], len(fit.rows), values, codes).standardised(units)
    fitted = fit.by_feature.standardised(units)
    slack = 1e-6 + 1e-14 * abs(units.center / units.scale).max()
    return (
        np.array_equal(given.count, fitted.count)
        and np.allclose(given.mean, fitted.mean, slack, slack)
        and np.allclose(given.scatter.sum(axis=0), fitted.scatter.sum(axis=0), slack, slack)
    )


def _smoothed(posterior: Posterior) -> SmoothedLeftOut:
    return SmoothedLeftOut(posterior.densities, log(posterior.prevalence_draws()).T)
