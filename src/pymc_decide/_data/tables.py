"""Read every kind of table and array as a pandas frame or a matrix, with its names and index."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_decide._data.names import loose, name_array, plain
from pymc_decide._types import Array


@dataclass(frozen=True)
class Table:
    """A user's table in two dimensions, whose cells are yet to be read."""

    cells: Any  #: a DataFrame, or a NumPy or Dask matrix
    names: Array | None  #: of the columns
    index: pd.Index | None


def is_lazy(values: Any) -> bool:
    """Say whether the values are held by Dask."""
    return hasattr(values, "__dask_graph__") and values.__dask_graph__() is not None


def row_name(index: Any, position: int) -> str:
    """Name a row for a message: by the user's index, or else by its position."""
    name = position if index is None else index[position]
    return repr(plain(name))


def row_index(data: Any) -> pd.Index | None:
    """Give the index along the first axis of a pandas or xarray object."""
    index = data.indexes.get(data.dims[0]) if isinstance(data, xr.DataArray) else data.index
    if index is None:
        return None
    return index.to_flat_index().rename("obs")


def as_coordinate(index: pd.Index | None, size: int) -> pd.Index:
    """Give the index for a result: numbers, times or text, which a netCDF file can hold."""
    if index is None:
        return pd.RangeIndex(size, name="obs")
    if not _holds_numbers_or_times(index):
        index = pd.Index(index.tolist(), name="obs", tupleize_cols=False)  # infers the type anew
    if _holds_numbers_or_times(index) or index.inferred_type == "string":
        return index
    return pd.Index([_as_text(entry) for entry in index], name="obs")


def _holds_numbers_or_times(index: pd.Index) -> bool:
    return isinstance(index.dtype, np.dtype) and index.dtype.kind != "O"


def _as_text(entry: Any) -> str:
    return ", ".join(map(str, entry)) if isinstance(entry, tuple) else str(entry)


def draw_dimensions(array: xr.DataArray | xr.Dataset) -> list[str]:
    """List the dimensions that run over posterior draws."""
    return [dim for dim in ("chain", "draw", "sample") if dim in array.dims]


def as_frame(data: Any) -> pd.DataFrame | None:
    """Give any table with named columns as a DataFrame, and None for what is no such table."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, xr.Dataset):
        return data.reset_coords(drop=True).to_pandas()
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    if hasattr(data, "to_pandas") and not isinstance(data, xr.DataArray):
        return pd.DataFrame(data.to_pandas())
    return None


def by_label_columns(data: Any, labels: Any) -> Any:
    """Give a table with a column for each label as a DataFrame, and anything else as it is.

    Only pandas has names of any type. Other tables' text may stand for labels that are numbers,
    and where it has nothing to do with the `labels`, as in "column_0", the columns go by position.
    """
    if isinstance(data, pd.DataFrame):
        return data
    frame = as_frame(data)
    if frame is None:
        return data
    if labels is None:
        return frame
    known = {loose(label) for label in labels}
    if not any(loose(name) in known for name in frame.columns):
        return frame.set_axis(range(frame.shape[1]), axis=1)
    return frame.rename(columns={str(label): label for label in labels})


def read_table(X: Any, one_feature: bool = False) -> Table:
    """Find the cells, names and index of X. `one_feature` lets a flat array stand for a column."""
    if sparse.issparse(X):
        raise TypeError("X is sparse, and dense data is required. Pass X.toarray().")
    if isinstance(X, xr.DataArray):
        return _from_data_array(X)
    if isinstance(X, pd.Series):
        return Table(X.to_frame(), _single_name(X), row_index(X))
    if _is_one_record(X):
        X = [X]
    frame = pd.DataFrame(X) if _are_records(X) or isinstance(X, dict) else as_frame(X)
    if frame is None:
        return Table(_as_matrix(X, one_feature), names=None, index=None)

    if isinstance(frame, pd.Series):  # from a Dataset with no dimension, which is one row
        frame = frame.to_frame().T
    is_numbered = frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    index = row_index(frame) if isinstance(X, pd.DataFrame | xr.Dataset) else None
    names = None if is_numbered else name_array(frame.columns)
    return Table(frame, names, index)


def _is_one_record(X: Any) -> bool:
    """Say whether X maps each column's name to a single value."""
    if not isinstance(X, Mapping) or len(X) == 0:
        return False
    return not any(pd.api.types.is_list_like(value) for value in X.values())


def _are_records(X: Any) -> bool:
    if not isinstance(X, list | tuple) or len(X) == 0:
        return False
    return all(isinstance(row, Mapping) for row in X)


def _single_name(column: pd.Series | xr.DataArray) -> Array | None:
    return None if column.name is None else name_array([column.name])


def _from_data_array(X: xr.DataArray) -> Table:
    if X.ndim == 1 and X.dims != ("feature",):
        return Table(X.data[:, None], _single_name(X), row_index(X))
    if X.ndim != 2:
        raise ValueError(f"X must have the dimensions (obs, feature), not {X.dims}.")
    if X.dims[0] == "feature" or X.dims[1] == "obs":
        X = X.T
    columns = X.indexes.get(X.dims[1])
    names = None if columns is None else name_array(columns)
    return Table(X.data, names, row_index(X))


def _as_matrix(X: Any, one_feature: bool) -> Any:
    """Give what has no names as a NumPy or Dask array of two dimensions."""
    if is_lazy(X) and (hasattr(X, "columns") or np.isnan(X.shape).any()):
        raise TypeError(
            "X must be a Dask array of known shape: use to_dask_array(lengths=True) on a Dask "
            "DataFrame, or compute_chunk_sizes() on an array."
        )
    array = X if is_lazy(X) else _as_array(X)
    if array.ndim == 1 and one_feature:
        array = array.reshape(array.size, 1)
    elif array.ndim == 1 and array.size == 0:
        array = array.reshape(0, 0)
    if array.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {array.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    return array


def _as_array(X: Any) -> Array:
    if X is None or isinstance(X, str | bytes) or hasattr(X, "__fspath__"):
        raise TypeError(f"X must be a table or an array, not {X!r}. Read a file with pandas first.")
    array = np.asarray(unmasked(X))
    if array.dtype.kind in "US":  # one text in a list makes NumPy turn every number into text
        return np.array(X, dtype=object)
    return array


def unmasked(array: Any) -> Any:
    """Put NaN in place of each masked cell."""
    if not np.ma.isMaskedArray(array):
        return array
    dtype = float if array.dtype.kind in "biuf" else object
    return np.ma.filled(array.astype(dtype), np.nan)


def length_and_index(X: Any) -> tuple[int, pd.Index | None]:
    """Give the length and index of any kind of table that another library's model may read."""
    if isinstance(X, xr.DataArray | xr.Dataset | dict | str) or X is None:
        table = read_table(X)
        return table.cells.shape[0], table.index
    index = row_index(X) if isinstance(X, pd.Series | pd.DataFrame) else None
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    return n_rows, index


def take_rows(X: Any, rows: Array) -> Any:
    """Take rows of the user's table, in its own kind, as another library's model expects."""
    from sklearn.utils import _safe_indexing  # public, in spite of its name

    if isinstance(X, xr.DataArray | xr.Dataset | dict):
        table = read_table(X)
        return pd.DataFrame(table.cells, columns=table.names).iloc[rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    return _safe_indexing(X, rows)
