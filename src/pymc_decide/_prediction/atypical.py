"""Whether far more rows are atypical than chance allows."""

import scipy

from pymc_decide._data.names import counted
from pymc_decide._types import FloatArray

#: Levels of typicality, each with the share of rows below it that is too many. Real measurements
#: have heavier tails than a model's, so a share must be several times its level.
_LIMITS = {0.001: 0.05, 0.01: 0.16, 0.05: 0.35, 1e-06: 0.03}
_CHANCE = 1e-4


def too_many_atypical(typicality: FloatArray) -> str | None:
    """The count in words, if so."""
    total = len(typicality)
    for level, share in _LIMITS.items():
        count = int((typicality < level).sum())
        if count > share * total and scipy.special.bdtrc(count - 1, total, 2 * level) < _CHANCE:
            return (
                f"{count:,} of {counted(total, 'row')} have a typicality under {level:g}, where "
                f"chance would give one in {1 / level:,.0f}."
            )
    return None
