"""The confusion matrix and calibration."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_decide.plots._canvas import GREY, Canvas, level, require

_MOST_CELLS = 400


def plot_confusion(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The counts from ``evaluate``, shaded by their share of each true label."""
    result = require(result, "confusion", "evaluate")
    canvas, counts = Canvas.on(ax), result["confusion"].values
    shares = np.nan_to_num(result["action_rate"].values)
    canvas.ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if counts.size <= _MOST_CELLS:
        for (k, a), count in np.ndenumerate(counts):
            text = f"{count:,}" + (f"\n{shares[k, a]:.0%}" if counts.size <= 49 else "")
            colour = "white" if shares[k, a] > 0.55 else "black"
            canvas.ax.text(a, k, text, ha="center", va="center", color=colour)
        turned = {"rotation": 45, "ha": "right"} if counts.shape[1] > 4 else {}
        canvas.ticks(canvas.ax.xaxis, result["action"].values, **turned)
        canvas.ticks(canvas.ax.yaxis, result["label"].values)
    canvas.ax.grid(False)
    return canvas.finish("Action", "True label")


def plot_calibration(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """How often each label was true against its predicted probability, from ``evaluate``.

    With a positive label only that one is drawn, and of two labels only the second.
    """
    result = require(result, "calibration_observed", "evaluate")
    canvas, labels = Canvas.on(ax), [str(label) for label in result["label"].values]
    shown = [result.attrs["positive"]] if "positive" in result.attrs else labels[len(labels) == 2 :]
    canvas.ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    for label in shown:
        one, style = result.isel(label=labels.index(label)), canvas.next_style()
        one = one.isel(bin=one["calibration_count"].values > 0)
        x, bounds = one["calibration_predicted"].values, one["calibration_observed_ci"].values
        canvas.ax.vlines(x, *bounds.T, color=style.colour, linewidth=0.9, alpha=0.7)
        line = canvas.ax.plot(x, one["calibration_observed"], lw=1, **style.line | style.point)
        canvas.name(line[0], label)
    canvas.ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    note = f"{level(result)} bars: test-sample uncertainty"
    return canvas.finish("Predicted probability", "Observed share", note, "above")
