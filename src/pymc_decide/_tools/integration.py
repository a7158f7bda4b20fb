"""Integrals over the features under each draw: in closed form, on a line, or by Sobol points.

Under each class the rule's log odds are then normal, or Student-t.

Every class weighs every point, so that the overlap between classes, where the errors are, is
covered from both sides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy.special import expit, softmax

from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._decision.costs import Costs
from pymc_decide._models.discriminant.posterior import GaussianDraws
from pymc_decide._models.discriminant.product import Classes, Product
from pymc_decide._results import MonteCarlo, ratio, spread_out
from pymc_decide._runtime import gather, require_memory
from pymc_decide._scores.areas import FPR, Band, Curves
from pymc_decide._statistics.moments import flat
from pymc_decide._types import Array, FloatArray
from pymc_decide._warnings import SamplingWarning, warn

TRUTH_DRAWS = 1000  #: enough for the ends of a 95% interval. Each one is an integral over x
#: A rule that averages over draws is applied to millions of points, so it keeps this many.
MOST_RULE_DRAWS = 400
_BITS = 30
_PILOT_DRAWS = 24  #: integrated twice each, to see the error beside the posterior's spread
_REPLICATES = 8  #: for known parameters, whose spread gives the error
_TOLERANCE = 0.15  #: of the posterior's standard deviation. Such an error widens an interval by 1%
#: Of the figures' unit. Errors below the first need no more points, and below the second no
#: warning, however narrow the posterior is.
_SMALL_ERROR, _HARMLESS_ERROR = 1e-5, 1e-4
#: Sobol points for each class, as powers of 2: the least that memory may leave, the first, and the
#: most for each of many draws.
_LEAST_POWER, _FIRST_POWER, _MOST_POWER = 8, 10, 15
#: For one feature: cells in all for known parameters, in all for each of many draws, and the fewest
#: for a class.
_KNOWN_CELLS, _CELLS, _FEWEST_CELLS = 2**19, 2**13, 256
_LINE_REACH = 8.5  #: standard deviations, beyond which a normal tail is lost to rounding
_STUDENT_STRETCH = 1.5  #: within a sinh, which takes those cells far into a Student-t tail
_MOST_FLOATS = 2**21


@dataclass(frozen=True)
class LogOdds:
    """Of the second label. Location and scale are (draw, label, 1)."""

    location: FloatArray
    scale: FloatArray
    shape: Any

    @classmethod
    def of(
        cls, block: GaussianDraws | None, plane: tuple[FloatArray, FloatArray] | None
    ) -> "LogOdds | None":
        """None where there is no plane, or the rule ignores x."""
        if block is None or plane is None:
            return None
        if not (plane[0].any(axis=1).all() and np.isfinite(plane[1]).all()):
            return None
        truth = block.classes
        slope = plane[0].reshape(-1, 1, *truth.mean.shape[2:])
        location = flat(slope * truth.mean).sum(axis=-1) + plane[1][:, None]
        variance = flat(slope * (truth.cov @ slope[..., None])[..., 0]).sum(axis=-1)
        scale = np.broadcast_to(np.sqrt(variance), location.shape)
        shape = scipy.stats.norm if truth.dof is None else scipy.stats.t(truth.dof[:, None])
        return cls(location[..., None], scale[..., None], shape)

    @classmethod
    def optimal(cls, block: GaussianDraws | None, prevalence: FloatArray) -> "LogOdds | None":
        if block is None or not block.classes.linear or block.classes.n_labels != 2:
            return None
        slope, intercept = (part[1] - part[0] for part in block.classes.planes)
        return cls.of(block, (slope, intercept + np.diff(log(prevalence))[:, 0]))

    def action_rates(self, costs: Costs) -> FloatArray:
        """(draw, label, action)."""
        gaps = costs.regret[0][:, None] - costs.regret[0]
        odds = ratio(-gaps[..., 0], gaps[..., 1])
        cuts = np.log(np.unique(np.r_[1, odds[np.isfinite(odds) & (odds > 0)]]))
        inside = np.r_[cuts[0] - 1, (cuts[1:] + cuts[:-1]) / 2, cuts[-1] + 1]
        actions = costs.choose(expit(np.c_[-inside, inside]))
        edges = (np.r_[-np.inf, cuts, np.inf] - self.location) / self.scale
        masses = np.stack([masses_between(self.shape, edges[:, k]) for k in (0, 1)], axis=1)
        return masses @ np.eye(len(costs.actions))[actions]

    def curves(self, label: int, request: Band) -> tuple[Curves, FloatArray]:
        """The curves with `label` positive, and their thresholds (draw, fpr)."""
        location, shape = self.location * (1 if label else -1), self.shape

        def threshold(fpr: Any) -> FloatArray:
            return location[:, 1 - label] + self.scale[:, 1 - label] * shape.isf(fpr)

        def tpr(fpr: Any) -> FloatArray:
            return shape.sf((threshold(fpr) - location[:, label]) / self.scale[:, label])

        def area(low: float, high: float) -> FloatArray:
            return scipy.integrate.quad_vec(tpr, low, high, epsabs=1e-9, norm="max")[0][:, 0]

        gap = (location[:, label] - location[:, 1 - label]) / np.linalg.norm(self.scale, axis=1)
        auc = shape.cdf(gap[:, 0]) if shape is scipy.stats.norm else area(0, 1)
        partial = auc if request.fpr_range is None else area(*request.limits)
        return Curves(tpr(FPR), auc, partial), threshold(FPR)


def masses_between(shape: Any, edges: FloatArray) -> FloatArray:
    """Along the last axis, for a symmetric distribution. Exact in both tails."""
    tail, right = shape.cdf(-abs(edges)), edges > 0
    return np.maximum(np.diff(np.where(right, -tail, tail)) + np.diff(right), 0)


@dataclass(frozen=True)
class Truth:
    classes: Classes
    prevalence: FloatArray  #: (draw, label)

    @classmethod
    def of(cls, posterior: Product, stated: Prevalence | None, size: int) -> "Truth":
        draws, prevalence = posterior.draws, stated or posterior.prevalence
        if len(draws) == 1 and prevalence.counts is not None:
            shares = prevalence.draws(size, np.random.default_rng(posterior.seed))
            return cls(draws.take(np.zeros(size, int)), shares)
        kept = spread_out(min(size, len(draws)), len(draws))
        return cls(draws.take(kept), posterior.prevalence_draws(stated)[kept])


def all_gaussian(classes: Classes) -> GaussianDraws | None:
    """The only block, if no column is categorical. Then there may be closed forms."""
    first, *others = classes.parts
    return first if isinstance(first, GaussianDraws) and not others else None


def on_a_line(classes: Classes) -> bool:
    return classes.width == 1 and all_gaussian(classes) is not None


@dataclass(frozen=True)
class Nodes:
    points: FloatArray  #: (n, feature), in the user's units
    weights: FloatArray  #: (label, n), each summing to 1


#: Takes nodes and the number of their draw. Gives some figures by which to judge the error, and
#: its result.
Measure = Callable[[Nodes, int], tuple[FloatArray, Any]]


def integrate(
    truth: Classes, measure: Measure, sampling: MonteCarlo, cuts: FloatArray, unit: float = 1.0
) -> tuple[list[Any], float]:
    """The result for each draw, or for replicates of a single one, and the error of the figures.

    One numeric feature is cut into cells of exact weight, with `cuts` among their edges. An
    error below a ten-thousandth of `unit` is not worth a warning.
    """

    def run(nodes: Callable[..., Nodes], draws: Array, stream: int) -> tuple[FloatArray, list[Any]]:
        def work(i: int) -> tuple[FloatArray, Any]:
            return measure(nodes(truth.take(draws[[i]]), sampling.rng(stream, i)), draws[i])

        figures, results = zip(*gather(work, range(len(draws)), "Integrating over x"), strict=True)
        return np.array(figures), list(results)

    every, n_labels = np.arange(len(truth)), truth.n_labels
    if on_a_line(truth):
        cells = max((_KNOWN_CELLS if len(truth) == 1 else _CELLS) // n_labels, _FEWEST_CELLS)
        return run(partial(_on_line, cells, cuts), every, 0)[1], 0.0
    per_point = n_labels * max(n_labels, truth.width)
    require_memory(2**13 * per_point, f"Integrating over {n_labels:,} classes", "Use evaluate.")
    most = max(int(np.log2(_MOST_FLOATS / per_point)), _LEAST_POWER)
    if len(truth) == 1:
        figures, results = run(_sobol(truth, most, sampling), np.zeros(_REPLICATES, int), 0)
        return results, float(figures.std(axis=0, ddof=1).max() / np.sqrt(_REPLICATES))
    pilot, most = spread_out(_PILOT_DRAWS, len(truth)), min(most, _MOST_POWER)
    for power in range(min(_FIRST_POWER, most), most + 1):
        nodes = _sobol(truth, power, sampling)
        one, other = (run(nodes, pilot, stream)[0] for stream in (1, 2))
        error = np.sqrt(((one - other) ** 2).mean(axis=0) / 2)
        if (error <= np.maximum(_TOLERANCE * one.std(axis=0), _SMALL_ERROR * unit)).all():
            break
    figures, results = run(nodes, every, 0)
    if (error > np.maximum(2 * _TOLERANCE * figures.std(axis=0), _HARMLESS_ERROR * unit)).any():
        warn(
            f"The integration error of each draw, {error.max():.2g}, is not small beside the "
            "posterior's spread. The estimates hold, but the intervals are too wide.",
            SamplingWarning,
        )
    return results, float(error.max())


def _on_line(cells: int, cuts: FloatArray, classes: Classes, rng: np.random.Generator) -> Nodes:
    block = all_gaussian(classes)
    assert block is not None
    draw, coordinates = block.classes, block.coordinates
    mean, scale = draw.mean.reshape(-1, 1), np.sqrt(draw.cov.reshape(-1, 1))
    steps, shape = np.linspace(-_LINE_REACH, _LINE_REACH, cells), scipy.stats.norm
    if draw.dof is not None:
        steps, shape = np.sinh(steps * _STUDENT_STRETCH), scipy.stats.t(draw.dof[0])
    edges = np.unique(
        np.r_[(mean + scale * steps).ravel(), coordinates.standard(cuts[:, None])[:, 0]]
    )
    points = np.r_[edges[0] - 1, (edges[1:] + edges[:-1]) / 2, edges[-1] + 1]
    standard = (np.r_[-np.inf, edges, np.inf] - mean) / scale
    return Nodes(coordinates.user(points[:, None]), masses_between(shape, standard))


def _sobol(truth: Classes, power: int, sampling: MonteCarlo) -> Callable[..., Nodes]:
    engine = scipy.stats.qmc.Sobol(truth.n_uniforms, bits=_BITS, rng=sampling.rng(power))
    return partial(_in_space, (engine.random_base2(power) * 2**_BITS).astype(np.int64))


def _in_space(digits: Array, draw: Classes, rng: np.random.Generator) -> Nodes:
    """Each draw shifts the digits anew, so that errors average out instead of adding up."""
    parts = []
    for label in range(draw.n_labels):
        uniform = ((digits ^ rng.integers(2**_BITS, size=digits.shape[1])) + 0.5) / 2**_BITS
        parts.append(draw.from_uniform(label, uniform[None])[0])
    points = np.concatenate(parts)
    weights = softmax(np.ascontiguousarray(draw.relative_log_density(points)[..., 0].T), axis=0)
    return Nodes(points, weights / weights.sum(axis=1, keepdims=True))
