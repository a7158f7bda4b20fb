"""What the statistics say about the numeric columns, before anything is fitted."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._data.names import counted, plain, quote
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.statistics import Statistics
from pymc_decide._families.gaussian.structure import pool, variances
from pymc_decide._families.gaussian.units import Units
from pymc_decide._types import Array, BoolArray, FloatArray
from pymc_decide._warnings import DataWarning, ModelWarning, warn

_ROUNDING = 4 * np.finfo(float).eps
_SINGULAR = 1e-12  #: an eigenvalue of a correlation matrix that only rounding keeps from 0
_FIRST_ROWS = 32
_LEAST_SCALE = 1e-4  #: of a feature's total deviation


@dataclass(frozen=True)
class Spread:
    """Each feature's location and deviations."""

    count: FloatArray
    center: FloatArray  #: of the class means
    within: FloatArray
    total: FloatArray
    dof: FloatArray

    @classmethod
    def of(cls, by_feature: Moments) -> "Spread":
        count, means = by_feature.count, by_feature.mean[..., 0]
        seen, rows, dof = count > 0, np.maximum(count.sum(axis=0), 1), by_feature.dof.sum(axis=0)
        origin = means[seen.argmax(axis=0), np.arange(count.shape[1])]
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = (means - origin) * seen
            between = (count * (offsets - (count * offsets).sum(axis=0) / rows) ** 2).sum(axis=0)
            squares = np.maximum(variances(by_feature.scatter).sum(axis=0), 0)
            center = origin + offsets.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
            within = np.sqrt(squares / np.maximum(dof, 1))
            total = np.sqrt((squares + between) / rows)
        return cls(count.sum(axis=0), center, within, total, dof)

    @property
    def constant(self) -> BoolArray:
        return self.total <= _ROUNDING * abs(self.center)

    @property
    def leaks(self) -> BoolArray:
        return (self.within <= 1e-9 * self.total) & ~self.constant

    def units(self) -> Units:
        floor = self.total * np.where(self.leaks, 1 / (1 + self.dof), _LEAST_SCALE)
        return Units(self.center, np.where((scale := np.maximum(self.within, floor)) > 0, scale, 1))


def screen_numbers(by_feature: Moments, names: Array) -> dict[str, BoolArray]:
    """Which columns are empty, constant, or a likely leak of the label."""
    spread = Spread.of(by_feature)
    size = np.maximum(spread.total, abs(by_feature.mean).max(axis=(0, 2)))
    if (wild := ~np.isfinite(spread.total) | ((size > 0) & (size < 1e-140))).any():
        raise ValueError(
            f"The values of column {quote(names[wild])} are too large or too small to be squared. "
            "Change their unit."
        )
    empty = spread.count == 0
    leak = spread.leaks & (spread.dof > 0)
    return {"empty": empty, "constant": spread.constant & ~empty, "leak": leak}


def warn_of_two_values(values: FloatArray, names: Array, suspects: BoolArray) -> None:
    """With a variance for each class, a normal density on two points can grow without bound."""
    for rows in (values[:_FIRST_ROWS], values):
        own, suspects = rows[:, suspects], suspects.copy()
        inside = (own > np.fmin.reduce(own, axis=0)) & (own < np.fmax.reduce(own, axis=0))
        suspects[suspects] = ~inside.any(axis=0)
        if not suspects.any():
            return
    warn(
        f"The column {quote(names[suspects])} has only two values, on which a normal density for "
        "each class is overconfident. Name it in categorical=, or use covariance='shared'.",
        DataWarning,
    )


def warn_of_small_classes(statistics: Statistics, labels: Array) -> None:
    count, size = statistics.by_feature.count, statistics.moments.mean.shape[-1]
    dof = pool(np.maximum(count - 1, 0), len(statistics.moments.scatter))
    if (small := ((count < 2) | (dof < size)).any(axis=1)).any():
        rows = ", ".join(f"{n:.0f}" for n in count.min(axis=1)[small][:12])
        warn(
            f"The class {quote(labels[small])} has too few rows ({rows}) for "
            f"{counted(statistics.width, 'feature')}, so it rests on the prior in part.",
            ModelWarning,
        )


def singularity(
    moments: Moments, labels: Array, features: Array, *, few_rows_allowed: bool = False
) -> str | None:
    """Why the sample covariances, in standard units, cannot be inverted; None if they can."""
    n_covariances, n_blocks, size = moments.scatter.shape[:3]
    names, faults = features.reshape(n_blocks, size), []
    for g, (scatter, dof) in enumerate(zip(moments.scatter, moments.dof, strict=True)):
        fault = _fault(scatter, dof, names, few_rows_allowed)
        if fault is not None:
            own = f"class {plain(labels[g])!r}"
            faults.append(f"in {own if n_covariances > 1 else 'the pooled classes'}, {fault}")
    if not few_rows_allowed and (absent := (moments.count == 0).any(axis=1)).any():
        faults.append(f"the class {quote(labels[absent])} has no complete row")
    more = f"; and {len(faults) - 6:,} more" if len(faults) > 6 else ""
    return "; ".join(faults[:6]) + more if faults else None


def _fault(
    scatter: FloatArray, dof: FloatArray, names: Array, few_rows_allowed: bool
) -> str | None:
    size, squares = scatter.shape[-1], np.diagonal(scatter, axis1=-2, axis2=-1)
    constant = (squares <= 1e-20 * dof[:, None]) & (dof[:, None] >= (3 if few_rows_allowed else 1))
    if constant.any():
        return f"the column {quote(names[constant])} is constant"
    if (few := dof < size).any():
        return (
            None
            if few_rows_allowed
            else f"there are too few rows for the columns {quote(names[few].ravel())}"
        )
    if size == 1 or (squares <= 0).any():
        return None
    correlation = scatter[0] / np.sqrt(np.outer(squares, squares))
    if np.linalg.eigvalsh(correlation)[0] > _SINGULAR:
        return None
    values, vectors = np.linalg.eigh(correlation)
    involved = (abs(vectors[:, values <= 2 * _SINGULAR]) > 1e-5).any(axis=1)
    return f"the columns {quote(names[0, involved])} are collinear"
