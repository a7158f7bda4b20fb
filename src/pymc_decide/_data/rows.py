"""The one form that a table of features takes: floats with their missing values, and what they
mean."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd

from pymc_decide import _kernels
from pymc_decide._data.codes import plausible_range, require_no_codes
from pymc_decide._data.columns import (
    NO_COLUMNS,
    declared_levels,
    is_categorical,
    read_levels,
    read_numbers,
    read_verbatim,
    sort_levels,
    write_column,
    write_verbatim,
)
from pymc_decide._data.faults import ColumnFault, with_all_faults
from pymc_decide._data.names import (
    counted,
    in_declared_order,
    locate_columns,
    plain,
    quote,
    require_distinct,
)
from pymc_decide._data.tables import as_coordinate, is_lazy, read_table, row_name, unmasked
from pymc_decide._runtime import gather, slices
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, warn

Levels = tuple[Array | None, ...]  #: for each column; None for a numeric one
Result = TypeVar("Result")
_PASS_FLOATS = 2**21


@dataclass(frozen=True)
class Schema:
    """The columns that a model was given. Those that it uses are its features."""

    names: Array  #: 0, 1, ... where they had none
    named: bool
    used: BoolArray
    levels: Levels
    #: For each column, whether training had no value below 0. None where that is not known.
    nonnegative: BoolArray | None = None
    #: (2, column): beyond these, a number such as -999 is a code. NaN where they are not known.
    bounds: FloatArray | None = None
    #: Of a DataFrame's columns, for a model that takes the table as it was. They are not saved.
    dtypes: tuple[Any, ...] | None = None
    #: For each column, what a level that training never had gives. By default "warning".
    new_levels: tuple[str, ...] | None = None
    #: For each column, its levels in the order of its categorical type; empty if it had none.
    declared: tuple[tuple[Any, ...], ...] | None = None
    #: Its levels are the cells as they came, for another library's model that reads them itself.
    verbatim: bool = False

    @classmethod
    def of(cls, names: Array, levels: Levels | None = None) -> "Schema":
        """All in use, and numeric unless they have `levels`."""
        named = names.tolist() != list(range(len(names)))
        return cls(names, named, np.ones(len(names), bool), levels or (None,) * len(names))

    @cached_property
    def features(self) -> Array:
        return self.names[self.used]

    @cached_property
    def feature_levels(self) -> Levels:
        return tuple(one for one, used in zip(self.levels, self.used, strict=True) if used)

    @cached_property
    def numeric(self) -> BoolArray:
        """For each feature."""
        return np.array([levels is None for levels in self.feature_levels], dtype=bool)

    def declares_an_order(self, feature: int) -> bool:
        column = np.flatnonzero(self.used)[feature]
        return self.declared is not None and bool(self.declared[column])

    def level_order(self, feature: int) -> IntArray:
        """Give the codes of a categorical feature, in the order in which to show its levels.

        That is the order of its categorical type, and otherwise sorted. The first is the level that
        the others are set against.
        """
        column = np.flatnonzero(self.used)[feature]
        levels = self.levels[column]
        assert levels is not None
        return in_declared_order(levels, () if self.declared is None else self.declared[column])

    @property
    def lowest(self) -> FloatArray:
        """For each feature, the least value that it is taken to be able to have."""
        if self.nonnegative is None:
            return np.full(len(self.features), -np.inf)
        return np.where(self.nonnegative[self.used], 0, -np.inf)

    def unknown(self, values: FloatArray) -> BoolArray:
        """(row, feature): which cells are missing, or hold a level that training never had."""
        return np.where(self.numeric, np.isnan(values), ~(values >= 0))

    def numeric_part(self) -> "Schema":
        """As if there were no categorical columns."""
        kept = np.array([levels is None for levels in self.levels], dtype=bool)
        return Schema(self.names[kept], self.named, self.used[kept], (None,) * int(kept.sum()))

    def find(self, given: Array | None, width: int, owner: str, model: str) -> IntArray:
        """Where the features stand among `width` given columns: by name, if both have names."""
        if given is not None and (self.named or set(given) == set(self.names)):
            return locate_columns(self.features, given, owner, self.names)
        if width != len(self.names):
            raise ValueError(
                f"{owner} has {width} features, but {model} is expecting {len(self.names)} "
                "features as input."
            )
        return np.flatnonzero(self.used)

    def encode(self, cells: Any, index: Any, *, own_levels: bool = False) -> "Rows":
        """A frame or matrix of the features, in order. `index` names its rows in errors."""
        cells, levels = unmasked(cells), list(self.levels)
        if self.numeric.all() and _is_numeric(cells):
            values = _as_floats(cells)
        else:
            frame, values = pd.DataFrame(cells), np.empty(cells.shape)
            for j, at in enumerate(np.flatnonzero(self.used)):
                column, name = frame.iloc[:, j], plain(self.names[at])
                if levels[at] is None:
                    values[:, j] = read_numbers(column, name)
                elif self.verbatim and own_levels:
                    values[:, j], levels[at] = read_verbatim(column)
                else:
                    known = None if own_levels else levels[at]
                    new = "warning" if self.new_levels is None else self.new_levels[at]
                    values[:, j], levels[at] = read_levels(column, name, known, new)
        least, most, holed = extremes(values)
        if np.isneginf(least).any() or np.isposinf(most).any():
            _refuse_infinity(values, self.features, index)
        schema = self
        if own_levels:
            schema = replace(self, levels=tuple(levels))._with_ranges(values, least, most)
        else:
            self.require_no_codes(values, index, (least, most))
        return Rows(values, schema, index, not holed, (values, np.array([least, most])))

    def frame(self, values: FloatArray, *, categoricals: bool = False) -> pd.DataFrame:
        """The way back from `encode`. With `categoricals`, all levels have a categorical type."""
        columns = {}
        for column, at in zip(values.T, np.flatnonzero(self.used), strict=True):
            dtype = None if self.dtypes is None else self.dtypes[at]
            name, levels = plain(self.names[at]), self.levels[at]
            if self.verbatim and levels is not None:
                columns[name] = write_verbatim(column, levels, dtype)
            else:
                columns[name] = write_column(column, levels, dtype, categoricals)
        return pd.DataFrame(columns)

    def table(self, values: FloatArray) -> Any:
        """As the user's own table was: an array, if that had no names."""
        frame = self.frame(values)
        return frame if self.named or self.dtypes is not None else frame.to_numpy()

    def keeping(self, kept: BoolArray) -> "Schema":
        """Give the schema that uses only some of these features."""
        used = self.used.copy()
        used[self.used] = kept
        return replace(self, used=used)

    def using(self, names: Any) -> "Schema":
        return replace(self, used=np.array([name in names for name in self.names.tolist()]))

    def require_no_codes(self, values: FloatArray, index: Any, ends: Any = None) -> None:
        """In rows that are new to a model. `ends` are their extremes, where those are at hand."""
        if self.bounds is not None:
            ends = np.array(ends or extremes(values)[:2])
            require_no_codes(values, ends, self.bounds[:, self.used], self.features, index)

    def _with_ranges(self, values: FloatArray, least: FloatArray, most: FloatArray) -> "Schema":
        width, plausible = len(self.names), plausible_range(values, least, most)
        nonnegative, bounds = np.zeros(width, bool), np.full((2, width), np.nan)
        nonnegative[self.used] = least >= 0
        bounds[:, self.used] = np.where(self.numeric, plausible, bounds[:, self.used])
        return replace(self, nonnegative=nonnegative, bounds=bounds)


@dataclass(frozen=True)
class Rows:
    """`values` may be a view of the user's data, so it is never written to."""

    values: Any  #: (obs, feature) floats; or a Dask array, whose chunks are yet to be encoded
    schema: Schema
    index: Any = None
    complete: bool = False  #: known to hold no NaN
    _read: tuple[Any, FloatArray] | None = None  #: the values as they were read, with their ends

    @classmethod
    def positions(cls, size: int, index: pd.Index | None) -> "Rows":
        """For a scorer that holds its rows or its answers itself, and takes their places (obs,)."""
        return cls(np.arange(size), Schema.of(np.arange(0)), index, True)

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def ends(self) -> FloatArray:
        """(2, feature): each one's least and greatest value."""
        if self._read is not None and self._read[0] is self.values:
            return self._read[1]
        return np.array(extremes(self.values)[:2])

    @property
    def lazy(self) -> bool:
        return is_lazy(self.values)

    @cached_property
    def obs(self) -> pd.Index:
        return as_coordinate(self.index, len(self))

    def decoded(self) -> Array:
        """The cells with levels in place of their codes."""
        cells = self.values.astype(float if self.schema.numeric.all() else object)
        for j, levels in enumerate(self.schema.feature_levels):
            if levels is not None:
                seen = self.values[:, j] >= 0
                cells[~seen, j] = np.nan
                cells[seen, j] = levels.astype(object)[self.values[seen, j].astype(int)]
        return cells

    def take(self, positions: IntArray) -> "Rows":
        index = None if self.index is None else self.index[positions]
        return Rows(self.values[positions], self.schema, index, self.complete)

    def copy(self) -> "Rows":
        """So that later changes to the user's table do not reach these rows."""
        if self.lazy:
            return self
        return replace(self, values=np.array(self.values, order="C"), _read=None)

    def in_memory(self) -> "Rows":
        return self.schema.encode(self.values.compute(), self.index) if self.lazy else self

    def with_declared_levels(self) -> "Rows":
        """With those levels of a categorical type too that no row has."""
        schema = self.schema
        levels = tuple(
            sort_levels([*known, *declared_levels(dtype)]) if known is not None else None
            for known, dtype in zip(schema.levels, schema.dtypes or (), strict=False)
        )
        if not any(one is not None for one in levels):
            return self
        rows = replace(schema, levels=levels, bounds=None).encode(self.decoded(), self.index)
        return replace(rows, schema=replace(schema, levels=levels))

    def used_by(self, schema: Schema) -> "Rows":
        """For a model that was fitted to rows of this table, and may use fewer of its columns."""
        kept = schema.used[self.schema.used]
        return replace(
            self, values=self.values if kept.all() else self.values[:, kept], schema=schema
        )


def in_passes(work: Callable[[FloatArray], Result], values: FloatArray) -> list[Result]:
    """Of each part of the rows. A large table has several, which threads share."""
    parts = slices(len(values), values.shape[1], _PASS_FLOATS)
    if len(parts) == 1:
        return [work(values)]
    return gather(lambda part: work(values[part]), parts, "Reading rows")


def extremes(values: FloatArray) -> tuple[FloatArray, FloatArray, bool]:
    """Each column's least and greatest value, and whether any cell is NaN."""
    least, most, holed = zip(*in_passes(_kernels.tables.extremes, values), strict=True)
    return reduce(np.minimum, least), reduce(np.maximum, most), any(holed)


def read_rows(X: Any, categorical: Any = None, *, verbatim: bool = False) -> Rows:
    """All of a training table. Text columns are categorical, and so are those named.

    With `verbatim`, every column that holds no numbers is kept as it is, and nothing is judged.
    """
    if isinstance(X, Rows):
        return X
    table = read_table(X)
    cells, width = table.cells, table.cells.shape[1]
    _require_columns(cells)
    names = np.arange(width) if table.names is None else table.names
    require_distinct(names, "X", "column")
    chosen = _named_columns(categorical, names)
    if not is_lazy(cells) and not _is_numeric(cells):
        frame = pd.DataFrame(cells)
        for j in np.flatnonzero(~chosen):
            column = frame.iloc[:, j]
            if verbatim:
                chosen[j] = column.infer_objects().dtype.kind not in "biuf"
            else:
                chosen[j] = is_categorical(column, plain(names[j]))
    levels = tuple(np.empty(0) if one else None for one in chosen)
    dtypes = tuple(cells.dtypes) if isinstance(cells, pd.DataFrame) else None
    schema = Schema(
        names=names,
        named=table.names is not None,
        used=np.ones(width, bool),
        levels=levels,
        dtypes=dtypes,
        verbatim=verbatim,
        declared=dtypes and tuple(tuple(declared_levels(dtype)) for dtype in dtypes),
    )
    return _rows_of(cells, schema, table.index, own_levels=True)


def read_rows_for(
    X: Any, schema: Schema, model: str = "the model", *, own_levels: bool = False
) -> Rows:
    """The features that a model uses, in its order, and by its levels unless `own_levels`."""
    read = partial(_read_features, schema=schema, model=model, own_levels=own_levels)
    return with_all_faults(read, X)


def _read_features(X: Any, schema: Schema, model: str, own_levels: bool) -> Rows:
    if isinstance(X, pd.Series) and schema.named and set(schema.features) <= set(X.index):
        X = X.to_frame().T  # one row, as from iloc
    table = read_table(X, one_feature=len(schema.names) == 1)
    cells, width = table.cells, table.cells.shape[1]
    if cells.shape == (0, 0):
        return Rows(np.empty((0, len(schema.features))), schema, table.index, True)
    _require_columns(cells)
    place = schema.find(table.names, width, "X", model)
    if schema.named and table.names is None and width > 1:
        order = quote(schema.names)
        warn(f"X has no column names, so they are taken to be, in order, {order}.", DataWarning)
    if not np.array_equal(place, np.arange(width)):
        cells = cells.iloc[:, place] if isinstance(cells, pd.DataFrame) else cells[:, place]
    return _rows_of(cells, schema, table.index, own_levels)


def outline_of(X: Any) -> Rows | None:
    """Give a table's numbers, and codes for all else, with no check; or None if it is no table."""
    if isinstance(X, Rows):
        return X
    try:
        table = read_table(X)
    except (TypeError, ValueError):
        return None
    frame = pd.DataFrame(np.asarray(table.cells) if is_lazy(table.cells) else table.cells)
    values, levels = np.empty(frame.shape), []
    for j, (_, column) in enumerate(frame.infer_objects().items()):
        if column.dtype.kind in "biuf":
            values[:, j], known = column.to_numpy(float, na_value=np.nan), None
        else:
            values[:, j], known = pd.factorize(column.astype(str).where(column.notna()))
        levels.append(known)
    names = np.arange(frame.shape[1]) if table.names is None else table.names
    return Rows(values, Schema.of(names, tuple(levels)))


def _rows_of(cells: Any, schema: Schema, index: pd.Index | None, own_levels: bool) -> Rows:
    if is_lazy(cells):
        return Rows(cells.rechunk({1: -1}), schema, index)
    return schema.encode(cells, index, own_levels=own_levels)


def _require_columns(cells: Any) -> None:
    if cells.shape[1] == 0:
        raise ValueError(
            f"X has no columns: 0 feature(s) (shape={cells.shape}) while a minimum of 1 is "
            f"required. {NO_COLUMNS}"
        )


def _named_columns(categorical: Any, names: Array) -> BoolArray:
    chosen = np.zeros(len(names), dtype=bool)
    if categorical is None:
        return chosen
    given = [categorical] if np.isscalar(categorical) else list(categorical)
    if any(isinstance(plain(name), bool) for name in given):
        raise TypeError("categorical= takes the names of columns, not True or False.")
    if unknown := [name for name in given if name not in names.tolist()]:
        raise ValueError(
            f"categorical= names the column {quote(unknown)}, which X lacks. Its columns are "
            f"{quote(names)}."
        )
    chosen[[names.tolist().index(name) for name in given]] = True
    return chosen


def _is_numeric(cells: Any) -> bool:
    dtypes = cells.dtypes if isinstance(cells, pd.DataFrame) else [cells.dtype]
    return all(dtype.kind in "biuf" for dtype in dtypes)


def _as_floats(cells: Any) -> FloatArray:
    if isinstance(cells, pd.DataFrame):
        return cells.to_numpy(dtype=float, na_value=np.nan)
    return np.asarray(cells, dtype=float)


def _refuse_infinity(values: FloatArray, names: Array, index: Any) -> NoReturn:
    rows, columns = np.nonzero(np.isinf(values))
    name = plain(names[columns[0]])
    raise ColumnFault(
        f"X has {counted((columns == columns[0]).sum(), 'infinite value')} (inf); the first is in "
        f"row {row_name(index, rows[0])}, column {name!r}. Correct them, or set them to NaN if "
        "they are unknown.",
        name,
    )
