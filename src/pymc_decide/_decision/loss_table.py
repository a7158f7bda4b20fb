"""Read costs, in every way of writing them down, into one checked table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.labels import read_column
from pymc_decide._data.names import (
    as_mapping,
    by_label,
    locate,
    name_array,
    plain,
    quote,
    require_distinct,
)
from pymc_decide._data.options import number
from pymc_decide._data.tables import as_frame, by_label_columns, draw_dimensions, row_index
from pymc_decide._types import Array, FloatArray


@dataclass(frozen=True)
class LossTable:
    """Finite costs with the names of their actions and labels, in the order that the user gave."""

    values: FloatArray  #: (obs or draw or 1, action, label)
    actions: Array
    labels: Array | None  #: None if no cost depends on the label
    varies_by: str | None = None  #: "obs" or "draw"
    index: pd.Index | None = None  #: of the cases, where the costs vary by "obs"

    def __post_init__(self) -> None:
        lacks_only_cases = self.varies_by == "obs" and 0 not in self.values.shape[1:]
        if self.values.size == 0 and not lacks_only_cases:
            raise ValueError("The loss is empty: give at least one action, with its costs.")
        require_distinct(self.actions, "The loss", "action")
        if self.labels is not None:
            require_distinct(self.labels, "The loss", "label")

        not_finite = np.argwhere(~np.isfinite(self.values))
        if len(not_finite):
            layer, row, column = not_finite[0]
            label = None if self.labels is None else self.labels[column]
            number(self.values[layer, row, column], _cell_name(self.actions[row], label))  # raises


def read_loss(costs: Any, actions: Any, labels: Any) -> LossTable:
    """Read the arguments of `Loss`."""
    frame = None if isinstance(costs, Mapping) else as_frame(costs)
    if frame is not None and "action" in frame.columns and _has_numbered_rows(frame):
        frame = frame.set_index("action").rename_axis(columns="label")
        costs = frame
    if frame is not None and actions is not None and _has_numbered_rows(frame):
        _require_actions_in_rows(frame, actions, labels)
        return _from_unnamed_rows(by_label_columns(costs, labels), actions, labels)

    if not isinstance(costs, Mapping | pd.DataFrame | xr.DataArray):
        return _from_array(costs, actions, labels)
    if actions is not None or labels is not None:
        raise ValueError("actions= and labels= name a plain array; these costs have their own.")
    if isinstance(costs, pd.DataFrame):
        return _from_frame(costs)
    if isinstance(costs, Mapping):
        return _from_mapping(costs)
    return _from_data_array(costs)


def _has_numbered_rows(frame: pd.DataFrame) -> bool:
    return isinstance(frame.index, pd.RangeIndex)


def _require_actions_in_rows(frame: pd.DataFrame, actions: Any, labels: Any) -> None:
    """Raise if the columns bear the names of the actions, and those are not the labels."""
    columns = set(frame.columns)
    if columns == set(actions) and labels is not None and columns != set(labels):
        raise ValueError("The columns of these costs are the actions. Give each action a row.")


def _from_unnamed_rows(frame: pd.DataFrame, actions: Any, labels: Any) -> LossTable:
    """Read a table whose rows have no names. Its columns are matched to the labels by theirs."""
    if labels is None:
        labels = frame.columns
    elif not isinstance(frame.columns, pd.RangeIndex):
        frame = frame.iloc[:, locate(labels, frame.columns, "The table of costs", "label")]
    return _from_array(frame.to_numpy(dtype=object, na_value=np.nan), actions, labels)


def _cell_name(action: Any, label: Any) -> str:
    """Name one cost, as the subject of a message. The label is None if it holds for them all."""
    if label is None:
        return f"The cost of {plain(action)!r}"
    return f"The cost of {plain(action)!r} for the label {plain(label)!r}"


def _from_mapping(costs: Mapping[Any, Any]) -> LossTable:
    """Read {action: {label: cost}} or {action: cost}, where any cost may be a vector by case."""
    labels = _labels_of_mapping(costs)
    cells: list[tuple[str, Any]] = []
    for action, cost in costs.items():
        cells += _cells_of_action(action, cost, labels)
    actions = name_array(costs)
    shape = (len(actions), 1 if labels is None else len(labels))

    vectors = [cost for _, cost in cells if _is_vector(cost)]
    if not vectors:
        values = np.reshape([number(cost, name) for name, cost in cells], (1, *shape))
        return LossTable(values, actions, labels)

    index = _shared_index(vectors)
    n_rows = len(vectors[0])
    columns = [_cost_of_each_case(cost, name, n_rows, index) for name, cost in cells]
    return LossTable(
        values=np.column_stack(columns).reshape(n_rows, *shape),
        actions=actions,
        labels=labels,
        varies_by="obs",
        index=index,
    )


def _labels_of_mapping(costs: Mapping[Any, Any]) -> Array | None:
    """Take the labels from the first action that names them.

    A dict is asked before a Series, since that may hold a cost for each case.
    """
    dicts_first = sorted(costs.values(), key=lambda cost: not isinstance(cost, Mapping))
    for cost in dicts_first:
        cost_by_label = as_mapping(cost)
        if cost_by_label is not None:
            return name_array(cost_by_label)
    return None


def _cells_of_action(action: Any, cost: Any, labels: Array | None) -> list[tuple[str, Any]]:
    """List an action's cost under each label, each with its name for messages."""
    cell_for_any_label = (_cell_name(action, None), cost)
    if labels is None:
        return [cell_for_any_label]
    cost_by_label = None if _is_series_by_case(cost, labels) else as_mapping(cost)
    if cost_by_label is None:
        return [cell_for_any_label] * len(labels)
    ordered_costs = by_label(cost_by_label, labels, f"The action {action!r}")
    names = [_cell_name(action, label) for label in labels]
    return list(zip(names, ordered_costs, strict=True))


def _is_series_by_case(cost: Any, labels: Array) -> bool:
    """Say whether an action's one entry is a Series with a cost for each case.

    It is by label if it is no longer than the labels, or if those are text and its index has them.
    """
    if not isinstance(cost, pd.Series) or len(cost) <= len(labels):
        return False
    has_every_label = cost.index.isin(labels).sum() == len(labels)
    return not (has_every_label and labels.dtype.kind in "OU")


def _is_vector(cost: Any) -> bool:
    return isinstance(cost, pd.Series | xr.DataArray | np.ndarray) and cost.ndim > 0


def _shared_index(vectors: list[Any]) -> pd.Index | None:
    """Give the index of the vectors of costs, and raise if they differ in it."""
    indexes = [row_index(vector) for vector in vectors if not isinstance(vector, np.ndarray)]
    if not indexes:
        return None
    first = indexes[0]
    if any(index is not None and not index.equals(first) for index in indexes):
        raise ValueError("The costs for each case differ in their index. Take all from one table.")
    return first


def _cost_of_each_case(cost: Any, name: str, n_rows: int, index: pd.Index | None) -> FloatArray:
    """Read one cell, which is a number or a vector, as (obs,)."""
    if not _is_vector(cost):
        return np.full(n_rows, number(cost, name))
    column = read_column(cost, name, n_rows, index)
    if column.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numbers, not {column.dtype} such as {column.iloc[0]!r}.")
    return column.to_numpy(float)


def _from_frame(frame: pd.DataFrame) -> LossTable:
    """Read a table with a row for each action, or with a column for each if its axes say so."""
    if frame.index.name == "label" or frame.columns.name == "action":
        frame = frame.T
    has_named_axes = frame.index.name == "action" and frame.columns.name == "label"
    if not has_named_axes and set(frame.columns) <= set(frame.index):
        raise ValueError(
            "The actions of this table are its labels, so a transposed table would pass unseen. "
            "Name its axes: table.rename_axis(index='action', columns='label')."
        )
    return _from_array(frame.to_numpy(dtype=object, na_value=np.nan), frame.index, frame.columns)


def _from_data_array(costs: xr.DataArray) -> LossTable:
    """Read (action, label), which may also vary by case, or by chain and draw."""
    if not {"action", "label"} <= set(costs.indexes):
        raise ValueError(
            "A DataArray of costs needs the dimensions 'action' and 'label', each with "
            f"coordinates; it has {quote(costs.dims)}."
        )
    layer_dims = [dim for dim in costs.dims if dim not in ("action", "label")]
    is_by_case = layer_dims == ["obs"]
    if not is_by_case and set(layer_dims) != set(draw_dimensions(costs)):
        raise ValueError(
            "Beside 'action' and 'label', costs may vary by 'obs', or by 'chain' and 'draw', "
            f"but not by {quote(layer_dims)}."
        )

    costs = costs.transpose(*layer_dims, "action", "label")
    n_layers = int(np.prod(costs.shape[:-2]))
    values = _as_floats(costs.values).reshape(n_layers, *costs.shape[-2:])
    actions = name_array(costs["action"].values)
    labels = name_array(costs["label"].values)
    if is_by_case:
        return LossTable(values, actions, labels, varies_by="obs", index=row_index(costs))
    return LossTable(values, actions, labels, varies_by="draw" if layer_dims else None)


def _from_array(costs: Any, actions: Any, labels: Any) -> LossTable:
    """Read a plain array (action, label), whose names are given beside it."""
    if actions is None or labels is None:
        raise ValueError(
            "A bare array of costs does not say which way round it is. Pass actions= to name its "
            "rows and labels= to name its columns."
        )
    values = _as_floats(costs)
    actions = name_array(actions)
    labels = name_array(labels)
    if values.shape != (len(actions), len(labels)):
        raise ValueError(
            f"The costs have the shape {values.shape}, but need a row for each of the actions "
            f"{quote(actions)} and a column for each of the labels {quote(labels)}."
        )
    return LossTable(values[None], actions, labels)


def _as_floats(costs: Any) -> FloatArray:
    try:
        return np.array(costs, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Costs must be a table of numbers: {error}") from error
