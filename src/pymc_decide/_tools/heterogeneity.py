"""How much a score differs between subgroups, and what to expect in a new one.

This is a Bayesian random-effects meta-analysis of each score, in which the subgroups are the
studies, and the draws of their scores give the variances within them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import expit, logit, ndtri, softmax

from pymc_decide._data.arguments import IntervalKind
from pymc_decide._data.names import counted, quote
from pymc_decide._results import BOUNDS, Intervals
from pymc_decide._types import FloatArray
from pymc_decide._warnings import DataWarning, warn

FEWEST_SUBGROUPS = 3  #: two differ, but say next to nothing of how others would
#: The half-t prior on the spread, on a logit or log scale and for a calibration's slope and
#: intercept. Half a unit is a large difference between studies, and the tail allows far more.
_SPREAD_SCALE = 0.5
_SPREAD_DOF = 3
#: The edges of the cells of the spread, over its prior's scale.
_SPREAD_EDGES = np.r_[0, np.geomspace(1e-3, 100, 400)]
#: The quantiles of a normal distribution that lie a standard deviation from its mean.
_SD_BELOW = 0.16
_SD_ABOVE = 0.84
_LEAST_ERROR = 1e-6  #: of the prior's scale, so that no subgroup passes as exact
_DRAWS = 4096
_MOST_NAMES_LISTED = 30

_UNITLESS_SCORES = {"calibration_slope", "calibration_intercept"}
_COST_SCORES = {"risk", "baseline_risk"}
_POSITIVE_SCORES = {"log_loss", "observed_over_expected"}
_SIGNED_ENDINGS = ("_diff", "risk_saved")


def heterogeneity(
    result: xr.Dataset, *, ci_prob: float = 0.95, ci_kind: IntervalKind = "eti"
) -> xr.Dataset:
    """Pool each score over the subgroups, such as sites, and predict it for a new one.

    The subgroups' true values are taken to be normal: on the logit scale for a share, an AUC or a
    cost, on the log scale for a ratio or the log loss, and as they are otherwise. A subgroup in
    which a score is undefined, as with only one class, is named in a warning and left out of that
    score alone.

    Parameters
    ----------
    result : xarray.Dataset
        Of :func:`evaluate`, :func:`roc` or :func:`compare`, made with ``by=`` and at least three
        subgroups.
    ci_prob : float, default=0.95
        The probability that each pooled interval holds. The subgroups keep their intervals.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether the pooled intervals have equal tails, or are the shortest.

    Returns
    -------
    xarray.Dataset
        For each scalar ``q``: its value in a typical subgroup, with ``q_ci``; ``q_new_ci``, where a
        new subgroup's true value will lie; and ``q_sd`` with ``_ci``, the standard deviation
        between subgroups, in the score's own unit. ``q_each(subgroup)`` with ``_ci`` are the
        subgroups' own, and NaN for those that were left out.

    See Also
    --------
    evaluate : Score a prediction, with ``by=`` in each subgroup.
    roc : The ROC curve and its area, with ``by=`` in each subgroup.

    References
    ----------
    Higgins, Thompson and Spiegelhalter (2009) for the model; Snell et al. (2018) for the scales;
    Röver et al. (2021) for the prior. The manual lists them in full.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_decide import heterogeneity, roc
    >>> y = np.arange(2000) % 2
    >>> site = np.arange(2000) // 200
    >>> marker = np.random.default_rng(0).normal(y * (0.5 + site / 10))
    >>> pooled = heterogeneity(roc(marker, y, by=site))
    >>> bool(pooled["auc_new_ci"][0] < pooled["auc_ci"][0] < 0.75 < pooled["auc_ci"][1])
    True
    """
    intervals = Intervals(ci_prob, ci_kind)
    _require_subgroups(result)

    variables: dict[str, xr.DataArray] = {}
    scores_without: dict[str, list[str]] = {}  # by the listed subgroups that are left out of them
    for name in _scalar_scores(result):
        draws = result[f"{name}_draws"]
        estimates = result[name].where(_are_usable(draws))
        is_left_out = estimates.isnull() & estimates.notnull().any("subgroup")
        is_left_out = is_left_out.any([dim for dim in estimates.dims if dim != "subgroup"])
        if is_left_out.any():
            subgroups = quote(result["subgroup"].values[is_left_out], _MOST_NAMES_LISTED)
            scores_without.setdefault(subgroups, []).append(name)

        variables |= _pooled_variables(
            name=name,
            estimates=estimates,
            draws=draws,
            intervals=intervals,
            unit=_unit_of(name, result),
        )
        variables[f"{name}_each"] = estimates
        variables[f"{name}_each_ci"] = result[f"{name}_ci"]

    left_out = "; ".join(
        f"{subgroups} out of {quote(names, _MOST_NAMES_LISTED)}"
        for subgroups, names in scores_without.items()
    )
    if left_out:
        warn(
            f"These subgroups lack a class or have too few rows, and are left {left_out}.",
            DataWarning,
        )
    attrs = result.attrs | intervals.attrs("a typical subgroup; _new_ci, a new one's true value")
    attrs |= {"each_ci_prob": result.attrs["ci_prob"], "left_out": left_out}
    return xr.Dataset(variables, {"ci_bound": BOUNDS}, attrs)


def _require_subgroups(result: xr.Dataset) -> None:
    """Raise unless the result has enough subgroups, with intervals for the chance of their rows."""
    if not isinstance(result, xr.Dataset) or "subgroup" not in result.dims:
        raise TypeError("heterogeneity takes a result that was made with by=, as by evaluate.")
    n_subgroups = result.sizes["subgroup"]
    if n_subgroups < FEWEST_SUBGROUPS:
        verb = "is" if n_subgroups == 1 else "are"
        raise ValueError(
            f"There {verb} only {counted(n_subgroups, 'subgroup')}, and their spread needs at "
            f"least {FEWEST_SUBGROUPS}. The result itself has their difference."
        )
    if result.attrs.get("uncertainty") == "parameters":
        raise ValueError(
            "These intervals leave out the chance of the test rows, which would pass for a "
            "difference between subgroups. Use roc with uncertainty='sample'."
        )


def _scalar_scores(result: xr.Dataset) -> list[str]:
    """Name the scores that have draws, other than the differences from the first subgroup."""
    difference_ending = "_subgroup_diff" if "model" in result.coords else "_diff"
    with_draws = [str(name) for name in result if f"{name}_draws" in result]
    names = [name for name in with_draws if not name.endswith(difference_ending)]
    if not names:
        raise ValueError("This result has only curves. Pass one of evaluate, roc or compare.")
    return names


def _are_usable(draws: xr.DataArray) -> xr.DataArray:
    """Say in which subgroups a score is defined, with draws that show its uncertainty.

    Draws that do not vary, where others do, come from too few rows, and would pass as exact.
    """
    is_defined = draws.notnull().all("draw") & (abs(draws) < np.inf).any("draw")
    varies = is_defined & (draws != draws.isel(draw=0)).any("draw")
    return varies | (is_defined & ~varies.any("subgroup"))


def _unit_of(name: str, result: xr.Dataset) -> float:
    """Give what a score is divided by for pooling. A cost is pooled as a share of the largest."""
    largest_cost = result.attrs.get("largest_cost", 0)
    if name in _COST_SCORES and largest_cost > 0:
        return largest_cost
    return 1


def _pooled_variables(
    name: str, estimates: xr.DataArray, draws: xr.DataArray, intervals: Intervals, unit: float
) -> dict[str, xr.DataArray]:
    """Give a score's typical value, its value in a new subgroup and its spread, with intervals.

    Along any further dimension, such as the model, each entry is pooled separately.
    """

    def summarise(by_subgroup: FloatArray, draws_by_subgroup: FloatArray) -> FloatArray:
        """Give a (3, 3) table: typical, new and sd, each with its median and its bounds."""
        is_used = ~np.isnan(by_subgroup)
        if is_used.sum() < FEWEST_SUBGROUPS:
            return np.full((3, 3), np.nan)
        pooled = unit * _pool(name, by_subgroup[is_used] / unit, draws_by_subgroup[is_used] / unit)
        return np.c_[np.median(pooled, axis=0), intervals.of(pooled)]

    summaries = xr.apply_ufunc(
        summarise,
        estimates,
        draws,
        input_core_dims=[["subgroup"], ["subgroup", "draw"]],
        output_core_dims=[["kind", "ci_bound"]],
        vectorize=True,
        keep_attrs=False,
    )
    variables = {}
    for kind, title in enumerate((name, f"{name}_new", f"{name}_sd")):
        summary = summaries.isel(kind=kind)
        variables[title] = summary.isel(ci_bound=0)
        variables[f"{title}_ci"] = summary.isel(ci_bound=[1, 2])
    return variables


@dataclass(frozen=True)
class _PoolingScale:
    """The scale on which the subgroups' true values are taken to be normal."""

    forward: Callable[[FloatArray], FloatArray]
    back: Callable[[FloatArray], FloatArray]
    #: Of the prior on the spread. It is None for a score with a unit, which takes it from the data.
    prior_scale: float | None


def _pooling_scale(name: str, draws: FloatArray) -> _PoolingScale:
    """Choose the log, the logit or the score's own scale, by its name and its draws' range."""
    identity = np.positive
    if name in _UNITLESS_SCORES:
        return _PoolingScale(identity, identity, _SPREAD_SCALE)
    low, high = np.quantile(draws, [_SD_BELOW, _SD_ABOVE], axis=1)
    if not name.endswith(_SIGNED_ENDINGS) and low.min() > 0:
        if name in _POSITIVE_SCORES or name.endswith("_ratio"):
            return _PoolingScale(np.log, np.exp, _SPREAD_SCALE)
        if high.max() < 1:
            return _PoolingScale(logit, expit, _SPREAD_SCALE)
    return _PoolingScale(identity, identity, prior_scale=None)


def _pool(name: str, estimates: FloatArray, draws: FloatArray) -> FloatArray:
    """Pool a score's `estimates` (subgroup,), whose uncertainty the `draws` (subgroup, draw) show.

    The result is (draw, 3): the typical value, a new subgroup's, and the standard deviation between
    subgroups.
    """
    scale = _pooling_scale(name, draws)
    with np.errstate(divide="ignore", invalid="ignore"):
        low, median, high = scale.forward(np.quantile(draws, [_SD_BELOW, 0.5, _SD_ABOVE], axis=1))
        values = scale.forward(estimates)
    values = np.where(np.isfinite(values), values, median)  # as for no error among few rows
    variances = ((high - low) / 2) ** 2
    if not np.ptp(estimates) and not variances.any():  # the score is a constant
        return np.array([[estimates[0], estimates[0], 0]] * 2)

    prior_scale = scale.prior_scale
    if prior_scale is None:
        prior_scale = np.sqrt(values.var() + variances.mean())
    variances = variances + (_LEAST_ERROR * prior_scale) ** 2
    mean, new_value, spread = _random_effects_draws(values, variances, prior_scale)
    spread_in_score_units = (scale.back(mean + spread) - scale.back(mean - spread)) / 2
    return np.c_[scale.back(mean), scale.back(new_value), spread_in_score_units]


def _random_effects_draws(
    values: FloatArray, variances: FloatArray, prior_scale: float
) -> FloatArray:
    """Give evenly spread posterior draws (3, draw) of the mean, a new value and the spread.

    Under a flat prior the mean has a closed form, which leaves a sum over cells of the spread.
    """
    from scipy.stats import qmc, t

    spreads = prior_scale * (_SPREAD_EDGES[1:] + _SPREAD_EDGES[:-1]) / 2
    precisions = 1 / (variances + spreads[:, None] ** 2)  # (cell, subgroup)
    total_precision = precisions.sum(axis=1)
    means = precisions @ values / total_precision
    squares = (precisions * (values - means[:, None]) ** 2).sum(axis=1)
    log_likelihood = (np.log(precisions).sum(axis=1) - np.log(total_precision) - squares) / 2
    log_prior = t.logpdf(spreads / prior_scale, _SPREAD_DOF)
    cell_probability = softmax(log_likelihood + log_prior + np.log(np.diff(_SPREAD_EDGES)))

    uniform = qmc.Sobol(2, rng=0).random(_DRAWS)
    cell = np.searchsorted(np.cumsum(cell_probability)[:-1], uniform[:, 0])
    normal = ndtri(uniform[:, 1])
    spread = spreads[cell]
    variance_of_mean = 1 / total_precision[cell]
    mean = means[cell] + np.sqrt(variance_of_mean) * normal
    new_value = means[cell] + np.sqrt(variance_of_mean + spread**2) * normal
    return np.array([mean, new_value, spread])
