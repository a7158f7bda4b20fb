"""Integrate over x: points, and the weight that each class puts on them.

Every class weighs every point, so that the overlap between classes, where the errors are, is
covered from both sides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy.special import chdtri, ndtri, softmax

from pymc_decide._analysis.implied.planes import masses_between
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.structure import flat
from pymc_decide._results import Sampling, spread_out
from pymc_decide._runtime.blocks import gather
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import Array, FloatArray
from pymc_decide._warnings import SamplingWarning, warn

_BITS = 30
_PILOT_DRAWS = 24
_REPLICATES = 8
_TOLERANCE = 0.15  #: of the posterior's standard deviation
_MOST_FLOATS = 2**21


@dataclass(frozen=True)
class Nodes:
    points: FloatArray  #: (n, d)
    weights: FloatArray  #: (label, n), each summing to 1


#: Takes nodes and the number of their draw. Gives some figures by which to judge the error, and
#: its result.
Measure = Callable[[Nodes, int], tuple[FloatArray, Any]]


def integrate(
    truth: Gaussians, measure: Measure, sampling: Sampling, cuts: FloatArray, unit: float = 1.0
) -> tuple[list[Any], float]:
    """The result for each draw, or for replicates of a single one, and the error of the figures.

    One feature is cut into cells of exact weight, with `cuts` among their edges. An error below a
    ten-thousandth of `unit` is not worth a warning.
    """

    def run(nodes: Callable[..., Nodes], draws: Array, stream: int) -> tuple[FloatArray, list[Any]]:
        def work(i: int) -> tuple[FloatArray, Any]:
            return measure(nodes(truth.take(draws[[i]]), sampling.rng(stream, i)), draws[i])

        figures, results = zip(*gather(work, range(len(draws)), "Integrating over x"), strict=True)
        return np.array(figures), list(results)

    every, n_labels = np.arange(len(truth)), truth.n_labels
    if truth.width == 1:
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


def _on_line(cells: int, cuts: FloatArray, draw: Gaussians, rng: np.random.Generator) -> Nodes:
    mean, scale = draw.mean.reshape(-1, 1), np.sqrt(draw.cov.reshape(-1, 1))
    steps, shape = np.linspace(-8.5, 8.5, cells), scipy.stats.norm
    if draw.dof is not None:
        steps, shape = np.sinh(steps * 1.5), scipy.stats.t(draw.dof[0])
    edges = np.unique(np.r_[(mean + scale * steps).ravel(), cuts])
    points = np.r_[edges[0] - 1, (edges[1:] + edges[:-1]) / 2, edges[-1] + 1]
    standard = (np.r_[-np.inf, edges, np.inf] - mean) / scale
    return Nodes(points[:, None], masses_between(shape, standard))


def _sobol(truth: Gaussians, power: int, sampling: Sampling) -> Callable[..., Nodes]:
    engine = scipy.stats.qmc.Sobol(truth.width + 1, bits=_BITS, rng=sampling.rng(power))
    return partial(_in_space, (engine.random_base2(power) * 2**_BITS).astype(np.int64))


def _in_space(digits: Array, draw: Gaussians, rng: np.random.Generator) -> Nodes:
    """Each draw shifts the digits anew, so that errors average out instead of adding up."""
    parts = []
    for label in range(draw.n_labels):
        uniform = ((digits ^ rng.integers(2**_BITS, size=digits.shape[1])) + 0.5) / 2**_BITS
        mixing = 1.0 if draw.dof is None else chdtri(draw.dof, uniform[None, :, -1]) / draw.dof
        normal = _aligned(ndtri(uniform[:, :-1]), draw, label)
        parts.append(draw.simulate(label, normal[None], np.asarray(mixing))[0])
    points = np.concatenate(parts)
    weights = softmax(np.ascontiguousarray(draw.relative_log_density(points)[..., 0].T), axis=0)
    return Nodes(points, weights / weights.sum(axis=1, keepdims=True))


def _aligned(normal: FloatArray, draw: Gaussians, label: int) -> FloatArray:
    """Reflect the first axis, which the points cover best, toward the nearest other class."""
    whiten = draw.whiten[0, label % draw.cov.shape[1]]
    gaps = flat((whiten @ (draw.mean[0] - draw.mean[0, label])[..., None])[..., 0])
    lengths = np.linalg.norm(gaps, axis=1)
    if not lengths.any():
        return normal
    nearest = np.argmin(np.where(lengths > 0, lengths, np.inf))
    mirror = gaps[nearest] / lengths[nearest]
    mirror[0] += np.copysign(1, mirror[0])
    return normal - np.outer(normal @ mirror, 2 * mirror / (mirror @ mirror))
