"""AUCs on shared row weights: between models, between labels, and within folds."""

from dataclasses import dataclass

import numpy as np

from pymc_decide import _kernels
from pymc_decide._evaluation.bootstrap import Bootstrap
from pymc_decide._evaluation.sample import LacksClass, Sample
from pymc_decide._evaluation.scores import Scores
from pymc_decide._results import ratio
from pymc_decide._runtime.blocks import gather
from pymc_decide._types import FloatArray, IntArray

#: The prior's weight at each end of the score axis, in each class. Without it, separated scores
#: would give the interval (1, 1).
END_WEIGHT = 0.15
#: The part of it that each of several models has alone, so that they may differ unseen.
OWN_SHARE = 0.03


@dataclass(frozen=True)
class Order:
    """The rows of one fit after another, each from the best score down."""

    rows: IntArray
    closes: IntArray  #: 1 where a tie ends, and 2 where a fit's rows do

    @classmethod
    def of(cls, scores: FloatArray, fit: IntArray | None = None) -> "Order":
        """From (repeat, obs)."""
        flat, fits = scores.ravel(), np.zeros(scores.size, int) if fit is None else fit.ravel()
        order = np.lexsort([-flat, fits])
        closes = np.where(np.diff(fits[order]) != 0, 2, flat[order][1:] != flat[order][:-1])
        return cls(order % scores.shape[1], np.r_[closes, 2])

    @classmethod
    def of_scores(cls, scores: Scores, label: int, sample: Sample) -> "Order":
        fit = None if scores.folds is None else scores.folds.fit[:, sample.rows]
        return cls.of(scores.of(label, sample), fit)

    def key(self) -> bytes:
        """Equal for orders that differ only within ties."""
        ties = np.cumsum(np.r_[0, self.closes[:-1] > 0])
        return self.rows[np.lexsort([self.rows, ties])].tobytes() + self.closes.tobytes()

    def areas(self, sample: Sample, label: int, weights: FloatArray) -> FloatArray:
        """(draw, obs) -> (draw, class): the AUC of `label` against each class."""
        rows = np.ascontiguousarray(weights)
        wins, pairs = _kernels.ranking.concordance(
            rows, self.rows, self.closes, sample.codes, label, len(sample.labels)
        )
        return np.minimum(ratio(wins, pairs), 1)

    def area(self, sides: Sample) -> float:
        """Of the second of two classes."""
        if np.isnan(area := self.areas(sides, 1, sides.mass[None])[0, 0]):
            raise LacksClass("No fold has rows of both the positive label and another.")
        return float(area)


def class_totals(sample: Sample, weights: FloatArray) -> FloatArray:
    """(draw, obs) -> (draw, label)."""
    return np.array([np.bincount(sample.codes, row, len(sample.labels)) for row in weights])


def with_ends(
    area: FloatArray, positive: FloatArray, negative: FloatArray, ends: FloatArray
) -> FloatArray:
    """The AUC with the prior's weights: on the positive's best and worst, then the negative's."""
    best, worst, high, low = ends
    wins = (
        area * positive * negative
        + best * (high / 2 + negative + low)
        + (positive + worst / 2) * low
    )
    return wins / ((best + positive + worst) * (high + negative + low))


def paired_areas(boot: Bootstrap, orders: list[Order]) -> FloatArray:
    """(draw, model), for a sample of two classes. Models that rank alike get the same draws."""
    keys, sample = [order.key() for order in orders], boot.sample
    distinct = dict(zip(keys, orders, strict=True))

    def work(block: slice) -> FloatArray:
        weights = boot.row_weights(block)
        areas = [order.areas(sample, 1, weights)[:, 0] for order in distinct.values()]
        return np.column_stack([class_totals(sample, weights), *areas])

    found = np.concatenate(gather(work, boot.blocks(), "Resampling AUCs"))
    ends = boot.prior(END_WEIGHT * (1 - OWN_SHARE), (2, 1)) + boot.prior(
        END_WEIGHT * OWN_SHARE, (2, len(distinct))
    )
    ends = np.moveaxis(ends[:, ::-1].reshape(boot.size, 4, -1), 1, 0)
    areas = with_ends(found[:, 2:], found[:, [1]], found[:, [0]], ends)
    return areas[:, [list(distinct).index(key) for key in keys]]


def averaged_areas(
    boot: Bootstrap, orders: dict[int, Order], weights: FloatArray, rng: np.random.Generator | None
) -> FloatArray:
    """(draw, obs) -> (draw, 2): the macro and the Hand-Till AUC. With `rng` they have the prior."""
    sample, totals, each = boot.sample, class_totals(boot.sample, weights), []
    unit = boot.variance * sample.unit_mass.mean()

    def area(plain: FloatArray, own: FloatArray, rest: FloatArray) -> FloatArray:
        if rng is None:
            return plain
        return with_ends(plain, own, rest, unit * rng.standard_gamma(END_WEIGHT, (4, *plain.shape)))

    for label, order in orders.items():
        areas = order.areas(sample, label, weights)
        others = (np.arange(len(sample.labels)) != label) & ~np.isnan(areas[0])
        areas, own, rest = areas[:, others], totals[:, [label]], totals[:, others]
        mix = rest if sample.stated is None else sample.mix[others] + 1e-300
        pooled = np.average(areas, axis=1, weights=np.broadcast_to(mix, areas.shape), keepdims=True)
        each.append(
            [
                area(pooled, own, rest.sum(axis=1, keepdims=True))[:, 0],
                area(areas, own, rest).mean(axis=1),
            ]
        )
    return np.mean(each, axis=0).T
