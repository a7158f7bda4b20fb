"""Axes on which series differ by more than colour, and users' text stays text."""

from dataclasses import dataclass, field
from functools import cache
from textwrap import fill
from typing import Any

import matplotlib as mpl
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.font_manager import get_font_names

from pymc_decide._data.names import plain
from pymc_decide._rounding import percent

_COLOURS = [
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
]  # Okabe-Ito
_DASHES = ["-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1))]
_MARKERS = "os^Dvp"
_HATCHES = ["///", "\\\\\\", "...", "xxx", "---"]
_WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")
GREY = "#555555"


@dataclass(frozen=True)
class Style:
    number: int

    @property
    def colour(self) -> str:
        return _COLOURS[self.number % len(_COLOURS)]

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": _DASHES[self.number % len(_DASHES)]}

    @property
    def point(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": _MARKERS[self.number % len(_MARKERS)], "ms": 5}

    @property
    def hatch(self) -> str:
        return _HATCHES[self.number % len(_HATCHES)]


@dataclass
class Canvas:
    ax: Axes
    entries: list[tuple[Any, str]] = field(default_factory=list)

    @classmethod
    def on(cls, ax: Axes | None) -> "Canvas":
        """What an earlier plot put in the legend stays there."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        if (legend := ax.get_legend()) is None:
            return cls(ax)
        texts = [text.get_text() for text in legend.get_texts()]
        return cls(ax, list(zip(legend.legend_handles, texts, strict=True)))

    def next_style(self) -> Style:
        return Style(len(self.entries))

    def name(self, handle: Any, text: Any) -> None:
        self.entries.append((handle, str(plain(text))))

    def band(self, x: Any, y: Any, bounds: Any, style: Style, text: Any) -> None:
        self.ax.fill_between(x, *bounds.T, color=style.colour, alpha=0.14, linewidth=0)
        self.ax.plot(x, bounds, linewidth=0.5, alpha=0.7, **style.line)
        self.name(self.ax.plot(x, y, linewidth=1.8, **style.line)[0], text)

    def ticks(self, axis: Any, names: Any, **options: Any) -> None:
        axis.set_ticks(range(len(names)), [str(plain(n)) for n in names], **literal(), **options)

    def finish(self, x: str, y: str, note: str | None = None, place: str = "best") -> Axes:
        """`note` heads the legend, and says what the bands or bars cover."""
        self.ax.set_xlabel(x, **literal())
        self.ax.set_ylabel(y, **literal())
        if self.entries:
            where: dict[str, Any] = {"loc": place}
            if place == "above":
                columns = max(min(60 // max(len(text) + 1 for _, text in self.entries), 3), 1)
                where = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": columns}
            handles, texts = zip(*self.entries, strict=True)
            title = note and fill(note, 70 if place == "above" else 44)
            legend = self.ax.legend(
                handles, texts, title=title, fontsize="small", title_fontsize="small", **where
            )
            for text in (*legend.get_texts(), legend.get_title()):
                text.set(**literal())
        return self.ax


def literal() -> dict[str, Any]:
    """Text options under which $ is no formula, and Chinese has a font if one is installed."""
    family = [*mpl.rcParams["font.family"], *_installed_wide_fonts()]
    return {"parse_math": False, "usetex": False, "fontfamily": family}


@cache
def _installed_wide_fonts() -> list[str]:
    return [name for name in _WIDE_FONTS if name in get_font_names()]


def level(result: xr.Dataset) -> str:
    return percent(result.attrs["ci_prob"])


def require(result: Any, variable: str, source: str) -> xr.Dataset:
    if not isinstance(result, xr.Dataset) or variable not in result:
        raise TypeError(f"This plot takes the result of {source}, which has {variable!r}.")
    return result.compute()
