"""Say in words when rows lie further from every class than chance would have it.

A row's typicality is near 0 if it resembles no class. Under the model, about one row in a hundred
has a typicality under 0.01, and so on for any other level.
"""

import numpy as np
import pandas as pd
import scipy

from pymc_decide._data.names import counted, listed
from pymc_decide._data.tables import row_name
from pymc_decide._types import FloatArray
from pymc_decide._warnings import DataWarning, warn

#: Levels of typicality, each with the share of rows below it that is too many. Real measurements
#: have heavier tails than a model's, so a share must be several times its level.
_MOST_SHARE_BY_LEVEL = {0.001: 0.05, 0.01: 0.16, 0.05: 0.35, 1e-06: 0.03}
#: The count must also be this improbable, even if rows fell under the level twice as often.
_SIGNIFICANCE = 1e-4
#: One row has no share to judge. If all rows are under this level, that is enough.
_LEVEL_FOR_ALL_ROWS = 0.01
#: This is so far out that one row among many is named, as after a slip of unit.
_LEVEL_OF_SLIP = 1e-12
_MOST_NAMED_ROWS = 5


def too_many_atypical(typicality: FloatArray) -> str | None:
    """Give a sentence that counts the atypical rows if they are too many, and otherwise None."""
    n_rows = len(typicality)
    for level, most_share in _MOST_SHARE_BY_LEVEL.items():
        n_under = int((typicality < level).sum())
        if n_under > most_share * n_rows:
            chance_of_so_many = scipy.special.bdtrc(n_under - 1, n_rows, 2 * level)
            if chance_of_so_many < _SIGNIFICANCE:
                return _count_in_words(typicality, level)
    return None


def warn_of_atypical_rows(typicality: FloatArray, index: pd.Index | None) -> None:
    """Warn if rows that are to be decided resemble no class, and name those furthest out."""
    count = _any_atypical(typicality)
    if count is None:
        return
    warn(
        f"{count} {_name_least_typical(typicality, index)} They resemble no class, so their "
        "decisions may be wrong. Check their units, and that they come from the population of the "
        "training rows.",
        DataWarning,
    )


def _any_atypical(typicality: FloatArray) -> str | None:
    """Count the atypical rows in words, where each is to be decided and so matters by itself."""
    count = too_many_atypical(typicality)
    if count is not None:
        return count
    if len(typicality) and typicality.max() < _LEVEL_FOR_ALL_ROWS:
        return _count_in_words(typicality, _LEVEL_FOR_ALL_ROWS)
    if (typicality < _LEVEL_OF_SLIP).any():
        return _count_in_words(typicality, _LEVEL_OF_SLIP)
    return None


def _count_in_words(typicality: FloatArray, level: float) -> str:
    rows = f"{(typicality < level).sum():,} of {counted(len(typicality), 'row')}"
    count = f"{rows} have a typicality under {level:g}"
    if level > _LEVEL_OF_SLIP:
        return f"{count}, where chance would give one in {1 / level:,.0f}."
    return f"{count}."


def _name_least_typical(typicality: FloatArray, index: pd.Index | None) -> str:
    """Name the rows that lie furthest out, in a sentence."""
    least = typicality.min()
    level = _LEVEL_OF_SLIP if least < _LEVEL_OF_SLIP else max(least, _LEVEL_FOR_ALL_ROWS)
    furthest = np.argsort(typicality, kind="stable")[:_MOST_NAMED_ROWS]
    names = [row_name(index, row) for row in furthest if typicality[row] <= level]
    if len(names) == 1:
        return f"The furthest out is row {names[0]}."
    return f"The furthest out are the rows {listed(names)}."
