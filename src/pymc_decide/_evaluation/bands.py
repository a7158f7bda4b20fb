"""Draws of a ROC curve, turned into a band and areas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide import _kernels
from pymc_decide._data.arguments import fraction, one_of
from pymc_decide._results import Intervals, Variables, with_bounds
from pymc_decide._types import Array, FloatArray

FPR = np.arange(101) / 100


@dataclass(frozen=True)
class Curves:
    tpr: FloatArray  #: (draw, fpr)
    auc: FloatArray
    partial_auc: FloatArray

    @classmethod
    def join(cls, parts: Sequence["Curves"]) -> "Curves":
        fields = zip(*((part.tpr, part.auc, part.partial_auc) for part in parts), strict=True)
        return cls(*(np.concatenate(field) for field in fields))

    @classmethod
    def undefined(cls, size: int) -> "Curves":
        return cls(np.full((size, len(FPR)), np.nan), np.full(size, np.nan), np.full(size, np.nan))

    def mean(self) -> "Curves":
        fields = (self.tpr, self.auc, self.partial_auc)
        return Curves(*(field.mean(axis=0, keepdims=True) for field in fields))


@dataclass(frozen=True)
class Band:
    """What a caller wants to know about a curve."""

    kind: str
    fpr_range: Any
    intervals: Intervals

    def __post_init__(self) -> None:
        one_of(self.kind, ("pointwise", "simultaneous"), "band")
        if self.limits[0] >= self.limits[1]:
            raise ValueError(f"fpr_range must be (low, high) with low < high: {self.fpr_range}.")

    @cached_property
    def limits(self) -> tuple[float, float]:
        if self.fpr_range is None:
            return 0.0, 1.0
        if np.shape(self.fpr_range) != (2,):
            raise ValueError(f"fpr_range must be a pair (low, high), not {self.fpr_range!r}.")
        return fraction(self.fpr_range[0], "fpr_range"), fraction(self.fpr_range[1], "fpr_range")

    @cached_property
    def _grid(self) -> tuple[FloatArray, Array]:
        return np.unique(np.r_[FPR, self.limits], return_inverse=True)

    def trace(self, positive: FloatArray, negative: FloatArray) -> Curves:
        """The curves of cell weights ([draw,] cell), best score first."""
        grid, place = self._grid
        weights = (np.ascontiguousarray(np.atleast_2d(side)) for side in (positive, negative))
        height, area = _kernels.ranking.trace(*weights, grid)
        return Curves(height[:, place[:-2]], area[:, -1], area[:, place[-1]] - area[:, place[-2]])

    def variables(self, estimate: Curves, draws: Curves, thresholds: FloatArray) -> Variables:
        intervals = self.intervals
        simultaneous = self.kind == "simultaneous" and not np.isnan(draws.auc).any()
        bounds = _envelope(draws.tpr, intervals.prob) if simultaneous else intervals.of(draws.tpr)
        if np.ptp(draws.auc) > 0:
            # A curve may rise straight up at 0, which no finite sample can rule out.
            bounds[0, 1] = bounds[1, 1]
        result = intervals.variables("auc", estimate.auc[0], draws.auc)
        result |= with_bounds("tpr", estimate.tpr[0], bounds, ("fpr",))
        result["threshold"] = (("fpr",), thresholds)
        if self.fpr_range is not None:
            result |= intervals.variables("partial_auc", estimate.partial_auc[0], draws.partial_auc)
        return result

    def dataset(
        self, variables: Variables, labels: Array, positive: int | None, covers: str, **attrs: Any
    ) -> xr.Dataset:
        coords: dict[str, Any] = {"fpr": FPR}
        if positive is None:
            coords["label"] = labels
        else:
            attrs["positive"] = str(labels[positive])
        if self.fpr_range is not None:
            attrs["fpr_range"] = list(self.limits)
        return self.intervals.dataset(variables, coords, covers, band=self.kind, **attrs)


def along_labels(each: Sequence[Variables]) -> Variables:
    return {
        name: (("label", *dims), np.stack([variables[name][1] for variables in each]))
        for name, (dims, _) in each[0].items()
    }


def _envelope(curves: FloatArray, prob: float) -> FloatArray:
    """The narrowest band between equal ranks that holds `prob` of the curves whole."""
    lines = np.ascontiguousarray(curves.T)
    order = np.argsort(lines, axis=1)
    ordered, depth = np.take_along_axis(lines, order, axis=1), np.full(len(curves), len(curves))
    for draws, line in zip(order, ordered, strict=True):
        below, above = np.searchsorted(line, line, "right"), len(line) - np.searchsorted(line, line)
        depth[draws] = np.minimum(depth[draws], np.minimum(below, above))
    rank = int(np.quantile(depth, 1 - prob, method="lower"))
    return ordered[:, [rank - 1, -rank]]
