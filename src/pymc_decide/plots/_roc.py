"""ROC curves and their areas."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_decide._data.names import plain
from pymc_decide._rounding import quantity
from pymc_decide.plots._canvas import GREY, Canvas, Style, level, require

_COVERS = {
    "sample": "test-sample uncertainty",
    "parameters": "parameter uncertainty",
    "both": "test sample and parameters",
    "implied": "parameters, if the model holds",
    "optimal": "the ceiling, if the model holds",
}


def plot_roc(result: Any, *, ax: Axes | None = None, points: xr.Dataset | None = None) -> Axes:
    """Curves with their bands, from ``roc`` or ``implied_roc``, or a mapping of those by name.

    `points`, from ``operating_points``, are marked with the intervals of their rates.
    """
    curves = _by_name(result, "tpr", "label")
    canvas = Canvas.on(ax)
    canvas.ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    notes = [
        f"{level(one)} {one.attrs['band']} band: {_COVERS[one.attrs['uncertainty']]}"
        for _, one in curves
    ]
    shared = len(set(notes)) == 1 and len(notes) > 1 and not canvas.entries
    for (name, one), note in zip(curves, notes, strict=True):
        text = f"{name}AUC {quantity(one, 'auc')}" + ("" if shared else f"\n{note}")
        x, y = np.r_[0, one["fpr"]], np.r_[0, one["tpr"]]
        canvas.band(x, y, np.vstack([[0, 0], one["tpr_ci"]]), canvas.next_style(), text)
    if points is not None:
        _mark(canvas, require(points, "false_positive_rate", "operating_points"))
    canvas.ax.set(xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
    heading = notes[0] if shared else None
    return canvas.finish("False-positive rate", "Sensitivity", heading, "lower right")


def plot_auc(result: Any, *, ax: Axes | None = None) -> Axes:
    """The posterior of the AUC, from ``roc``, ``implied_roc`` or ``compare``, or a dict of those.

    Curves along ``label`` show their macro average.
    """
    each = _by_name(result, "auc", "model")
    canvas = Canvas.on(ax)
    for name, one in each:
        style, variable = canvas.next_style(), "macro_auc" if "label" in one["auc"].dims else "auc"
        draws = one[f"{variable}_draws"].values
        if np.ptp(draws) > 1e-9:
            density, edges = np.histogram(draws, 40, density=True)
            canvas.ax.stairs(density, edges, linewidth=1.2, **style.line)
            canvas.ax.axvspan(*one[f"{variable}_ci"].values, color=style.colour, alpha=0.08)
        covers = _COVERS[one.attrs.get("uncertainty", "sample")]
        text = f"{name}{quantity(one, variable)}\n{level(one)} interval: {covers}"
        canvas.name(canvas.ax.axvline(float(one[variable]), linewidth=1.8, **style.line), text)
    return canvas.finish("AUC", "Posterior density", place="above")


def _by_name(result: Any, variable: str, dim: str) -> list[tuple[str, xr.Dataset]]:
    """Each result, split along `dim`, with the start of its line in the legend."""
    several = isinstance(result, Mapping) and not isinstance(result, xr.Dataset)
    found = []
    for name, given in result.items() if several else [(None, result)]:
        one, start = require(given, variable, "roc or implied_roc"), f"{name}: " * several
        if dim in one.dims:
            found += [
                (f"{start}{plain(v)}: ", one.isel({dim: i})) for i, v in enumerate(one[dim].values)
            ]
        else:
            found.append((start, one))
    return found


def _mark(canvas: Canvas, points: xr.Dataset) -> None:
    for i, name in enumerate(points["point"].values):
        one, look = points.isel(point=i), Style(i).point
        look.update(color="black", mfc="white", ms=7)
        x, y = float(one["false_positive_rate"]), float(one["sensitivity"])
        canvas.ax.hlines(y, *one["false_positive_rate_ci"].values, color="black", linewidth=0.8)
        canvas.ax.vlines(x, *one["sensitivity_ci"].values, color="black", linewidth=0.8)
        text = f"{name.replace('_', ' ')}; {level(points)} bars, optimistic"
        canvas.name(canvas.ax.plot(x, y, linestyle="", **look)[0], text)
