"""Each feature's share of the evidence about a case."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy
import xarray as xr
from scipy.special import logit

from pymc_decide._data.labels import find_side, side_name
from pymc_decide._data.names import counted
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import read_rows_for
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.base import Model
from pymc_decide._models.outside.adapter import final_step
from pymc_decide._prediction.draws import log_odds, of_side
from pymc_decide._results import MonteCarlo, storable
from pymc_decide._runtime import for_each, require_memory, slices
from pymc_decide._tools.fixed_rule import with_background
from pymc_decide._types import BoolArray, FloatArray, IntArray, Seed, Side
from pymc_decide._warnings import ModelWarning, warn

MOST_EXACT = 12  #: features. Each further one doubles the passes over the rows
_ROUGH_DRAWS, _ROUGH_PASSES = 100, 128  #: for a report, which shows only two digits of a mean
_DECISIVE = np.log(1e4)  #: a log likelihood ratio beyond which no row may outweigh the others
#: The rows' log likelihood ratios (obs,) from the features that are marked alone.
Ratio = Callable[[BoolArray], FloatArray]


def explain(
    model: Any,
    X: Any,
    *,
    positive: Any = None,
    prevalence: Any = None,
    background: Any = None,
    draws: int = 100,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Split each row's log likelihood ratio into the Shapley shares of its features.

    A feature's share is what it adds to the ratio, on average over the orders in which the
    features could become known. Those not known yet are marginalised. So correlated features
    divide their common evidence, and a share is no causal effect.

    Parameters
    ----------
    model
        Any fitted classifier.
    X
        The rows. A missing value has a share of 0, unless its absence depends on the label.
    positive
        The label that the evidence is for, against all the rest.
    prevalence
        As in ``classify``. It gives the prior odds, and the mix of the rest.
    background
        Rows that show how the features are distributed, such as the training rows. A model that
        cannot leave a feature out needs them: your own, scikit-learn's, or a stack with either.
    draws, random_state
        Beyond 12 features the orders are sampled: their number, and the seed.

    Returns
    -------
    xarray.Dataset
        ``evidence(obs, feature)``, which adds up to ``log_likelihood_ratio(obs)``; with
        ``prior_log_odds`` that gives the row's log odds. ``evidence_error`` is the standard error
        from sampling the orders, or 0. ``feature_value`` has the rows as they were given. A row
        to which the model gives a probability of exactly 0 or 1 has no shares, and gets NaN.

    References
    ----------
    Aas, K., Jullum, M. and Løland, A. (2021). Explaining individual predictions when features are
    dependent: more accurate approximations to Shapley values. Artificial Intelligence 298, 103502.

    Shapley, L. S. (1953). A value for n-person games. Contributions to the Theory of Games II,
    Princeton University Press, 307-317.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, explain
    >>> model = GaussianClasses(mean={0: [0, 0], 1: [2, 1]}, cov=1, prevalence={0: 0.5, 1: 0.5})
    >>> explain(model, [[2.0, 0.0]])["evidence"].values.round(6).tolist()
    [[2.0, -0.5]]
    """
    posterior, sampling = (
        with_background(model, background, X),
        MonteCarlo.read(draws, random_state),
    )
    width, labels = len(posterior.schema.features), posterior.labels
    posterior.leaving_out(np.ones(width, bool))  # it is refused here if it cannot
    if isinstance(final_step(model), Model):  # for another, the background gives the prior odds
        posterior.require_known_prevalence("The evidence cannot be told from the prior odds.")
    rows = read_rows_for(X, posterior.schema).in_memory()
    place = find_side(positive, labels, required=True) or 0
    require_memory(12 * rows.values.size, f"Explaining {len(rows):,} rows", "Pass fewer at a time.")
    stated = posterior.read_prevalence(prevalence)
    prior = (stated or posterior.prevalence).mean
    own = np.isin(np.arange(len(labels)), place)
    within = np.empty(len(labels))  # each label's share of its side
    for side in (own, ~own):
        shares = (prior if prior[side].any() else posterior.prevalence.mean)[side]
        within[side] = shares / shares.sum() if side.sum() > 1 else 1
    ratio = partial(_ratio, posterior, stated, rows.values, place, log(within))
    whole = ratio(np.ones(width, bool))
    absent = np.isnan(rows.values) & ~posterior.informative_absences()
    whole[absent.all(axis=1)] = 0
    finite = partial(_among_present, ratio, whole, absent)
    if width <= MOST_EXACT:
        evidence, error = _over_subsets(finite, rows.values.shape), np.zeros(rows.values.shape)
    else:
        evidence, error = _over_orders(finite, rows.values.shape, sampling)
    if (undefined := np.isnan(evidence).any(axis=1)).any():
        evidence[undefined] = np.nan
        warn(
            f"For {counted(int(undefined.sum()), 'row')} the model gives a probability of exactly "
            "0 or 1, which is infinite evidence, so their shares are NaN. Calibrate the model, as "
            "with CalibratedClassifierCV.",
            ModelWarning,
        )
    dims = ("obs", "feature")
    variables = {
        "evidence": (dims, np.where(absent, 0.0, evidence)),
        "evidence_error": (dims, np.where(absent, 0.0, error)),
        "log_likelihood_ratio": ("obs", whole),
        "prior_log_odds": logit(of_side(prior, place)),
        "feature_value": (dims, rows.decoded()),
    }
    method = "exact" if width <= MOST_EXACT else f"{2 * _n_pairs(sampling):,} sampled orders"
    attrs = {"positive": side_name(labels, place), "method": method}
    coords = {"obs": rows.obs, "feature": posterior.schema.features}
    return storable(xr.Dataset(variables, coords, attrs))


def rough_evidence(posterior: Posterior, rows: FloatArray, labels: IntArray) -> FloatArray:
    """(obs, feature): the shares for each row's entry of `labels`, from few draws and few orders.

    That is enough for their averages over the rows.
    """
    posterior, width = posterior.thinned(_ROUGH_DRAWS), rows.shape[1]
    own = labels[:, None] == np.arange(len(posterior.labels))
    rest = np.where(own, 0, posterior.prevalence.mean)
    rest = log(rest / rest.sum(axis=1, keepdims=True))

    def ratio(known: BoolArray) -> FloatArray:
        if not known.any():
            return np.zeros(len(rows))
        logs = _log_likelihood(posterior, None, rows, known)
        return np.clip(logs[own] - np.logaddexp.reduce(logs + rest, axis=1), -_DECISIVE, _DECISIVE)

    if 2**width <= _ROUGH_PASSES:
        return _over_subsets(ratio, rows.shape)
    return _over_orders(ratio, rows.shape, MonteCarlo(_ROUGH_PASSES // width, 0))[0]


def _log_likelihood(
    posterior: Posterior, stated: Prevalence | None, rows: FloatArray, known: BoolArray
) -> FloatArray:
    scorer, masked = posterior.leaving_out(~known).scorer(stated), np.where(known, rows, np.nan)
    blocks = slices(len(rows), scorer.floats_per_row)
    return np.concatenate([scorer.integrate(masked[block])[0] for block in blocks])


def _ratio(
    posterior: Posterior,
    stated: Prevalence | None,
    rows: FloatArray,
    label: Side,
    within: FloatArray,
    known: BoolArray,
) -> FloatArray:
    if not known.any() or not len(rows):
        return np.zeros(len(rows))
    return log_odds(_log_likelihood(posterior, stated, rows, known) + within, label)


def _among_present(
    ratio: Ratio, whole: FloatArray, absent: BoolArray, known: BoolArray
) -> FloatArray:
    """A value that is `absent` changes nothing by becoming known. An infinite ratio gives NaN."""
    found = np.where((absent | known).all(axis=1), whole, ratio(known))
    found[(absent | ~known).all(axis=1)] = 0
    return np.where(np.isfinite(found), found, np.nan)


def _over_subsets(ratio: Ratio, shape: tuple[int, int]) -> FloatArray:
    width, total = shape[1], np.zeros(shape)
    # The chance that a given s of the others come before a feature. There is none for s = width.
    chance = np.append(1 / (width * scipy.special.comb(width - 1, np.arange(width))), 0)

    def term(subset: int) -> FloatArray:
        known = (subset >> np.arange(width)) % 2 == 1
        return np.outer(
            ratio(known), np.where(known, chance[known.sum() - 1], -chance[known.sum()])
        )

    for_each(term, range(1, 2**width), "Explaining", total.__iadd__, threads=total.size > 2**13)
    return total


def _over_orders(
    ratio: Ratio, shape: tuple[int, int], sampling: MonteCarlo
) -> tuple[FloatArray, FloatArray]:
    """Each order goes with its reverse, which makes the part owed to pairs of features exact."""
    width, sums, size = shape[1], np.zeros((2, *shape)), _n_pairs(sampling)

    def along(order: IntArray) -> FloatArray:
        turn = np.argsort(order)
        return np.diff([ratio(turn < count) for count in range(width + 1)], axis=0)[turn].T

    def pair(draw: int) -> FloatArray:
        order = sampling.rng(draw).permutation(width)
        shares = (along(order) + along(order[::-1])) / 2
        return np.array([shares, shares**2])

    for_each(pair, range(size), "Explaining", sums.__iadd__, threads=sums.size > 2**14)
    mean, square = sums / size
    return mean, np.sqrt(np.maximum(square - mean**2, 0) / (size - 1))


def _n_pairs(sampling: MonteCarlo) -> int:
    return max(sampling.size // 2, 2)
