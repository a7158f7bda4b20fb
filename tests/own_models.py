"""PyMC models as users write them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr


def logistic(X, y):
    with pm.Model() as model:
        z = (pm.Data("X", X) - X.mean().values) / X.std().values
        odds = pm.Normal("a", 0, 2) + z @ pm.Normal("b", 0, 1, shape=X.shape[1])
        pm.Bernoulli("y", pm.Deterministic("p", pm.math.sigmoid(odds)), observed=y)
    return model


def generative(X, y):
    n_labels = y.max() + 1
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", np.ones(n_labels))
        mean = pm.Normal("mean", X.mean().values, 3 * X.std().values, shape=(n_labels, X.shape[1]))
        sd = pm.LogNormal("sd", np.log(X.std().values), 1, shape=X.shape[1])
        densities = pm.logp(pm.Normal.dist(mean, sd), pm.Data("X", X)[:, None]).sum(axis=2)
        log_joint = pm.Deterministic("log_joint", densities + pt.log(shares))
        pm.Potential("likelihood", log_joint[np.arange(len(y)), y].sum())
    return model


def posterior(**draws):
    """From (draw, ...), in two chains."""
    variables = {}
    for name, values in draws.items():
        dims = ("chain", "draw", *(f"{name}_dim_{i}" for i in range(values.ndim - 1)))
        variables[name] = dims, values.reshape(2, -1, *values.shape[1:])
    return xr.Dataset(variables)
