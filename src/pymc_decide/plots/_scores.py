"""The confusion matrix, calibration, and the price of referring."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_decide.plots._canvas import GREY, Canvas, Panels, Where, level, require, sampled, series

_MOST_CELLS = 400


def plot_confusion(result: xr.Dataset, *, ax: Where = None) -> Axes:
    """The counts from ``evaluate``, shaded by their share of each true label."""
    parts = series(result, "confusion", "evaluate", "subgroup")
    panels = Panels.on(ax, [name for name, _ in parts], most=1)
    if len(parts) > 1 and not panels.apart:
        raise ValueError("Each subgroup needs axes of its own: pass a list of them, or ax=None.")
    for canvas, (_, one) in zip(panels.canvases, parts, strict=True):
        _matrix(canvas, one)
    return panels.finish("Action", "True label", None, "best")


def _matrix(canvas: Canvas, result: xr.Dataset) -> None:
    counts, shares = result["confusion"].fillna(0).values, result["action_rate"].fillna(0).values
    canvas.ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    canvas.ax.grid(False)
    if counts.size > _MOST_CELLS:
        return
    decimals = 0 if (counts % 1 == 0).all() else 1  # a mean over the repeats of a validation
    for (k, a), count in np.ndenumerate(counts):
        text = f"{count:,.{decimals}f}" + (f"\n{shares[k, a]:.0%}" if counts.size <= 49 else "")
        colour = "white" if shares[k, a] > 0.55 else "black"
        canvas.ax.text(a, k, text, ha="center", va="center", color=colour)
    turned = {"rotation": 45, "ha": "right"} if counts.shape[1] > 4 else {}
    canvas.ticks(canvas.ax.xaxis, result["action"].values, **turned)
    canvas.ticks(canvas.ax.yaxis, result["label"].values)


def plot_calibration(result: xr.Dataset, *, ax: Where = None, bands: bool = True) -> Axes:
    """How often each label was true against its predicted probability, from ``evaluate``.

    With a positive label only that one is drawn, and of two labels only the second. The bars
    below a single curve show where the rows' probabilities lie.
    """
    result = require(result, "calibration_observed", "evaluate")
    labels = [str(label) for label in result["label"].values]
    if "positive" in result.attrs:
        result = result.isel(label=[labels.index(result.attrs["positive"])])
    elif len(labels) == 2:
        result = result.isel(label=[1])
    parts = series(result, "calibration_observed", "evaluate", "subgroup", "label")
    panels = Panels.on(ax, [name for name, _ in parts], bands, most=2)
    for canvas in panels.distinct:
        canvas.ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
        canvas.ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    for canvas, (name, one) in zip(panels.canvases, parts, strict=True):
        x, curve = one["predicted"].values, one["calibration_curve"].values
        bounds = one["calibration_curve_ci"].values
        if np.isfinite(curve).sum() < 2:  # the probabilities are all alike, or the labels many
            one = one.isel(bin=one["calibration_count"].values > 0)
            x, curve = one["calibration_predicted"].values, one["calibration_observed"].values
            bounds = one["calibration_observed_ci"].values
            canvas.ax.plot(x, curve, linestyle="", **canvas.next_style().point)
        canvas.band(x, curve, bounds, canvas.next_style(), name)
        if panels.apart or len(parts) == 1:
            counts = one["calibration_count"].fillna(0).values
            heights = 0.15 * counts / counts.max(initial=1)
            canvas.ax.bar(one["bin"].values, heights, 0.095, color=GREY, alpha=0.2, zorder=0)
        if panels.apart:
            canvas.entries.clear()
    note = f"{level(result)} pointwise band: {sampled(result)}" if bands else None
    return panels.finish("Predicted probability", "Observed share", note, "above")


def plot_referral(result: xr.Dataset, *, ax: Where = None, bands: bool = True) -> Axes:
    """The risk against the cost of referring a case, from ``evaluate`` with such an action.

    The numbers along the line are the shares of cases that would be referred.
    """
    parts = series(result, "referral_risk", "evaluate with a refer or reject action", "subgroup")
    panels = Panels.on(ax, [name for name, _ in parts], bands)
    for canvas, (name, one) in zip(panels.canvases, parts, strict=True):
        x, risk = one["referral_cost"].values, one["referral_risk"].values
        canvas.band(x, risk, one["referral_risk_ci"].values, canvas.next_style(), name or "risk")
        for i in range(0, len(x), 4) if np.isfinite(risk).all() else ():
            where: dict[str, Any] = {
                "xytext": (0, 7),
                "textcoords": "offset points",
                "ha": "center",
            }
            share = f"{float(one['referred'][i]):.0%}"
            canvas.ax.annotate(share, (x[i], risk[i]), fontsize="small", **where)
    note = "Numbers: the share referred"
    if bands:
        note += f". {level(result)} pointwise band: {sampled(result)}"
    return panels.finish("Cost of referring a case", "Cost for each case", note, "above")
