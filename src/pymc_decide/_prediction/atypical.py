"""Whether rows are more atypical than chance allows."""

import scipy

from pymc_decide._data.names import counted
from pymc_decide._types import FloatArray

#: Levels of typicality, each with the share of rows below it that is too many. Real measurements
#: have heavier tails than a model's, so a share must be several times its level.
_LIMITS = {0.001: 0.05, 0.01: 0.16, 0.05: 0.35, 1e-06: 0.03}
_CHANCE = 1e-4
_ALONE = 0.01  #: one row has no share to judge. If all rows are under this level, that is enough
_SLIP = 1e-20  #: so far out that one row among many is named, as after a slip of unit


def too_many_atypical(typicality: FloatArray) -> str | None:
    """The count in words, if so."""
    total = len(typicality)
    for level, share in _LIMITS.items():
        count = int((typicality < level).sum())
        if count > share * total and scipy.special.bdtrc(count - 1, total, 2 * level) < _CHANCE:
            return _in_words(typicality, level)
    return None


def any_atypical(typicality: FloatArray) -> str | None:
    """The same for rows that are each to be decided, and so matter one by one."""
    if found := too_many_atypical(typicality):
        return found
    if len(typicality) and typicality.max() < _ALONE:
        return _in_words(typicality, _ALONE)
    return _in_words(typicality, _SLIP) if (typicality < _SLIP).any() else None


def _in_words(typicality: FloatArray, level: float) -> str:
    chance = f", where chance would give one in {1 / level:,.0f}" if level > _SLIP else ""
    rows = f"{(typicality < level).sum():,} of {counted(len(typicality), 'row')}"
    return f"{rows} have a typicality under {level:g}{chance}."
