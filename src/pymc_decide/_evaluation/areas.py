"""AUCs that must share one set of row weights: between models, and between labels."""

from dataclasses import dataclass

import numpy as np

from pymc_decide import _kernels
from pymc_decide._evaluation.ranking import END_WEIGHT
from pymc_decide._evaluation.sample import Sample
from pymc_decide._results import Sampling
from pymc_decide._runtime.blocks import gather, slices
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Order:
    """Rows from the best score down, and where each tie closes."""

    rows: IntArray
    closes: BoolArray

    @classmethod
    def of(cls, scores: FloatArray) -> "Order":
        rows = np.argsort(-scores, kind="stable")
        ordered = scores[rows]
        return cls(rows, np.r_[ordered[1:] != ordered[:-1], True])

    def key(self) -> bytes:
        return self.rows.tobytes() + self.closes.tobytes()


@dataclass(frozen=True)
class Weights:
    """Weights on the test rows (draw, obs), and the generator of the prior's, if it has any."""

    sample: Sample
    rows: FloatArray
    rng: np.random.Generator | None

    @classmethod
    def equal(cls, sample: Sample) -> "Weights":
        return cls(sample, np.ones((1, len(sample.codes))), None)

    @classmethod
    def drawn(cls, sample: Sample, size: int, rng: np.random.Generator) -> "Weights":
        return cls(sample, rng.standard_exponential((size, len(sample.codes))), rng)

    def areas(self, order: Order, label: int) -> tuple[FloatArray, FloatArray]:
        """The AUC of `label` against the rest (draw,), and against each other class on average."""
        codes, n_labels = self.sample.codes, len(self.sample.labels)
        pairs = _kernels.ranking.concordance(
            self.rows, order.rows, order.closes, codes, label, n_labels
        )
        totals: Array = np.stack([np.bincount(codes, row, n_labels) for row in self.rows])
        others = (np.arange(n_labels) != label) & (self.sample.counts > 0)
        pairs, own, totals = pairs[:, others], totals[:, [label]], totals[:, others]
        rest = self._area(pairs.sum(axis=1, keepdims=True), own, totals.sum(axis=1, keepdims=True))
        return rest[:, 0], self._area(pairs, own, totals).mean(axis=1)

    def _area(self, pairs: FloatArray, positive: FloatArray, negative: FloatArray) -> FloatArray:
        if self.rng is None:
            return pairs / (positive * negative)
        best, worst = self.rng.standard_gamma(END_WEIGHT, (2, *positive.shape))
        high, low = self.rng.standard_gamma(END_WEIGHT, (2, *negative.shape))
        pairs = pairs + best * (high / 2 + negative + low) + (positive + worst / 2) * low
        return pairs / ((best + positive + worst) * (high + negative + low))

    def averages(self, orders: list[Order]) -> FloatArray:
        """(draw, 2): the macro and the Hand-Till AUC, from each label's order."""
        each = [self.areas(order, label) for label, order in enumerate(orders)]
        return np.mean(each, axis=0).T


def averaged_areas(orders: list[Order], sample: Sample, sampling: Sampling) -> FloatArray:
    def work(block: slice) -> FloatArray:
        rng = sampling.rng(2, block.start)
        return Weights.drawn(sample, block.stop - block.start, rng).averages(orders)

    return np.concatenate(gather(work, slices(sampling.size, len(sample.codes)), "Averaging AUCs"))


def paired_areas(
    scores: list[FloatArray], label: int, sample: Sample, sampling: Sampling
) -> tuple[FloatArray, FloatArray]:
    """Each model's AUC (model,), and its draws on shared weights (draw, model).

    Models that rank the rows alike get the same draws, the prior's part included.
    """
    orders = [Order.of(one) for one in scores]
    keys = [order.key() for order in orders]
    distinct = dict(zip(keys, orders, strict=True))

    def measure(weights: Weights) -> FloatArray:
        areas = {key: weights.areas(order, label)[0] for key, order in distinct.items()}
        return np.column_stack([areas[key] for key in keys])

    def work(block: slice) -> FloatArray:
        rng = sampling.rng(2, block.start)
        return measure(Weights.drawn(sample, block.stop - block.start, rng))

    draws = gather(work, slices(sampling.size, len(sample.codes)), "Comparing AUCs")
    return measure(Weights.equal(sample))[0], np.concatenate(draws)
