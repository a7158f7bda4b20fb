"""How much a score differs between subgroups, and what to expect in a new one.

This is a Bayesian random-effects meta-analysis of each score, in which the subgroups are the
studies. Here the scores are taken from a result. `pooling` chooses each one's likelihood, and
`random_effects` finds the posterior.
"""

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import IntervalKind
from pymc_decide._data.names import counted, quote
from pymc_decide._results import BOUNDS, Intervals
from pymc_decide._tools.pooling import OF_ONE_RESULT, SubgroupScores, curves_of_one_result
from pymc_decide._warnings import DataWarning, warn

FEWEST_SUBGROUPS = 3  #: two differ, but say next to nothing of how others would
_MOST_NAMES_LISTED = 30

_COST_SCORES = {"risk", "baseline_risk"}
#: These are means over all rows of a subgroup, as are their differences between models.
_MEANS_OVER_ROWS = {*_COST_SCORES, "risk_saved", "accuracy", "error_rate", "log_loss", "brier"}
#: From these follow the likelihood ratios and the predictive values.
_RATES = {"sensitivity_draws", "specificity_draws", "positive_share"}


def heterogeneity(
    result: xr.Dataset, *, ci_prob: float = 0.95, ci_kind: IntervalKind = "eti"
) -> xr.Dataset:
    """Pool each score over the subgroups, such as sites, and predict it for a new one.

    The subgroups' true values are taken to be normal: on the logit scale for a share, an AUC or a
    cost, on the log scale for a ratio or the log loss, and as they are otherwise. A share is pooled
    by its binomial likelihood, observed over expected by its Poisson one, and a calibration's slope
    and intercept by the likelihood of the labels. So a small subgroup counts rightly, even with no
    event or no miss. One that says nothing of a score, as of a sensitivity where no case is
    positive, is named in a warning.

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
        subgroups' own, and NaN where a subgroup has no estimate.

    See Also
    --------
    evaluate : Score a prediction, with ``by=`` in each subgroup.
    roc : The ROC curve and its area, with ``by=`` in each subgroup.

    References
    ----------
    Higgins, Thompson and Spiegelhalter (2009) for the model; Snell et al. (2018) for the scales;
    Stijnen, Hamza and Özdemir (2010) for the likelihoods; Röver et al. (2021) for the prior. The
    manual lists them in full.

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
        score = _gather(name, result)
        is_usable = _are_usable(score)
        is_left_out = ~is_usable & is_usable.any("subgroup")
        is_left_out = is_left_out.any([dim for dim in is_usable.dims if dim != "subgroup"])
        if is_left_out.any():
            subgroups = quote(result["subgroup"].values[is_left_out], _MOST_NAMES_LISTED)
            scores_without.setdefault(subgroups, []).append(name)

        score = score.assign(is_usable=is_usable)
        variables |= _pooled_variables(name, score, intervals, unit=_unit_of(name, result))
        variables[f"{name}_each"] = result[name].where(is_usable)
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


def _gather(name: str, result: xr.Dataset) -> xr.Dataset:
    """Take all that the result tells of one score, under the names of `SubgroupScores`."""
    score = xr.Dataset({"estimates": result[name], "draws": result[f"{name}_draws"]})
    exposure = _exposure(name.removesuffix("_diff"), result)
    if exposure is not None:
        score["exposure"] = exposure
    if f"{name}_log_likelihood" in result:
        score["log_likelihood"] = result[f"{name}_log_likelihood"]
    elif name in OF_ONE_RESULT and _RATES.issubset(result):
        rates = [
            SubgroupScores(rate, result[rate].values, result[f"{rate}_draws"].values)
            for rate in ("sensitivity", "specificity")
        ]
        curves = curves_of_one_result(name, *rates, positive_share=result["positive_share"].values)
        score["log_likelihood"] = ("subgroup", "knot"), curves
    return score


def _exposure(name: str, result: xr.Dataset) -> xr.DataArray | None:
    """Give what a score's precision is proportional to in each subgroup, if the result shows it."""
    if name in _MEANS_OVER_ROWS:
        return result.get("n_rows")
    if name == "observed_over_expected":
        return result.get("n_expected")
    if "auc" in name and {"n_rows", "n_positive"}.issubset(result):
        return result["n_positive"] * (1 - result["n_positive"] / result["n_rows"])
    return None


def _are_usable(score: xr.Dataset) -> xr.DataArray:
    """Say which subgroups tell anything of a score, and how sure that is."""
    if "log_likelihood" in score:
        return score["log_likelihood"].notnull().all("knot")
    draws = score["draws"]
    is_defined = score["estimates"].notnull() & draws.notnull().all("draw")
    is_defined &= (abs(draws) < np.inf).any("draw")
    if "exposure" in score:
        return is_defined & (score["exposure"] > 0)
    # Draws that do not vary, where others do, come from too few rows, and would pass as exact.
    varies = is_defined & (draws != draws.isel(draw=0)).any("draw")
    return varies | (is_defined & ~varies.any("subgroup"))


def _unit_of(name: str, result: xr.Dataset) -> float:
    """Give what a score is divided by for pooling. A cost is pooled as a share of the largest."""
    largest_cost = result.attrs.get("largest_cost", 0)
    if name in _COST_SCORES and largest_cost > 0:
        return largest_cost
    return 1


def _pooled_variables(
    name: str, score: xr.Dataset, intervals: Intervals, unit: float
) -> dict[str, xr.DataArray]:
    """Give a score's typical value, its value in a new subgroup and its spread, with intervals.

    Along any further dimension, such as the model, each entry is pooled separately.
    """
    template = score["estimates"].isel(subgroup=0, drop=True)
    medians = np.full((*template.shape, 3), np.nan)
    bounds = np.full((*template.shape, 3, 2), np.nan)
    for place in np.ndindex(template.shape):
        entry = score.isel(dict(zip(template.dims, place, strict=True))).transpose("subgroup", ...)
        parts = {str(part): variable.values for part, variable in entry.items()}
        is_usable = parts.pop("is_usable")
        if is_usable.sum() < FEWEST_SUBGROUPS:
            continue
        parts = {part: values[is_usable] for part, values in parts.items()}
        parts["estimates"] = parts["estimates"] / unit
        parts["draws"] = parts["draws"] / unit
        pooled = unit * SubgroupScores(name, **parts).pooled()
        medians[place] = np.median(pooled, axis=0)
        bounds[place] = intervals.of(pooled)

    variables = {}
    for kind, title in enumerate((name, f"{name}_new", f"{name}_sd")):
        variables[title] = xr.DataArray(medians[..., kind], template.coords, template.dims)
        variables[f"{title}_ci"] = xr.DataArray(
            bounds[..., kind, :], template.coords, (*template.dims, "ci_bound")
        )
    return variables
