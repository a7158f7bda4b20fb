"""Compile a user's graph once, though each fold builds it anew around other numbers.

The numbers are lifted out of the graph and become inputs. Two graphs then share their code if all
that is left is equal, operation for operation.
"""

import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Constant, clone_replace, graph_replace
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.math import Sum

from pymc_decide._fitting import nuts
from pymc_decide._fitting.run import Run
from pymc_decide._types import Array, FloatArray

Tensor = Any
_FUNCTIONS_KEPT = 32
_MOST_AXES = 8  #: a smaller number may name an axis, which must stay fixed
_TUNE = 1000  #: as in pm.sample
_running = threading.Lock()  # a compiled function has one set of buffers


@dataclass(frozen=True)
class Template:
    """Equal where the code is."""

    key: Any
    outputs: list[Tensor] = field(compare=False)
    inputs: list[Tensor] = field(compare=False)
    slots: list[Tensor] = field(compare=False)  #: further inputs, for the numbers
    numbers: list[Array] = field(compare=False)

    @classmethod
    def of(cls, outputs: list[Tensor], inputs: dict[Tensor, Tensor], n_rows: int) -> "Template":
        """`inputs` gives the variable that replaces each. The number of rows is left open."""
        leaves = [one for one in graph_inputs(outputs, list(inputs)) if one not in inputs]
        found = {one: value for one in leaves if (value := _numbers(one, n_rows)) is not None}
        slots = [
            pt.tensor(dtype=one.dtype, shape=_open_shape(one, found[one], n_rows)) for one in found
        ]
        swaps = inputs | dict(zip(found, slots, strict=True))
        outputs = clone_replace(outputs, swaps, rebuild_strict=False)
        key = _structure(outputs, list(swaps.values()))
        return cls(key, outputs, list(inputs.values()), slots, list(found.values()))

    def over_draws(self, draws: list[Array], size: int, *data: Array) -> FloatArray:
        """(draw, ...) of the one output. The inputs are one of each of `draws`, and then `data`."""
        given = zip([*draws, *data, *self.numbers], [*self.inputs, *self.slots], strict=True)
        arrays = [np.array(values, one.dtype, order="C") for values, one in given]
        each, fixed = arrays[: len(draws)], arrays[len(draws) :]
        with _running:
            function = _compiled(self)
            return np.array(
                [function(*(a[s, ...] for a in each), *fixed)[0] for s in range(size)], float
            )


@lru_cache(_FUNCTIONS_KEPT)
def _compiled(template: Template) -> Any:
    inputs = [*template.inputs, *template.slots]
    function = pm.pytensorf.compile(inputs, template.outputs, on_unused_input="ignore")
    function.trust_input = True
    return function


def _numbers(leaf: Tensor, n_rows: int) -> Array | None:
    """The value of a leaf that other rows could change.

    Whole numbers stay, since shapes and stable forms depend on them, unless they count the rows
    or there is one for each.
    """
    if not isinstance(leaf.type, pt.TensorType):
        return None
    if isinstance(leaf, SharedVariable):
        return np.array(leaf.get_value())
    if not isinstance(leaf, Constant):
        return None
    value = np.asarray(leaf.data)
    by_row = value.ndim > 0 and len(value) == n_rows
    fractions = value.dtype.kind == "f" and np.isfinite(value).all() and (value % 1).any()
    counts_rows = value.dtype.kind in "iu" and n_rows > _MOST_AXES and (value == n_rows).any()
    return value if by_row or fractions or counts_rows else None


def _open_shape(leaf: Tensor, value: Array, n_rows: int) -> tuple[int | None, ...]:
    return tuple(
        None if size == n_rows else static
        for size, static in zip(value.shape, leaf.type.shape, strict=True)
    )


def _structure(outputs: list[Tensor], inputs: list[Tensor]) -> Any:
    """Every operation, with the places of its operands. A graph with other leaves equals none."""
    places: dict[Tensor, Any] = {one: (i, one.type) for i, one in enumerate(inputs)}
    steps = []

    def place(one: Tensor) -> Any:
        return one.signature() if isinstance(one, Constant) else places.get(one, object())

    for node in toposort(outputs):
        steps.append((node.op, *map(place, node.inputs)))
        places |= {one: (len(steps), i, one.type) for i, one in enumerate(node.outputs)}
    key = (*(one.type for one in inputs), *steps, *map(place, outputs))
    try:
        hash(key)
    except TypeError:
        return object()
    return key


def weigh_rows(model: pm.Model, mass: FloatArray | None, *, generative: bool) -> None:
    """Make each row's log likelihood count by its `mass`.

    In a model of p, any other term is a prior or other data. In a `generative` one it may be the
    features of a class, which nothing tells apart from those.
    """
    if mass is None:
        return
    terms = [pm.logp(one, model.rvs_to_values[one]) for one in model.observed_RVs]
    terms += map(_before_summing, model.potentials)
    by_row = [one for one in terms if one.ndim and _length(one) == len(mass)]
    if not by_row or (generative and len(by_row) < len(terms)):
        raise ValueError(
            "For groups=, or a sample_weight= that is not whole, each row's log likelihood is "
            "weighted, and this model does not show which that is. Give every observed variable "
            "and Potential one value for each row, along its first axis."
        )
    each = sum(one.sum(axis=list(range(1, one.ndim))) for one in by_row)
    with model:
        pm.Potential("weights_of_the_rows", ((mass - 1) * each).sum())


def _before_summing(term: Tensor) -> Tensor:
    while term.owner and not term.ndim and isinstance(term.owner.op, Sum | ViewOp):
        term = term.owner.inputs[0]
    return term


def _length(term: Tensor) -> int:
    return int(pm.draw(term.shape[0], random_seed=0, mode="FAST_COMPILE"))


def sample(
    model: pm.Model, recorded: list[Tensor], run: Run, n_rows: int
) -> tuple[xr.Dataset, xr.Dataset]:
    """The posterior of some variables, whose shapes must not depend on the rows' number alone, and
    the sampler's statistics."""
    names = [one.name for one in recorded]
    if run.needs_pymc or not _differentiable(model):
        draws, stats = nuts.sample(nuts.NutsModel(model, names, {}, None, portable=True), run)
    else:
        run = replace(run, sample_kwargs={"tune": _TUNE} | run.sample_kwargs)
        found, stats = nuts.sample(_flattened(model, recorded, run.seed, n_rows), run)
        draws = dict(zip(names, found.values(), strict=False))
    return _labelled(model, draws), stats


def _differentiable(model: pm.Model) -> bool:
    try:
        return not model.discrete_value_vars and model.dlogp() is not None
    except (NotImplementedError, NullTypeGradError):
        return False


def _flattened(model: pm.Model, recorded: list[Tensor], seed: int, n_rows: int) -> nuts.NutsModel:
    """The same density, as flat variables around the starting point, with all numbers as data."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        start = model.initial_point(seed)
    inputs = {
        one: pt.tensor(dtype=one.dtype, shape=start[one.name].shape) for one in model.value_vars
    }
    outputs = [model.logp(), *model.replace_rvs_by_values(recorded)]
    template = Template.of(outputs, inputs, n_rows)
    with pm.Model(model=None) as flat:

        def data(value: Array, like: Tensor) -> Tensor:
            name = f"data_{len(flat.data_vars)}"
            shared = pytensor.shared(
                np.array(value, like.dtype, order="C"), name, shape=like.type.shape
            )
            flat.register_data_var(shared)
            return shared

        swaps = {
            one: pm.Flat(f"position_{i}", shape=one.type.shape) + data(start[own.name], one)
            for i, (own, one) in enumerate(inputs.items())
        }
        swaps |= {
            one: data(value, one)
            for one, value in zip(template.slots, template.numbers, strict=True)
        }
        logp, *found = graph_replace(template.outputs, swaps, strict=False)
        pm.Potential("logp", logp)
        names = [pm.Deterministic(f"recorded_{i}", one).name for i, one in enumerate(found)]
        # nutpie can swap only the data that are left after simplifying, so this keeps them all.
        pm.Deterministic("all_data", sum(one.astype(float).sum() for one in flat.data_vars))
    return nuts.NutsModel(flat, [*names, "all_data"], {}, template.key)


def _labelled(model: pm.Model, draws: dict[str, Array]) -> xr.Dataset:
    """As ``pm.sample`` names and numbers the dimensions."""
    variables = {}
    for name, values in draws.items():
        given = model.named_vars_to_dims.get(name) or (None,) * (values.ndim - 2)
        dims = (dim or f"{name}_dim_{i}" for i, dim in enumerate(given))
        variables[name] = ("chain", "draw", *dims), values
    found = xr.Dataset(variables)
    coords = {dim: model.coords.get(dim) or range(size) for dim, size in found.sizes.items()}
    return found.assign_coords({dim: list(values) for dim, values in coords.items()})
