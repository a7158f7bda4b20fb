"""ROC curves and their areas."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_decide._rounding import quantity
from pymc_decide.plots._canvas import (
    GREY,
    Canvas,
    Panels,
    Style,
    Where,
    level,
    require,
    sampled,
    series,
)

_COVERS = {
    "parameters": "parameter uncertainty",
    "both": "test sample and parameters",
    "implied": "parameters, if the model holds",
    "optimal": "the ceiling, if the model holds",
}
_SOURCE = "roc or implied_roc"


def plot_roc(
    result: Any, *, ax: Where = None, points: xr.Dataset | None = None, bands: bool = True
) -> Axes:
    """Curves with their bands, from ``roc`` or ``implied_roc``, or a mapping of those by name.

    `points`, from ``operating_points``, are marked with the intervals of their rates.
    """
    curves = series(result, "tpr", _SOURCE, "subgroup", "label")
    panels = Panels.on(ax, [name for name, _ in curves], bands)
    notes = [f"{level(one)} {one.attrs['band']} band: {_covers(one)}" for _, one in curves]
    shared = len(set(notes)) == 1 and len(notes) > 1 and not panels.canvases[0].entries
    for canvas in panels.distinct:
        canvas.ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
        canvas.ax.set(xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
        for _, other in curves if panels.apart else ():
            canvas.behind(np.r_[0, other["fpr"]], np.r_[0, other["tpr"]])
    for canvas, (name, one), note in zip(panels.canvases, curves, notes, strict=True):
        text = f"{_heading('' if panels.apart else name)}AUC {quantity(one, 'auc')}"
        if bands and not shared:
            text += f"\n{note}"
        x, y = np.r_[0, one["fpr"]], np.r_[0, one["tpr"]]
        canvas.band(x, y, np.vstack([[0, 0], one["tpr_ci"]]), canvas.next_style(), text)
    if points is not None:
        _mark(panels.canvases[0], require(points, "false_positive_rate", "operating_points"))
    heading = notes[0] if shared and bands else None
    return panels.finish(
        "False-positive rate", "Sensitivity", heading, "lower right", "lower right"
    )


def plot_auc(result: Any, *, ax: Where = None) -> Axes:
    """The posterior of the AUC, from ``roc``, ``implied_roc`` or ``compare``, or a dict of those.

    Curves along ``label`` show their macro average.
    """
    each = series(result, "auc", _SOURCE, "subgroup", "model")
    panels, ends = Panels.on(ax, [name for name, _ in each]), []
    for canvas, (name, one) in zip(panels.canvases, each, strict=True):
        style, variable = canvas.next_style(), "macro_auc" if "label" in one["auc"].dims else "auc"
        draws = one[f"{variable}_draws"].values
        if np.ptp(draws) > 1e-9:
            density, edges = np.histogram(draws, 40, density=True)
            canvas.ax.stairs(density, edges, linewidth=1.2, **style.line)
            canvas.ax.axvspan(*one[f"{variable}_ci"].values, color=style.colour, alpha=0.08)
            ends += [edges[0], edges[-1]]
        text = quantity(one, variable)
        if not panels.apart:
            text = f"{_heading(name)}{text}\n{level(one)} interval: {_covers(one)}"
        canvas.name(canvas.ax.axvline(float(one[variable]), linewidth=1.8, **style.line), text)
    for canvas in panels.canvases if panels.apart and ends else ():
        canvas.ax.set_xlim(min(ends), max(ends))
    notes = dict.fromkeys(f"{level(one)} interval: {_covers(one)}" for _, one in each)
    return panels.finish(
        "AUC", "Posterior density", "; ".join(notes) if panels.apart else None, "above"
    )


def _covers(result: xr.Dataset) -> str:
    return _COVERS.get(result.attrs.get("uncertainty", "sample")) or sampled(result)


def _heading(name: str) -> str:
    return f"{name}: " if name else ""


def _mark(canvas: Canvas, points: xr.Dataset) -> None:
    for i, (name, one) in enumerate(
        series(points, "sensitivity", "operating_points", "subgroup", "point")
    ):
        look = Style(i).point
        look.update(color="black", mfc="white", ms=7)
        x, y = float(one["false_positive_rate"]), float(one["sensitivity"])
        canvas.ax.hlines(y, *one["false_positive_rate_ci"].values, color="black", linewidth=0.8)
        canvas.ax.vlines(x, *one["sensitivity_ci"].values, color="black", linewidth=0.8)
        chosen = "" if one["point"] == "at" else ", optimistic"
        text = f"{name.replace('_', ' ')}; {level(points)} bars{chosen}"
        canvas.name(canvas.ax.plot(x, y, linestyle="", **look)[0], text)
