"""The ROC curve on test rows or on folds, with its band."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.special import ndtri

from pymc_decide._data.names import one_of, quote
from pymc_decide._prediction.draws import log_odds
from pymc_decide._prediction.prediction import Cases
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, spread_out
from pymc_decide._runtime import BLOCK_FLOATS, gather, require_memory, slices
from pymc_decide._scores.areas import (
    END_WEIGHT,
    FPR,
    Band,
    Curves,
    Order,
    Ranking,
    along_labels,
    averaged_areas,
    paired_areas,
)
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._scores.scoring import Evaluation, Predictor, inflation
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import FloatArray, Seed, Side
from pymc_decide._warnings import DataWarning, warn

_FURTHEST_SHIFT = 8.0
_COVERS = {
    "parameters": "which classifier each posterior draw would be; the test rows are fixed",
    "both": "the population behind the test rows, and which classifier each draw would be",
}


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
    boot: Bootstrap, scores: Predictor, label: Side, request: Band
) -> tuple[Curves, Curves, FloatArray]:
    """The estimate, the draws, and the thresholds along the curve."""
    sample = boot.sample
    sides = boot.on(sample.against_rest(label))
    curve = Curve(sides, scores.of(label, sample), request)
    thresholds = curve.ranking.thresholds_at(FPR)
    if scores.folds is None:
        return curve.estimate(), curve.draws(), thresholds
    order = Order.of_scores(scores, label, sample)
    area, standing = order.area(sides.sample), scores.folds.standing(label)[:, sample.places]
    curve = replace(curve, scores=_with_area(ndtri(standing), sides.sample, area))
    return (
        replace(curve.estimate(), auc=np.array([area])),
        replace(curve.draws(), auc=paired_areas(sides, [order])[:, 0]),
        thresholds,
    )


def _with_area(scores: FloatArray, sides: ScoredRows, area: float) -> FloatArray:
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


def roc(
    prediction: Any,
    y: Any,
    *,
    positive: Any = None,
    uncertainty: str = "sample",
    band: str = "pointwise",
    fpr_range: tuple[float, float] | None = None,
    counts: Any = None,
    weights: Any = None,
    groups: Any = None,
    by: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The ROC curve and its area, with a credible band; after validation, a confidence band.

    Parameters
    ----------
    prediction
        A :class:`Prediction`, or one score for each row, higher for the positive label.
        After :func:`validate` or ``leave_one_out``, only rows that one fit scored are ranked.
    y
        The true labels.
    positive
        The positive label; with more than two, against the rest. Without it, a prediction of
        three or more labels gives every label's curve. The rest are mixed by the prevalence that
        the prediction was made for, or else as in these rows.
    uncertainty
        ``"sample"``: how good is this classifier in the population behind the test rows?
        ``"parameters"``: how much would the curve on these rows move with the posterior draw?
        ``"both"``: the two together.
    band
        ``"pointwise"`` holds the curve at each rate; ``"simultaneous"`` holds all of it at once.
    fpr_range
        ``(low, high)``: also give the area between these false-positive rates, not rescaled.
    counts, weights, groups, by, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        ``auc``, ``tpr(fpr)`` and on request ``partial_auc``, each with ``_ci``; ``threshold(fpr)``,
        the score or log odds from which a row is called positive. Curves along ``label`` come with
        ``macro_auc`` and ``hand_till_auc``.

    References
    ----------
    Gu, J., Ghosal, S. and Roy, A. (2008). Bayesian bootstrap estimation of ROC curve. Statistics in
    Medicine 27, 5407-5420.

    Hand, D. J. and Till, R. J. (2001). A simple generalisation of the area under the ROC curve for
    multiple class classification problems. Machine Learning 45, 171-186.

    Examples
    --------
    >>> from pymc_decide import roc
    >>> round(roc([2, 1, 1, 1, 0, 1], [1, 0, 1, 0, 0, 1])["auc"].item(), 4)
    0.7778
    """
    one_of(uncertainty, ("sample", *_COVERS), "uncertainty")
    request = Band(band, fpr_range, Intervals(ci_prob, ci_kind))
    sampling = MonteCarlo.read(draws, random_state)
    evaluation = Evaluation.of_one(
        prediction, y, Weighting(None, counts, weights, groups, by), marker=True
    )
    scores, labels = evaluation.only, evaluation.labels
    place = evaluation.positive(positive, required=scores.cases is None or len(labels) == 2)
    wanted: list[Side] = [*range(len(labels))] if place is None else [place]
    what = f"{sampling.size:,} draws of {len(wanted):,} curves"
    require_memory(2 * len(wanted) * sampling.size * len(FPR), what, "Pass fewer draws=.")
    cases = None if uncertainty == "sample" else _with_whole_draws(scores.cases)
    if place is None and not evaluation.sample.class_mass.all():
        absent = quote(labels[evaluation.sample.class_mass == 0])
        warn(f"y has no row with the label {absent}, so its curve is NaN.", DataWarning)

    def score(boot: Bootstrap) -> xr.Dataset:
        boot = boot.inflated(inflation(boot.sample, scores))
        present: list[Side] = [*boot.sample.members] if place is None else [place]
        boot.sample.require_both_sides(present[0])
        averaged = boot.sample.members if place is None else ()
        orders = {k: Order.of_scores(scores, k, boot.sample) for k in averaged}
        if cases is None:
            traced = {k: label_curve(boot, scores, k, request) for k in present}
            averages = _averages(boot, orders)
        else:
            drawn, averages = _over_draws(boot, cases, present, request, uncertainty == "both")
            traced = {
                k: _around(boot, scores, k, request, one)
                for k, one in zip(present, drawn, strict=True)
            }
        size = len(traced[present[0]][1].auc)
        undefined = Curves.undefined(1), Curves.undefined(size), np.full(len(FPR), np.nan)
        each = [request.variables(*traced.get(k, undefined)) for k in wanted]
        variables = along_labels(each) if orders else each[0]
        if orders:
            estimates = averaged_areas(boot, orders, boot.sample.mass[None], None)[0]
            for i, name in enumerate(("macro_auc", "hand_till_auc")):
                variables |= request.intervals.variables(name, estimates[i], averages[:, i])
        covers = _COVERS.get(uncertainty, evaluation.covers)
        attrs = {"uncertainty": uncertainty, "threshold_scale": scores.scale}
        return request.dataset(variables, labels, place, covers, **attrs)

    return evaluation.in_order(evaluation.run(score, sampling, request.intervals))


def _averages(boot: Bootstrap, orders: dict[int, Order]) -> FloatArray:
    def work(block: slice) -> FloatArray:
        rng = boot.sampling.rng(4, boot.stream, block.start)
        return averaged_areas(boot, orders, boot.row_weights(block), rng)

    return np.concatenate(gather(work, boot.blocks(), "Averaging AUCs")) if orders else np.empty(0)


def _around(
    boot: Bootstrap, scores: Predictor, label: Side, request: Band, draws: Curves
) -> tuple[Curves, Curves, FloatArray]:
    curve = Curve(boot.on(boot.sample.against_rest(label)), scores.of(label, boot.sample), request)
    return curve.estimate(), draws, curve.ranking.thresholds_at(FPR)


def _with_whole_draws(cases: Cases | None) -> Cases:
    if cases is not None and not cases.shares_draws:
        raise ValueError(
            "Each of these rows was scored by a fit that left it out, so the rows share no draws "
            "of the parameters. This prediction has only uncertainty='sample'."
        )
    if cases is None or cases.scorer.n_parameter_draws == 1:
        raise ValueError(
            "These scores come with no draws of a model's parameters, so they have only "
            "uncertainty='sample'."
        )
    cases.log_joint(np.arange(1))  # the posterior is drawn, or refused, before any other work
    return cases


def _over_draws(
    boot: Bootstrap, cases: Cases, labels: list[Any], request: Band, resampled: bool
) -> tuple[list[Curves], FloatArray]:
    """Each label's curve under each posterior draw, and the draws of their averaged areas."""
    sample, available = boot.sample, cases.scorer.n_parameter_draws
    size = boot.size if resampled else min(boot.size, available)
    chosen, starts = np.unique(spread_out(size, available), return_index=True)
    ends, sides = np.r_[starts[1:], size], [boot.on(sample.against_rest(k)) for k in labels]

    def one_draw(log_joint: FloatArray, at: int) -> tuple[list[Curves], FloatArray]:
        odds, block = [log_odds(log_joint, k)[None] for k in labels], slice(starts[at], ends[at])
        curves = [Curve(*pair, request) for pair in zip(sides, odds, strict=True)]
        traced = [curve.drawn(block) if resampled else curve.estimate() for curve in curves]
        if len(labels) == 1:
            return traced, np.empty((0, 2))
        orders = {k: Order.of(values) for k, values in zip(labels, odds, strict=True)}
        if not resampled:
            return traced, averaged_areas(boot, orders, sample.mass[None], None)
        return traced, averaged_areas(
            boot, orders, boot.row_weights(block), boot.sampling.rng(1, at)
        )

    def work(block: slice) -> list[tuple[list[Curves], FloatArray]]:
        log_joint = cases.log_joint(chosen[block])
        log_joint = log_joint if len(sample) == len(cases) else log_joint[sample.rows]
        return [one_draw(log_joint[..., i], block.start + i) for i in range(log_joint.shape[2])]

    blocks = slices(len(chosen), len(cases) * len(sample.labels), 4 * BLOCK_FLOATS)
    results = [one for block in gather(work, blocks, "Ranking under each draw") for one in block]
    curves = [Curves.join(parts) for parts in zip(*(one[0] for one in results), strict=True)]
    return curves, np.concatenate([one[1] for one in results])
