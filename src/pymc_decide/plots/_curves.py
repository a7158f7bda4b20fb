"""Risk and benefit against costs, and against the size of the training set."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, StrMethodFormatter

from pymc_decide.plots._canvas import GREY, Canvas, Panels, Where, level, require, sampled, series


def plot_cost_curve(result: Any, *, ax: Where = None, bands: bool = True) -> Axes:
    """Risk against the cost of a miss, from ``cost_curve``, or a mapping of those by name."""
    parts = series(result, "ratio", "cost_curve", "subgroup")
    panels = _against_baselines(parts, "risk", "ratio", ax, bands)
    top = max(
        float(values.fillna(0).max())
        for _, one in parts
        for values in (one["risk"], one["act_for_all"].clip(max=one["act_for_none"]))
    )
    for canvas in panels.distinct:
        canvas.ax.set(xscale="log", ylim=(0, 1.3 * top or 1))
        canvas.ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    note = _note(parts[0][1], bands)
    return panels.finish("Cost of a miss, in false alarms", "Cost for each case", note, "above")


def plot_decision_curve(result: Any, *, ax: Where = None, bands: bool = True) -> Axes:
    """Net benefit against the threshold, from ``decision_curve``, or a mapping of those by name."""
    parts = series(result, "net_benefit", "decision_curve", "subgroup")
    panels = _against_baselines(parts, "net_benefit", "threshold", ax, bands)
    names = ("net_benefit_ci", "act_for_all_ci")
    top = max(0.01, *(float(one[name].fillna(0).max()) for _, one in parts for name in names))
    for canvas in panels.distinct:
        canvas.ax.set_ylim(-0.2 * top, 1.1 * top)
    note = _note(parts[0][1], bands)
    return panels.finish("Threshold probability", "Net benefit", note, "above", "upper right")


def plot_learning_curve(result: xr.Dataset, *, ax: Axes | None = None, bands: bool = True) -> Axes:
    """Plug-in against Bayes over training sizes, from ``learning_curve``."""
    result = require(result, "undefined", "learning_curve")
    canvas, sizes = Canvas.on(ax), result["size"].values
    canvas.bands = bands
    for name in result["model"].values:
        one, style = result.sel(model=name), canvas.next_style()
        canvas.band(sizes, one["risk"].values, one["risk_ci"].values, style, name)
        canvas.ax.plot(sizes, one["risk"], linestyle="", **style.point)
    for i, name in enumerate(result["model"].values):
        if (gaps := sizes[result["undefined"].sel(model=name).values > 0]).size:
            top, along = np.full(gaps.size, 0.96 - 0.05 * i), canvas.ax.get_xaxis_transform()
            marks = canvas.ax.plot(gaps, top, "x+"[i], color="black", transform=along)
            canvas.name(marks[0], f"{name} undefined")
    canvas.ax.set(xscale="log", xlim=(sizes[0] / 1.15, sizes[-1] * 1.15))
    canvas.ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    canvas.ax.xaxis.set_minor_locator(NullLocator())
    note = "Lines: means over splits"
    if bands:
        note += f". Bands: {level(result)} of single splits"
    return canvas.finish("Training rows", "Cost for each case", note, "above")


def _against_baselines(
    parts: list[tuple[str, xr.Dataset]], name: str, dim: str, ax: Where, bands: bool
) -> Panels:
    """Each part has its own baselines, and so its own panel. A single one may have one a model."""
    if len(parts) == 1:
        whole = parts[0][1]
        models = series(whole, name, "a curve", "model")
        panels = Panels.on(ax, [model for model, _ in models], bands)
        drawn = [(canvas, *pair) for canvas, pair in zip(panels.canvases, models, strict=True)]
        parts = parts * len(panels.distinct)
        for canvas in panels.canvases if panels.apart else ():
            canvas.behind(whole[dim].values, whole[name].values.T)
    else:
        panels = Panels.on(ax, [title for title, _ in parts], bands, most=1)
        drawn = [
            (canvas, model if panels.apart else f"{title}, {model}", one)
            for canvas, (title, whole) in zip(panels.canvases, parts, strict=True)
            for model, one in series(whole, name, "a curve", "model")
        ]
    for canvas, model, one in drawn:
        x, bounds = one[dim].values, one[f"{name}_ci"].values
        canvas.band(x, one[name].values, bounds, canvas.next_style(), model)
    for i, (canvas, (_, whole)) in enumerate(zip(panels.canvases, parts, strict=False)):
        x = whole[dim].values
        for baseline, dashes in (("act_for_all", (0, (1, 1))), ("act_for_none", (0, (8, 3)))):
            if bands:
                ends = whole[f"{baseline}_ci"].values.T
                canvas.ax.fill_between(x, *ends, color=GREY, alpha=0.08, linewidth=0)
            line = canvas.ax.plot(x, whole[baseline], color=GREY, linestyle=dashes, linewidth=1)
            if i == 0:
                canvas.name(line[0], baseline.replace("_", " "))
    return panels


def _note(result: xr.Dataset, bands: bool) -> str | None:
    return f"{level(result)} pointwise bands: {sampled(result)}" if bands else None
