"""Points on a ROC curve at which to operate, and their rates corrected for having been chosen."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from pymc_decide._data.arguments import (
    IntervalKind,
    OutcomeLike,
    Positive,
    PrevalenceLike,
    VectorLike,
)
from pymc_decide._data.labels import side_name
from pymc_decide._data.options import fraction, number
from pymc_decide._decision.bounds import allowed_share, open_share
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._decision.threshold import error_costs, require_two_by_two
from pymc_decide._prediction.draws import of_side
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables, with_bounds
from pymc_decide._scores.areas import Ranking
from pymc_decide._scores.bootstrap import OPTIMISM_STREAM, Bootstrap
from pymc_decide._scores.predictor import Predictor, at_least, inflation
from pymc_decide._scores.rates import (
    JEFFREYS,
    LIKELIHOOD_RATIOS,
    EstimateAndDraws,
    Rates,
    label_rates,
)
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._scores.scoring import Evaluation
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import BoolArray, FloatArray, Seed, Side

_CAUTION = (
    "Each point but 'at' was chosen on the rows that give its rates, so those are optimistic. "
    "Quote kept_sensitivity and kept_specificity: the rates to expect on new cases, corrected for "
    "having chosen the cut-off on these."
)
_RATES = (
    "sensitivity",
    "specificity",
    "false_positive_rate",
    "precision",
    "npv",
    *LIKELIHOOD_RATIOS,
)
_RESAMPLED_ROWS = 2_000_000  #: in all resamples together, as far as the next two limits allow
_MOST_RESAMPLES = 200
_FEWEST_RESAMPLES = 10
_CHOSEN_WIDENING = 1.15  #: widens the draws of a chosen point, whose optimism is itself uncertain
_RATE_ROUNDING = 1e-12  #: a rate that misses its bound by this much still meets it
_TIE = 1e-14  #: corners whose criteria are this close are equally good
#: Picks a corner of the curve, from its true-positive and its false-positive rates.
Chooser = Callable[[FloatArray, FloatArray], int]


def operating_points(
    prediction: Prediction | VectorLike,
    y: OutcomeLike,
    loss: Loss | None = None,
    *,
    positive: Positive | None = None,
    max_fpr: float | None = None,
    min_sensitivity: float | None = None,
    confidence: float | None = None,
    at: float | None = None,
    prevalence: PrevalenceLike | None = None,
    counts: VectorLike | None = None,
    weights: VectorLike | None = None,
    groups: VectorLike | None = None,
    by: VectorLike | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Tabulate the rates at thresholds on the ROC curve: chosen ones, or one that you state.

    Parameters
    ----------
    prediction : Prediction or array-like
        A prediction, or one score for each row, higher for the positive label.
    y : array-like or Horizon
        The true label of each row, or its follow-up.
    loss : Loss, optional
        A loss of two actions and two labels. It adds the point ``"least_risk"``, at `prevalence`.
    positive : label or list of labels, optional
        The label that is set against all the rest, or several that count as one. By default that
        of a :class:`Rule`; the labels 0 and 1, or False and True, imply the second. Other labels
        need it.
    max_fpr : float, optional
        Adds ``"max_fpr"``: the best sensitivity within this false-positive rate (Neyman-Pearson).
    min_sensitivity : float, optional
        Adds ``"min_sensitivity"``: the lowest false-positive rate with this sensitivity.
    confidence : float, optional
        Moves those two points so that they meet their bounds on new rows with this probability,
        as the cut of a :class:`Rule` does.
    at : float, optional
        Adds ``"at"``: a score, or for a prediction a probability, from which a row is positive.
    prevalence : mapping or priors.Dirichlet, optional
        The class mix to reweight to, by label. By default the one that the prediction was made
        for, or else the rows' own. It changes no probability.
    counts : array-like of int, optional
        How often each row occurred. To :func:`validate` they go as `sample_weight`, which is the
        default here if it is whole.
    weights : array-like of float, optional
        Sampling weights. Their scale means nothing. By default a `sample_weight` of ``validate``
        that is not whole.
    groups : array-like, optional
        Each row's independent unit, such as the patient. By default the groups of ``validate``.
    by : array-like, optional
        Each row's subgroup. The result then runs along ``subgroup``. A stated prevalence is that
        of all subgroups together. In a subgroup that is one group, the rows are the units.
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
        Along ``point``, which always has ``"youden"``: the ``threshold`` from which a row is called
        positive, halfway between two scores; for a prediction the same as a ``probability``;
        the counts ``true_positives``, ``false_negatives``, ``false_positives`` and
        ``true_negatives``; and with ``_ci``, ``sensitivity``, ``specificity``,
        ``false_positive_rate``, ``precision``, ``npv`` and the two likelihood ratios.
        Among equally good points, the one with the highest threshold is taken.

        The rates of a chosen point are optimistic, since the same rows chose it.
        ``kept_sensitivity`` and ``kept_specificity`` are what it keeps on new rows, and the other
        intervals are widened to hold those.

    See Also
    --------
    roc : The whole curve and its area.
    Rule : A classifier that keeps such a cut for new cases.

    Examples
    --------
    >>> from pymc_decide import operating_points
    >>> points = operating_points([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1], at=5)
    >>> points["threshold"].sel(point="youden").item()
    3.5
    >>> round(points["sensitivity"].sel(point="at").item(), 2)
    0.67
    """
    intervals = Intervals(ci_prob, ci_kind)
    sampling = MonteCarlo.read(draws, random_state)
    weighting = Weighting(
        prevalence=prevalence, counts=counts, weights=weights, groups=groups, by=by
    )
    evaluation = Evaluation.of_one(prediction, y, weighting, allow_marker=True)
    model = evaluation.only
    side = evaluation.require_positive(positive)
    is_marker = model.cases is None
    stated_cut = None
    if at is not None:
        stated_cut = number(at, "at") if is_marker else fraction(at, "For a prediction, at")
    population = evaluation.covers.split(";")[0]

    def score(boot: Bootstrap) -> xr.Dataset:
        sample = boot.sample
        sample.require_both_sides(side)
        binary = sample.against_rest(side)
        fpr_bound, sensitivity_bound = _tightened_bounds(
            binary, max_fpr=max_fpr, min_sensitivity=min_sensitivity, confidence=confidence
        )
        choosers = _choosers(
            sample, positive=side, loss=loss, max_fpr=fpr_bound, min_sensitivity=sensitivity_bound
        )

        points = list(choosers)
        scores = model.scores(side, sample)
        cuts = _choose_cuts(Ranking.of_rows(scores, binary), choosers)
        is_called = scores[..., None] >= cuts  # (repeat, obs, point)
        optimism = _optimism(boot.on(binary), scores, choosers)

        # A user states a cut on the scale of a marker, or as a probability.
        user_scores = scores
        cuts_by_scale = {"threshold": cuts}
        if not is_marker:
            user_scores = _probability_behind_scores(model, side, sample)
            cuts_by_scale["probability"] = _as_probabilities(cuts, user_scores, is_called)

        if stated_cut is not None:
            points.append("at")
            is_called = np.dstack([is_called, at_least(user_scores, stated_cut)])
            optimism = np.c_[optimism, [0, 0]]
            if is_marker:
                cuts_by_scale["threshold"] = np.r_[cuts, stated_cut]
            else:
                cuts_by_scale["threshold"] = np.r_[cuts, logit(stated_cut)]
                cuts_by_scale["probability"] = np.r_[cuts_by_scale["probability"], stated_cut]

        called = is_called.mean(axis=0)
        variables: Variables = {name: ("point", values) for name, values in cuts_by_scale.items()}
        variables |= _counts(sample, side, called)
        variables |= _rates(
            boot.inflated(inflation(sample, model)),
            positive=side,
            called=called,
            optimism=optimism,
            intervals=intervals,
        )
        return intervals.dataset(
            variables,
            {"point": points},
            f"{population}; the threshold is fixed",
            positive=side_name(evaluation.labels, side),
            threshold_scale=model.scale,
            caution=_CAUTION,
        )

    return evaluation.run(score, sampling, intervals)


def _tightened_bounds(
    binary: ScoredRows,
    *,
    max_fpr: float | None,
    min_sensitivity: float | None,
    confidence: float | None,
) -> tuple[float | None, float | None]:
    """Give the two bounds that these rows must meet, for new rows to meet the stated ones."""
    if confidence is None:
        return max_fpr, min_sensitivity
    if max_fpr is None and min_sensitivity is None:
        raise ValueError("confidence= is for min_sensitivity= or max_fpr=. Pass one of those.")
    confidence = open_share(confidence, "confidence")
    n_negative, n_positive = binary.effective_sizes

    if max_fpr is not None:
        max_fpr = allowed_share(
            rate=open_share(max_fpr, "max_fpr"),
            n_rows=n_negative,
            confidence=confidence,
            bound=f"max_fpr={max_fpr:g}",
            rows="independent negative rows",
        )
    if min_sensitivity is not None:
        allowed_misses = allowed_share(
            rate=1 - open_share(min_sensitivity, "min_sensitivity"),
            n_rows=n_positive,
            confidence=confidence,
            bound=f"min_sensitivity={min_sensitivity:g}",
            rows="independent positive rows",
        )
        min_sensitivity = 1 - allowed_misses
    return max_fpr, min_sensitivity


def _choosers(
    sample: ScoredRows,
    *,
    positive: Side,
    loss: Loss | None,
    max_fpr: float | None,
    min_sensitivity: float | None,
) -> dict[str, Chooser]:
    """Give the function that chooses each point which the arguments ask for, by its name."""
    choosers: dict[str, Chooser] = {"youden": _youden}
    if loss is not None:
        costs = costs_for(loss, sample.labels)
        require_two_by_two(costs, sample.labels, "The point of least risk")
        assert not isinstance(positive, tuple)
        _, miss_cost, alarm_cost = error_costs(costs, positive)
        choosers["least_risk"] = partial(
            _least_risk,
            miss_weight=miss_cost * sample.mix[positive],
            alarm_weight=alarm_cost * sample.mix[1 - positive],
        )
    if max_fpr is not None:
        bound = fraction(max_fpr, "max_fpr") + _RATE_ROUNDING
        choosers["max_fpr"] = partial(_most_sensitive, max_fpr=bound)
    if min_sensitivity is not None:
        bound = fraction(min_sensitivity, "min_sensitivity") - _RATE_ROUNDING
        choosers["min_sensitivity"] = partial(_most_specific, min_sensitivity=bound)
    return choosers


def _youden(tpr: FloatArray, fpr: FloatArray) -> int:
    """Choose the corner with the greatest sum of sensitivity and specificity."""
    return _first_least(fpr - tpr)


def _least_risk(tpr: FloatArray, fpr: FloatArray, miss_weight: float, alarm_weight: float) -> int:
    """Choose the corner of least risk. Each weight is an error's cost times its class's share."""
    risk = miss_weight * (1 - tpr) + alarm_weight * fpr
    return _first_least(risk / (miss_weight + alarm_weight))


def _most_sensitive(tpr: FloatArray, fpr: FloatArray, max_fpr: float) -> int:
    """Choose the highest corner within a false-positive rate."""
    return _first_least(np.where(fpr <= max_fpr, -tpr, 1))


def _most_specific(tpr: FloatArray, fpr: FloatArray, min_sensitivity: float) -> int:
    """Choose the highest corner at the lowest false-positive rate that has this sensitivity."""
    lowest_fpr = fpr[tpr >= min_sensitivity][0]
    return _first_least(np.where(fpr == lowest_fpr, -tpr, 1))


def _first_least(values: FloatArray) -> int:
    return int(np.argmax(values <= values.min() + _TIE))


def _choose_cuts(ranking: Ranking, choosers: dict[str, Chooser]) -> FloatArray:
    """Give the threshold (point,) that each chooser takes on this curve."""
    tpr, fpr = ranking.rates()
    corners = [choose(tpr, fpr) for choose in choosers.values()]
    thresholds = ranking.thresholds
    # No threshold lies above an infinite score, so NaN stands for calling no row.
    if np.isposinf(ranking.scores[0]):
        thresholds[0] = np.nan
    return thresholds[corners]


def _optimism(boot: Bootstrap, scores: FloatArray, choosers: dict[str, Chooser]) -> FloatArray:
    """Estimate the optimism (2, point) of the sensitivity and of the false-positive rate.

    That is by how much a cut's rates are higher on resampled rows that chose it than on all rows.
    `boot` is of two classes, and `scores` are (repeat, obs).
    """
    sample = boot.sample
    rng = boot.sampling.rng(OPTIMISM_STREAM, boot.stream)
    ranking = Ranking.of_rows(scores, sample)
    rank_of_row = np.searchsorted(-ranking.scores, -scores).ravel()
    n_repeats = len(scores)
    n_resamples = np.clip(_RESAMPLED_ROWS // scores.size, _FEWEST_RESAMPLES, _MOST_RESAMPLES)

    excesses = []
    for _ in range(n_resamples):
        if sample.groups is None:
            mass = rng.poisson(sample.counts) * sample.mass / sample.counts
        else:
            mass = rng.poisson(1, boot.n_groups_in_all)[sample.groups] * sample.mass
        positive = np.bincount(rank_of_row, np.tile(mass * (sample.codes == 1), n_repeats))
        negative = np.bincount(rank_of_row, np.tile(mass * (sample.codes == 0), n_repeats))
        if not (positive.any() and negative.any()):
            continue

        is_drawn = positive + negative > 0
        resampled = Ranking(
            scores=ranking.scores[is_drawn],
            positive=positive[is_drawn].astype(float),
            negative=negative[is_drawn].astype(float),
        )
        cuts = np.nan_to_num(_choose_cuts(resampled, choosers), nan=np.inf)
        excesses.append(resampled.rates_from(cuts) - ranking.rates_from(cuts))
    return np.mean(excesses, axis=0)


def _counts(sample: ScoredRows, positive: Side, called: FloatArray) -> Variables:
    """Count the true and false calls, from how often each row is `called` (obs, point)."""
    positive_counts = sample.counts * np.isin(sample.codes, positive)
    negative_counts = sample.counts - positive_counts
    cleared = 1 - called
    counts = {
        "true_positives": positive_counts @ called,
        "false_negatives": positive_counts @ cleared,
        "false_positives": negative_counts @ called,
        "true_negatives": negative_counts @ cleared,
    }
    repeats_agree = np.isin(called, [0, 1]).all()
    if repeats_agree:
        counts = {name: count.astype(int) for name, count in counts.items()}
    return {name: (("point",), count) for name, count in counts.items()}


def _rates(
    boot: Bootstrap,
    *,
    positive: Side,
    called: FloatArray,
    optimism: FloatArray,
    intervals: Intervals,
) -> Variables:
    """Give each point's rates on these rows, and those that it keeps on new rows.

    `called` (obs, point) says how often each row is called positive.
    """
    sample = boot.sample
    cells, cell_rows = sample.condensed(called)
    estimated, drawn = label_rates(boot.on(cells), positive, called[cell_rows])

    n_negative, n_positive = sample.against_rest(positive).effective_sizes
    tpr_optimism, fpr_optimism = optimism
    kept_tpr, kept_tpr_draws = _without_optimism(
        estimated.sensitivity, drawn.sensitivity, optimism=tpr_optimism, n_units=n_positive
    )
    kept_fpr, kept_fpr_draws = _without_optimism(
        estimated.false_positive_rate,
        drawn.false_positive_rate,
        optimism=fpr_optimism,
        n_units=n_negative,
    )
    kept = Rates(estimated.prevalence, kept_tpr, kept_fpr)
    kept_draws = Rates(drawn.prevalence, kept_tpr_draws, kept_fpr_draws)

    dims = ("point",)
    variables: Variables = {}
    for name in _RATES:
        on_these_rows = intervals.of(getattr(drawn, name))
        on_new_rows = intervals.of(getattr(kept_draws, name))
        lower = np.minimum(on_these_rows[:, 0], on_new_rows[:, 0])
        upper = np.maximum(on_these_rows[:, 1], on_new_rows[:, 1])
        variables |= with_bounds(name, getattr(estimated, name), np.c_[lower, upper], dims)
    for name in ("sensitivity", "specificity"):
        estimate = getattr(kept, name)
        variables |= intervals.variables(f"kept_{name}", estimate, getattr(kept_draws, name), dims)
    return variables


def _without_optimism(
    estimate: FloatArray, draws: FloatArray, *, optimism: FloatArray, n_units: float
) -> EstimateAndDraws:
    """Take the optimism off a rate's estimate (point,) and off its draws (draw, point).

    The draws move on the arcsine scale, where a rate's spread is the same everywhere.
    """

    def posterior_angle(rate: FloatArray) -> FloatArray:
        return np.arcsin(np.sqrt((n_units * rate + JEFFREYS) / (n_units + 2 * JEFFREYS)))

    corrected = np.clip(estimate - optimism, 0, 1)
    deviations = np.arcsin(np.sqrt(draws)) - posterior_angle(estimate)
    widening = np.where(optimism == 0, 1, _CHOSEN_WIDENING)
    angles = posterior_angle(corrected) + deviations * widening
    return corrected, np.sin(np.clip(angles, 0, np.pi / 2)) ** 2


def _probability_behind_scores(model: Predictor, label: Side, sample: ScoredRows) -> FloatArray:
    """Give the probabilities (repeat, obs) of `label` from the same fits as the model's scores."""
    if model.folds is None:
        return of_side(model.probability(sample), label)
    return of_side(np.exp(model.folds.log_probability[:, sample.places]), label)


def _as_probabilities(
    cuts: FloatArray, probability: FloatArray, is_called: BoolArray
) -> FloatArray:
    """Turn cuts on the log odds into cuts that call the same rows by their probabilities, with >=.

    `probability` is (repeat, obs), and `is_called` (repeat, obs, point).
    """
    lowest_called = np.where(is_called, probability[..., None], np.inf).min(axis=(0, 1))
    highest_cleared = np.where(is_called, -np.inf, probability[..., None]).max(axis=(0, 1))
    converted = expit(cuts)
    separates = (highest_cleared < converted) & (converted <= lowest_called)
    return np.where(separates, converted, lowest_called)
