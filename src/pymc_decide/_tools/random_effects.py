"""The posterior of a normal distribution of true values, each of which one subgroup measures.

Both functions give evenly spread draws (3, draw): of the mean, of a new subgroup's value, and of
the *spread*, which is the standard deviation between subgroups. Its prior is half-t.
"""

from collections.abc import Callable

import numpy as np
import scipy
from scipy.special import log_expit, ndtr, ndtri, softmax

from pymc_decide._types import FloatArray

#: Of the prior on the spread, on a logit or log scale and for a calibration's slope and intercept.
#: Half a unit is a large difference between studies, and the tail allows far more.
SPREAD_SCALE = 0.5
_SPREAD_DOF = 3
#: The edges of the cells of the spread, over its prior's scale. A likelihood that is summed on a
#: grid costs more for each cell, and gets the coarser ones.
_FINE_EDGES = np.r_[0, np.geomspace(1e-3, 100, 400)]
_COARSE_EDGES = np.r_[0, np.geomspace(0.01, 30, 48)]
_DRAWS = 4096

#: The grid of true values reaches so far on a logit or log scale, where a rate is as good as 0.
_REACH = 30.0
_CELLS = 256  #: of that grid. Each is about 6% wider than the one before it, from the centre out
_SEARCH_GRID = np.linspace(-_REACH / 2, _REACH / 2, 3001)  #: on which that centre is found
_TINY = 1e-300

#: Takes true values (value,), and gives each subgroup's log likelihood of them (subgroup, value).
LogLikelihood = Callable[[FloatArray], FloatArray]


def pool_normal(values: FloatArray, variances: FloatArray, spread_scale: float) -> FloatArray:
    """Pool estimates whose errors are normal, with these `variances`.

    Under a flat prior the mean has a closed form, which leaves a sum over cells of the spread.
    """
    spreads = spread_scale * _middles(_FINE_EDGES)
    precisions = 1 / (variances + spreads[:, None] ** 2)  # (cell, subgroup)
    total_precision = precisions.sum(axis=1)
    means = precisions @ values / total_precision
    squares = (precisions * (values - means[:, None]) ** 2).sum(axis=1)
    log_likelihood = (np.log(precisions).sum(axis=1) - np.log(total_precision) - squares) / 2
    cell_probability = softmax(log_likelihood + _log_prior_of_cells(_FINE_EDGES))

    uniform = scipy.stats.qmc.Sobol(2, rng=0).random(_DRAWS)
    cell = np.searchsorted(np.cumsum(cell_probability)[:-1], uniform[:, 0])
    normal = ndtri(uniform[:, 1])
    spread = spreads[cell]
    variance_of_mean = 1 / total_precision[cell]
    mean = means[cell] + np.sqrt(variance_of_mean) * normal
    new_value = means[cell] + np.sqrt(variance_of_mean + spread**2) * normal
    return np.array([mean, new_value, spread])


def pool_likelihoods(log_likelihood: LogLikelihood) -> FloatArray:
    """Pool subgroups by their own likelihoods, which need have no maximum.

    Each subgroup's true value is summed out over a grid, on which the mean lies too.
    """
    edges = _grid_edges(log_likelihood)
    values = _middles(edges)
    likelihood = softmax(log_likelihood(values), axis=1)  # up to a factor for each subgroup
    distances = np.r_[-np.inf, edges[1:-1], np.inf] - values[:, None]  # (mean, edge)

    spread_edges = SPREAD_SCALE * _COARSE_EDGES
    log_posterior = np.empty((len(spread_edges) - 1, len(values)))  # (spread, mean)
    for cell, spread in enumerate(_middles(spread_edges)):
        chance_of_value = np.diff(ndtr(distances / spread))  # (mean, true value)
        log_posterior[cell] = np.log(chance_of_value @ likelihood.T + _TINY).sum(axis=1)
    log_posterior += _log_prior_of_mean(values) + np.log(np.diff(edges))
    log_posterior += _log_prior_of_cells(_COARSE_EDGES)[:, None]
    posterior = softmax(log_posterior)

    uniform = scipy.stats.qmc.Sobol(3, rng=0).random(_DRAWS)
    spread = _quantiles(posterior.sum(axis=1), spread_edges, uniform[:, 0])
    cell_of_draw = np.searchsorted(spread_edges[1:-1], spread)
    mean = np.empty(_DRAWS)
    for cell in np.unique(cell_of_draw):
        in_cell = cell_of_draw == cell
        mean[in_cell] = _quantiles(posterior[cell], edges, uniform[in_cell, 1])
    new_value = mean + spread * ndtri(uniform[:, 2])
    return np.array([mean, new_value, spread])


def _grid_edges(log_likelihood: LogLikelihood) -> FloatArray:
    """Lay cells that are finest where the mean would lie if the subgroups did not differ."""
    weights = softmax(log_likelihood(_SEARCH_GRID).sum(axis=0) + _log_prior_of_mean(_SEARCH_GRID))
    center = weights @ _SEARCH_GRID
    step = _SEARCH_GRID[1] - _SEARCH_GRID[0]
    width = max(np.sqrt(weights @ (_SEARCH_GRID - center) ** 2), step)
    last = np.arcsinh(_REACH / width)
    return center + width * np.sinh(np.linspace(-last, last, _CELLS + 1))


def _log_prior_of_mean(mean: FloatArray) -> FloatArray:
    """Give half a case's weight to either side of 0, which for a logit is Jeffreys' prior.

    Under a flat prior there would be no posterior where no subgroup has a miss.
    """
    return (log_expit(mean) + log_expit(-mean)) / 2


def _log_prior_of_cells(edges: FloatArray) -> FloatArray:
    """Give the log prior probability of each cell of the spread, up to a constant."""
    return scipy.stats.t.logpdf(_middles(edges), _SPREAD_DOF) + np.log(np.diff(edges))


def _quantiles(masses: FloatArray, edges: FloatArray, levels: FloatArray) -> FloatArray:
    """Give the quantiles of a distribution that is even within each cell."""
    cumulative = np.r_[0, np.cumsum(masses)]
    return np.interp(levels * cumulative[-1], cumulative, edges)


def _middles(edges: FloatArray) -> FloatArray:
    return (edges[1:] + edges[:-1]) / 2
