"""A model in use: where each action is taken, why, what to measure next, and the prevalence."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import distance_transform_edt
from scipy.special import expit

from pymc_decide._data.names import plain
from pymc_decide._decision.loss import Loss, table_of
from pymc_decide._decision.threshold import threshold
from pymc_decide._results import percent, plain_number
from pymc_decide._types import BoolArray, FloatArray
from pymc_decide.plots._canvas import GREY, Canvas, Style, level, literal, require

_MOST_FEATURES = 15


def plot_cut_points(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Class densities and the cuts, from ``cut_points``.

    A model that has no densities shows its probabilities. Each class is hatched where the action is
    not its cheapest: for two, the two error areas.
    """
    result = require(result, "cut", "cut_points")
    canvas, x, cuts = Canvas.on(ax), result["x"].values, result["cut"].values
    ax, place = canvas.ax, {action: a for a, action in enumerate(result["action"].values.tolist())}
    taken = np.array([place[action] for action in result["decision"].values.tolist()])
    shown = "density" if "density" in result else "probability"
    for k, label in enumerate(result["label"].values):
        density, cost, style = result[shown].values[:, k], result["cost"].values[:, k], Style(k)
        canvas.name(ax.plot(x, density, linewidth=1.8, **style.line)[0], label)
        wrong = cost[taken] > cost.min()
        wrong[:-1] |= wrong[1:]  # a cut carries the action below it
        look: dict[str, Any] = {
            "facecolor": (style.colour, 0.15),
            "edgecolor": style.colour,
            "linewidth": 0,
        }
        area = ax.fill_between(x, density, where=wrong, hatch=style.hatch, **look)
        canvas.name(area, f"errors on {plain(label)}")
    inside = cuts[(x[0] < cuts) & (cuts < x[-1])]
    along, edges = ax.get_xaxis_transform(), np.r_[x[0], inside, x[-1]]
    lines = [ax.axvline(cut, color="black", linewidth=0.9) for cut in inside]
    if lines:
        canvas.name(lines[0], "cut at " + ", ".join(plain_number(cut) for cut in inside))
    for i, middle in enumerate((edges[1:] + edges[:-1]) / 2):
        action = str(result["decision"].values[np.searchsorted(x, middle)])
        ax.text(
            middle,
            0.97 - 0.05 * (i % 2),
            action,
            transform=along,
            ha="center",
            va="top",
            **literal(),
        )
    ax.set(xlim=(x[0], x[-1]), ylim=(0, 1.2 * float(result[shown].max())))
    beyond = (
        f"Cuts beyond this range: {len(cuts) - len(inside)}" if len(cuts) > len(inside) else None
    )
    axis = "Class probability times density" if shown == "density" else "Probability"
    return canvas.finish(result.attrs["x"], axis, beyond, "above")


def plot_decision_regions(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Regions, where they are uncertain, and the plug-in boundary, from ``decision_regions``."""
    result = require(result, "x", "decision_regions")
    canvas, risk = Canvas.on(ax), require(result, "risk", "decision_regions")["risk"].values
    ax, grid, sure = canvas.ax, (result["x"].values, result["y"].values), result.attrs["ci_prob"]
    for a, action in enumerate(result["action"].values):
        if (lead := _lead(risk, a)).max() > 0:
            colour = (Style(a).colour, 0.3)
            ax.contourf(*grid, lead, [0, np.inf], colors=[colour])
            canvas.name(Patch(facecolor=colour), action)
            spot = _deepest(lead > 0)
            plate = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "boxstyle": "round"}
            place = grid[0][spot[1]], grid[1][spot[0]]
            ax.text(*place, str(action), ha="center", va="center", bbox=plate, **literal())
    # Hatching leaves each region the colour that its key has, where a grey wash would change it.
    if (doubt := sure - result["prob_best"].values.max(axis=-1)).max() > 0:
        unsure = ax.contourf(*grid, doubt, [0, np.inf], colors="none", hatches=["///"])
        unsure.set(edgecolor=(GREY, 0.35), linewidth=0)
        key = Patch(facecolor="none", edgecolor=(GREY, 0.6), hatch="///", linewidth=0)
        canvas.name(key, f"no action is {percent(sure)} sure")
    for name, text, dashes in (
        ("risk", "boundary", "-"),
        ("plug_in_risk", "plug-in boundary", "--"),
    ):
        if name in result:
            _outline(ax, grid, result[name].values, dashes)
            canvas.name(Line2D([], [], color="black", linestyle=dashes, linewidth=1.1), text)
    note = "Colour: the action of least risk. Hatched: uncertain, given the training rows"
    if "plug_in" in result.attrs:
        note += ". The plug-in is undefined"
    return canvas.finish(result.attrs["x"], result.attrs["y"], note, "above")


def _lead(risk: FloatArray, action: int) -> FloatArray:
    """Above 0 where the action has the least risk."""
    others = np.delete(risk, action, axis=-1).min(axis=-1, initial=risk.max() + 1)
    return others - risk[..., action]


def _deepest(region: BoolArray) -> tuple[int, ...]:
    depth = distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
    return tuple(int(i) for i in np.unravel_index(depth.argmax(), depth.shape))


def _outline(ax: Axes, grid: tuple[FloatArray, FloatArray], risk: FloatArray, dashes: str) -> None:
    """Each boundary once, since dashes that are drawn twice look solid."""
    for a in range(risk.shape[-1] - 1):
        lead = np.ma.masked_where(risk.argmin(axis=-1) < a, _lead(risk[..., a:], 0))
        if lead.count() and lead.min() < 0 < lead.max():
            ax.contour(*grid, lead, [0], colors="black", linestyles=dashes, linewidths=1.1)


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
