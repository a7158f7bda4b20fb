"""Results case by case."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_decide.plots._canvas import GREY, Canvas, Panels, Style, Where, level, require

_MOST_CASES = 20
_LOG_ODDS_SHOWN = 12


def plot_risks(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each action's risk with its interval, from ``decide``. The chosen one is filled.

    Of more than 20 cases the least certain are drawn; ``result.sel(obs=...)`` picks others.
    """
    result = require(result, "risk_ci", "decide")
    result = result if "obs" in result.dims else result.expand_dims("obs")
    canvas, total, title = Canvas.on(ax), result.sizes["obs"], "Case"
    if total > _MOST_CASES:
        chosen = result["decision"].values[:, None] == result["action"].values
        sure = (result["prob_best"].values * chosen).sum(axis=1)
        result = result.isel(obs=np.argsort(sure, kind="stable")[:_MOST_CASES])
        title = f"The {_MOST_CASES} least certain of {total:,} cases"
    actions, places = result["action"].values, np.arange(result.sizes["obs"])
    for a, action in enumerate(actions):
        one, style = result.isel(action=a), Style(a)
        y = places + 0.7 * ((a + 0.5) / len(actions) - 0.5)
        chosen = one["decision"].values == action
        canvas.ax.hlines(y, *one["risk_ci"].values.T, color=style.colour, linewidth=1)
        canvas.name(canvas.ax.plot(one["risk"], y, ls="", mfc="white", **style.point)[0], action)
        canvas.ax.plot(one["risk"].values[chosen], y[chosen], ls="", **style.point)
    for place in places[::2]:
        canvas.ax.axhspan(place - 0.5, place + 0.5, color=GREY, alpha=0.07, linewidth=0)
    canvas.ticks(canvas.ax.yaxis, result["obs"].values, fontsize="small")
    canvas.ax.set_ylim(max(len(places), 1) - 0.5, -0.5)
    note = f"Filled: chosen. {level(result)} bars: {result.attrs['ci_covers']}"
    return canvas.finish("Risk", title, note, "above")


def plot_comparison(result: xr.Dataset, *, ax: Where = None) -> Axes:
    """Each case's log odds under the first model against the others', from ``compare``.

    They are for the positive label, or else for each case's true one, and are cut off at 12.
    """
    result = require(result, "disagree", "compare")
    result = result.isel(model=result["probability"].notnull().any(["obs", "label"]).values)
    if result.sizes["model"] < 2:
        raise ValueError("This plot needs at least two models. Plain markers have no log odds.")
    names = [str(name) for name in result["model"].values]
    panels = Panels.on(ax, names[1:], most=1)
    labels, positive = result["label"].values.astype(str), result.attrs.get("positive")
    meant = labels == (
        result["truth"].values.astype(str)[:, None] if positive is None else positive
    )
    with np.errstate(divide="ignore"):
        own, rest = (
            np.log((result["probability"].values * m).sum(axis=2)) for m in (meant, ~meant)
        )
    odds = np.clip(own - rest, -_LOG_ODDS_SHOWN, _LOG_ODDS_SHOWN)
    for m, canvas in enumerate(panels.canvases, 1):
        canvas.ax.plot(*[[odds.min(), odds.max()]] * 2, color=GREY, linewidth=0.6)
        whose = "" if panels.apart else f"{names[m]}: "
        flipped, look = result["decision"].values[m] != result["decision"].values[0], Style(m).point
        faint: dict[str, Any] = dict(
            look, color=GREY, ms=2.5, alpha=0.45, rasterized=len(flipped) > 2000
        )
        same = canvas.ax.plot(*odds[[0, m]][:, ~flipped], ls="", **faint)
        canvas.name(same[0], f"{whose}same action ({(~flipped).sum():,})")
        other = canvas.ax.plot(*odds[[0, m]][:, flipped], ls="", mfc="none", **look)
        canvas.name(other[0], f"{whose}another action ({flipped.sum():,})")
    what = f"Log odds of {'the true label' if positive is None else positive}"
    others = names[1] if len(names) == 2 else "the others"
    y = what if panels.apart else f"{what}: {others}"
    return panels.finish(f"{what}: {names[0]}", y, None, "upper left", "upper left")
