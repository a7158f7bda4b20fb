"""Tell a `sample_weight` that counts cases from survey weights that have not been scaled.

A fit takes a weight for so many independent rows. Survey weights as they come stand for a whole
population, and would make every interval far too narrow.
"""

import math

import numpy as np

from pymc_decide._data.repeats import FEW_VALUES, are_whole, same_rows
from pymc_decide._types import Array, FloatArray

#: The mean weight up to which any rows are taken to be repeated. Beyond it, only the lines of a
#: frequency table are. scikit-learn's own checks repeat each row up to four times.
_MOST_REPEATS = 5
#: The same for weights that are no whole numbers, and so no counts. Balancing two classes by the
#: weight of the rare one doubles the total, so that this still passes.
_MOST_FRACTIONAL = 3
#: Of a cross-table's cells that it lists, or of its features that recur with another label. Single
#: cases do not recur so often without also repeating with the same label.
_LEAST_SHARE = 0.25
#: A table that lists a cell twice has lost a column. Real counts then include one this small.
_SMALL_COUNT = 10


def are_large(weights: FloatArray) -> bool:
    """Say whether these weights can be right only as the counts of a frequency table."""
    most = _MOST_REPEATS if are_whole(weights) else _MOST_FRACTIONAL
    return bool(weights.sum() > most * np.count_nonzero(weights))


def require_frequency_table(weights: FloatArray, features: Array | None, outcomes: Array) -> None:
    """Raise unless the rows can be the lines of a frequency table.

    `outcomes` (obs, m) has all else that tells one line from another, such as the label.
    """
    if features is not None and _can_be_counts(weights, features, outcomes):
        return
    raise ValueError(
        f"sample_weight adds up to {weights.sum():,.0f} on {len(weights):,} rows that look like "
        "single cases. Each row would count as so many independent ones, and every interval would "
        "be far too narrow. Scale sampling weights to add up to the number of rows: pass "
        "sample_weight / sample_weight.mean(). If they are true counts, repeat the rows: "
        "X.loc[X.index.repeat(counts)]."
    )


def _can_be_counts(weights: FloatArray, features: Array, outcomes: Array) -> bool:
    """Say whether the rows cross columns of few values, or recur with another label."""
    cells = same_rows(features)
    n_listings = np.bincount(same_rows(np.column_stack([cells, outcomes])))
    lists_cells_unevenly = np.ptp(n_listings) > 0
    if lists_cells_unevenly and weights[weights > 0].min() > _SMALL_COUNT:
        return False

    n_values = [same_rows(column[:, None]).max() + 1 for column in features.T]
    n_cells = cells.max() + 1
    is_crossed = max(n_values, default=1) <= FEW_VALUES and (
        n_cells / math.prod(map(int, n_values)) >= _LEAST_SHARE
    )
    recurs_with_another_label = (len(n_listings) - n_cells) / n_cells >= _LEAST_SHARE
    return bool(is_crossed or recurs_with_another_label)
