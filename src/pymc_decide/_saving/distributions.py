"""A PyMC distribution as its name and its numbers."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import continuous
from pymc.distributions.truncated import TruncatedRV

from pymc_decide._types import FloatArray

_FAMILIES = {
    name: family
    for name in continuous.__all__
    if (family := getattr(continuous, name)) is not pm.Interpolated and hasattr(family, "rv_op")
}

#: PyMC builds these from other distributions, with a new type of operator each time.
_COMPOSED = ("LogitNormal",)


def describe(dist: Any) -> tuple[str, list[FloatArray], bool]:
    """The family, the parameters of its operator, and whether the last two are bounds."""
    op = dist.owner.op
    truncated = isinstance(op, TruncatedRV)
    base = op.base_rv_op if truncated else op
    names = [name for name, family in _FAMILIES.items() if family.rv_type is type(base)]
    if type(base).__name__ in _COMPOSED:
        names = [type(base).__name__]
    if not names:
        raise TypeError(
            f"A prior with the distribution {type(base).__name__} cannot be saved. PyMC's named "
            "continuous distributions can, and pm.Truncated of those."
        )
    numbers = (one for one in dist.owner.inputs if isinstance(one, pt.TensorVariable))
    parameters = list(numbers)[-len(base.ndims_params) - 2 * truncated :]
    return names[0], [np.asarray(one.eval(mode="FAST_COMPILE")) for one in parameters], truncated


def rebuild(name: str, parameters: list[FloatArray], truncated: bool) -> Any:
    if not truncated and name in _COMPOSED:
        return getattr(pm, name).dist(*parameters)
    if not truncated:
        return _FAMILIES[name].rv_op(*map(pt.as_tensor, parameters))
    return pm.Truncated.dist(rebuild(name, parameters[:-2], False), *parameters[-2:])
