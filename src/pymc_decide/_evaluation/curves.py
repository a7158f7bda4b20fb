"""One label's ROC curve and its bootstrap, from test rows or from folds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from pymc_decide._evaluation.areas import END_WEIGHT, Order, paired_areas
from pymc_decide._evaluation.bands import FPR, Band, Curves
from pymc_decide._evaluation.bootstrap import Bootstrap
from pymc_decide._evaluation.ranking import Ranking
from pymc_decide._evaluation.sample import Sample
from pymc_decide._evaluation.scores import Scores
from pymc_decide._runtime.blocks import gather, slices
from pymc_decide._types import FloatArray

_FURTHEST_SHIFT = 8.0


@dataclass(frozen=True)
class Curve:
    """`boot` is of two classes, and `scores` (repeat, obs) are high for the second."""

    boot: Bootstrap
    scores: FloatArray
    request: Band

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of_rows(self.scores, self.boot.sample)

    def estimate(self) -> Curves:
        return self.request.trace(self.ranking.positive, self.ranking.negative)

    def draws(self) -> Curves:
        floats = len(self._cells[0]) if self._plain else self.scores.size
        blocks = slices(self.boot.size, floats) if self._plain else self.boot.blocks(floats)
        return Curves.join(gather(self.drawn, blocks, "Resampling"))

    def drawn(self, block: slice) -> Curves:
        boot, size = self.boot, block.stop - block.start
        rng, sides = boot.sampling.rng(3, boot.stream, block.start), []
        weights = None if self._plain else boot.row_weights(block)
        for side, unit in enumerate(boot.variance * boot.sample.unit_mass[::-1]):
            if weights is None:
                shapes = np.r_[0, self._cells[side], 0] / boot.variance
                cells = rng.standard_gamma(shapes, (size, len(shapes)))
                cells *= boot.variance
            else:
                cells = np.pad(weights @ self._membership[side], ((0, 0), (1, 1)))
            cells[:, 0], cells[:, -1] = unit * rng.standard_gamma(END_WEIGHT, (2, size)) + 1e-300
            sides.append(cells)
        return self.request.trace(*sides)

    @property
    def _plain(self) -> bool:
        return self.boot.sample.plain and len(self.scores) == 1

    @cached_property
    def _cells(self) -> tuple[FloatArray, FloatArray]:
        return self.ranking.condensed()

    @cached_property
    def _membership(self) -> list[sparse.csr_array]:
        """(obs, cell) for the positive rows, and for the others."""
        cell = np.searchsorted(-self.ranking.scores, -self.scores).ravel()
        row, codes = np.indices(self.scores.shape)[1].ravel(), self.boot.sample.codes
        shape = (len(codes), len(self.ranking.scores))
        return [
            sparse.csr_array(((codes[row] == k) / len(self.scores), (row, cell)), shape)
            for k in (1, 0)
        ]


def label_curve(
    boot: Bootstrap, scores: Scores, label: int, request: Band
) -> tuple[Curves, Curves, FloatArray]:
    """The estimate, the draws, and the thresholds along the curve."""
    sample = boot.sample
    sides = boot.on(sample.against_rest(label))
    curve = Curve(sides, scores.of(label, sample), request)
    thresholds = curve.ranking.thresholds_at(FPR)
    if scores.folds is None:
        return curve.estimate(), curve.draws(), thresholds
    order = Order.of_scores(scores, label, sample)
    area, standing = order.area(sides.sample), scores.folds.standing(label)[:, sample.rows]
    curve = replace(curve, scores=_with_area(ndtri(standing), sides.sample, area))
    return (
        replace(curve.estimate(), auc=np.array([area])),
        replace(curve.draws(), auc=paired_areas(sides, [order])[:, 0]),
        thresholds,
    )


def _with_area(scores: FloatArray, sides: Sample, area: float) -> FloatArray:
    """Shift the positive rows' scores by the least that gives the pooled curve this area.

    A fold is too small for a curve of its own, so the shape comes from all fits, on their common
    scale. But each fit leans away from the rows that it lacks, which shifts the classes against
    each other; the pairs within folds, which have no such bias, say by how much.
    """
    positive = sides.codes == 1
    # Where the ties of one fit part those of another, no shift could meet the area.
    apart = 1e-7 * np.linspace(-1, 1, len(scores))[:, None] * positive

    def excess(shifted: FloatArray) -> float:
        return Order.of(shifted).area(sides) - area

    if abs(start := excess(scores)) < 1e-9:
        return scores
    low, high = 0.0, -np.sign(start) * _FURTHEST_SHIFT
    for _ in range(32):
        middle = (low + high) / 2
        low, high = (
            (middle, high)
            if excess(scores + apart + middle * positive) * start > 0
            else (low, middle)
        )
    options = [scores, *(scores + apart + shift * positive for shift in (low, high))]
    return min(options, key=lambda option: abs(excess(option)))
