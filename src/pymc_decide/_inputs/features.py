"""Tables and arrays of features, as one matrix of floats."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_decide._inputs import symptoms
from pymc_decide._inputs.names import counted, locate, name_array, plain, quote, require_distinct
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, warn


@dataclass(frozen=True)
class Table:
    """Rows of features. `values` may be a view of the user's data, so it is never written to."""

    values: (
        Any  #: (obs, feature) floats; or a Dask array, whose chunks `check_values` has yet to see
    )
    names: Array | None
    index: pd.Index | None
    complete: bool = False  #: known to hold no NaN

    @property
    def features(self) -> Array:
        return np.arange(self.values.shape[1]) if self.names is None else self.names


@dataclass(frozen=True)
class Columns:
    """The columns that a model was given, and those among them that it uses."""

    names: Array  #: 0, 1, ... where they had none
    named: bool
    used: BoolArray

    @property
    def features(self) -> Array:
        return self.names[self.used]

    def find(self, given: Array | None, width: int, owner: str, model: str) -> IntArray:
        """Where the used columns stand among `width` given ones: by name, if both have names."""
        if given is not None and (self.named or set(given) == set(self.names)):
            return locate(self.features, given, owner, "column", extra=True)
        if width != len(self.names):
            raise ValueError(
                f"{owner} has {width} features, but {model} is expecting {len(self.names)} "
                "features as input."
            )
        return np.flatnonzero(self.used)


def is_lazy(values: Any) -> bool:
    return hasattr(values, "__dask_graph__") and values.__dask_graph__() is not None


def read_features(X: Any, columns: Columns | None = None, model: str = "the model") -> Table:
    """Read all of X; or, given a model's `columns`, those that it uses, in its order."""
    data, names, index = _unwrap(X, one_feature=columns is not None and len(columns.names) == 1)
    width = data.shape[1]
    if width == 0 and (columns is None or len(data)):
        raise ValueError(
            f"X has no columns: 0 feature(s) (shape={data.shape}) while a minimum of 1 is "
            f"required. {symptoms.NO_COLUMNS}"
        )
    if columns is None:
        require_distinct([] if names is None else names, "X", "column")
    elif width == 0:
        data, names = np.empty((0, len(columns.features))), columns.features
    else:
        place = columns.find(names, width, "X", model)
        if columns.named and names is None and width > 1:
            order = quote(columns.names)
            warn(f"X has no column names, so they are taken to be, in order, {order}.", DataWarning)
        if not np.array_equal(place, np.arange(width)):
            data = data.iloc[:, place] if isinstance(data, pd.DataFrame) else data[:, place]
        names = columns.features
    table = Table(data, names, index)
    if is_lazy(data):
        return Table(data.rechunk({1: -1}), names, index)
    values, complete = check_values(data, table.features, index)
    return Table(values, names, index, complete)


def check_values(data: Any, names: Array, index: Any = None) -> tuple[FloatArray, bool]:
    """A frame or matrix as floats, and whether it is free of NaN. `index` names rows in errors."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "biuf":
        values = np.asarray(data, dtype=float)
    else:
        values = _frame_to_floats(pd.DataFrame(data), names)
    if np.isfinite(values).all():
        return values, True
    rows, columns = np.nonzero(np.isinf(values))
    if rows.size:
        raise ValueError(
            f"X has {counted(rows.size, 'infinite value')} (inf); the first is in row "
            f"{row_name(index, rows[0])}, column {plain(names[columns[0]])!r}. "
            "Correct them, or set them to NaN if they are unknown."
        )
    return values, False


def row_name(index: Any, position: int) -> str:
    return repr(plain(position if index is None else index[position]))


def row_index(data: Any) -> pd.Index | None:
    """The index along the first axis of a pandas or xarray object."""
    index = data.indexes.get(data.dims[0]) if isinstance(data, xr.DataArray) else data.index
    return None if index is None else index.to_flat_index().rename("obs")


def _unwrap(X: Any, one_feature: bool) -> tuple[Any, Array | None, pd.Index | None]:
    """X as a two-dimensional frame or array, with its column names and its index."""
    if sparse.issparse(X):
        raise TypeError("X is sparse, and dense data is required. Pass X.toarray().")
    if isinstance(X, xr.DataArray):
        return _unwrap_labelled(X)
    if isinstance(X, pd.Series):
        return X.to_frame(), None if X.name is None else name_array([X.name]), row_index(X)
    if isinstance(X, pd.DataFrame):
        numbered = X.columns.equals(pd.RangeIndex(X.shape[1]))
        return X, None if numbered else name_array(X.columns), row_index(X)
    if isinstance(X, xr.Dataset):
        return _unwrap(X.to_pandas(), one_feature)
    if hasattr(X, "to_pandas") or isinstance(X, dict):
        frame = pd.DataFrame(X) if isinstance(X, dict) else X.to_pandas()
        return *_unwrap(frame, one_feature)[:2], None
    if is_lazy(X) and (hasattr(X, "columns") or np.isnan(X.shape).any()):
        raise TypeError(
            "X must be a Dask array of known shape: use to_dask_array(lengths=True) on a Dask "
            "DataFrame, or compute_chunk_sizes() on an array."
        )
    array = X if is_lazy(X) else _as_array(X)
    if array.dtype.names:
        return *_unwrap(pd.DataFrame(array), one_feature)[:2], None
    if array.ndim == 1 and (one_feature or array.size == 0):
        array = array.reshape(array.size, int(one_feature))
    if array.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {array.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    return array, None, None


def _as_array(X: Any) -> Array:
    if X is None or isinstance(X, str | bytes) or hasattr(X, "__fspath__"):
        raise TypeError(f"X must be a table or an array, not {X!r}. Read a file with pandas first.")
    if np.ma.isMaskedArray(X):
        return np.ma.filled(X.astype(float), np.nan)
    array = np.asarray(X)
    # One text in a list makes NumPy turn every number into text.
    return np.array(X, dtype=object) if array.dtype.kind in "US" else array


def _unwrap_labelled(X: xr.DataArray) -> tuple[Any, Array | None, pd.Index | None]:
    if X.ndim == 1 and X.dims != ("feature",):
        return X.data[:, None], None if X.name is None else name_array([X.name]), row_index(X)
    if X.ndim != 2:
        raise ValueError(f"X must have the dimensions (obs, feature), not {X.dims}.")
    if X.dims[0] == "feature" or X.dims[1] == "obs":
        X = X.T
    names = X.indexes.get(X.dims[1])
    return X.data, None if names is None else name_array(names), row_index(X)


def _frame_to_floats(frame: pd.DataFrame, names: Array) -> FloatArray:
    if all(dtype.kind in "biuf" for dtype in frame.dtypes):
        return frame.to_numpy(dtype=float, na_value=np.nan)
    columns = [_column_to_floats(frame.iloc[:, j], plain(name)) for j, name in enumerate(names)]
    return np.column_stack(columns)


def _column_to_floats(column: pd.Series, name: Any) -> FloatArray:
    present = column.dropna()
    kind = pd.api.types.infer_dtype(present)
    if kind == "complex":
        raise ValueError(f"Complex data not supported: column {name!r} holds {present.iloc[0]}.")
    if len(present) and kind in ("categorical", "datetime64", "datetime", "date", "timedelta64"):
        raise ValueError(
            f"Column {name!r} holds {kind} values, such as {str(present.iloc[0])!r}. Features "
            "must be measurements: drop the column, or turn it into numbers."
        )
    if column.dtype.kind not in "biuf" and any(isinstance(value, str) for value in present):
        value, cause = symptoms.diagnose_text(name, present)
        raise ValueError(f"Column {name!r} holds text, such as {value!r}. {cause}")
    values = np.full(len(column), np.nan)
    try:
        values[column.notna().to_numpy()] = present.to_numpy(dtype=object).astype(float)
    except (TypeError, ValueError) as error:
        odd = next(value for value in present if not hasattr(value, "__float__"))
        raise TypeError(f"Column {name!r} holds {odd!r}, which is no number: {error}") from error
    return values
