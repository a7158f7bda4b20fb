"""The process as a PyMC model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_decide._fitting.inference_data import CLASS
from pymc_decide._fitting.run import Run
from pymc_decide._models.process.basis import (
    COSINES,
    FREQUENCIES,
    IMPUTED,
    N_GLOBAL,
    PARTS,
    SQUASH,
    Basis,
    Hyperprior,
    Scales,
)
from pymc_decide._models.regression.graph import add_likelihood, data, run_nuts
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._models.regression.model import INTERCEPT_SD
from pymc_decide._types import Array, FloatArray

_RECORDED = ["standard_scales", "standard_weights"]


def sample(
    rows: Regression, basis: Basis, prior: Hyperprior, run: Run
) -> tuple[FloatArray, FloatArray, xr.Dataset]:
    """The hyperparameters (draw, ·) and weights (draw, function, C), both standardised, and the
    sampler's statistics."""
    key = rows.shape, tuple(basis.owners), tuple(basis.curved)
    draws, stats = run_nuts(_graph(rows, basis, prior)[0], _RECORDED, key, run)
    scales, weights = (np.concatenate(draws[name]) for name in _RECORDED)
    return scales, weights, stats


def for_user(
    rows: Regression, basis: Basis, prior: Hyperprior, labels: Array, columns: list[str]
) -> pm.Model:
    model, values, logits = _graph(rows, basis, prior)
    with model:
        model.add_coords({CLASS: labels.tolist(), "part": PARTS, "column": columns})
        model.add_coord("obs", range(len(rows.codes)))
        pm.Deterministic("amplitude", values[: len(PARTS)], dims="part")
        pm.Deterministic("length_scale", 1 / values[len(PARTS)])
        pm.Deterministic("relevance", values[N_GLOBAL:], dims="column")
        pm.Deterministic("p", pt.special.softmax(logits, axis=1), dims=("obs", CLASS))
    return model


def _graph(
    rows: Regression, basis: Basis, prior: Hyperprior
) -> tuple[pm.Model, pt.TensorVariable, pt.TensorVariable]:
    """With the hyperparameters, and the logits (obs, label)."""
    with pm.Model(model=None) as model:
        standard = pm.Normal("standard_scales", shape=len(prior.center))
        logarithms = data("center", prior.center) + prior.root @ standard
        scales = Scales.of(pt.exp(data("offset", prior.offset) + prior.to_scales @ logarithms))
        additive = pt.concatenate([scales.linear, scales.curve])[basis.places] * basis.decay
        joint = scales.joint[0] * np.full(2 * FREQUENCIES, FREQUENCIES**-0.5)
        sd = pt.concatenate([np.array([INTERCEPT_SD]), additive, joint])
        weights = pm.Normal("standard_weights", shape=(basis.size, rows.shape[1]))
        slopes = (sd[:, None] * weights) @ rows.to_logits.T
        frequencies = scales.stretch[basis.owners][:, None] * data("frequencies", basis.frequencies)
        orders = np.pi * np.tile(np.arange(1, COSINES + 1), len(basis.curved))

        def logits_of(design: pt.TensorVariable) -> pt.TensorVariable:
            numbers = design[:, np.repeat(basis.curved, COSINES)]
            cosines = pt.cos(orders * pm.math.invprobit(numbers / SQUASH))
            angles = design[:, 1:] @ frequencies
            return pt.concatenate([design, cosines, pt.cos(angles), pt.sin(angles)], 1) @ slopes

        logits = add_likelihood(rows, logits_of, IMPUTED)
    return model, pt.exp(logarithms), logits
