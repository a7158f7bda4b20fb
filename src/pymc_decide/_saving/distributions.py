"""Take a PyMC distribution apart into its name and its numbers, and build it again from those.

This module imports PyMC, so it is loaded only where a prior holds a distribution.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import continuous
from pymc.distributions.truncated import TruncatedRV

from pymc_decide._types import FloatArray


def _continuous_families() -> dict[str, Any]:
    """Find PyMC's continuous distributions that can be saved, by their names."""
    families = {}
    for name in continuous.__all__:
        family = getattr(continuous, name)
        if family is not pm.Interpolated and hasattr(family, "rv_op"):
            families[name] = family
    return families


_FAMILIES = _continuous_families()
#: PyMC builds these from other distributions, with a new type of operator each time.
_COMPOSED = ("LogitNormal",)


def describe(dist: Any) -> tuple[str, list[FloatArray], bool]:
    """Give the family's name, its operator's parameters, and whether the last two are bounds."""
    operator = dist.owner.op
    is_truncated = isinstance(operator, TruncatedRV)
    if is_truncated:
        operator = operator.base_rv_op
    name = _family_name(operator)

    n_parameters = len(operator.ndims_params)
    if is_truncated:
        n_parameters += 2
    tensors = [value for value in dist.owner.inputs if isinstance(value, pt.TensorVariable)]
    parameters = [
        np.asarray(tensor.eval(mode="FAST_COMPILE")) for tensor in tensors[-n_parameters:]
    ]
    return name, parameters, is_truncated


def rebuild(name: str, parameters: list[FloatArray], is_truncated: bool) -> Any:
    """Build the distribution that `describe` took apart."""
    if is_truncated:
        *family_parameters, lower, upper = parameters
        return pm.Truncated.dist(rebuild(name, family_parameters, is_truncated=False), lower, upper)
    if name in _COMPOSED:
        return getattr(pm, name).dist(*parameters)
    return _FAMILIES[name].rv_op(*map(pt.as_tensor, parameters))


def _family_name(operator: Any) -> str:
    """Name the family that has this operator, or raise if it is none that can be saved."""
    operator_type = type(operator)
    if operator_type.__name__ in _COMPOSED:
        return operator_type.__name__
    for name, family in _FAMILIES.items():
        if family.rv_type is operator_type:
            return name
    raise TypeError(
        f"A prior with the distribution {operator_type.__name__} cannot be saved. PyMC's named "
        "continuous distributions can, and pm.Truncated of those."
    )
