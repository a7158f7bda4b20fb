"""Read and check the probabilities or log densities that another library's model made.

They come in many shapes. Each is first turned into a DataArray with the dimensions "obs" and
"label", and then into `ForeignDraws`, which gives a scorer like any of our models'.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.columns import read_numbers
from pymc_decide._data.labels import read_vector, require_positive, sort_labels
from pymc_decide._data.names import counted, locate, quote, require_distinct
from pymc_decide._data.prevalence import Prevalence, log, read_prevalence, stated_prevalence
from pymc_decide._data.rows import Rows
from pymc_decide._data.tables import (
    as_frame,
    by_label_columns,
    draw_dimensions,
    row_index,
    row_name,
    unmasked,
)
from pymc_decide._prediction.draws import Scorer, WeightedDraws
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

_MOST_PROBABILITY = 1 + 1e-9  #: which allows for rounding
#: A row may always miss a sum of 1 by the first of these, and never by more than the second.
SUM_TOLERANCE = 1e-5
_MOST_SUM_TOLERANCE = 0.03
_ROUNDED_DECIMALS = range(2, 6)  #: to which probabilities may have been rounded
_DECIMAL_TOLERANCE = 1e-7  #: how far a float may be from the decimal number that it stands for


@dataclass(frozen=True)
class StoredDensities:
    """Looks up log densities that were computed already, for rows that are given by position."""

    values: FloatArray  #: (obs, label, draw)
    typicality = None

    @property
    def n_draws(self) -> int:
        return self.values.shape[2]

    @property
    def floats_per_row(self) -> int:
        return self.values.shape[1] * self.n_draws

    def log_density(
        self, positions: Array, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        if draws is None:
            return self.values[positions], np.zeros((len(positions), self.n_draws))
        all_labels = np.arange(self.values.shape[1])
        selected = self.values[np.ix_(positions, all_labels, draws)]
        return selected, np.zeros((len(positions), len(draws)))


@dataclass(frozen=True)
class ForeignDraws:
    """A private copy of what the user gave, with the labels sorted."""

    values: FloatArray  #: (obs, label, draw)
    labels: Array
    index: pd.Index | None

    @classmethod
    def read(cls, data: Any, labels: Any, name: str, positive: Any = None) -> "ForeignDraws":
        """Read the argument `name`. With `positive`, it is the probability of that label alone."""
        array = _as_data_array(data, labels, name, has_labels=positive is None)
        if positive is not None:
            array = _add_negative_label(array, labels, positive)
        sorted_labels, order = sort_labels(_label_names(array, labels, name), name)

        array = array.transpose("obs", "label", *draw_dimensions(array))
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold numbers, not {array.dtype}.")
        n_rows, n_labels = array.shape[:2]
        n_draws = int(np.prod(array.shape[2:]))
        if n_draws == 0:
            raise ValueError(f"{name} has no draws.")

        values = np.empty((n_rows, n_labels, n_draws))
        for place, source in enumerate(order):
            values[:, place] = array.values[:, source].reshape(n_rows, n_draws)
        return cls(values, sorted_labels, row_index(array))

    def as_log_probabilities(self) -> "ForeignDraws":
        """Check that these are probabilities, renormalise them, and take their logarithm."""
        p = self.values
        self._refuse(np.isnan(p), "p is NaN")
        self._refuse((p < 0) | (p > _MOST_PROBABILITY), "p lies outside [0, 1]")
        is_binary = ((p == 0) | (p == 1)).all()
        if is_binary and np.ptp(p, axis=2).any():
            raise ValueError(
                "Every draw of p is 0 or 1, so these look like posterior predictive outcomes. Pass "
                "the probabilities behind them, such as a pm.Deterministic in idata.posterior."
            )
        totals = p.sum(axis=1, keepdims=True)
        self._refuse(abs(totals - 1) > _sum_tolerance(p), "p does not sum to 1 over the labels")
        return ForeignDraws(log(p / totals), self.labels, self.index)

    def scorer(
        self, training_prevalence: Any, prevalence: Any
    ) -> tuple[Scorer, Rows, Prevalence | None]:
        """Split log joint densities into the prevalence that they hold, and the rest.

        The result is a scorer, the rows as it takes them, and `prevalence` as it was read.
        """
        self._refuse(np.isnan(self.values) | np.isposinf(self.values), "log_joint is NaN or +inf")
        stated = stated_prevalence(prevalence, self.labels)
        if training_prevalence is None and stated is not None:
            raise ValueError(
                "To change the prevalence, also pass training_prevalence=: the class "
                "probabilities that these draws already hold."
            )
        built_in = self._read_training_prevalence(training_prevalence)
        prior = built_in if stated is None else stated

        shares = built_in.mean if built_in.samples is None else built_in.samples.T
        log_shares = log(shares).reshape(len(self.labels), -1)  # (label, draw or 1)
        log_likelihood = self.values - log_shares
        is_impossible: Any = np.isneginf(log_likelihood[:, prior.mean > 0]).all(axis=(1, 2))
        self._refuse(is_impossible, "Every label has probability 0")

        rows = Rows.positions(len(log_likelihood), self.index)
        return WeightedDraws(StoredDensities(log_likelihood), prior), rows, stated

    def _read_training_prevalence(self, value: Any) -> Prevalence:
        """Read the class probabilities that the draws hold. If none are given, take equal ones."""
        name = "training_prevalence"
        if value is None:
            n_labels = len(self.labels)
            return Prevalence(np.full(n_labels, 1 / n_labels))

        if isinstance(value, xr.DataArray) and value.ndim > 1:
            draws = ForeignDraws.read(value.expand_dims("obs"), self.labels, name)
            if draws.values.shape[2] != self.values.shape[2]:
                raise ValueError(f"{name} must have the same chains and draws as the densities.")
            shares = np.exp(draws.as_log_probabilities().values[0].T)  # (draw, label)
            prevalence = Prevalence.from_samples(shares)
        else:
            shares = read_prevalence(value, self.labels, name).mean
            prevalence = Prevalence(shares)
        if (shares == 0).any():
            raise ValueError(f"{name} must be above 0 for every label.")
        return prevalence

    def _refuse(self, is_wrong: BoolArray, fault: str) -> None:
        """Raise if anything in `is_wrong` (obs, ...) is true, and name the first such row."""
        axes_within_row = tuple(range(1, is_wrong.ndim))
        rows = np.flatnonzero(is_wrong.any(axis=axes_within_row))
        if rows.size:
            first = row_name(self.index, rows[0])
            raise ValueError(f"{fault} in {counted(rows.size, 'row')}; the first is row {first}.")


def _sum_tolerance(p: FloatArray) -> float:
    """Say how far from 1 a row's sum may be, given the decimals to which all were rounded."""
    n_labels = p.shape[1]
    for decimals in _ROUNDED_DECIMALS:
        if abs(p - p.round(decimals)).max(initial=0) < _DECIMAL_TOLERANCE:
            worst_error = n_labels * 10.0**-decimals / 2 + _DECIMAL_TOLERANCE
            return float(np.clip(worst_error, SUM_TOLERANCE, _MOST_SUM_TOLERANCE))
    return SUM_TOLERANCE


def _as_data_array(data: Any, labels: Any, name: str, has_labels: bool) -> xr.DataArray:
    """Give the data the dimension "obs" and, if it `has_labels`, "label", beside those of draws."""
    if isinstance(data, xr.DataArray):
        return _with_our_dimensions(data, labels, name, has_labels)

    has_index = isinstance(data, pd.DataFrame | xr.Dataset)
    if has_labels:
        data = by_label_columns(data, labels)
    else:
        frame = as_frame(data)
        if frame is not None and frame.shape[1] == 1:
            only_column = frame.iloc[:, 0]
            data = only_column if has_index else only_column.to_numpy()

    if isinstance(data, pd.DataFrame):
        array = _from_frame(data, has_index)
    elif isinstance(data, pd.Series) or hasattr(data, "to_pandas"):
        array = _from_vector(data, name)
    else:
        return _from_plain_array(data, name, has_labels)
    return _with_our_dimensions(array, labels, name, has_labels)


def _from_frame(frame: pd.DataFrame, has_index: bool) -> xr.DataArray:
    """Read a table with a column for each label. Columns that are only numbered name none."""
    values = np.column_stack([read_numbers(column, key) for key, column in frame.items()])
    coords = {}
    if not frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        coords["label"] = frame.columns.rename("label")
    if has_index:
        coords["obs"] = row_index(frame)
    return xr.DataArray(values, coords, dims=["obs", "label"])


def _from_vector(vector: Any, name: str) -> xr.DataArray:
    column, index = read_vector(vector, name)
    coords = {} if index is None else {"obs": index}
    return xr.DataArray(read_numbers(pd.Series(column), name), coords, dims=["obs"])


def _from_plain_array(data: Any, name: str, has_labels: bool) -> xr.DataArray:
    """Name the axes of an array, which has both a chain and a draw axis in front, or neither."""
    values = np.asarray(unmasked(data))
    if not has_labels and values.shape[1:] == (1,):
        values = values[:, 0]
    dims = ["obs", "label"] if has_labels else ["obs"]
    if values.ndim == len(dims):
        return xr.DataArray(values, dims=dims)
    if values.ndim == len(dims) + 2:
        return xr.DataArray(values, dims=["chain", "draw", *dims])
    raise ValueError(
        f"{name} must have the shape ([chain, draw,] {', '.join(dims)}), not {values.shape}. "
        f"If it is (draw, {', '.join(dims)}), pass {name}[None]. {_advice_on_positive(has_labels)}"
    )


def _advice_on_positive(has_labels: bool) -> str:
    if has_labels:
        return "For the probability of one label alone, pass positive=."
    return "If it has a column for each label, name no positive label."


def _with_our_dimensions(
    array: xr.DataArray, labels: Any, name: str, has_labels: bool
) -> xr.DataArray:
    """Rename the dimension of the rows to "obs", and that of the labels to "label".

    PyMC and Bambi name their own dimensions, and number those that have no coordinates.
    """
    unclaimed = [dim for dim in array.dims if dim not in (*draw_dimensions(array), "label")]
    if has_labels and len(unclaimed) == 2 and "label" not in array.dims:
        holding_labels = [dim for dim in unclaimed if _holds_labels(array, dim, labels)]
        if len(holding_labels) == 1:
            candidates = holding_labels
        else:
            candidates = [dim for dim in unclaimed if "obs" not in str(dim)]
        if len(candidates) == 1:
            label_dim = candidates[0]
            if labels is not None and not holding_labels and _is_numbered(array, label_dim):
                array = array.drop_vars([label_dim])  # so that `labels` names them
            array = array.rename({label_dim: "label"})
            unclaimed.remove(label_dim)

    if len(unclaimed) != 1 or ("label" in array.dims) != has_labels:
        dims = "obs, label" if has_labels else "obs"
        raise ValueError(
            f"{name} must have the dimensions ([chain, draw,] {dims}), not {array.dims}. Rename "
            f"them. {_advice_on_positive(has_labels)}"
        )
    row_dim = unclaimed[0]
    if row_dim == "obs":
        return array
    if _is_numbered(array, row_dim):
        array = array.drop_vars([row_dim])  # row numbers are no index
    return array.rename({row_dim: "obs"})


def _holds_labels(array: xr.DataArray, dim: Hashable, labels: Any) -> bool:
    """Say whether the coordinates of a dimension are the labels, in any order."""
    return labels is not None and set(array.indexes.get(dim, ())) == set(labels)


def _is_numbered(array: xr.DataArray, dim: Hashable) -> bool:
    """Say whether the coordinates of a dimension count up from 0."""
    return dim in array.indexes and array.indexes[dim].equals(pd.RangeIndex(array.sizes[dim]))


def _add_negative_label(p: xr.DataArray, labels: Any, positive: Any) -> xr.DataArray:
    """Turn the positive label's probability into those of both, in the order of `labels`."""
    if labels is None or len(labels) != 2:
        raise ValueError("With positive=, pass labels= the two labels.")
    if require_positive(positive, np.array(labels, dtype=object)) == 0:
        return xr.concat([p, 1 - p], dim="label")
    return xr.concat([1 - p, p], dim="label")


def _label_names(array: xr.DataArray, labels: Any, name: str) -> Any:
    """Give the labels in the array's order: its coordinates if it has any, or else `labels`."""
    names: Any
    if "label" in array.indexes:
        names = array["label"].values
        if labels is not None:
            locate(labels, names, name, "label")  # raises if they differ
    elif labels is None:
        raise ValueError(f"{name} does not name its labels: pass labels=, in the order of {name}.")
    else:
        names = list(labels)
    if len(names) != array.sizes["label"] or len(names) < 2:
        raise ValueError(
            f"{name} has {counted(array.sizes['label'], 'column')} for the labels {quote(names)}. "
            "It needs one for each label, and at least two."
        )
    require_distinct(names, name, "label")
    return names
