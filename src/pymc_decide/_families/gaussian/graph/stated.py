"""PyMC distributions that a user states for means and deviations, placed in a graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import Transform

from pymc_decide._data.names import by_label, locate
from pymc_decide._data.parameters import place_features
from pymc_decide._families.gaussian.graph.parameters import Tensor
from pymc_decide._families.gaussian.problem import Problem
from pymc_decide._sampling.compat import default_transform
from pymc_decide._types import FloatArray, IntArray


class _StandardUnits(Transform):
    """Lets the sampler move in standard units, while the variable stays in the user's."""

    name = "standard"

    def __init__(self, center: FloatArray, scale: FloatArray) -> None:
        self.center, self.scale = center, scale

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value - self.center) / self.scale

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * self.scale + self.center

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value) + np.log(self.scale)


def stated_means(stated: Any, problem: Problem, width: FloatArray) -> Tensor:
    """(K, d), in standard units. Features that a dict leaves out are normal with this `width`."""
    center, scale = problem.units.center, problem.units.scale
    values = _place(
        stated,
        "mean",
        len(problem.labels),
        problem,
        lambda j: pm.Normal.dist(center[j], width[j] * scale[j]),
    )
    return (values - center) / scale


def stated_deviations(stated: Any, problem: Problem) -> Tensor:
    """(G, d), in standard units."""
    scale, count = problem.units.scale, len(problem.expected.scatter)
    values = _place(stated, "sd", count, problem, lambda j: pm.LogNormal.dist(np.log(scale[j]), 1))
    return values / scale


def _place(
    stated: Any, kind: str, count: int, problem: Problem, default: Callable[[int], Tensor]
) -> Tensor:
    labels, schema, owner = problem.labels, problem.schema, f"The prior's {kind}"

    def for_features(value: Any, name: str, rows: int) -> Tensor:
        if not isinstance(value, Mapping):
            return _register(value, name, kind, rows, problem, None)
        locate(value, schema.names, "X", "column", extra=True)
        each = [value.get(feature) for feature in schema.features.tolist()]
        parts = [
            _register(default(j) if one is None else one, f"{name}_{j}", kind, rows, problem, j)
            for j, one in enumerate(each)
        ]
        return pt.concatenate(parts, axis=1)

    keys = set(stated) if isinstance(stated, Mapping) else set()
    if keys != set(labels.tolist()) and keys <= set(schema.names.tolist()):
        return for_features(stated, f"stated_{kind}", count)
    each = by_label(stated, labels, owner)
    if count < len(labels):
        raise ValueError(f"With covariance='shared', {owner.lower()} cannot differ by label.")
    return pt.concatenate([for_features(v, f"stated_{kind}_{k}", 1) for k, v in enumerate(each)])


def _register(
    dist: Any, name: str, kind: str, rows: int, problem: Problem, feature: int | None
) -> Tensor:
    """A new variable (rows, features) like `dist`: for one feature, or for all."""
    owner, op = f"The prior's {kind}", getattr(getattr(dist, "owner", None), "op", None)
    if getattr(op, "ndim_supp", None) != 0 or not dist.dtype.startswith("float"):
        raise TypeError(
            f"{owner} must be a continuous, univariate PyMC distribution made with .dist(), such "
            f"as pm.LogNormal.dist(3, 1), not {dist!r}."
        )
    if dist.ndim > (feature is None):
        wanted = "one value for each feature" if feature is None else "one value"
        raise ValueError(f"{owner} may have at most {wanted}. For each label its own, pass a dict.")
    units, width = problem.units, len(problem.units.scale)
    used = np.arange(width) if feature is None else np.array([feature])
    size = len(used)
    place: IntArray = np.arange(size)
    if dist.ndim and (length := int(dist.shape.eval(mode="FAST_COMPILE")[0])) > 1:
        size, place = length, place_features(None, length, problem.schema, owner)
    variable = change_dist_size(dist, (rows, size))
    transform = default_transform(variable)
    if transform is None and kind == "sd":
        raise ValueError(
            f"{owner} must be positive: use pm.HalfNormal, pm.TruncatedNormal or such."
        )
    center, scale = np.zeros(size), np.ones(size)
    center[place], scale[place] = units.center[used], units.scale[used]
    transform = transform or _StandardUnits(center, scale)
    return pm.modelcontext(None).register_rv(variable, name, default_transform=transform)[:, place]
