"""A model in use: the prevalence at a new site, what to measure next, and why."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.special import expit

from pymc_decide._decision.loss import Loss, table_of
from pymc_decide._decision.threshold import threshold
from pymc_decide._rounding import plain_number
from pymc_decide.plots._canvas import GREY, Canvas, Style, level, literal, require

_MOST_FEATURES = 15


def plot_prevalence(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each label's share with its interval, from ``estimate_prevalence``."""
    result = require(result, "prevalence_ci", "estimate_prevalence")
    canvas, places = Canvas.on(ax), np.arange(result.sizes["label"])
    canvas.ax.hlines(places, *result["prevalence_ci"].values.T, color=Style(0).colour)
    points = canvas.ax.plot(result["prevalence"], places, linestyle="", **Style(0).point)
    canvas.name(points[0], f"from {result.attrs['n_rows']:,} unlabelled rows")
    canvas.ticks(canvas.ax.yaxis, result["label"].values)
    canvas.ax.set(xlim=(0, 1), ylim=(len(places) - 0.5, -0.5))
    note = f"{level(result)} bars: {result.attrs['ci_covers']}"
    return canvas.finish("Prevalence", "Label", note, "above")


def plot_value_of_measuring(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each feature's value against its cost, from ``value_of_measuring``.

    Features of no value are left out. For several cases it is their mean;
    ``result.sel(obs=...)`` picks one.
    """
    result = require(result, "measure", "value_of_measuring")
    count = result.sizes.get("obs", 1)
    value = result["value"].mean("obs") if "obs" in result.dims else result["value"]
    shown = np.argsort(-value.values, kind="stable")[:_MOST_FEATURES]
    shown = shown[: max(int((value > 0).sum()), 1)]
    canvas, places = Canvas.on(ax), np.arange(len(shown))
    bars = canvas.ax.barh(places, value.values[shown], color=Style(0).colour, alpha=0.6)
    canvas.name(bars, "value" if count == 1 else f"mean value in {count:,} cases")
    if (costs := result["cost"].values[shown]).any():
        canvas.name(canvas.ax.plot(costs, places, "|", color="black", ms=14, mew=2)[0], "cost")
    canvas.ticks(canvas.ax.yaxis, result["feature"].values[shown])
    canvas.ax.invert_yaxis()
    return canvas.finish("Expected fall in risk", _title(int((value > 0).sum())), place="above")


def plot_evidence(result: xr.Dataset, loss: Loss | None = None, *, ax: Axes | None = None) -> Axes:
    """From ``explain``: a ranking of the features over all cases, or one case step by step.

    ``result.sel(obs=...)`` picks the case. It goes from the prior odds through each feature to the
    case's own odds, among the thresholds of the actions of a `loss` for two labels.
    """
    result, canvas = require(result, "evidence", "explain"), Canvas.on(ax)
    if result.sizes.get("obs", 1) != 1:
        return _ranking(canvas, result)
    one = result.squeeze("obs") if "obs" in result.dims else result
    names, steps = _steps(one)
    ends = float(one["prior_log_odds"]) + np.r_[0, np.cumsum(steps)]
    places = 1 + np.arange(len(steps))
    for sign, text, style in ((1, "for", Style(1)), (-1, "against", Style(0))):
        if (own := sign * steps > 0).any():
            bars = canvas.ax.barh(places[own], steps[own], 0.6, ends[:-1][own], color=style.colour)
            canvas.name(bars, f"evidence {text} {one.attrs['positive']}")
    canvas.ax.vlines(ends, np.r_[0, places], np.r_[places, len(ends)], color=GREY, linewidth=0.6)
    canvas.ax.plot(ends[[0, -1]], [0, len(ends)], "o", color="black")
    before, after = (f"{100 * chance:.3g}%" for chance in expit(ends[[0, -1]]))
    canvas.ticks(canvas.ax.yaxis, [f"before: {before}", *names, f"after: {after}"])
    canvas.ax.set_ylim(len(ends) + 0.6, -1.4)
    canvas.ax.use_sticky_edges = False
    if loss is not None:
        _mark_actions(canvas, loss, one.attrs["positive"])
    return canvas.finish(f"Log odds of {one.attrs['positive']}", "", place="above")


def _steps(case: xr.Dataset) -> tuple[list[str], Any]:
    """The features that the case has, from the strongest down. The weakest of many are one step."""
    case = case.isel(feature=case["feature_value"].notnull().values)
    order = np.argsort(-abs(case["evidence"].values), kind="stable")
    steps, names = case["evidence"].values[order], []
    for name, value in zip(
        case["feature"].values[order], case["feature_value"].values[order], strict=True
    ):
        names.append(f"{name} = {plain_number(value) if isinstance(value, float) else value}")
    if len(steps) <= _MOST_FEATURES:
        return names, steps
    kept = _MOST_FEATURES - 1
    return [*names[:kept], f"{len(steps) - kept:,} others"], np.r_[steps[:kept], steps[kept:].sum()]


def _mark_actions(canvas: Canvas, loss: Loss, positive: str) -> None:
    labels = table_of(loss).labels
    label = next(
        (one for one in ([] if labels is None else labels) if str(one) == positive), positive
    )
    found = threshold(loss, positive=label)
    cuts = np.log(np.atleast_1d(found["odds"]))
    lines = [canvas.ax.axvline(cut, color="black", linestyle="--", linewidth=0.9) for cut in cuts]
    canvas.name(lines[0], "the action changes")
    low, high = canvas.ax.get_xlim()
    edges = np.r_[low - 0.25 * (high - low), cuts, high + 0.25 * (high - low)]
    actions = [*np.atleast_1d(found["action_below"]), np.atleast_1d(found["action_above"])[-1]]
    canvas.ax.set_xlim(edges[0], edges[-1])
    for middle, action in zip((edges[1:] + edges[:-1]) / 2, actions, strict=True):
        canvas.ax.text(middle, -0.9, str(action), ha="center", va="center", **literal())


def _ranking(canvas: Canvas, result: xr.Dataset) -> Axes:
    evidence = result["evidence"].transpose("feature", "obs").values
    strength = abs(evidence).sum(axis=1) / max(evidence.shape[1], 1)
    shown = np.argsort(-strength, kind="stable")[:_MOST_FEATURES]
    places = np.arange(len(shown))
    bars = canvas.ax.barh(places, strength[shown], color=Style(0).colour, alpha=0.35)
    canvas.name(bars, "mean size")
    heights = places[:, None] + np.linspace(-0.3, 0.3, evidence.shape[1])
    look: dict[str, Any] = {
        "color": GREY,
        "ms": 2.5,
        "alpha": 0.5,
        "rasterized": heights.size > 2000,
    }
    dots = canvas.ax.plot(evidence[shown].ravel(), heights.ravel(), ".", **look)
    canvas.name(dots[0], f"each of {evidence.shape[1]:,} cases")
    canvas.ax.axvline(0, color="black", linewidth=0.6)
    canvas.ticks(canvas.ax.yaxis, result["feature"].values[shown])
    canvas.ax.invert_yaxis()
    x = f"Evidence for {result.attrs['positive']} (log likelihood ratio)"
    return canvas.finish(x, _title(len(strength)), place="above")


def _title(total: int) -> str:
    return (
        "Feature"
        if total <= _MOST_FEATURES
        else f"The first {_MOST_FEATURES} of {total:,} features"
    )
