"""Means and covariances that users state, in their own units and by their own names."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.arguments import finite_array, positive_number
from pymc_decide._data.names import as_mapping, by_label, name_array, plain, require_distinct
from pymc_decide._data.rows import Schema
from pymc_decide._types import Array, FloatArray, IntArray


def for_each_label(
    value: Any, labels: Array, name: str, features: Iterable[Any] = ()
) -> list[tuple[Any, str]]:
    """One value, or a table by label, as a value for each label and what to call it in errors."""
    if isinstance(value, xr.DataArray) and "label" in value.dims:
        value = {plain(label): value.sel(label=label) for label in value["label"].values}
    if isinstance(value, xr.DataArray) and value.indexes and value.ndim < 3:
        value = value.to_pandas()
    if isinstance(value, pd.Series | pd.DataFrame) and set(value.index) == set(labels.tolist()):
        if set(value.index) == set(features):
            raise ValueError(
                f"The index of {name} could mean the labels or the features. Pass a dict by label, "
                "or a plain array by feature."
            )
        require_distinct(value.index, name, "label")
        value = dict(value.iterrows() if value.ndim == 2 else value.items())
    if not isinstance(value, Mapping):
        return [(value, name)] * len(labels)
    titles = [f"{name} of {label!r}" for label in labels.tolist()]
    return list(zip(by_label(value, labels, name), titles, strict=True))


def positive_by_label(value: Any, labels: Array, name: str) -> FloatArray:
    mapping = as_mapping(value)
    pairs = for_each_label(value if mapping is None else mapping, labels, name)
    return np.array([positive_number(*pair) for pair in pairs])


def read_mean(value: Any, schema: Schema, name: str) -> FloatArray:
    """A number, a sequence or a mapping by feature -> (feature,)."""
    mapping = as_mapping(value)
    vector = finite_array(value if mapping is None else list(mapping.values()), name)
    if vector.ndim == 0:
        return np.full(len(schema.features), vector)
    if vector.ndim != 1:
        raise ValueError(f"{name} needs one number for each feature; its shape is {vector.shape}.")
    return vector[place_features(mapping, len(vector), schema, name)]


def read_covariance(value: Any, schema: Schema, name: str) -> FloatArray:
    """One variance, or one for each feature -> (feature,). A matrix -> (feature, feature)."""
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
    matrix = matrix[np.ix_(*(place_features(axis, len(matrix), schema, name) for axis in axes))]
    require_covariances(matrix, name)
    return matrix


def require_covariances(matrices: FloatArray, name: str) -> None:
    spread = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    gap = np.abs(matrices - np.swapaxes(matrices, -1, -2))
    if (gap > 1e-6 * spread[..., None] * spread[..., None, :]).any():
        raise ValueError(f"{name} is not symmetric, so it is no covariance matrix.")
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} is not positive definite.") from None


def place_features(names: Any, width: int, schema: Schema, owner: str) -> IntArray:
    """Where the used columns stand in a parameter, which may leave out the unused ones."""
    given = None if names is None else name_array(names)
    if given is not None and given.tolist() == schema.features.tolist():
        return np.arange(width)
    if given is not None and given.tolist() == list(range(width)):
        given = None
    return schema.find(given, width, owner, "the model")
