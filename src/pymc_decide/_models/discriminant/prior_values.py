"""Read the values that a user gives by label and by feature: means, covariances and strengths.

There are two ways to split an argument by label. `for_each_label` needs an entry for every label.
`by_some_labels` lets some be left out, and so has to tell labels from features by their names.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import (
    as_mapping,
    by_label,
    find,
    locate,
    name_array,
    places_of,
    plain,
    require_distinct,
)
from pymc_decide._data.options import finite_array, positive_number
from pymc_decide._data.rows import Schema
from pymc_decide._types import Array, FloatArray, IntArray

#: How far an entry of a covariance matrix may differ from its mirror image, as a correlation.
_MOST_ASYMMETRY = 1e-6


def for_each_label(
    value: Any, labels: Array, name: str, features: Iterable[Any] = ()
) -> list[tuple[Any, str]]:
    """Give each label's entry of an argument, and what to call that entry in errors.

    The argument is one value for all labels, or a mapping or table that names every label.
    """
    if isinstance(value, xr.DataArray) and "label" in value.dims:
        value = _split_by_label(value)
    if isinstance(value, xr.DataArray) and value.indexes and value.ndim < 3:
        value = value.to_pandas()
    if isinstance(value, pd.Series | pd.DataFrame) and set(value.index) == set(labels.tolist()):
        if set(value.index) == set(features):
            raise ValueError(
                f"The index of {name} could mean the labels or the features. Pass a dict by label, "
                "or a plain array by feature."
            )
        require_distinct(value.index, name, "label")
        value = _split_by_label(value)

    if not isinstance(value, Mapping):
        return [(value, name)] * len(labels)
    entries = by_label(value, labels, name)
    return list(zip(entries, entry_titles(name, labels), strict=True))


def by_some_labels(value: Any, labels: Array, features: Array, name: str) -> list[Any]:
    """Give each label's entry of an argument, or None for a label that it leaves out.

    A mapping is by label, unless it names features alone. A Series or DataFrame is by label only
    if its index names labels alone. Anything that is not by label is the entry of every label.
    """
    if isinstance(value, xr.DataArray) and "label" in value.indexes:
        value = _split_by_label(value)
    if isinstance(value, pd.Series | pd.DataFrame) and _names_only(value.index, labels, features):
        value = _split_by_label(value)

    if not isinstance(value, Mapping) or _names_only(value, features, labels):
        return [value] * len(labels)
    places = locate(value, labels, f"{name} is by label or by feature, and y", "label", extra=True)
    entries = dict(zip(places.tolist(), value.values(), strict=True))
    return [entries.get(place) for place in range(len(labels))]


def _split_by_label(table: xr.DataArray | pd.Series | pd.DataFrame) -> dict[Any, Any]:
    """Split an array along its dimension "label", or a pandas object along its index."""
    if isinstance(table, xr.DataArray):
        return {plain(label): table.sel(label=label) for label in table["label"].values}
    if table.ndim == 2:
        return dict(table.iterrows())
    return dict(table.items())


def _names_only(keys: Iterable[Any], names: Array, rival_names: Array) -> bool:
    """Say whether the keys can be read as `names`, and cannot be read as `rival_names`."""
    return _are_all_among(keys, names) and not _are_all_among(keys, rival_names)


def _are_all_among(keys: Iterable[Any], names: Array) -> bool:
    places = places_of(names)
    return all(find(key, places) is not None for key in keys)


def entry_titles(name: str, labels: Array) -> list[str]:
    """Give what errors call each label's entry of the argument `name`."""
    return [f"{name} of {label!r}" for label in labels.tolist()]


def refuse_difference_by_label(name: str) -> NoReturn:
    """Raise because an argument differs between labels that share one covariance."""
    raise ValueError(f"{name} cannot differ by label with covariance='shared'.")


def positive_by_label(value: Any, labels: Array, name: str) -> FloatArray:
    """Read one positive number, or one for each label, as an array (label,)."""
    mapping = as_mapping(value)
    if mapping is not None:
        value = mapping
    entries = for_each_label(value, labels, name)
    return np.array([positive_number(entry, title) for entry, title in entries])


def read_mean(value: Any, schema: Schema, name: str) -> FloatArray:
    """Read a number, a sequence or a mapping by feature as an array (feature,)."""
    mapping = as_mapping(value)
    if mapping is not None:
        value = list(mapping.values())
    vector = finite_array(value, name)
    if vector.ndim == 0:
        return np.full(len(schema.features), vector)
    if vector.ndim != 1:
        raise ValueError(f"{name} needs one number for each feature; its shape is {vector.shape}.")
    return vector[place_features(mapping, len(vector), schema, name)]


def read_covariance(value: Any, schema: Schema, name: str) -> FloatArray:
    """Read variances or a covariance matrix, in the order of the features.

    One variance, or one for each feature, gives (feature,). A matrix gives (feature, feature).
    """
    if isinstance(value, xr.DataArray) and value.ndim == 2:
        value = value.to_pandas() if value.indexes else value.values
    if as_mapping(value) is not None or np.ndim(value) < 2:
        variances = read_mean(value, schema, name)
        if (variances <= 0).any():
            raise ValueError(f"{name} must be positive definite, but has a variance of 0 or less.")
        return variances

    matrix = finite_array(value, name)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix; its shape is {matrix.shape}.")
    axes = value.axes if isinstance(value, pd.DataFrame) else [None, None]
    rows, columns = (place_features(axis, len(matrix), schema, name) for axis in axes)
    matrix = matrix[np.ix_(rows, columns)]
    require_covariances(matrix, name)
    return matrix


def require_covariances(matrices: FloatArray, name: str) -> None:
    """Raise unless all the matrices (..., d, d) are symmetric and positive definite."""
    spread = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    asymmetry = np.abs(matrices - np.swapaxes(matrices, -1, -2))
    if (asymmetry > _MOST_ASYMMETRY * spread[..., None] * spread[..., None, :]).any():
        raise ValueError(f"{name} is not symmetric, so it is no covariance matrix.")
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} is not positive definite.") from None


def place_features(names: Iterable[Any] | None, width: int, schema: Schema, owner: str) -> IntArray:
    """Find where the used columns stand among the `width` entries of a parameter.

    Entries that have `names` may leave out the unused columns. The names 0, 1, ... count as none.
    """
    columns = None
    if names is not None:
        columns = name_array(names)
        if columns.tolist() == schema.features.tolist():
            return np.arange(width)
        if columns.tolist() == list(range(width)):
            columns = None
    return schema.find(columns, width, owner, "the model")
