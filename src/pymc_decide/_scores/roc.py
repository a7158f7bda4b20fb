"""The ROC curve on test rows or on folds, with its band."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.special import ndtri

from pymc_decide._data.arguments import IntervalKind, OutcomeLike, Positive, VectorLike
from pymc_decide._data.names import quote
from pymc_decide._data.options import one_of
from pymc_decide._prediction.draws import log_odds
from pymc_decide._prediction.prediction import Cases, Prediction
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables, spread_out
from pymc_decide._runtime import BLOCK_FLOATS, gather, require_memory, slices
from pymc_decide._scores.areas import END_WEIGHT, FPR, Band, Curves, Ranking, along_labels
from pymc_decide._scores.bootstrap import (
    AVERAGED_AUC_STREAM,
    CURVE_STREAM,
    POSTERIOR_DRAW_STREAM,
    Bootstrap,
)
from pymc_decide._scores.concordance import RankedRows, averaged_aucs, paired_aucs
from pymc_decide._scores.predictor import Predictor, inflation
from pymc_decide._scores.sample import TINY, ScoredRows
from pymc_decide._scores.scoring import Evaluation
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import FloatArray, Seed, Side
from pymc_decide._warnings import DataWarning, warn

_FURTHEST_SHIFT = 8.0  #: of one class against the other, in normal scores
_BISECTIONS = 32  #: in the search for that shift
_SAME_AREA = 1e-9  #: areas this close need no shift
#: Sets the repeats apart. Where the ties of one fit part those of another, no shift could meet the
#: area.
_TIE_BREAK = 1e-7
_COVERS = {
    "parameters": "which classifier each posterior draw would be; the test rows are fixed",
    "both": "the population behind the test rows, and which classifier each draw would be",
}


def roc(
    prediction: Prediction | VectorLike,
    y: OutcomeLike,
    *,
    positive: Positive | None = None,
    uncertainty: Literal["sample", "parameters", "both"] = "sample",
    band: Literal["pointwise", "simultaneous"] = "pointwise",
    fpr_range: tuple[float, float] | None = None,
    counts: VectorLike | None = None,
    weights: VectorLike | None = None,
    groups: VectorLike | None = None,
    by: VectorLike | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Trace the ROC curve and its area, with a credible band; after validation, a confidence band.

    Parameters
    ----------
    prediction : Prediction or array-like
        A prediction, or one score for each row, higher for the positive label. After
        :func:`validate` or ``leave_one_out``, only rows that one fit scored are ranked.
    y : array-like or Horizon
        The true label of each row, or its follow-up.
    positive : label or list of labels, optional
        The positive label, or several that count as one; with more than two, against the rest. By
        default that of a :class:`Rule`; the labels 0 and 1, or False and True, imply the second.
        Without it, a prediction of three or more labels gives every label's curve. The rest are
        mixed by the prevalence that the prediction was made for, or else as in these rows.
    uncertainty : {"sample", "parameters", "both"}, default="sample"
        The question that the band answers.

        - ``"sample"``: how good is this classifier in the population behind the test rows?
        - ``"parameters"``: how much would the curve on these rows move with the posterior draw?
        - ``"both"``: the two together.
    band : {"pointwise", "simultaneous"}, default="pointwise"
        Whether the band holds the curve at each rate, or all of it at once.
    fpr_range : tuple of float, optional
        ``(low, high)``: also give the area between these false-positive rates, not rescaled.
    counts : array-like of int, optional
        How often each row occurred. To :func:`validate` they go as `sample_weight`, which is the
        default here if it is whole.
    weights : array-like of float, optional
        Sampling weights. Their scale means nothing. By default a `sample_weight` of ``validate``
        that is not whole.
    groups : array-like, optional
        Each row's independent unit, such as the patient. By default the groups of ``validate``.
    by : array-like, optional
        Each row's subgroup. The result then runs along ``subgroup``, and each scalar has a
        ``_diff`` from the first subgroup, which is paired where the two share `groups`. In a
        subgroup that is one group, the rows are the units.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether an interval has equal tails, or is the shortest one.
    draws : int, default=4000
        The number of draws behind the intervals.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of those draws.

    Returns
    -------
    xarray.Dataset
        ``auc``, ``tpr(fpr)`` and on request ``partial_auc``, each with ``_ci``; ``threshold(fpr)``,
        the score or log odds from which a row is called positive. Curves along ``label`` come with
        ``macro_auc`` and ``hand_till_auc``.

    See Also
    --------
    operating_points : The rates at chosen thresholds on the curve.
    compare : Paired differences between the AUCs of several predictions.
    implied_roc : The curve that a model implies, without test rows.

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
    weighting = Weighting(counts=counts, weights=weights, groups=groups, by=by)
    evaluation = Evaluation.of_one(prediction, y, weighting, allow_marker=True)
    model = evaluation.only
    labels = evaluation.labels

    side = evaluation.positive(positive, required=model.cases is None or len(labels) == 2)
    n_curves = len(labels) if side is None else 1
    require_memory(
        2 * n_curves * sampling.size * len(FPR),
        f"{sampling.size:,} draws of {n_curves:,} curves",
        "Pass fewer draws=.",
    )
    if uncertainty != "sample":
        _require_parameter_draws(model.cases)
    if side is None and not evaluation.sample.class_mass.all():
        absent = quote(labels[evaluation.sample.class_mass == 0])
        warn(f"y has no row with the label {absent}, so its curve is NaN.", DataWarning)

    def score(boot: Bootstrap) -> xr.Dataset:
        variables = _roc_variables(
            boot.inflated(inflation(boot.sample, model)),
            model=model,
            positive=side,
            uncertainty=uncertainty,
            request=request,
        )
        return request.dataset(
            variables,
            labels=labels,
            positive=side,
            covers=_COVERS.get(uncertainty, evaluation.covers),
            uncertainty=uncertainty,
            threshold_scale=model.scale,
        )

    return evaluation.in_order(evaluation.run(score, sampling, request.intervals, positive=side))


def _require_parameter_draws(cases: Cases | None) -> None:
    """Raise unless all rows were scored by the same draws of a model's parameters."""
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


class _TracedRoc(NamedTuple):
    """One label's ROC curve against the rest."""

    estimate: Curves
    draws: Curves
    thresholds: FloatArray  #: (fpr,)

    def variables(self, request: Band) -> Variables:
        return request.variables(self.estimate, self.draws, self.thresholds)


def _roc_variables(
    boot: Bootstrap, *, model: Predictor, positive: Side | None, uncertainty: str, request: Band
) -> Variables:
    """Give the curve of the positive label, or else every label's and their averaged areas."""
    sample = boot.sample
    sides: list[Side] = [*sample.members] if positive is None else [positive]
    sample.require_both_sides(sides[0])
    rankings = {}
    if positive is None:
        rankings = {label: RankedRows.of_model(model, label, sample) for label in sample.members}

    if uncertainty == "sample":
        traced = {side: _trace_over_samples(boot, model, side, request) for side in sides}
        average_draws = _draw_averaged_aucs(boot, rankings) if rankings else np.empty((0, 2))
    else:
        assert model.cases is not None
        draws_by_side, average_draws = _trace_over_posterior(
            boot, cases=model.cases, sides=sides, request=request, resample=uncertainty == "both"
        )
        traced = {}
        for side, draws in zip(sides, draws_by_side, strict=True):
            curve = _EmpiricalRoc.of(boot, model, side, request)
            traced[side] = _TracedRoc(curve.estimate(), draws, curve.thresholds())
    if positive is not None:
        return traced[positive].variables(request)

    undefined = _TracedRoc(
        estimate=Curves.undefined(1),
        draws=Curves.undefined(len(traced[sides[0]].draws.auc)),
        thresholds=np.full(len(FPR), np.nan),
    )
    by_label = [traced.get(label, undefined) for label in range(len(sample.labels))]
    variables = along_labels([label_roc.variables(request) for label_roc in by_label])
    averages = averaged_aucs(boot, rankings, sample.mass[None])[0]
    for column, name in enumerate(("macro_auc", "hand_till_auc")):
        variables |= request.intervals.variables(name, averages[column], average_draws[:, column])
    return variables


@dataclass(frozen=True)
class _EmpiricalRoc:
    """The ROC curve of some scores, and its bootstrap."""

    boot: Bootstrap  #: of two classes
    scores: FloatArray  #: (repeat, obs), high for the second class
    request: Band

    @classmethod
    def of(cls, boot: Bootstrap, model: Predictor, label: Side, request: Band) -> "_EmpiricalRoc":
        """Set `label` against the rest, by the model's scores."""
        binary_boot = boot.on(boot.sample.against_rest(label))
        return cls(binary_boot, model.scores(label, boot.sample), request)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of_rows(self.scores, self.boot.sample)

    def estimate(self) -> Curves:
        return self.request.trace(self.ranking.positive, self.ranking.negative)

    def thresholds(self) -> FloatArray:
        return self.ranking.thresholds_at(FPR)

    def draws(self) -> Curves:
        if self._has_independent_cells:
            blocks = slices(self.boot.size, len(self._cell_counts[0]))
        else:
            blocks = self.boot.blocks(self.scores.size)
        return Curves.join(gather(self.draw_block, blocks, "Resampling"))

    def draw_block(self, block: slice) -> Curves:
        """Draw one block of curves. Each class has a further cell at either end, for the prior."""
        boot = self.boot
        size = block.stop - block.start
        rng = boot.sampling.rng(CURVE_STREAM, boot.stream, block.start)
        row_weights = None if self._has_independent_cells else boot.row_weights(block)
        unit_weights = boot.variance * boot.sample.unit_mass[::-1]  # the positive class comes first

        weights_by_class = []
        for place, unit_weight in enumerate(unit_weights):
            if row_weights is None:
                shapes = np.r_[0, self._cell_counts[place], 0] / boot.variance
                weights = rng.standard_gamma(shapes, (size, len(shapes)))
                weights *= boot.variance
            else:
                weights = np.pad(row_weights @ self._cell_membership[place], ((0, 0), (1, 1)))
            top, bottom = unit_weight * rng.standard_gamma(END_WEIGHT, (2, size)) + TINY
            weights[:, 0] = top
            weights[:, -1] = bottom
            weights_by_class.append(weights)
        positive, negative = weights_by_class
        return self.request.trace(positive, negative)

    @property
    def _has_independent_cells(self) -> bool:
        """Whether a cell's weight can be drawn from its count, without a weight for each row."""
        return self.boot.sample.plain and len(self.scores) == 1

    @cached_property
    def _cell_counts(self) -> tuple[FloatArray, FloatArray]:
        """(cell,): the counts of the positive rows, and of the others."""
        return self.ranking.condensed()

    @cached_property
    def _cell_membership(self) -> list[sparse.csr_array]:
        """(obs, cell): a row's share of the repeats, for the positive rows and for the others."""
        codes = self.boot.sample.codes
        n_repeats = len(self.scores)
        rows = np.tile(np.arange(len(codes)), n_repeats)
        cells = np.searchsorted(-self.ranking.scores, -self.scores).ravel()
        shape = (len(codes), len(self.ranking.scores))
        return [
            sparse.csr_array(((codes[rows] == code) / n_repeats, (rows, cells)), shape)
            for code in (1, 0)
        ]


def _trace_over_samples(
    boot: Bootstrap, model: Predictor, label: Side, request: Band
) -> _TracedRoc:
    """Trace a label's curve, with draws from resampling the rows.

    On folds, the AUC is that of the pairs within each fold, and the curve is made to match it.
    """
    sample = boot.sample
    curve = _EmpiricalRoc.of(boot, model, label, request)
    thresholds = curve.thresholds()
    if model.folds is None:
        return _TracedRoc(curve.estimate(), curve.draws(), thresholds)

    binary = curve.boot.sample
    within_folds = RankedRows.of_model(model, label, sample)
    auc = within_folds.auc(binary)
    normal_scores = ndtri(model.folds.standing(label)[:, sample.places])
    pooled = replace(curve, scores=_shifted_to_auc(normal_scores, binary, auc))
    return _TracedRoc(
        estimate=replace(pooled.estimate(), auc=np.array([auc])),
        draws=replace(pooled.draws(), auc=paired_aucs(curve.boot, [within_folds])[:, 0]),
        thresholds=thresholds,
    )


def _shifted_to_auc(scores: FloatArray, binary: ScoredRows, auc: float) -> FloatArray:
    """Shift the positive rows' scores by the least that gives the pooled curve this area.

    A fold is too small for a curve to itself, so the shape comes from all fits, on their common
    scale. But each fit leans away from the rows that it lacks, which shifts the classes against
    each other; the pairs within folds, which have no such bias, say by how much.
    """
    is_positive = binary.codes == 1
    tie_breaks = _TIE_BREAK * np.linspace(-1, 1, len(scores))[:, None] * is_positive

    def shifted_by(shift: float) -> FloatArray:
        return scores + tie_breaks + shift * is_positive

    def excess_area(candidate: FloatArray) -> float:
        return RankedRows.of(candidate).auc(binary) - auc

    initial_excess = excess_area(scores)
    if abs(initial_excess) < _SAME_AREA:
        return scores

    too_little = 0.0
    enough = -np.sign(initial_excess) * _FURTHEST_SHIFT
    for _ in range(_BISECTIONS):
        middle = (too_little + enough) / 2
        if excess_area(shifted_by(middle)) * initial_excess > 0:
            too_little = middle
        else:
            enough = middle
    candidates = [scores, shifted_by(too_little), shifted_by(enough)]
    return min(candidates, key=lambda candidate: abs(excess_area(candidate)))


def _draw_averaged_aucs(boot: Bootstrap, rankings: dict[int, RankedRows]) -> FloatArray:
    """Draw the macro and the Hand-Till AUC (draw, 2), by resampling the rows."""

    def draw_block(block: slice) -> FloatArray:
        rng = boot.sampling.rng(AVERAGED_AUC_STREAM, boot.stream, block.start)
        return averaged_aucs(boot, rankings, boot.row_weights(block), rng=rng)

    return np.concatenate(gather(draw_block, boot.blocks(), "Averaging AUCs"))


class _RocsOfSides(NamedTuple):
    """Draws of several curves, and of their averaged areas."""

    curves: list[Curves]  #: for each side
    averages: FloatArray  #: (draw, 2): the macro and the Hand-Till AUC. It is empty for one side


def _trace_over_posterior(
    boot: Bootstrap, *, cases: Cases, sides: list[Side], request: Band, resample: bool
) -> _RocsOfSides:
    """Trace each side's curve under each posterior draw.

    With `resample` the rows are resampled too, and a posterior draw may serve several resamples.
    """
    sample = boot.sample
    n_available = cases.scorer.n_parameter_draws
    size = boot.size if resample else min(boot.size, n_available)
    # The posterior draw `used_draws[i]` serves the resamples from `starts[i]` to `stops[i]`.
    used_draws, starts = np.unique(spread_out(size, n_available), return_index=True)
    stops = np.r_[starts[1:], size]
    binary_boots = [boot.on(sample.against_rest(side)) for side in sides]

    def trace_draw(log_joint: FloatArray, place: int) -> _RocsOfSides:
        resamples = slice(starts[place], stops[place])
        scores_by_side = [log_odds(log_joint, side)[None] for side in sides]
        curves = []
        for binary_boot, scores in zip(binary_boots, scores_by_side, strict=True):
            curve = _EmpiricalRoc(binary_boot, scores, request)
            curves.append(curve.draw_block(resamples) if resample else curve.estimate())
        if len(sides) == 1:
            return _RocsOfSides(curves, np.empty((0, 2)))

        # Several sides are the labels that have rows.
        rankings = {
            label: RankedRows.of(scores)
            for label, scores in zip(sample.members, scores_by_side, strict=True)
        }
        if resample:
            rng = boot.sampling.rng(POSTERIOR_DRAW_STREAM, place)
            averages = averaged_aucs(boot, rankings, boot.row_weights(resamples), rng=rng)
        else:
            averages = averaged_aucs(boot, rankings, sample.mass[None])
        return _RocsOfSides(curves, averages)

    def trace_block(block: slice) -> list[_RocsOfSides]:
        log_joint = cases.log_joint(used_draws[block])  # (obs, label, draw)
        if len(sample) != len(cases):
            log_joint = log_joint[sample.rows]
        return [
            trace_draw(log_joint[..., draw], block.start + draw)
            for draw in range(log_joint.shape[2])
        ]

    blocks = slices(len(used_draws), len(cases) * len(sample.labels), 4 * BLOCK_FLOATS)
    by_block = gather(trace_block, blocks, "Ranking under each draw")
    by_draw = [traced for block in by_block for traced in block]
    by_side = zip(*(traced.curves for traced in by_draw), strict=True)
    return _RocsOfSides(
        curves=[Curves.join(side_curves) for side_curves in by_side],
        averages=np.concatenate([traced.averages for traced in by_draw]),
    )
