"""Integrals over the features under each draw of a model: on a line, or by Sobol points.

Every class weighs every point, so that the overlap between classes, where the errors are, is
covered from both sides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import scipy
from scipy.special import softmax

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._models.discriminant.posterior import GaussianDraws
from pymc_decide._models.discriminant.product import Classes, Product
from pymc_decide._results import MonteCarlo, spread_out
from pymc_decide._runtime import gather, require_memory
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, warn

TRUTH_DRAWS = 1000  #: enough for the ends of a 95% interval. Each one is an integral over x
#: A rule that averages over draws is applied to millions of points, so it keeps this many.
MOST_RULE_DRAWS = 400

_PILOT_DRAWS = 24  #: integrated twice each, to see the error beside the posterior's spread
_REPLICATES = 8  #: for known parameters, whose spread gives the error
_TOLERANCE = 0.15  #: of the posterior's standard deviation. Such an error widens an interval by 1%
#: Of the figures' unit. Errors below the first need no more points, and below the second no
#: warning, however narrow the posterior is.
_SMALL_ERROR = 1e-5
_HARMLESS_ERROR = 1e-4

# Sobol points for each class, as powers of 2.
_LEAST_POWER = 8  #: the least that memory may leave
_FIRST_POWER = 10
_MOST_POWER = 15  #: for each of many draws
_MOST_FLOATS = 2**21  #: for one draw's points
_BITS = 30  #: of each coordinate of a Sobol point

# Cells on the line of a single feature.
_KNOWN_CELLS = 2**19  #: in all, for known parameters
_CELLS = 2**13  #: in all, for each of many draws
_FEWEST_CELLS = 256  #: for a class
_LINE_REACH = 8.5  #: standard deviations, beyond which a normal tail is lost to rounding
_STUDENT_STRETCH = 1.5  #: within a sinh, which takes those cells far into a Student-t tail


@dataclass(frozen=True)
class Truth:
    """Draws of the data-generating model, each of which is taken in turn to be true."""

    classes: Classes
    prevalence: FloatArray  #: (draw, label)

    @classmethod
    def of(
        cls, posterior: Product, stated_prevalence: Prevalence | None, most_draws: int
    ) -> "Truth":
        """Thin a posterior's draws, or repeat known classes for an uncertain prevalence."""
        classes = posterior.draws
        prevalence = posterior.prevalence if stated_prevalence is None else stated_prevalence
        if len(classes) == 1 and prevalence.counts is not None:
            shares = prevalence.draws(most_draws, np.random.default_rng(posterior.seed))
            return cls(classes.take(np.zeros(most_draws, int)), shares)
        kept = spread_out(min(most_draws, len(classes)), len(classes))
        return cls(classes.take(kept), posterior.prevalence_draws(stated_prevalence)[kept])


@dataclass(frozen=True)
class Nodes:
    """Points in feature space, and the weights that turn a sum over them into a class's mean."""

    points: FloatArray  #: (n, feature), in the user's units
    weights: FloatArray  #: (label, n), each summing to 1


Result = TypeVar("Result")
#: Takes nodes and the number of their draw. Gives some figures by which to judge the error, and
#: its result.
Integrand = Callable[[Nodes, int], tuple[FloatArray, Result]]
#: Places the nodes for a single draw of the classes.
_NodeMaker = Callable[[Classes, np.random.Generator], Nodes]


def only_gaussian_block(classes: Classes) -> GaussianDraws | None:
    """Give the only block, if no column is categorical. Then there may be closed forms."""
    block, *further_blocks = classes.parts
    if further_blocks or not isinstance(block, GaussianDraws):
        return None
    return block


def is_on_a_line(classes: Classes) -> bool:
    """Say whether the only feature is a number."""
    return classes.width == 1 and only_gaussian_block(classes) is not None


def masses_between(distribution: Any, edges: FloatArray) -> FloatArray:
    """Give the probability between neighbouring edges, along their last axis.

    The distribution is one of SciPy's, and symmetric about 0. The result is exact in both tails.
    """
    tail = distribution.cdf(-abs(edges))
    is_right = edges > 0
    # On the right the distribution function is 1 - tail. The 1 is kept apart, since it would round
    # a small tail away, and it counts only in the cell that holds the centre.
    holds_centre = np.diff(is_right)
    return np.maximum(np.diff(np.where(is_right, -tail, tail)) + holds_centre, 0)


def integrate(
    classes: Classes,
    integrand: Integrand[Result],
    sampling: MonteCarlo,
    cuts: FloatArray,
    unit: float = 1.0,
) -> tuple[list[Result], float]:
    """Give the result for each draw, or for replicates of a single one, and the figures' error.

    One numeric feature is cut into cells of exact weight, with `cuts` among their edges. Anything
    else gets Sobol points, whose number a pilot run doubles until the error is small. An error
    below a ten-thousandth of `unit` is not worth a warning.
    """

    def run(
        make_nodes: _NodeMaker, draws: IntArray, stream: int
    ) -> tuple[FloatArray, list[Result]]:
        def integrate_draw(i: int) -> tuple[FloatArray, Result]:
            nodes = make_nodes(classes.take(draws[[i]]), sampling.rng(stream, i))
            return integrand(nodes, draws[i])

        outcomes = gather(integrate_draw, range(len(draws)), "Integrating over x")
        figures, results = zip(*outcomes, strict=True)
        return np.array(figures), list(results)

    all_draws = np.arange(len(classes))
    n_labels = classes.n_labels
    is_known = len(classes) == 1

    if is_on_a_line(classes):
        total_cells = _KNOWN_CELLS if is_known else _CELLS
        n_cells = max(total_cells // n_labels, _FEWEST_CELLS)
        _, results = run(partial(_nodes_on_line, n_cells, cuts), all_draws, stream=0)
        return results, 0.0

    floats_per_point = n_labels * max(n_labels, classes.width)
    require_memory(
        2**13 * floats_per_point, f"Integrating over {n_labels:,} classes", "Use evaluate."
    )
    most_power = max(int(np.log2(_MOST_FLOATS / floats_per_point)), _LEAST_POWER)
    if is_known:
        make_nodes = _sobol_node_maker(classes, most_power, sampling)
        figures, results = run(make_nodes, np.zeros(_REPLICATES, int), stream=0)
        return results, float(figures.std(axis=0, ddof=1).max() / np.sqrt(_REPLICATES))

    pilot_draws = spread_out(_PILOT_DRAWS, len(classes))
    most_power = min(most_power, _MOST_POWER)
    for power in range(min(_FIRST_POWER, most_power), most_power + 1):
        make_nodes = _sobol_node_maker(classes, power, sampling)
        first_figures, _ = run(make_nodes, pilot_draws, stream=1)
        second_figures, _ = run(make_nodes, pilot_draws, stream=2)
        error = np.sqrt(((first_figures - second_figures) ** 2).mean(axis=0) / 2)
        small_error = np.maximum(_TOLERANCE * first_figures.std(axis=0), _SMALL_ERROR * unit)
        if (error <= small_error).all():
            break

    figures, results = run(make_nodes, all_draws, stream=0)
    harmless_error = np.maximum(2 * _TOLERANCE * figures.std(axis=0), _HARMLESS_ERROR * unit)
    if (error > harmless_error).any():
        warn(
            f"The integration error of each draw, {error.max():.2g}, is not small beside the "
            "posterior's spread. The estimates hold, but the intervals are too wide.",
            SamplingWarning,
        )
    return results, float(error.max())


def _nodes_on_line(
    n_cells: int, cuts: FloatArray, draw: Classes, rng: np.random.Generator
) -> Nodes:
    """Lay `n_cells` cells around each class, split them at the `cuts`, and take their midpoints."""
    block = only_gaussian_block(draw)
    assert block is not None
    gaussians = block.classes
    mean = gaussians.mean.reshape(-1, 1)
    scale = np.sqrt(gaussians.cov.reshape(-1, 1))

    steps = np.linspace(-_LINE_REACH, _LINE_REACH, n_cells)
    distribution = scipy.stats.norm
    if gaussians.dof is not None:
        steps = np.sinh(steps * _STUDENT_STRETCH)
        distribution = scipy.stats.t(gaussians.dof[0])

    standard_cuts = block.coordinates.standard(cuts[:, None])[:, 0]
    edges = np.unique(np.r_[(mean + scale * steps).ravel(), standard_cuts])
    midpoints = np.r_[edges[0] - 1, (edges[1:] + edges[:-1]) / 2, edges[-1] + 1]
    z = (np.r_[-np.inf, edges, np.inf] - mean) / scale  # (label, edge)
    return Nodes(block.coordinates.user(midpoints[:, None]), masses_between(distribution, z))


def _sobol_node_maker(classes: Classes, power: int, sampling: MonteCarlo) -> _NodeMaker:
    """Make 2**power Sobol points once, for all draws to share."""
    engine = scipy.stats.qmc.Sobol(classes.n_uniforms, bits=_BITS, rng=sampling.rng(power))
    digits = (engine.random_base2(power) * 2**_BITS).astype(np.int64)
    return partial(_nodes_in_space, digits)


def _nodes_in_space(digits: IntArray, draw: Classes, rng: np.random.Generator) -> Nodes:
    """Turn Sobol points, as whole numbers, into rows of each class, and weigh them by importance.

    Each draw shifts the digits anew, so that errors average out instead of adding up.
    """
    class_points = []
    for label in range(draw.n_labels):
        shift = rng.integers(2**_BITS, size=digits.shape[1])
        uniform = ((digits ^ shift) + 0.5) / 2**_BITS
        class_points.append(draw.from_uniform(label, uniform[None])[0])
    points = np.concatenate(class_points)

    # The points come from an even mix of the classes, over which each class's density is taken.
    log_density = np.ascontiguousarray(draw.relative_log_density(points)[..., 0].T)
    weights = softmax(log_density, axis=0)
    return Nodes(points, weights / weights.sum(axis=1, keepdims=True))
