"""Every way of writing down a loss, read into one table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.arguments import number
from pymc_decide._data.names import (
    as_mapping,
    by_label,
    locate,
    name_array,
    plain,
    quote,
    require_distinct,
)
from pymc_decide._data.tables import as_frame, by_label_columns, draw_dimensions, row_index
from pymc_decide._types import Array, FloatArray


@dataclass(frozen=True)
class LossTable:
    values: FloatArray  #: (obs or draw or 1, action, label)
    actions: Array
    labels: Array | None  #: None if no cost depends on the label
    varies_by: str | None = None  #: "obs" or "draw"
    index: pd.Index | None = None

    def __post_init__(self) -> None:
        if self.values.size == 0 and (self.varies_by != "obs" or 0 in self.values.shape[1:]):
            raise ValueError("The loss is empty: give at least one action, with its costs.")
        require_distinct(self.actions, "The loss", "action")
        require_distinct([] if self.labels is None else self.labels, "The loss", "label")
        for layer, a, k in np.argwhere(~np.isfinite(self.values))[:1]:
            label = None if self.labels is None else self.labels[k]
            number(self.values[layer, a, k], _cell(self.actions[a], label))


def read_loss(costs: Any, actions: Any, labels: Any) -> LossTable:
    frame = None if isinstance(costs, Mapping) else as_frame(costs)
    if frame is not None and "action" in frame.columns and isinstance(frame.index, pd.RangeIndex):
        frame = costs = frame.set_index("action").rename_axis(columns="label")
    if frame is not None and actions is not None and isinstance(frame.index, pd.RangeIndex):
        if set(frame.columns) == set(actions) != set(frame.columns if labels is None else labels):
            raise ValueError("The columns of these costs are the actions. Give each action a row.")
        return _from_columns(by_label_columns(costs, labels), actions, labels)
    if not isinstance(costs, Mapping | pd.DataFrame | xr.DataArray):
        return _from_array(costs, actions, labels)
    if actions is not None or labels is not None:
        raise ValueError("actions= and labels= name a plain array; these costs have their own.")
    if isinstance(costs, pd.DataFrame):
        return _from_frame(costs)
    return _from_mapping(costs) if isinstance(costs, Mapping) else _from_labelled(costs)


def _from_columns(frame: pd.DataFrame, actions: Any, labels: Any) -> LossTable:
    """A table whose rows have no names. Its columns are matched to the labels by theirs."""
    if labels is not None and not isinstance(frame.columns, pd.RangeIndex):
        frame = frame.iloc[:, locate(labels, frame.columns, "The table of costs", "label")]
    values = frame.to_numpy(dtype=object, na_value=np.nan)
    return _from_array(values, actions, frame.columns if labels is None else labels)


def _cell(action: Any, label: Any) -> str:
    truth = "" if label is None else f" for the label {plain(label)!r}"
    return f"The cost of {plain(action)!r}{truth}"


def _from_mapping(costs: Mapping[Any, Any]) -> LossTable:
    rows = {action: as_mapping(cost) for action, cost in costs.items()}
    first = next((row for row in rows.values() if row is not None), None)
    labels = None if first is None else name_array(first)
    values = np.empty((1, len(rows), 1 if labels is None else len(labels)))
    for a, (action, row) in enumerate(rows.items()):
        if row is None or labels is None:
            values[0, a] = number(costs[action], _cell(action, None))
        else:
            cells = zip(by_label(row, labels, f"The action {action!r}"), labels, strict=True)
            values[0, a] = [number(cost, _cell(action, label)) for cost, label in cells]
    return LossTable(values, name_array(rows), labels)


def _from_frame(frame: pd.DataFrame) -> LossTable:
    if frame.index.name == "label" or frame.columns.name == "action":
        frame = frame.T
    named = (frame.index.name, frame.columns.name) == ("action", "label")
    if not named and set(frame.columns) <= set(frame.index):
        raise ValueError(
            "The actions of this table are its labels, so a transposed table would pass unseen. "
            "Name its axes: table.rename_axis(index='action', columns='label')."
        )
    return _from_array(frame.to_numpy(dtype=object, na_value=np.nan), frame.index, frame.columns)


def _from_labelled(costs: xr.DataArray) -> LossTable:
    layers = [dim for dim in costs.dims if dim not in ("action", "label")]
    if not {"action", "label"} <= set(costs.indexes):
        raise ValueError(
            "A DataArray of costs needs the dimensions 'action' and 'label', each with "
            f"coordinates; it has {quote(costs.dims)}."
        )
    if layers != ["obs"] and set(layers) != set(draw_dimensions(costs)):
        raise ValueError(
            "Beside 'action' and 'label', costs may vary by 'obs', or by 'chain' and 'draw', "
            f"but not by {quote(layers)}."
        )
    costs = costs.transpose(*layers, "action", "label")
    values = _floats(costs.values).reshape(int(np.prod(costs.shape[:-2])), *costs.shape[-2:])
    names = name_array(costs["action"].values), name_array(costs["label"].values)
    if layers == ["obs"]:
        return LossTable(values, *names, "obs", row_index(costs))
    return LossTable(values, *names, "draw" if layers else None)


def _from_array(costs: Any, actions: Any, labels: Any) -> LossTable:
    if actions is None or labels is None:
        raise ValueError(
            "A bare array of costs does not say which way round it is. Pass actions= to name its "
            "rows and labels= to name its columns."
        )
    values, actions, labels = _floats(costs), name_array(actions), name_array(labels)
    if values.shape != (len(actions), len(labels)):
        raise ValueError(
            f"The costs have the shape {values.shape}, but need a row for each of the actions "
            f"{quote(actions)} and a column for each of the labels {quote(labels)}."
        )
    return LossTable(values[None], actions, labels)


def _floats(costs: Any) -> FloatArray:
    try:
        return np.array(costs, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Costs must be a table of numbers: {error}") from error
