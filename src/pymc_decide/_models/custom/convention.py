"""Read a user's PyMC model: where the features enter, and where the probabilities come out.

A graph that ignores new rows, or mixes them, gives plausible wrong numbers. So each part of the
convention is checked, and its error shows the line to change.
"""

import re
from collections.abc import Callable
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
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Schema
from pymc_decide._data.training import Training
from pymc_decide._fitting.inference_data import inference_data, with_statistics
from pymc_decide._fitting.run import Run
from pymc_decide._models.custom import graphs
from pymc_decide._models.custom.graphs import Template, Tensor
from pymc_decide._models.custom.sampled import (
    CHECKED_DRAWS,
    TOLERANCE,
    CustomFit,
    CustomPosterior,
    Draws,
    as_the_model_has_it,
    depends_on_other_rows,
    diagnose,
    observed_data,
    read_idata,
    require_complete,
    stacked,
    take,
)
from pymc_decide._types import Array, FloatArray

_MOST_RECORDED = 2**26  #: rows times labels times draws, up to which `idata_` has Deterministics
_SCALE = 'z = (pm.Data("X", X) - X.mean().values) / X.std().values'
_NO_CLASS_PROB = (
    "The model does not show the class probabilities inside log_joint. Name them: "
    'pm.Deterministic("class_prob", ...), with one for each label.'
)


def fit_graph(build: Callable[..., Any], training: Training, run: Run, idata: Any) -> CustomFit:
    frame = training.rows.schema.frame(training.rows.values, categoricals=True)
    model, n_rows = _built(build, frame, training), len(frame)
    function = RowFunction.read(
        model, training.rows.schema, _as_numbers(frame), len(training.labels)
    )
    training = as_the_model_has_it(training, function.schema)
    rows, free = training.rows.values, [one.name for one in model.free_RVs]
    require_complete(rows, function.schema)
    if given := idata is not None:
        posterior, stats = read_idata(idata, model, function.parameters)
        _require_shapes(model, posterior, function.parameters)
    else:
        graphs.weigh_rows(model, training.mass, generative=function.name == "log_joint")
        posterior, stats = graphs.sample(model, model.free_RVs, run, n_rows)
    if not given and not run.effort.is_refit:
        if model.deterministics and n_rows * function.n_labels * run.size <= _MOST_RECORDED:
            derived = pm.compute_deterministics(posterior, model=model, progressbar=False)
            posterior = posterior.merge(derived, compat="override")
        groups = with_statistics(posterior, stats) | {"observed_data": observed_data(model)}
        idata = inference_data(groups)
    draws = stacked(posterior, function.parameters)
    function.check(rows, draws, posterior)
    found = CustomPosterior.of(training, draws, function, run.seed)
    if function.name == "p":
        found = found.with_mean_as_prevalence(training)
    elif (shares := _class_probabilities(model, function, rows, draws)) is not None:
        found = replace(found, prevalence=Prevalence.from_samples(shares))
    else:
        found = replace(found, fault=_NO_CLASS_PROB)
    checks = diagnose(posterior, [name for name in free if name in posterior], stats)
    return CustomFit.of(
        found, training, "a model written in PyMC", None if given else run, checks, idata
    )


def _built(build: Any, frame: pd.DataFrame, training: Training) -> pm.Model:
    if isinstance(build, pm.Model) or not callable(build):
        raise TypeError(
            "build must be a function, since every fold needs a model of its own rows: "
            "def build(X, y): with pm.Model() as model: ...; return model."
        )
    try:
        model = build(frame.copy(), training.codes.copy())
    except NotImplementedError:  # as pm.Data refuses NaN
        require_complete(training.rows.values, training.rows.schema)
        raise
    except (TypeError, ValueError) as error:
        levels = frame.select_dtypes("category").columns
        if len(levels) and re.search(r"dtype.*object|string to float", str(error)):
            raise TypeError(
                f"{error}. A categorical column enters by its codes, as in: "
                f'pm.Data("{levels[0]}", X["{levels[0]}"].cat.codes).'
            ) from error
        raise
    if not isinstance(model, pm.Model):
        raise TypeError(f"build returned {model!r:.60}. End it with: return model.")
    _require_the_labels_order(model, training)
    return model


def _require_the_labels_order(model: pm.Model, training: Training) -> None:
    """Ordered cut points on the codes of sorted labels would rank those by the alphabet."""
    ranks, ordered = training.target.ranks, pm.distributions.transforms.Ordered
    if ranks is None or (np.diff(ranks) > 0).all() or (np.diff(ranks) < 0).all():
        return
    as_given = any(np.array_equal(one, training.codes) for one in observed_data(model).values())
    if as_given and any(isinstance(one, ordered) for one in model.rvs_to_transforms.values()):
        raise ValueError(
            f"y holds each label's place among the sorted {quote(training.labels)}, which is not "
            f"their order. Write rank = np.array({ranks.tolist()}), observe rank[y], and give "
            "p[:, rank] as p. Or number the labels in their order."
        )


def _as_numbers(frame: pd.DataFrame) -> FloatArray:
    """With the codes of the categorical columns."""
    columns = (one.cat.codes if one.dtype == "category" else one for _, one in frame.items())
    return np.column_stack([one.to_numpy(float) for one in columns])


def _require_shapes(model: pm.Model, posterior: xr.Dataset, names: list[str]) -> None:
    for name in names:
        wanted, found = (
            tuple(model[name].shape.eval(mode="FAST_COMPILE").tolist()),
            posterior[name].shape[2:],
        )
        if wanted != found:
            raise ValueError(f"In idata {name!r} has the shape {found}, and in the model {wanted}.")


@dataclass(frozen=True)
class RowFunction:
    """The model's ``p`` or ``log_joint``, for any rows."""

    name: str
    template: Template
    parameters: list[str]
    schema: Schema  #: with the columns that it uses
    columns: list[Any]  #: for each pm.Data: its place among those, or a slice of all
    n_labels: int
    indices: dict[int, tuple[float, float]]  #: the range of each numeric column that is an index

    @classmethod
    def read(
        cls, model: pm.Model, schema: Schema, numbers: FloatArray, n_labels: int
    ) -> "RowFunction":
        name, output = _output(model, n_labels)
        reached = set(ancestors([output], blockers=model.basic_RVs))
        if used := [one.name for one in model.observed_RVs if one in reached]:
            raise ValueError(
                f"{name} depends on the observed {quote(used)}, which new rows lack. Make it from "
                "the features and the parameters alone."
            )
        data = _features(model, name, reached, schema, numbers)
        if not (parameters := [one for one in model.free_RVs if one in reached]):
            raise ValueError(f"{name} depends on no parameter, so there is nothing to learn.")
        if None not in data.values():
            schema = schema.using(list(data.values()))
        schema = replace(schema, new_levels=("error",) * len(schema.names))
        names = schema.features.tolist()
        columns = [
            slice(None) if column is None else names.index(column) for column in data.values()
        ]
        inputs, indexing, indices = {one: one.type() for one in parameters}, _indices(output), {}
        for one, column in zip(data, columns, strict=True):
            places, values = (
                np.atleast_1d(np.arange(len(names))[column]),
                one.get_value().reshape(len(numbers), -1),
            )
            for j, own in zip(places.tolist(), values.T, strict=True):
                if one in indexing and schema.numeric[j] and not (own % 1).any():
                    indices[j] = own.min(), own.max()
            # Whole numbers in training may have fractions later, unless they are an index.
            measured = schema.numeric[column].all() and one not in indexing
            dtype = "float64" if measured else one.dtype
            inputs[one] = pt.tensor(dtype=dtype, shape=(None, *one.type.shape[1:]))
        template = Template.of([output], inputs, len(numbers))
        return cls(
            name, template, [one.name for one in parameters], schema, columns, n_labels, indices
        )

    def __call__(self, rows: FloatArray, draws: Draws) -> FloatArray:
        require_complete(rows, self.schema)
        if not self.schema.numeric.all():
            rows = _as_numbers(self.schema.frame(rows, categoricals=True))
        for j, (least, most) in self.indices.items():  # compiled code checks no bounds
            if (rows[:, j] % 1).any() or rows[:, j].min() < least or rows[:, j].max() > most:
                raise ValueError(
                    f"The model uses the column {quote(self.schema.features[[j]])} as an index, "
                    f"from {least:g} to {most:g}, and it has other values here. Give it a "
                    "categorical type that declares every level."
                )
        data, own = [rows[:, column] for column in self.columns], list(draws.values())
        with np.errstate(all="ignore"):
            return np.moveaxis(self.template.over_draws(own, len(own[0]), *data), 0, -1)

    def check(self, rows: FloatArray, draws: Draws, posterior: xr.Dataset) -> None:
        logs, name = self(rows, take(draws, slice(CHECKED_DRAWS))), self.name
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
                f"Centre by constants of the training rows, as in: {_SCALE}."
            )
        if name in posterior and not _agree(logs, stacked(posterior, [name])[name], name):
            raise ValueError(
                f"The {name} in idata is not what build(X, y) gives for its draws, so they are of "
                "another model, or of other rows."
            )


def _agree(logs: FloatArray, recorded: Array, name: str) -> bool:
    own = np.moveaxis(recorded[: logs.shape[2]], 0, -1)
    if name == "log_joint":
        own = softmax(own, axis=1)
    elif own.ndim == 2 or own.shape[1] == 1:
        own = np.stack([1 - own.reshape(len(own), -1), own.reshape(len(own), -1)], axis=1)
    return own.shape == logs.shape and np.allclose(own, softmax(logs, axis=1), 0, TOLERANCE)


def _output(model: pm.Model, n_labels: int) -> tuple[str, Tensor]:
    """Its name, and its logarithm (obs, label)."""
    known = {one.name: one for one in model.deterministics}
    if (name := next((name for name in ("log_joint", "p") if name in known), None)) is None:
        raise ValueError(
            "The model has no Deterministic named 'p' or 'log_joint'. Add the probability of the "
            'last label, as in: p = pm.Deterministic("p", pm.math.sigmoid(...)).'
        )
    output = pt.as_tensor(getattr(known[name], "values", known[name]))
    if name == "p" and n_labels == 2 and (output.ndim == 1 or output.type.shape[1:] == (1,)):
        output = output if output.ndim == 1 else output[:, 0]
        return name, pt.stack([pt.log1p(-output), pt.log(output)], axis=1)
    if output.ndim != 2:
        raise ValueError(_wrong_shape(name, n_labels))
    return name, pt.log(output) if name == "p" else output


def _wrong_shape(name: str, n_labels: int) -> str:
    alone = ", or for two labels one value for each row" if name == "p" else ""
    return (
        f"{name} must have a row for each row of X and a column for each of the {n_labels} labels"
        f'{alone}, as in: pm.Deterministic("{name}", pt.stack([...], axis=1)).'
    )


def _features(
    model: pm.Model, name: str, reached: set[Tensor], schema: Schema, numbers: FloatArray
) -> dict[Tensor, Any]:
    """Each pm.Data through which features enter, and its column; None for all of them."""
    places, found = {str(column): j for j, column in enumerate(schema.features.tolist())}, {}
    for data in (one for one in model.data_vars if one in reached):
        whole = data.name == "X" and (data.ndim == 2 or "X" not in places)
        if not whole and data.name not in places:
            continue
        expected, value = numbers if whole else numbers[:, places[data.name]], data.get_value()
        if value.shape != expected.shape or not np.allclose(value, expected, 1e-6, 0):
            codes = "" if whole or schema.numeric[places[data.name]] else ".cat.codes"
            line = _SCALE if whole else f'pm.Data("{data.name}", X["{data.name}"]{codes})'
            raise ValueError(
                f'pm.Data("{data.name}") must hold the values as they are in X, or the codes of a '
                f"categorical column, since new rows take their place. Transform it afterwards: "
                f"{line}."
            )
        found[data] = None if whole else schema.features.tolist()[places[data.name]]
    if not found:
        first = next(iter(places))
        raise ValueError(
            f'{name} must be made from pm.Data("X", X), or from one pm.Data for each column, named '
            f'after it, as in pm.Data("{first}", X["{first}"]). Otherwise it ignores new rows.'
        )
    return found


def _indices(output: Tensor) -> set[Tensor]:
    """All that indexes an array: as it is, or cast, shifted or taken from a table."""

    def takes(op: Any) -> bool:
        return "Subtensor" in type(op).__name__

    waiting = [one for node in toposort([output]) if takes(node.op) for one in node.inputs[1:]]
    found = set(waiting)
    while waiting:
        if (node := waiting.pop().owner) is None:
            continue
        shifts = isinstance(getattr(node.op, "scalar_op", None), Add | Cast | Sub)
        if shifts or takes(node.op) or isinstance(node.op, DimShuffle):
            waiting += [one for one in node.inputs if one not in found]
            found |= set(node.inputs)
    return found


def _class_probabilities(
    model: pm.Model, function: RowFunction, rows: FloatArray, draws: Draws
) -> FloatArray | None:
    """(draw, label): ``class_prob``; or else the parameter whose logarithm is a term of
    log_joint."""
    size, n_labels = len(next(iter(draws.values()))), function.n_labels
    if "class_prob" in model.named_vars:
        inputs = {model[name]: model[name].type() for name in draws}
        template = Template.of([1.0 * model["class_prob"]], inputs, -1)
        shares = template.over_draws(list(draws.values()), size)
        if shares.shape == (size, n_labels) and np.allclose(shares.sum(axis=1), 1):
            return shares
    few = take(draws, slice(CHECKED_DRAWS))
    for name, values in draws.items():
        options = [values] if values.ndim == 2 else []
        if values.ndim == 1:
            options = [np.c_[1 - values, values], np.c_[values, 1 - values]]
        for shares in options:
            if (
                shares.shape[1] == n_labels
                and (shares > 0).all()
                and np.allclose(shares.sum(axis=1), 1)
            ):
                even = few | {name: np.full_like(few[name], 1 / n_labels)}
                change = function(rows[:2], few) - function(rows[:2], even)
                if np.allclose(change, log(n_labels * shares[:CHECKED_DRAWS].T), 0, TOLERANCE):
                    return shares
    return None
