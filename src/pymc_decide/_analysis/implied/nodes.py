"""The draws that stand for the truth, and integrals over x under each: points, and their weights.

Every class weighs every point, so that the overlap between classes, where the errors are, is
covered from both sides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy.special import softmax

from pymc_decide._analysis.implied.planes import masses_between
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._families.gaussian.blocks import GaussianDraws
from pymc_decide._families.product import Classes, Product
from pymc_decide._results import Sampling, spread_out
from pymc_decide._runtime.blocks import gather
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import Array, FloatArray
from pymc_decide._warnings import SamplingWarning, warn

DRAWS = 1000
#: A rule that averages over draws is applied to millions of points, so it keeps this many.
MOST_RULE_DRAWS = 400
_BITS = 30
_PILOT_DRAWS = 24
_REPLICATES = 8
_TOLERANCE = 0.15  #: of the posterior's standard deviation
_MOST_FLOATS = 2**21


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
    truth: Classes, measure: Measure, sampling: Sampling, cuts: FloatArray, unit: float = 1.0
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
        cells = max((2**19 if len(truth) == 1 else 2**13) // n_labels, 256)
        return run(partial(_on_line, cells, cuts), every, 0)[1], 0.0
    per_point = n_labels * max(n_labels, truth.width)
    require_memory(2**13 * per_point, f"Integrating over {n_labels:,} classes", "Use evaluate.")
    most = max(int(np.log2(_MOST_FLOATS / per_point)), 8)
    if len(truth) == 1:
        figures, results = run(_sobol(truth, most, sampling), np.zeros(_REPLICATES, int), 0)
        return results, float(figures.std(axis=0, ddof=1).max() / np.sqrt(_REPLICATES))
    pilot, most = spread_out(_PILOT_DRAWS, len(truth)), min(most, 15)
    for power in range(min(10, most), most + 1):
        nodes = _sobol(truth, power, sampling)
        one, other = (run(nodes, pilot, stream)[0] for stream in (1, 2))
        error = np.sqrt(((one - other) ** 2).mean(axis=0) / 2)
        if (error <= np.maximum(_TOLERANCE * one.std(axis=0), 1e-5 * unit)).all():
            break
    figures, results = run(nodes, every, 0)
    if (error > np.maximum(2 * _TOLERANCE * figures.std(axis=0), 1e-4 * unit)).any():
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
    steps, shape = np.linspace(-8.5, 8.5, cells), scipy.stats.norm
    if draw.dof is not None:
        steps, shape = np.sinh(steps * 1.5), scipy.stats.t(draw.dof[0])
    edges = np.unique(
        np.r_[(mean + scale * steps).ravel(), coordinates.standard(cuts[:, None])[:, 0]]
    )
    points = np.r_[edges[0] - 1, (edges[1:] + edges[:-1]) / 2, edges[-1] + 1]
    standard = (np.r_[-np.inf, edges, np.inf] - mean) / scale
    return Nodes(coordinates.user(points[:, None]), masses_between(shape, standard))


def _sobol(truth: Classes, power: int, sampling: Sampling) -> Callable[..., Nodes]:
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
