"""Where each action is taken, in one feature or in two."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import distance_transform_edt

from pymc_decide._data.names import plain
from pymc_decide._rounding import percent, plain_number
from pymc_decide._types import BoolArray, FloatArray
from pymc_decide.plots._canvas import GREY, Canvas, Style, literal, require


def plot_cut_points(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Class densities and the cuts, from ``cut_points``.

    Each class is hatched where the action is not its cheapest: for two, the two error areas.
    """
    result = require(result, "cut", "cut_points")
    canvas, x, cuts = Canvas.on(ax), result["x"].values, result["cut"].values
    ax, place = canvas.ax, {action: a for a, action in enumerate(result["action"].values.tolist())}
    taken = np.array([place[action] for action in result["decision"].values.tolist()])
    for k, label in enumerate(result["label"].values):
        density, cost, style = result["density"].values[:, k], result["cost"].values[:, k], Style(k)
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
    ax.set(xlim=(x[0], x[-1]), ylim=(0, 1.2 * float(result["density"].max())))
    beyond = (
        f"Cuts beyond this range: {len(cuts) - len(inside)}" if len(cuts) > len(inside) else None
    )
    return canvas.finish(result.attrs["x"], "Class probability times density", beyond, "above")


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
