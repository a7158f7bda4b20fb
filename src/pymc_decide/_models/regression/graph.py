"""The likelihood of a regression in PyMC, and its sampling with NUTS."""

from collections.abc import Callable, Hashable
from dataclasses import replace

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

#: Turns terms (obs, term) into logits (obs, label).
LogitsOf = Callable[[pt.TensorVariable], pt.TensorVariable]


def run_nuts(
    model: pm.Model, recorded: list[str], cache_key: Hashable | None, run: Run
) -> tuple[dict[str, FloatArray], xr.Dataset]:
    """Give the draws of the `recorded` variables, and the sampler's statistics.

    Models that have the same `cache_key` differ only in their data, and are compiled once.
    """
    sample_kwargs = {"target_accept": _TARGET_ACCEPT} | run.sample_kwargs
    nuts_model = nuts.NutsModel(model, recorded, {}, cache_key)
    return nuts.sample(nuts_model, replace(run, sample_kwargs=sample_kwargs))


def add_data(name: str, values: Array, *, any_rows: bool = False) -> pt.TensorVariable:
    """Add an array to the current model, as data that can be swapped after compiling.

    With `any_rows` the number of rows is left open, so that all folds share one compiled model.
    """
    shape = (None, *values.shape[1:]) if any_rows else values.shape
    return pm.Data(name, np.array(values, order="C"), shape=shape)


def add_likelihood(
    regression: Regression, logits_of: LogitsOf, n_imputations: int
) -> pt.TensorVariable:
    """Add the likelihood to the current model, and give the logits (obs, label).

    In those logits a missing value stands at its expectation. In the likelihood it is summed over
    its imputations.
    """
    logits = logits_of(add_data("design", regression.design, any_rows=True))
    complete_counts = regression.counts_by_label.T * regression.is_complete[:, None]
    counts = add_data("counted", complete_counts, any_rows=True)
    log_likelihood = (counts * pt.special.log_softmax(logits, axis=1)).sum()
    if len(regression.gaps):
        incomplete = regression.take(regression.incomplete_rows)
        log_likelihood += _log_likelihood_of_incomplete(incomplete, logits_of, n_imputations)
    pm.Potential("likelihood", log_likelihood)
    return logits


def _log_likelihood_of_incomplete(
    incomplete: Regression, logits_of: LogitsOf, n_imputations: int
) -> pt.TensorVariable:
    """Give the log likelihood of rows that lack values, each summed over its imputations."""
    n_floats = 3 * n_imputations * incomplete.design.size
    require_memory(n_floats, "NUTS with these missing values", "Use fewer rows.")

    stacked = incomplete.imputed(n_imputations).reshape(-1, incomplete.n_terms)
    imputed = add_data("imputed", stacked, any_rows=True)  # (obs * imputation, term)
    log_probability = pt.special.log_softmax(logits_of(imputed), axis=1)
    by_imputation = log_probability.reshape((-1, n_imputations, incomplete.n_labels))
    summed = pt.logsumexp(by_imputation, axis=1)  # (obs, label)
    counts = add_data("counted_incomplete", incomplete.counts_by_label.T, any_rows=True)
    return (counts * summed).sum()
