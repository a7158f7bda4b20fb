"""One column as floats: a measurement's values, or the codes of a categorical column's levels."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data import symptoms
from pymc_decide._data.names import (
    identity,
    loose,
    name_array,
    places_of,
    plain,
    quote,
    require_one_spelling,
    tidy,
    unified,
)
from pymc_decide._types import Array, FloatArray
from pymc_decide._warnings import DataWarning, warn

#: The code of a level that training never had. It says nothing, and yet it is no missing value.
UNKNOWN_LEVEL = -1.0
_TIMES = ("datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period")


def has_categorical_type(values: Any) -> bool:
    """Of pandas or Arrow. It says that the user has chosen the levels."""
    return isinstance(values.dtype, pd.CategoricalDtype) or "dictionary" in str(values.dtype)


def is_categorical(column: pd.Series, name: Any) -> bool:
    """Whether it holds levels. Text that is really numbers or dates is an error."""
    if column.dtype.kind in "biuf":
        return False
    typed, counts = has_categorical_type(column), _value_counts(column)
    if typed and all(symptoms.reads_as_number(value) for value in counts.index):
        return True
    if not any(isinstance(value, str) for value in counts.index):
        return typed and pd.api.types.infer_dtype(counts.index) not in _TIMES
    if (fault := symptoms.misread_text(name, counts)) is not None:
        raise ValueError(
            f"Column {name!r:.100} holds text, such as {fault[0]!r:.100}. {fault[1]} If these are "
            "levels, name the column in categorical=."
        )
    return True


def read_numbers(column: pd.Series, name: Any) -> FloatArray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    present = column.dropna().astype(object)
    kind = pd.api.types.infer_dtype(present)
    if kind == "complex":
        raise ValueError(f"Complex data not supported: column {name!r} holds {present.iloc[0]}.")
    if len(present) and kind in _TIMES:
        raise ValueError(
            f"Column {name!r} holds {kind} values, such as {str(present.iloc[0])!r}. Features "
            "must be measurements or levels: drop the column, or turn it into numbers."
        )
    if text := next((value for value in present if isinstance(value, str) and value.strip()), ""):
        value, cause = symptoms.misread_text(name, _value_counts(present)) or (
            text,
            "It is read as numbers here: if it holds levels, fit with its name in categorical=.",
        )
        raise ValueError(f"Column {name!r:.100} holds text, such as {value!r:.100}. {cause}")
    cells = column.astype(object).mask(column.isna() | column.map(_is_blank).astype(bool), np.nan)
    try:
        return cells.to_numpy(dtype=object).astype(float)
    except (TypeError, ValueError) as error:
        odd = next(value for value in present if not hasattr(value, "__float__"))
        raise TypeError(f"Column {name!r} holds {odd!r}, which is no number: {error}") from error


def read_levels(column: pd.Series, name: Any, known: Array | None) -> tuple[FloatArray, Array]:
    """Each row's code, or NaN, and the levels: the `known` ones, or else the column's own."""
    codes, distinct = pd.factorize(column)
    found = [_level(value) for value in distinct]
    present = [level for level in found if not _is_blank(level)]
    levels = sort_levels(present) if known is None else known
    if known is None and not has_categorical_type(column):
        require_one_spelling(levels, f"Column {name!r}")
    declared = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else ()
    place = _match(present, levels, name, {identity(level) for level in declared})
    if unknown := [level for level in present if place[level] == UNKNOWN_LEVEL]:
        warn(
            f"Column {name!r} has the level {quote(unknown)}, which training never had. Such a "
            f"row is classified by its other columns. The known levels are {quote(levels)}.",
            DataWarning,
        )
    return np.array([*(place.get(level, np.nan) for level in found), np.nan])[codes], levels


def sort_levels(levels: Iterable[Any]) -> Array:
    """Distinct levels in an order that depends on neither the rows nor the kind of table."""
    return name_array(sorted(set(unified(levels)), key=lambda one: (isinstance(one, str), one)))


def _match(given: list[Any], levels: Array, name: Any, declared: set[Any]) -> dict[Any, float]:
    """Each one's code: that of the level which it is, or else of the only one that it resembles.

    A categorical type that has `declared` both says that they differ.
    """
    known, alike = places_of(levels), defaultdict(list)
    same = {identity(level): i for level, i in known.items()}
    for level in known:
        alike[loose(level) if isinstance(level, str) else level].append(level)

    def code(value: Any) -> float:
        if (exact := known.get(value, same.get(identity(value)))) is not None:
            return exact
        fits = alike.get(loose(value), []) if isinstance(value, str) else []
        fits = [level for level in fits if identity(level) not in declared]
        if len(fits) > 1:
            raise ValueError(
                f"Column {name!r} has {value!r}, which could be any of the levels {quote(fits)}. "
                "Spell it as in training."
            )
        return known[fits[0]] if fits else UNKNOWN_LEVEL

    return {value: code(value) for value in given}


def _level(value: Any) -> Any:
    """A code stays the same level when a gap has turned its column into floats."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not tidy(value)


def _value_counts(column: pd.Series) -> pd.Series:
    present = column.dropna().astype(object)
    if not present.map(pd.api.types.is_hashable).all():
        return pd.Series([], dtype=int)
    counts = present.value_counts(sort=False)
    return counts[np.array([not _is_blank(value) for value in counts.index], dtype=bool)]
