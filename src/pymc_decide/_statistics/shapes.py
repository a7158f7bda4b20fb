"""The shapes of features that are not normal within the classes, as tables of their quantiles.

A table holds the means of bins of equally many rows, and so no single row's value. It maps a value
to its normal score, and a score back to a value. Neither map goes beyond the outer bins, so that
what is imputed stays within the range of the rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_decide._data.repeats import totals
from pymc_decide._statistics.moments import NO_ROWS
from pymc_decide._statistics.normal_scores import FEWEST_ROWS, distinct_values
from pymc_decide._types import BoolArray, FloatArray, IntArray

_BINS = 64  #: at most. More would not show among as many imputations
#: Of Jarque and Bera's statistic, which one normal feature in a hundred exceeds. Such a feature is
#: better left as it is: its table would add noise, and close the gaps between the classes.
_NOT_NORMAL = 9.21
_REACH = 4.0  #: standard deviations beyond the outer classes, within which quantiles are sought
_GRID_POINTS = 256


@dataclass(frozen=True)
class Shapes:
    """A table for each of some numeric features. All others keep their values."""

    features: IntArray  #: (table,): their places among the numeric features
    values: FloatArray  #: (table, bin), ascending. A table of fewer bins repeats its last
    scores: FloatArray  #: (table, bin): the mean normal score of the bin's rows
    #: (table, bin): the score that has the bin's rank under normal classes. Ties and the gaps
    #: between classes keep the scores from being normal, and this way back makes up for that.
    ranked_scores: FloatArray

    @classmethod
    def none(cls) -> "Shapes":
        no_tables = np.empty((0, _BINS))
        return cls(np.empty(0, int), no_tables, no_tables, no_tables)

    @classmethod
    def learn(
        cls, numbers: FloatArray, codes: IntArray, counts: FloatArray, features: IntArray
    ) -> "Shapes":
        """Learn the tables of these `features` of the `numbers` (obs, feature)."""
        tables = np.empty((3, len(features), _BINS))
        for place, column in enumerate(numbers[:, features].T):
            is_observed = ~np.isnan(column)
            table = _learn_table(column[is_observed], codes[is_observed], counts[is_observed])
            tables[:, place] = np.pad(table, [(0, 0), (0, _BINS - table.shape[1])], mode="edge")
        return cls(features, *tables)

    def forward(self, numbers: FloatArray) -> FloatArray:
        """Give the numbers (obs, feature), with scores for those that have a table."""
        if not len(self.features):
            return numbers
        mapped = numbers.copy()
        for feature, values, scores in zip(self.features, self.values, self.scores, strict=True):
            mapped[:, feature] = np.interp(numbers[:, feature], values, scores)
        return mapped

    def backward(self, scores: FloatArray, features: IntArray) -> FloatArray:
        """Turn the scores (..., feature) of some `features` into their values, in place."""
        for place, feature in enumerate(features):
            for table in np.flatnonzero(self.features == feature):
                scores[..., place] = np.interp(
                    scores[..., place], self.ranked_scores[table], self.values[table]
                )
        return scores


def are_not_normal(numbers: FloatArray, codes: IntArray, counts: FloatArray) -> BoolArray:
    """Mark the features whose skew or tails within the classes are beyond chance."""
    weights = counts[:, None] * ~np.isnan(numbers)
    n_rows = np.maximum(weights.sum(axis=0), NO_ROWS)
    in_class = (codes == np.arange(codes.max() + 1)[:, None]).astype(float)
    values = np.nan_to_num(numbers)
    means = in_class @ (weights * values) / np.maximum(in_class @ weights, NO_ROWS)
    residuals = values - means[codes]

    spread = np.sqrt((weights * residuals**2).sum(axis=0) / n_rows)
    standard = residuals / np.where(spread > 0, spread, np.inf)
    squares = standard * standard
    skewness = (weights * squares * standard).sum(axis=0) / n_rows
    kurtosis = (weights * squares * squares).sum(axis=0) / n_rows
    statistic = n_rows * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    return (statistic > _NOT_NORMAL) & (spread > 0) & (n_rows >= 2 * FEWEST_ROWS)


def _learn_table(values: FloatArray, codes: IntArray, weights: FloatArray) -> FloatArray:
    """Give one feature's values, scores and ranked scores (3, bin), from values with no NaN."""
    distinct, counts = distinct_values(values, weights)
    n_rows = counts.sum()
    n_bins = int(np.clip(n_rows // FEWEST_ROWS, 1, _BINS))
    rows_below = np.r_[0, np.cumsum(counts)]
    edges = np.linspace(0, rows_below[-1], n_bins + 1)

    def bin_means(of_distinct: FloatArray) -> FloatArray:
        origin = of_distinct[len(of_distinct) // 2]  # so that a large offset does not cancel
        sums_below = np.r_[0, np.cumsum(counts * (of_distinct - origin))]
        means = origin + np.diff(np.interp(edges, rows_below, sums_below)) / np.diff(edges)
        return np.maximum.accumulate(means)  # rounding must not break their order

    bin_values = bin_means(distinct)
    bin_scores = bin_means(ndtri((rows_below[1:] - counts / 2) / n_rows))
    row_scores = np.interp(values, bin_values, bin_scores)
    levels = (np.arange(n_bins) + 0.5) / n_bins
    return np.array([bin_values, bin_scores, _class_quantiles(row_scores, codes, weights, levels)])


def _class_quantiles(
    scores: FloatArray, codes: IntArray, weights: FloatArray, levels: FloatArray
) -> FloatArray:
    """Give quantiles of the mixture of normal classes that fits these scores."""
    class_rows = totals(codes, weights)
    means = totals(codes, weights * scores) / np.maximum(class_rows, NO_ROWS)
    dof = max(class_rows.sum() - np.count_nonzero(class_rows), 1)
    spread = np.sqrt(weights @ (scores - means[codes]) ** 2 / dof) + np.finfo(float).eps
    grid = np.linspace(means.min() - _REACH * spread, means.max() + _REACH * spread, _GRID_POINTS)
    shares_below = ndtr((grid[:, None] - means) / spread) @ class_rows / class_rows.sum()
    return np.interp(levels, shares_below, grid)
