"""The conjugate and the reference prior, from Bartlett's variables.

The precision is T' A A' T, with A lower triangular. The basis T whitens the expected posterior
scatter and makes the prior's diagonal, so the entries of A are independent before and after the
data, and NUTS sees nearly a standard normal.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._families.gaussian.conjugate import NormalInverseWishart
from pymc_decide._families.gaussian.graph.parameters import (
    Parameters,
    Tensor,
    apply,
    data,
    strictly_lower,
)
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._types import FloatArray


def conjugate_parameters(prior: NormalInverseWishart, expected: Moments) -> Parameters:
    near, p = prior.updated(expected), prior.size
    precision, axes = np.linalg.eigh(near.whiten @ prior.psi @ near.whiten.mT)
    precision, basis = np.maximum(precision, 1e-300), axes.mT @ near.whiten
    typical = near.nu[..., None] - np.arange(p)
    squares = pm.Gamma(
        "bartlett_diagonal",
        alpha=data("diagonal_shape", (prior.nu[..., None] - np.arange(p)) / 2),
        beta=data("diagonal_rate", typical * precision / 2),
    )
    below = np.zeros(0)
    if p > 1:
        spread = precision[..., np.tril_indices(p, -1)[0]].ravel() ** -0.5
        below = pm.Normal("bartlett_below", 0, data("below_spread", spread))
    factor, log_det = _factor(squares, below, typical)
    pace = np.sqrt(near.kappa)[..., None]
    lead = data("mean_lead", pace * apply(basis, prior.mean - near.mean))
    spread = data("mean_spread", pace / np.sqrt(prior.kappa)[..., None])
    offset = pm.Normal("mean_offset", apply(factor, lead), spread, shape=near.mean.shape)
    return Parameters(near.mean, basis, factor, log_det, offset / data("mean_pace", pace))


def reference_parameters(expected: Moments) -> Parameters:
    """A Wishart with no degrees of freedom, and the Jacobian of each class's flat mean."""
    near = NormalInverseWishart.from_reference(expected)
    steps = np.arange(near.size)
    typical = near.nu[..., None] - steps
    squares = pm.HalfFlat("bartlett_diagonal", shape=typical.shape)
    n_below = near.nu.size * int(steps.sum())
    below = pm.Flat("bartlett_below", shape=n_below) if n_below else np.zeros(0)
    factor, log_det = _factor(squares, below, typical)
    powers = np.broadcast_to(-(steps + len(near.mean) // len(near.nu)) / 2 - 1, typical.shape)
    pm.Potential("reference_prior", (powers * pt.log(squares)).sum())
    offset = pm.Flat("mean_offset", shape=near.mean.shape)
    shift = offset / data("mean_pace", np.sqrt(near.kappa)[..., None])
    return Parameters(near.mean, near.whiten, factor, log_det, shift)


def _factor(squares: Tensor, below: Tensor, typical: FloatArray) -> tuple[Tensor, Tensor]:
    """A', whose squared diagonal is squares * typical, and its log determinant less a constant."""
    diagonal = pt.sqrt(squares * data("diagonal_scale", typical))[..., None]
    factor = strictly_lower(below, typical.shape) + diagonal * np.eye(typical.shape[-1])
    return factor.mT, pt.log(squares).sum(axis=-1) / 2
