"""The regression as a PyMC model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.shape_utils import change_dist_size

from pymc_decide._fitting.inference_data import CLASS
from pymc_decide._fitting.run import Run
from pymc_decide._models.logistic.prior import COLUMN_DOF, Prior
from pymc_decide._models.logistic.sampler import Draws
from pymc_decide._models.regression.graph import add_likelihood, data, run_nuts
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._models.regression.model import INTERCEPT_SD, SIGNAL_SPREAD
from pymc_decide._models.regression.terms import IMPUTATIONS, Terms
from pymc_decide._types import Array


def sample(regression: Regression, prior: Prior, run: Run) -> tuple[Draws, xr.Dataset]:
    """With the sampler's statistics."""
    key = None if prior.stated else (regression.shape, tuple(prior.column))
    recorded = ["standard_coef", "scales"]
    draws, stats = run_nuts(_graph(regression, prior)[0], recorded, key, run)
    points, scales = (draws[name].reshape(run.size, -1) for name in recorded)
    return Draws(points, scales, np.nan), stats


def for_user(terms: Terms, regression: Regression, prior: Prior, labels: Array) -> pm.Model:
    model, logits = _graph(regression, prior)
    with model:
        names = labels.tolist()
        model.add_coords({CLASS: names, "other_label": names[1:], "feature": terms.names})
        model.add_coord("obs", range(len(regression.codes)))
        odds = regression.to_odds @ model["standard_coef"].T @ terms.to_user.T
        pm.Deterministic("intercept", odds[:, 0], dims="other_label")
        pm.Deterministic("coef", odds[:, 1:], dims=("other_label", "feature"))
        pm.Deterministic("p", pt.special.softmax(logits, axis=1), dims=("obs", CLASS))
    return model


def _graph(regression: Regression, prior: Prior) -> tuple[pm.Model, pt.TensorVariable]:
    """With the logits (obs, label)."""
    with pm.Model(model=None) as model:
        slopes = pm.Deterministic("standard_coef", _coefficients(regression, prior))
        slopes = slopes @ regression.to_logits.T
        logits = add_likelihood(regression, lambda design: design @ slopes, IMPUTATIONS)
    return model, logits


def _coefficients(regression: Regression, prior: Prior) -> pt.TensorVariable:
    """(term, contrast). Each is sampled in units of about its posterior's standard deviation, which
    centres those that the rows hold, and leaves the others non-centred."""
    (n_terms, n_contrasts), scaled = regression.shape, np.flatnonzero(prior.column >= 0)
    center = data("log_scale_center", np.array(prior.center))
    common = pt.exp(center + SIGNAL_SPREAD * pm.Normal("standard_log_scale"))
    scales, coef = pm.Deterministic("prior_scale", common)[None], pt.zeros(regression.shape)
    coef = coef[0].set(pm.Normal("standard_intercept", 0, INTERCEPT_SD, shape=n_contrasts))
    if prior.names:
        own = common * pm.HalfStudentT("relative_scale", COLUMN_DOF, 1, shape=len(prior.names))
        scales = pt.concatenate([own, scales])
        sd = (own[prior.column[scaled]] / data("spread", prior.spread[scaled]))[:, None]
        hessian = regression.negative_hessian(prior.mode(regression)[None])
        held = np.diag(hessian).reshape(n_terms, n_contrasts)[scaled]
        unit = (data("curvature", held) + sd**-2) ** -0.5
        offsets = pm.Normal("standard_offsets", 0, sd / unit, shape=held.shape)
        coef = coef[scaled].set(unit * offsets)
    pm.Deterministic("scales", scales)
    model, to_contrasts = pm.modelcontext(None), np.linalg.inv(prior.to_stated_odds)
    for i, one in enumerate(prior.stated):
        odds = model.register_rv(change_dist_size(one.distribution, (n_contrasts,)), f"stated_{i}")
        rest = one.contrast * (np.arange(n_terms) != one.term) @ coef
        coef = coef[one.term].set((to_contrasts @ odds - rest) / one.contrast[one.term])
    return coef
