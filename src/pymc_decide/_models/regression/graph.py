"""The likelihood of a regression in PyMC, and its sampling with NUTS."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_decide._fitting import nuts
from pymc_decide._fitting.run import Run
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, FloatArray

#: A hierarchical prior needs smaller steps than PyMC's 0.8, or it gives divergences.
_TARGET_ACCEPT = 0.95


def run_nuts(
    model: pm.Model, recorded: list[str], key: Any, run: Run
) -> tuple[dict[str, FloatArray], xr.Dataset]:
    options = {"target_accept": _TARGET_ACCEPT} | run.sample_kwargs
    return nuts.sample(
        nuts.NutsModel(model, recorded, {}, key), replace(run, sample_kwargs=options)
    )


def data(name: str, values: Array, rows: bool = False) -> pt.TensorVariable:
    """The number of `rows` is left open, so that all folds share one compiled model."""
    shape = (None, *values.shape[1:]) if rows else values.shape
    return pm.Data(name, np.array(values, order="C"), shape=shape)


def add_likelihood(
    rows: Regression,
    logits_of: Callable[[pt.TensorVariable], pt.TensorVariable],
    n_imputations: int,
) -> pt.TensorVariable:
    """Gives the logits (obs, label), for which a missing value stands at its expectation. In the
    likelihood it is summed over its imputations. `logits_of` takes terms as (obs, term)."""
    logits = logits_of(data("design", rows.design, rows=True))
    counted = rows.counted.T * (rows.pattern < 0)[:, None]
    total = (data("counted", counted, True) * pt.special.log_softmax(logits, axis=1)).sum()
    if rows.patterns:
        own = rows.take(np.flatnonzero(rows.pattern >= 0))
        floats = 3 * n_imputations * own.design.size
        require_memory(floats, "NUTS with these missing values", "Use fewer rows.")
        imputed = data("imputed", own.imputed(n_imputations).reshape(-1, rows.shape[0]), True)
        logs = pt.special.log_softmax(logits_of(imputed), axis=1)
        logs = pt.logsumexp(logs.reshape((-1, n_imputations, rows.n_labels)), axis=1)
        total += (data("counted_incomplete", own.counted.T, True) * logs).sum()
    pm.Potential("likelihood", total)
    return logits
