"""LKJ correlations, with separate priors on means and standard deviations.

A correlation's Cholesky factor is a unit lower triangular matrix t with its rows normalised. The
LKJ density is then the product over rows of |t_i|^-(2η + p - 1): each row is a multivariate t.
"""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._families.gaussian.graph.parameters import (
    Parameters,
    Tensor,
    apply,
    data,
    multiply,
    strictly_lower,
)
from pymc_decide._families.gaussian.graph.stated import stated_deviations, stated_means
from pymc_decide._families.gaussian.graph.whitening import Whiten
from pymc_decide._families.gaussian.problem import Problem
from pymc_decide._families.gaussian.screening import Spread
from pymc_decide._types import FloatArray
from pymc_decide.priors import LKJ

MEAN_WIDTH = 2.5  #: total deviations


def lkj_parameters(prior: LKJ, problem: Problem, whiten: Whiten) -> Parameters:
    anchor, shape = problem.expected.mean, problem.expected.scatter.shape[:3]
    width = MEAN_WIDTH * np.maximum(Spread.of(problem.expected.by_feature()).total, 1)
    if prior.mean is None:
        spread = data("mean_spread", width.reshape(shape[1:]))
        mean = pm.Normal("standard_mean", 0, spread, shape=anchor.shape)
    else:
        mean = stated_means(prior.mean, problem, width).reshape(anchor.shape)
    if prior.sd is None:
        log_sd = pm.Normal("standard_log_sd", 0, 1, shape=shape)
    else:
        log_sd = pt.log(stated_deviations(prior.sd, problem)).reshape(shape)
    if shape[-1] == 1:
        factor, log_scale = pt.exp(-log_sd)[..., None], -log_sd
    else:
        triangle = _unit_triangle(_correlation(float(prior.eta), shape), shape)
        log_scale = pt.log((triangle**2).sum(axis=-1)) / 2 - log_sd
        inverse = whiten(multiply(triangle[:, 0], triangle[:, 0]))[:, None]
        factor = inverse * pt.exp(log_scale)[..., None, :]
    basis = np.broadcast_to(np.eye(shape[-1]), (*shape, shape[-1]))
    shift = apply(factor, mean - data("mean_anchor", anchor))
    return Parameters(anchor, basis, factor, log_scale.sum(axis=-1), shift)


def _correlation(eta: float, shape: tuple[int, ...]) -> Tensor:
    length = int(np.prod(shape)) * (shape[-1] - 1) // 2
    return pm.CustomDist(
        "correlation_slopes",
        data("lkj_power", np.array(2 * eta + shape[-1] - 1)),
        np.zeros(length),
        logp=partial(_log_density, shape),
        random=partial(_draw, shape),
        support_point=lambda rv, size, power, zeros: zeros,
        signature="(),(n)->(n)",
    )


def _unit_triangle(slopes: Tensor, shape: tuple[int, ...]) -> Tensor:
    return strictly_lower(slopes, shape) + np.eye(shape[-1])


def _log_density(shape: tuple[int, ...], slopes: Tensor, power: Tensor, zeros: Tensor) -> Tensor:
    return -power / 2 * pt.log((_unit_triangle(slopes, shape) ** 2).sum(axis=-1)).sum()


def _draw(
    shape: tuple[int, ...], power: Any, zeros: Any, rng: np.random.Generator, size: Any
) -> FloatArray:
    lengths = np.sqrt(rng.chisquare(power - np.arange(shape[-1]), shape))
    divisors = lengths[..., np.tril_indices(shape[-1], -1)[0]].ravel()
    return rng.standard_normal(divisors.size) / divisors
