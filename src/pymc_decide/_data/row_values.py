"""Arguments that have one value for each row: counts, weights, groups, subgroups and markers."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data.columns import has_categorical_type
from pymc_decide._data.labels import read_vector, require_same_order
from pymc_decide._data.names import (
    counted,
    identity,
    name_array,
    places_of,
    require_one_spelling,
    unified,
)
from pymc_decide._data.tables import row_name
from pymc_decide._types import Array, FloatArray, IntArray


def read_column(vector: Any, name: str, n_rows: int, index: Any) -> pd.Series:
    """Matched by position, with no gaps."""
    values, own = read_vector(vector, name)
    if len(values) != n_rows:
        raise ValueError(
            f"{name} has {counted(len(values), 'value')} for {counted(n_rows, 'row')}."
        )
    require_same_order(index, own, name)
    column = pd.Series(values).infer_objects()
    missing = column.isna()
    if column.dtype.kind not in "biuf":
        missing |= column.astype(str).str.strip() == ""
    if (gaps := np.flatnonzero(missing)).size:
        raise ValueError(
            f"{name} has {counted(gaps.size, 'missing value')} (NaN or blank); the first is in row "
            f"{row_name(index if own is None else own, gaps[0])}. No row is dropped for you: fill "
            "them in, or remove those rows everywhere."
        )
    return column


def read_amounts(vector: Any, name: str, n_rows: int, index: Any, *, whole: bool) -> FloatArray:
    column = read_column(vector, name, n_rows, index)
    if n_rows and column.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numbers, not {column.dtype} such as {column.iloc[0]!r}.")
    values = column.to_numpy(dtype=float)
    faults = {"negative": values < 0, "infinite": np.isinf(values)}
    if whole:
        faults["no whole number (for shares, use weights=)"] = values != values.round()
    for fault, wrong in faults.items():
        if wrong.any():
            first = int(np.argmax(wrong))
            raise ValueError(
                f"{name} has {values[first]:g} in row {row_name(index, first)}, which is {fault}."
            )
    if n_rows and not values.any():
        raise ValueError(f"{name} is 0 in every row.")
    return values


def read_groups(vector: Any, name: str, n_rows: int, index: Any) -> tuple[IntArray, Array]:
    """Each row's code, and the sorted names. A categorical type keeps its own order."""
    column = read_column(vector, name, n_rows, index)
    codes, seen = pd.factorize(column, sort=True)
    spelled = unified(one if np.isscalar(one) else str(one) for one in seen)
    names = list(dict.fromkeys(spelled))
    if not has_categorical_type(column):
        require_one_spelling(names, name)
        if all(isinstance(one, str) for one in seen):
            names.sort(key=identity)
    place = places_of(names)
    return np.array([place[one] for one in spelled], dtype=int)[codes], name_array(names)


def read_marker(vector: Any, name: str) -> tuple[FloatArray, pd.Index | None]:
    """Plain scores. An ordered categorical is ranked by its order."""
    values, index = read_vector(vector, name)
    column = read_column(values, name, len(values), index)
    if isinstance(column.dtype, pd.CategoricalDtype):
        numbers = column.cat.categories.dtype.kind in "biuf"
        if column.cat.ordered and not (numbers and column.cat.categories.is_monotonic_increasing):
            column = column.cat.codes
        elif numbers:
            column = column.astype(float)
    if len(column) and column.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must be numbers or an ordered categorical, not {column.dtype} such as "
            f"{column.iloc[0]!r}."
        )
    return column.to_numpy(dtype=float), index
