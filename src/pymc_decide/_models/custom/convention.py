"""Read a user's PyMC model: where the features enter, and where the probabilities come out.

A graph that ignores new rows, or mixes them, gives plausible wrong numbers. So each part of the
convention is checked, and its error shows the line to change.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import Add, Cast, Sub
from pytensor.tensor.elemwise import DimShuffle
from scipy.special import logsumexp, softmax

from pymc_decide._data.names import quote
from pymc_decide._data.rows import Schema
from pymc_decide._models.custom.draws import Draws, count_draws, join_chains, take_draws
from pymc_decide._models.custom.posterior import (
    CHECKED_DRAWS,
    TOLERANCE,
    depends_on_other_rows,
    require_complete,
)
from pymc_decide._models.custom.template import Template, Tensor
from pymc_decide._types import Array, FloatArray

_HOW_TO_SCALE = 'z = (pm.Data("X", X) - X.mean().values) / X.std().values'
_DATA_TOLERANCE = 1e-6  #: relative, between the values in a pm.Data and those in the table


def as_numbers(frame: pd.DataFrame) -> FloatArray:
    """Give the table as an array, with the codes of its categorical columns."""
    columns = []
    for _, column in frame.items():
        if column.dtype == "category":
            column = column.cat.codes
        columns.append(column.to_numpy(float))
    return np.column_stack(columns)


@dataclass(frozen=True)
class RowFunction:
    """The model's ``p`` or ``log_joint``, as a function of any rows and draws."""

    name: str  #: "p" or "log_joint"
    template: Template
    parameters: list[str]  #: the free variables that it depends on
    schema: Schema  #: with the columns that it uses
    columns: list[int | slice]  #: for each pm.Data: its place among those, or a slice of all
    n_labels: int
    index_ranges: dict[int, tuple[float, float]]  #: of each numeric column that is an index

    @classmethod
    def read(
        cls, model: pm.Model, schema: Schema, numbers: FloatArray, n_labels: int
    ) -> "RowFunction":
        """Cut the function out of a model that was built on `numbers`, the training rows."""
        name, output = _find_output(model, n_labels)
        upstream = set(ancestors([output], blockers=model.basic_RVs))
        if observed := [variable.name for variable in model.observed_RVs if variable in upstream]:
            raise ValueError(
                f"{name} depends on the observed {quote(observed)}, which new rows lack. Make it "
                "from the features and the parameters alone."
            )
        data_variables = [variable for variable in model.data_vars if variable in upstream]
        feature_of_data = _match_features(data_variables, name, schema, numbers)
        parameters = [variable for variable in model.free_RVs if variable in upstream]
        if not parameters:
            raise ValueError(f"{name} depends on no parameter, so there is nothing to learn.")

        if None not in feature_of_data.values():
            schema = schema.using(list(feature_of_data.values()))
        schema = replace(schema, new_levels=("error",) * len(schema.names))
        features = schema.features.tolist()
        columns: list[int | slice] = [
            slice(None) if feature is None else features.index(feature)
            for feature in feature_of_data.values()
        ]

        inputs = {parameter: parameter.type() for parameter in parameters}
        indexing = _indexing_variables(output)
        index_ranges: dict[int, tuple[float, float]] = {}
        for data, column in zip(feature_of_data, columns, strict=True):
            is_index = data in indexing
            if is_index:
                values = data.get_value().reshape(len(numbers), -1)
                index_ranges |= _ranges_of_whole_columns(values, column, schema)
            # Whole numbers in training may have fractions later, unless they are an index.
            is_measured = schema.numeric[column].all() and not is_index
            dtype = "float64" if is_measured else data.dtype
            inputs[data] = pt.tensor(dtype=dtype, shape=(None, *data.type.shape[1:]))

        return cls(
            name=name,
            template=Template.of([output], inputs, n_rows=len(numbers)),
            parameters=[parameter.name for parameter in parameters],
            schema=schema,
            columns=columns,
            n_labels=n_labels,
            index_ranges=index_ranges,
        )

    @property
    def is_generative(self) -> bool:
        return self.name == "log_joint"

    def __call__(self, rows: FloatArray, draws: Draws) -> FloatArray:
        """Give log p, or ``log_joint``, as (obs, label, draw)."""
        require_complete(rows, self.schema)
        if not self.schema.numeric.all():
            rows = as_numbers(self.schema.frame(rows, categoricals=True))
        self._require_valid_indices(rows)
        data = [rows[:, column] for column in self.columns]
        with np.errstate(all="ignore"):
            by_draw = self.template.over_draws(list(draws.values()), count_draws(draws), *data)
        return np.moveaxis(by_draw, 0, -1)

    def _require_valid_indices(self, rows: FloatArray) -> None:
        """Raise if an index is not whole or not in range, since compiled code checks no bounds."""
        for place, (least, most) in self.index_ranges.items():
            values = rows[:, place]
            if (values % 1).any() or values.min() < least or values.max() > most:
                raise ValueError(
                    f"The model uses the column {quote(self.schema.features[[place]])} as an "
                    f"index, from {least:g} to {most:g}, and it has other values here. Give it a "
                    "categorical type that declares every level."
                )

    def check(self, rows: FloatArray, draws: Draws, samples: xr.Dataset) -> None:
        """Try the function on the training rows, and raise if it breaks the convention.

        If the `samples` hold its values too, it must give those.
        """
        name = self.name
        logs = self(rows, take_draws(draws, slice(CHECKED_DRAWS)))
        if logs.shape[:2] != (len(rows), self.n_labels):
            raise ValueError(_wrong_shape(name, self.n_labels))
        if name == "p" and not np.allclose(logsumexp(logs, axis=1), 0, atol=TOLERANCE):
            raise ValueError(
                "p must hold probabilities, which sum to 1 over the labels. From log odds, write "
                'pm.Deterministic("p", pm.math.sigmoid(...)), or pm.math.softmax(..., axis=-1).'
            )
        if depends_on_other_rows(self, rows, draws):
            raise ValueError(
                f"A row's {name} depends on the other rows, so it would be wrong for new ones. "
                "Every column must enter through pm.Data, and no parameter may have a value for "
                "each row. Take the number of rows from that data's shape[0], and not from len(X). "
                f"Centre by constants of the training rows, as in: {_HOW_TO_SCALE}."
            )
        if name in samples and not self._agrees(logs, join_chains(samples, [name])[name]):
            raise ValueError(
                f"The {name} in idata is not what build(X, y) gives for its draws, so they are of "
                "another model, or of other rows."
            )

    def _agrees(self, logs: FloatArray, recorded: Array) -> bool:
        """Say whether `logs` (obs, label, draw) match the first of the `recorded` draws."""
        probability = np.moveaxis(recorded[: logs.shape[2]], 0, -1)
        if self.is_generative:
            probability = softmax(probability, axis=1)
        elif probability.ndim == 2 or probability.shape[1] == 1:
            of_last_label = probability.reshape(len(probability), -1)
            probability = np.stack([1 - of_last_label, of_last_label], axis=1)
        if probability.shape != logs.shape:
            return False
        return np.allclose(probability, softmax(logs, axis=1), rtol=0, atol=TOLERANCE)


def _find_output(model: pm.Model, n_labels: int) -> tuple[str, Tensor]:
    """Give the name of the model's output, and that output in logarithms (obs, label)."""
    deterministics = {variable.name: variable for variable in model.deterministics}
    name = "log_joint" if "log_joint" in deterministics else "p"
    if name not in deterministics:
        raise ValueError(
            "The model has no Deterministic named 'p' or 'log_joint'. Add the probability of the "
            'last label, as in: p = pm.Deterministic("p", pm.math.sigmoid(...)).'
        )
    variable = deterministics[name]
    output = pt.as_tensor(getattr(variable, "values", variable))

    has_one_column = output.ndim == 1 or output.type.shape[1:] == (1,)
    if name == "p" and n_labels == 2 and has_one_column:
        of_last_label = output if output.ndim == 1 else output[:, 0]
        return name, pt.stack([pt.log1p(-of_last_label), pt.log(of_last_label)], axis=1)
    if output.ndim != 2:
        raise ValueError(_wrong_shape(name, n_labels))
    if name == "p":
        output = pt.log(output)
    return name, output


def _wrong_shape(name: str, n_labels: int) -> str:
    """Give the message for an output that is not (obs, label)."""
    shortcut = ", or for two labels one value for each row" if name == "p" else ""
    return (
        f"{name} must have a row for each row of X and a column for each of the {n_labels} labels"
        f'{shortcut}, as in: pm.Deterministic("{name}", pt.stack([...], axis=1)).'
    )


def _match_features(
    data_variables: list[Tensor], output_name: str, schema: Schema, numbers: FloatArray
) -> dict[Tensor, Any]:
    """Map each pm.Data through which features enter to its column's name, or to None for all."""
    features = schema.features.tolist()
    place_of_name = {str(feature): place for place, feature in enumerate(features)}
    feature_of_data: dict[Tensor, Any] = {}
    for data in data_variables:
        is_whole_table = data.name == "X" and (data.ndim == 2 or "X" not in place_of_name)
        if is_whole_table:
            _require_unchanged_values(data, numbers, remedy=_HOW_TO_SCALE)
            feature_of_data[data] = None
        elif data.name in place_of_name:
            place = place_of_name[data.name]
            codes = "" if schema.numeric[place] else ".cat.codes"
            remedy = f'pm.Data("{data.name}", X["{data.name}"]{codes})'
            _require_unchanged_values(data, numbers[:, place], remedy)
            feature_of_data[data] = features[place]

    if not feature_of_data:
        first = next(iter(place_of_name))
        raise ValueError(
            f'{output_name} must be made from pm.Data("X", X), or from one pm.Data for each '
            f'column, named after it, as in pm.Data("{first}", X["{first}"]). Otherwise it ignores '
            "new rows."
        )
    return feature_of_data


def _require_unchanged_values(data: Tensor, expected: FloatArray, remedy: str) -> None:
    """Raise unless a pm.Data holds the table's values. `remedy` is the line to write instead."""
    values = data.get_value()
    has_the_shape = values.shape == expected.shape
    if not has_the_shape or not np.allclose(values, expected, rtol=_DATA_TOLERANCE, atol=0):
        raise ValueError(
            f'pm.Data("{data.name}") must hold the values as they are in X, or the codes of a '
            "categorical column, since new rows take their place. Transform it afterwards: "
            f"{remedy}."
        )


def _ranges_of_whole_columns(
    values: Array, column: int | slice, schema: Schema
) -> dict[int, tuple[float, float]]:
    """Give, by place, the range of each numeric feature that holds whole numbers alone.

    `values` are (obs, k), and `column` picks those k among the features.
    """
    places = np.atleast_1d(np.arange(len(schema.features))[column])
    ranges = {}
    for place, column_values in zip(places.tolist(), values.T, strict=True):
        if schema.numeric[place] and not (column_values % 1).any():
            ranges[place] = (column_values.min(), column_values.max())
    return ranges


def _indexing_variables(output: Tensor) -> set[Tensor]:
    """Find all that indexes an array: as it is, or cast, shifted or taken from a table."""
    waiting = [
        index for node in toposort([output]) if _is_lookup(node.op) for index in node.inputs[1:]
    ]
    indexing = set(waiting)
    while waiting:
        node = waiting.pop().owner
        if node is None:
            continue
        shifts_or_casts = isinstance(getattr(node.op, "scalar_op", None), Add | Cast | Sub)
        if shifts_or_casts or _is_lookup(node.op) or isinstance(node.op, DimShuffle):
            waiting += [operand for operand in node.inputs if operand not in indexing]
            indexing.update(node.inputs)
    return indexing


def _is_lookup(op: Any) -> bool:
    return "Subtensor" in type(op).__name__
