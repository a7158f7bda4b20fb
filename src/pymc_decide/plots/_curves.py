"""Risk and benefit against costs, and against the size of the training set."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, StrMethodFormatter

from pymc_decide.plots._canvas import GREY, Canvas, level, require


def plot_cost_curve(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Risk against the cost of a miss, from ``cost_curve``."""
    result = require(result, "ratio", "cost_curve")
    canvas = _against_baselines(result, "risk", "ratio", ax)
    ceiling = np.minimum(result["act_for_all"], result["act_for_none"]).max()
    canvas.ax.set(
        xscale="log", ylim=(0, 1.3 * max(float(ceiling), float(result["risk"].max())) or 1)
    )
    canvas.ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return canvas.finish("Cost of a miss, in false alarms", "Cost a case", _note(result), "above")


def plot_decision_curve(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Net benefit against the threshold probability, from ``decision_curve``."""
    result = require(result, "net_benefit", "decision_curve")
    canvas = _against_baselines(result, "net_benefit", "threshold", ax)
    top = max(float(result["net_benefit_ci"].max()), float(result["act_for_all_ci"].max()), 0.01)
    canvas.ax.set_ylim(-0.2 * top, 1.1 * top)
    return canvas.finish("Threshold probability", "Net benefit", _note(result), "above")


def plot_learning_curve(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plug-in against Bayes over training sizes, from ``learning_curve``."""
    result = require(result, "undefined", "learning_curve")
    canvas, sizes = Canvas.on(ax), result["size"].values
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
    note = f"Lines: means over splits. Bands: {level(result)} of single splits"
    return canvas.finish("Training rows", "Cost a case", note, "above")


def _against_baselines(result: xr.Dataset, name: str, dim: str, ax: Axes | None) -> Canvas:
    canvas, x = Canvas.on(ax), result[dim].values
    for i, model in enumerate(result["model"].values):
        one = result.isel(model=i)
        canvas.band(x, one[name].values, one[f"{name}_ci"].values, canvas.next_style(), model)
    for baseline, dashes in (("act_for_all", (0, (1, 1))), ("act_for_none", (0, (8, 3)))):
        canvas.ax.fill_between(x, *result[f"{baseline}_ci"].values.T, color=GREY, alpha=0.08, lw=0)
        line = canvas.ax.plot(x, result[baseline], color=GREY, linestyle=dashes, linewidth=1)
        canvas.name(line[0], baseline.replace("_", " "))
    return canvas


def _note(result: xr.Dataset) -> str:
    return f"{level(result)} pointwise bands: test-sample uncertainty"
