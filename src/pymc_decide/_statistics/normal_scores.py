"""The scale that models compute on: normal-score transforms, and then standard units.

A transform joins knots by straight lines. A knot is the mean of a few neighbouring training values,
against the mean of their normal scores, so that a saved transform holds no single row's value. It
goes on straight beyond the knots, so that a slip of unit still lies far out. All classes share it,
so it cancels from every likelihood ratio.
"""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from pymc_decide import _kernels
from pymc_decide._data.repeats import totals
from pymc_decide._data.training import Training
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

FEWEST_ROWS = 3  #: behind any mean that a file may hold: two values follow from mean and variance
_MOST_INNER_KNOTS = 40  #: enough to follow a smooth skew, and few enough to save with the model
_N_KNOTS = _MOST_INNER_KNOTS + 2  #: of every transform, with at least one beyond either end
_MOST_RUNS = 1000  #: of neighbouring values, from which the knots are read. It bounds the time
#: The slope beyond the knots is that of the outer quarter of the runs, which no single pair of
#: neighbours sets.
_OUTER_SHARE = 0.25
# The rounding error of a value, as a share of it, in double and in single precision.
_DOUBLE_ROUNDING = 8 * np.finfo(float).eps
_SINGLE_ROUNDING = 2 * np.finfo(np.float32).eps
_LEAST_STEP = 1e-5  #: of a feature's range: a wider gap is never taken for rounding error
_FURTHEST = 1e150  #: a transform's results are cut off here, so that their squares stay finite
_QUARTILES = np.array([0.25, 0.75])
_FEW_VALUES = 12  #: as of a score or a count, between which there are none
GAUSSIANIZED = {
    "scale": "gaussianized: each feature after its normal-score transform, not the user's units"
}


@dataclass(frozen=True)
class NormalScores:
    """A piecewise linear map for each feature, from its values to their normal scores."""

    knots: FloatArray  #: (feature, knot), ascending
    scores: FloatArray  #: (feature, knot), ascending

    @classmethod
    def learn(cls, values: FloatArray, counts: FloatArray) -> "NormalScores":
        """Learn a transform for each column of `values` (obs, feature), passing over its NaN."""
        transforms = []
        for column in values.T:
            is_observed = ~np.isnan(column)
            transforms.append(_learn_transform(column[is_observed], counts[is_observed]))
        knots, scores = zip(*transforms, strict=True)
        return cls(np.array(knots), np.array(scores))

    @classmethod
    def learn_and_apply(cls, training: Training) -> tuple["NormalScores", Training]:
        """Learn the transforms of the numeric features, and give them with the transformed rows."""
        numeric = training.rows.schema.numeric
        values = np.array(training.rows.values)
        transforms = cls.learn(values[:, numeric], training.counts)
        values[:, numeric] = transforms.forward(values[:, numeric])
        transformed_rows = replace(training.rows, values=values)
        return transforms, replace(training, rows=transformed_rows)

    def select(self, kept: BoolArray | IntArray) -> "NormalScores":
        """Keep the transforms of some of the features."""
        return NormalScores(self.knots[kept], self.scores[kept])

    def forward(self, values: FloatArray) -> FloatArray:
        """Map values (..., feature) to their normal scores."""
        return _piecewise_linear(values, sources=self.knots, targets=self.scores)

    def backward(self, scores: FloatArray) -> FloatArray:
        """Map normal scores (..., feature) back to the user's units."""
        return _piecewise_linear(scores, sources=self.scores, targets=self.knots)

    def quartiles(self) -> FloatArray:
        """Give each feature's lower and upper quartile, as (feature, 2).

        A feature of few values gives two of those, also where its quartiles tie.
        """
        quartile_scores = np.outer(ndtri(_QUARTILES), np.ones(len(self.knots)))
        quartiles = self.backward(quartile_scores).T
        for feature, (knots, scores) in enumerate(zip(self.knots, self.scores, strict=True)):
            # The knots that carry it on beyond the rows lie a whole range of scores apart. So the
            # inner ones end one range above the lowest of them, and the next lies at two.
            score_range = scores[1] - scores[0]
            is_inner = (scores >= scores[1]) & (scores < scores[1] + 1.5 * score_range)
            n_inner = is_inner.sum()
            if n_inner <= _FEW_VALUES:
                shares_below = ndtr(scores[is_inner])
                lower, upper = abs(shares_below - _QUARTILES[:, None]).argmin(axis=1)
                lower = min(lower, n_inner - 2)
                upper = max(upper, lower + 1)
                quartiles[feature] = knots[is_inner][[lower, upper]]
        return quartiles

    def log_slope(self, values: FloatArray) -> FloatArray:
        """Give the logarithm of the derivative of `forward`, at `values` (obs, feature)."""
        segment_log_slopes = np.log(np.diff(self.scores) / np.diff(self.knots))
        columns = []
        for log_slopes, knots, column in zip(segment_log_slopes, self.knots, values.T, strict=True):
            segments = np.searchsorted(knots[1:-1], column)
            columns.append(log_slopes[segments])
        return np.column_stack(columns)

    def dataset(self, features: Array) -> xr.Dataset:
        """Label the knots and their scores with the names of the `features`."""
        dims = ("feature", "knot")
        return xr.Dataset(
            data_vars={"map_knots": (dims, self.knots), "map_scores": (dims, self.scores)},
            coords={"feature": features, "knot": np.arange(self.knots.shape[1])},
        )


def _learn_transform(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Give the knots of one feature and their scores, each (_N_KNOTS,), from values with no NaN."""
    knots, counts = distinct_values(values, weights)
    if len(knots) > 1:
        knots, scores = _means_of_runs(knots, counts)
    if len(knots) < 2:
        # The identity map: a constant stays one, for screening to find.
        half_width = 2 ** np.ceil(np.log2(abs(knots).max(initial=1)))
        line = np.linspace(-1, 1, _N_KNOTS) * half_width
        return line, line

    # The knots beyond the rows lie a whole range of scores apart, along the outer runs' slope.
    last = len(knots) - 1
    n_outer = max(int(_OUTER_SHARE * last), 1)
    score_range = scores[-1] - scores[0]
    lower_slope = (knots[n_outer] - knots[0]) / (scores[n_outer] - scores[0])
    upper_slope = (knots[last] - knots[last - n_outer]) / (scores[last] - scores[last - n_outer])
    step_below = lower_slope * score_range
    step_above = upper_slope * score_range

    if len(knots) > _MOST_INNER_KNOTS:
        even_scores = np.linspace(scores[0], scores[-1], _MOST_INNER_KNOTS)
        even_knots = np.interp(even_scores, scores, knots)
        is_rising = np.diff(even_knots, prepend=-np.inf) > 0
        knots = even_knots[is_rising]
        scores = even_scores[is_rising]

    # One knot goes below the rows, and above them as many as give every feature the same number.
    steps = np.arange(1, _N_KNOTS - len(knots))
    all_knots = np.r_[knots[0] - step_below, knots, knots[-1] + step_above * steps]
    all_scores = np.r_[scores[0] - score_range, scores, scores[-1] + score_range * steps]
    return all_knots, all_scores


def distinct_values(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Give the distinct values in ascending order, with their counts.

    Values that differ by rounding error alone are one.
    """
    distinct, places = np.unique(values, return_inverse=True)
    counts = totals(places, weights)
    if len(distinct) < 2:
        return distinct, counts
    double_error = _DOUBLE_ROUNDING * abs(distinct).max()
    # Single precision counts too, unless the values vary so little that it would tie them all.
    single_error = np.minimum(_SINGLE_ROUNDING * abs(distinct[1:]), _LEAST_STEP * np.ptp(distinct))
    is_real_step = np.diff(distinct) > np.maximum(double_error, single_error)
    starts = np.flatnonzero(np.r_[True, is_real_step])
    return distinct[starts], np.add.reduceat(counts, starts)


def _means_of_runs(distinct: FloatArray, counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Give the mean value and the mean normal score of each run of neighbouring values."""
    mid_ranks = np.cumsum(counts) - counts / 2
    scores = ndtri(mid_ranks / counts.sum())
    starts = _starts_of_runs(counts)
    run_rows = np.add.reduceat(counts, starts)
    mean_values = np.add.reduceat(counts * distinct, starts) / run_rows
    mean_scores = np.add.reduceat(counts * scores, starts) / run_rows
    return mean_values, mean_scores


def _starts_of_runs(counts: FloatArray) -> IntArray:
    """Cut the distinct values into runs of at least FEWEST_ROWS rows, alike from either end."""
    rows_below = np.r_[0, np.cumsum(counts)]
    n_rows = counts.sum()
    rows_above = n_rows - rows_below[::-1]
    lower_cuts = _cuts_up_to_middle(rows_below, n_rows)
    upper_cuts = [len(counts) - cut for cut in _cuts_up_to_middle(rows_above, n_rows)]

    rows_in_middle = rows_below[upper_cuts[-1]] - rows_below[lower_cuts[-1]]
    if 0 < rows_in_middle < FEWEST_ROWS:  # too few for a run, so they join both their neighbours
        if len(lower_cuts) > 1:
            lower_cuts.pop()
        if len(upper_cuts) > 1:
            upper_cuts.pop()
    return np.unique([*lower_cuts, *upper_cuts])[:-1]


def _cuts_up_to_middle(rows_behind: FloatArray, n_rows: float) -> list[int]:
    """Cut off one run after another from one end, given the rows behind each possible cut."""
    first_half = rows_behind[2 * rows_behind <= n_rows]
    run_rows = max(FEWEST_ROWS, n_rows // _MOST_RUNS)
    next_cut = np.searchsorted(first_half, first_half + run_rows)
    cuts = [0]
    cut = next_cut.item(0)
    while cut < len(first_half):
        cuts.append(cut)
        cut = next_cut.item(cut)
    return cuts


def _piecewise_linear(values: FloatArray, sources: FloatArray, targets: FloatArray) -> FloatArray:
    """Map `values` (..., feature) along the lines through the knots (feature, knot).

    Beyond the first and the last knot, the map goes on straight.
    """
    mapped: FloatArray = np.empty(values.shape)
    for feature, (source, target) in enumerate(zip(sources, targets, strict=True)):
        mapped[..., feature] = np.interp(values[..., feature], source, target)
    end_slopes = np.diff(targets)[:, [0, -1]] / np.diff(sources)[:, [0, -1]]
    with np.errstate(over="ignore"):
        mapped += np.minimum(values - sources[:, 0], 0) * end_slopes[:, 0]
        mapped += np.maximum(values - sources[:, -1], 0) * end_slopes[:, 1]
    return np.clip(mapped, -_FURTHEST, _FURTHEST)


@dataclass(frozen=True)
class Units:
    """The change to standard units, in which a feature is (x - center) / scale.

    Means (..., B, p) and covariances (..., B, p, p) are in the block layout of `moments.py`.
    """

    center: FloatArray  #: (d,)
    scale: FloatArray  #: (d,)

    def rows(self, rows: FloatArray) -> FloatArray:
        """Convert rows (obs, d) to standard units."""
        contiguous = np.require(rows, requirements=["C", "W"])
        return _kernels.normal.standardise(contiguous, self.center, self.scale)

    def mean(self, mean: FloatArray) -> FloatArray:
        """Convert means to standard units."""
        block_shape = mean.shape[-2:]
        return (mean - self.center.reshape(block_shape)) / self.scale.reshape(block_shape)

    def cov(self, cov: FloatArray) -> FloatArray:
        """Convert covariance or scatter matrices to standard units."""
        return cov / self._scale_products(cov)

    def user_mean(self, mean: FloatArray) -> FloatArray:
        """Convert means back from standard units."""
        block_shape = mean.shape[-2:]
        return mean * self.scale.reshape(block_shape) + self.center.reshape(block_shape)

    def user_cov(self, cov: FloatArray) -> FloatArray:
        """Convert covariance or scatter matrices back from standard units."""
        return cov * self._scale_products(cov)

    def _scale_products(self, cov: FloatArray) -> FloatArray:
        """Give the product of each two features' scales, in the blocks (B, p, p) of `cov`."""
        scale = self.scale.reshape(cov.shape[-3:-1])
        return scale[:, :, None] * scale[:, None, :]


@dataclass(frozen=True)
class Coordinates:
    """The d numeric features of a row, after their transforms, in standard units."""

    columns: IntArray  #: (d,), among the model's features
    units: Units
    transforms: NormalScores | None = None

    def standard(self, rows: FloatArray) -> FloatArray:
        """Give the coordinates (obs, d) of whole rows (obs, feature)."""
        return self.standard_numbers(self._numbers_of(rows))

    def standard_numbers(self, numbers: FloatArray) -> FloatArray:
        """Give the coordinates (obs, d) of rows that hold only the numeric features."""
        if self.transforms is not None:
            numbers = self.transforms.forward(numbers)
        return self.units.rows(numbers)

    def user(self, points: FloatArray) -> FloatArray:
        """Map coordinates (..., d) back to the user's units."""
        values = points * self.units.scale + self.units.center
        if self.transforms is None:
            return values
        return self.transforms.backward(values)

    def only(self, j: int) -> "Coordinates":
        """Give the coordinate of the feature at place j among the d."""
        return self.select(np.array([j]))

    def select(self, kept: IntArray) -> "Coordinates":
        """Give the coordinates of the features at these places among the d."""
        units = Units(self.units.center[kept], self.units.scale[kept])
        transforms = None if self.transforms is None else self.transforms.select(kept)
        return Coordinates(self.columns[kept], units, transforms)

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        """Give the log Jacobian (obs,) of `standard`, over the numbers that each row has."""
        numbers = self._numbers_of(rows)
        log_slopes = 0.0 if self.transforms is None else self.transforms.log_slope(numbers)
        log_derivatives = log_slopes - np.log(self.units.scale)
        return np.where(np.isnan(numbers), 0.0, log_derivatives).sum(axis=1)

    def _numbers_of(self, rows: FloatArray) -> FloatArray:
        """Take the numeric columns, with no copy if they are all."""
        if len(self.columns) == rows.shape[1]:
            return rows
        return rows[:, self.columns]
