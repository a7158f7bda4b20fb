"""The ROC curve on test rows, with a credible band."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import one_of
from pymc_decide._evaluation.areas import Order, Weights, averaged_areas
from pymc_decide._evaluation.bands import FPR, Band, Curves, along_labels
from pymc_decide._evaluation.ranking import Ranking, resample
from pymc_decide._evaluation.sample import TEST_SAMPLE, Sample
from pymc_decide._evaluation.scores import read_scores
from pymc_decide._prediction.prediction import Cases
from pymc_decide._prediction.scorer import log_odds
from pymc_decide._results import DRAWS, Intervals, Sampling, spread_out
from pymc_decide._runtime.blocks import BLOCK_FLOATS, gather, slices
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import FloatArray, Seed

_COVERS = {
    "sample": TEST_SAMPLE,
    "parameters": "which classifier each posterior draw would be; the test rows are fixed",
    "both": "the population behind the test rows, and which classifier each draw would be",
}


def roc(
    prediction: Any,
    y: Any,
    *,
    positive: Any = None,
    uncertainty: str = "sample",
    band: str = "pointwise",
    fpr_range: tuple[float, float] | None = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The ROC curve and its area, with a credible band.

    Parameters
    ----------
    prediction
        A :class:`Prediction`, or one score for each row, higher for the positive label.
    y
        The true labels.
    positive
        The positive label; with more than two, against the rest. Without it, a prediction of
        three or more labels gives every label's curve.
    uncertainty
        ``"sample"``: how good is this classifier in the population behind the test rows?
        ``"parameters"``: how much would the curve on these rows move with the posterior draw?
        ``"both"``: the two together.
    band
        ``"pointwise"`` holds the curve at each rate; ``"simultaneous"`` holds all of it at once.
    fpr_range
        ``(low, high)``: also give the area between these false-positive rates, not rescaled.
    ci_prob, ci_kind, draws, random_state
        The intervals' width and kind, and the number and the seed of the draws behind them.

    Returns
    -------
    xarray.Dataset
        ``auc``, ``tpr(fpr)`` and on request ``partial_auc``, each with ``_ci``; ``threshold(fpr)``,
        the score or log odds from which a row is called positive. Curves along ``label`` come with
        ``macro_auc`` and ``hand_till_auc``.

    Examples
    --------
    >>> from pymc_decide import roc
    >>> round(roc([2, 1, 1, 1, 0, 1], [1, 0, 1, 0, 0, 1])["auc"].item(), 4)
    0.7778
    """
    covers = _COVERS[one_of(uncertainty, _COVERS, "uncertainty")]
    request = Band(band, fpr_range, Intervals(ci_prob, ci_kind))
    sampling, scores = Sampling.read(draws, random_state), read_scores(prediction, y)
    sample, place = scores.sample, scores.positive(positive, may_lack=True)
    labels = list(range(len(sample.labels))) if place is None else [place]
    what = f"{sampling.size:,} draws of {len(labels):,} curves"
    require_memory(2 * len(labels) * sampling.size * len(FPR), what, "Pass fewer draws=.")
    cases = None if uncertainty == "sample" else _with_whole_draws(scores.cases)
    rankings = [Ranking.of_rows(scores.of(label), sample.codes == label) for label in labels]
    orders = [Order.of(scores.of(label)) for label in labels] if place is None else []
    if cases is None:
        curves = [_bootstrap(ranking, request, sampling) for ranking in rankings]
        averages = averaged_areas(orders, sample, sampling) if orders else np.empty((0, 2))
    else:
        curves, averages = _over_draws(
            cases, sample, labels, request, sampling, uncertainty == "both"
        )
    each = [
        request.variables(request.trace(one.positive, one.negative), drawn, one.thresholds_at(FPR))
        for one, drawn in zip(rankings, curves, strict=True)
    ]
    variables = along_labels(each) if orders else each[0]
    if orders:
        estimates = Weights.equal(sample).averages(orders)[0]
        for i, name in enumerate(("macro_auc", "hand_till_auc")):
            variables |= request.intervals.variables(name, estimates[i], averages[:, i])
    attrs = {
        "uncertainty": uncertainty,
        "threshold_scale": scores.scale,
        "n_rows": len(sample.codes),
    }
    return request.dataset(variables, sample.labels, place, covers, **attrs)


def _bootstrap(ranking: Ranking, request: Band, sampling: Sampling) -> Curves:
    cells = ranking.condensed()

    def work(block: slice) -> Curves:
        rng = sampling.rng(block.start)
        return request.trace(*(resample(side, block.stop - block.start, rng) for side in cells))

    return Curves.join(gather(work, slices(sampling.size, len(cells[0])), "Resampling"))


def _with_whole_draws(cases: Cases | None) -> Cases:
    if cases is None or cases.scorer.n_parameter_draws == 1:
        raise ValueError(
            "These scores come with no draws of a model's parameters, so they have only "
            "uncertainty='sample'."
        )
    cases.log_joint(np.arange(1))  # the posterior is drawn, or refused, before any other work
    return cases


def _over_draws(
    cases: Cases,
    sample: Sample,
    labels: list[int],
    request: Band,
    sampling: Sampling,
    resampled: bool,
) -> tuple[list[Curves], FloatArray]:
    """Each label's curve under each posterior draw, and the draws of their averaged areas."""
    available = cases.scorer.n_parameter_draws
    size = sampling.size if resampled else min(sampling.size, available)
    chosen, repeats = np.unique(spread_out(size, available), return_counts=True)

    def one_draw(log_joint: FloatArray, at: int) -> tuple[list[Curves], FloatArray]:
        rng, odds = sampling.rng(1, at), [log_odds(log_joint, label) for label in labels]
        curves = []
        for label, values in zip(labels, odds, strict=True):
            ranking = Ranking.of_rows(values, sample.codes == label)
            cells = ranking.positive, ranking.negative
            if resampled:
                sides = ranking.condensed()
                cells = resample(sides[0], repeats[at], rng), resample(sides[1], repeats[at], rng)
            curves.append(request.trace(*cells))
        if len(labels) == 1:
            return curves, np.empty((0, 2))
        weights = Weights.drawn(sample, repeats[at], rng) if resampled else Weights.equal(sample)
        return curves, weights.averages([Order.of(values) for values in odds])

    def work(block: slice) -> list[tuple[list[Curves], FloatArray]]:
        log_joint = cases.log_joint(chosen[block])
        return [one_draw(log_joint[..., i], block.start + i) for i in range(log_joint.shape[2])]

    blocks = slices(len(chosen), len(cases) * len(sample.labels), 4 * BLOCK_FLOATS)
    results = [one for block in gather(work, blocks, "Ranking under each draw") for one in block]
    curves = [Curves.join(parts) for parts in zip(*(one[0] for one in results), strict=True)]
    return curves, np.concatenate([one[1] for one in results])
