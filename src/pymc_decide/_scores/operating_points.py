"""Points on a ROC curve at which to operate."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from pymc_decide._data.labels import side_name
from pymc_decide._data.names import fraction, number
from pymc_decide._decision.bounds import allowed_share, open_share
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._decision.threshold import error_costs, require_two_by_two
from pymc_decide._prediction.draws import of_side
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables, with_bounds
from pymc_decide._scores.areas import Ranking
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.rates import JEFFREYS, LIKELIHOOD_RATIOS, Rates, label_rates
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._scores.scoring import Evaluation, Predictor, at_least, inflation
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import FloatArray, Seed, Side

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
_RESAMPLES, _FEWEST_RESAMPLES, _RESAMPLED_ROWS = 200, 10, 2_000_000
_CHOSEN = 1.15  #: widens the draws of a chosen point, whose optimism is itself uncertain
#: Picks a corner of the curve, from its true-positive and its false-positive rates.
Choice = Callable[[FloatArray, FloatArray], int]


def operating_points(
    prediction: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    positive: Any = None,
    max_fpr: float | None = None,
    min_sensitivity: float | None = None,
    confidence: float | None = None,
    at: float | None = None,
    prevalence: Any = None,
    counts: Any = None,
    weights: Any = None,
    groups: Any = None,
    by: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The table of rates at thresholds on the ROC curve: chosen ones, or one that you state.

    Parameters
    ----------
    prediction, y, positive
        As in :func:`roc`.
    loss
        Two actions and two labels: adds the point ``"least_risk"``, at `prevalence`.
    max_fpr
        Adds ``"max_fpr"``: the best sensitivity within this false-positive rate (Neyman-Pearson).
    min_sensitivity
        Adds ``"min_sensitivity"``: the lowest false-positive rate with this sensitivity.
    confidence
        Moves those two points so that they meet their bounds on new rows with this probability,
        as the cut of a :class:`Rule` does.
    at
        Adds ``"at"``: a score, or for a prediction a probability, from which a row is positive.
    prevalence, counts, weights, groups, by, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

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

    Examples
    --------
    >>> from pymc_decide import operating_points
    >>> points = operating_points([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1])
    >>> points["threshold"].sel(point="youden").item()
    3.5
    """
    intervals, sampling = Intervals(ci_prob, ci_kind), MonteCarlo.read(draws, random_state)
    weighting = Weighting(prevalence, counts, weights, groups, by)
    evaluation = Evaluation.of_one(prediction, y, weighting, marker=True)
    scores, place = evaluation.only, evaluation.require_positive(positive)
    if at is not None:
        at = number(at, "at") if scores.cases is None else fraction(at, "For a prediction, at")

    def score(boot: Bootstrap) -> xr.Dataset:
        sample = boot.sample
        sample.require_both_sides(place)
        bounds = _guarded(sample.against_rest(place), max_fpr, min_sensitivity, confidence)
        choices = _choices(sample, place, loss, *bounds)
        values, sides = scores.of(place, sample), sample.against_rest(place)
        cuts = _choose(Ranking.of_rows(values, sides), choices)
        called = values[..., None] >= cuts
        optimism = _optimism(boot.on(sides), values, choices)
        variables: Variables = {"threshold": ("point", cuts)}
        if scores.cases is not None:
            variables["probability"] = (
                "point",
                _as_probabilities(scores, place, sample, cuts, called),
            )
        if at is not None:
            stated = at_least(
                values if scores.cases is None else _probability(scores, place, sample), at
            )
            called, optimism = np.dstack([called, stated]), np.c_[optimism, [0, 0]]
            ends = {"threshold": at if scores.cases is None else logit(at), "probability": at}
            variables = {name: (dim, np.r_[v, ends[name]]) for name, (dim, v) in variables.items()}
        on_actions = boot.inflated(inflation(sample, scores))
        variables |= _table(on_actions, place, called.mean(axis=0), optimism, intervals)
        return intervals.dataset(
            variables,
            {"point": [*choices, *([] if at is None else ["at"])]},
            f"{evaluation.covers.split(';')[0]}; the threshold is fixed",
            positive=side_name(evaluation.labels, place),
            threshold_scale=scores.scale,
            caution=_CAUTION,
        )

    return evaluation.run(score, sampling, intervals)


def _guarded(
    sides: ScoredRows,
    max_fpr: float | None,
    min_sensitivity: float | None,
    confidence: float | None,
) -> tuple[float | None, float | None]:
    """The two bounds as these rows must meet them."""
    if confidence is None:
        return max_fpr, min_sensitivity
    if max_fpr is None and min_sensitivity is None:
        raise ValueError("confidence= is for min_sensitivity= or max_fpr=. Pass one of those.")
    level, (others, own) = open_share(confidence, "confidence"), sides.class_mass / sides.unit_mass
    if max_fpr is not None:
        rate, bound = open_share(max_fpr, "max_fpr"), f"max_fpr={max_fpr:g}"
        max_fpr = allowed_share(rate, others, level, bound, "independent negative rows")
    if min_sensitivity is not None:
        rate, bound = (
            1 - open_share(min_sensitivity, "min_sensitivity"),
            f"min_sensitivity={min_sensitivity:g}",
        )
        min_sensitivity = 1 - allowed_share(rate, own, level, bound, "independent positive rows")
    return max_fpr, min_sensitivity


def _choices(
    sample: ScoredRows,
    positive: Side,
    loss: Loss | None,
    max_fpr: float | None,
    min_sensitivity: float | None,
) -> dict[str, Choice]:
    choices: dict[str, Choice] = {"youden": lambda tpr, fpr: _first_least(fpr - tpr)}
    if loss is not None:
        costs = costs_for(loss, sample.labels)
        require_two_by_two(costs, sample.labels, "The point of least risk")
        assert not isinstance(positive, tuple)
        miss, alarm = (
            np.array(error_costs(costs, positive)[1:]) * sample.mix[[positive, 1 - positive]]
        )
        choices["least_risk"] = lambda tpr, fpr: _first_least(
            (miss * (1 - tpr) + alarm * fpr) / (miss + alarm)
        )
    if max_fpr is not None:
        most = fraction(max_fpr, "max_fpr") + 1e-12
        choices["max_fpr"] = lambda tpr, fpr: _first_least(np.where(fpr <= most, -tpr, 1))
    if min_sensitivity is not None:
        least = fraction(min_sensitivity, "min_sensitivity") - 1e-12
        choices["min_sensitivity"] = lambda tpr, fpr: _first_least(
            np.where(fpr == fpr[tpr >= least][0], -tpr, 1)
        )
    return choices


def _first_least(values: FloatArray) -> int:
    return int(np.argmax(values <= values.min() + 1e-14))


def _choose(ranking: Ranking, choices: dict[str, Choice]) -> FloatArray:
    tpr, fpr = (side / side[-1] for side in (ranking.hits, ranking.alarms))
    corners = [choose(tpr, fpr) for choose in choices.values()]
    # No threshold lies above an infinite score, so NaN stands for calling no row.
    thresholds = ranking.thresholds
    thresholds[0] = np.nan if np.isposinf(ranking.scores[0]) else np.inf
    return thresholds[corners]


def _optimism(boot: Bootstrap, scores: FloatArray, choices: dict[str, Choice]) -> FloatArray:
    """(2, point): by how much the sensitivity and the false-positive rate of a cut are higher on
    resampled rows that chose it than on all rows."""
    sample, gaps = boot.sample, []
    whole, rng = Ranking.of_rows(scores, sample), boot.sampling.rng(5, boot.stream)
    cells = np.searchsorted(-whole.scores, -scores).ravel()
    for _ in range(np.clip(_RESAMPLED_ROWS // scores.size, _FEWEST_RESAMPLES, _RESAMPLES)):
        if sample.groups is None:
            mass = rng.poisson(sample.counts) * sample.mass / sample.counts
        else:
            mass = rng.poisson(1, boot.n_groups)[sample.groups] * sample.mass
        up, right = (
            np.bincount(cells, np.tile(mass * (sample.codes == k), len(scores))) for k in (1, 0)
        )
        if up.any() and right.any():
            kept = up + right > 0
            drawn = Ranking(whole.scores[kept], 1.0 * up[kept], 1.0 * right[kept])
            cuts = np.nan_to_num(_choose(drawn, choices), nan=np.inf)
            gaps.append(drawn.rates_from(cuts) - whole.rates_from(cuts))
    return np.mean(gaps, axis=0)


def _table(
    boot: Bootstrap, positive: Side, called: FloatArray, optimism: FloatArray, intervals: Intervals
) -> Variables:
    sample, dims = boot.sample, ("point",)
    cells, kept = sample.condensed(called)
    estimate, draws = label_rates(boot.on(cells), positive, called[kept])
    sizes = (side := sample.against_rest(positive)).class_mass / side.unit_mass
    hits = _lowered(estimate.sensitivity, draws.sensitivity, optimism[0], sizes[1])
    alarms = _lowered(
        estimate.false_positive_rate, draws.false_positive_rate, optimism[1], sizes[0]
    )
    on_new_rows = Rates(estimate.share, hits[0], alarms[0]), Rates(draws.share, hits[1], alarms[1])
    variables: Variables = {}
    own = sample.counts * np.isin(sample.codes, positive)
    for names, rows in (
        (("true_positives", "false_negatives"), own),
        (("false_positives", "true_negatives"), sample.counts - own),
    ):
        for name, count in zip(names, (rows @ called, rows @ (1 - called)), strict=True):
            variables[name] = dims, count.astype(int) if np.isin(called, [0, 1]).all() else count
    for name in _RATES:
        both = np.array([intervals.of(getattr(one, name)) for one in (draws, on_new_rows[1])])
        bounds = np.c_[both[..., 0].min(axis=0), both[..., 1].max(axis=0)]
        variables |= with_bounds(name, getattr(estimate, name), bounds, dims)
    for name in ("sensitivity", "specificity"):
        value, drawn = (getattr(one, name) for one in on_new_rows)
        variables |= intervals.variables(f"kept_{name}", value, drawn, dims)
    return variables


def _lowered(
    estimate: FloatArray, draws: FloatArray, optimism: FloatArray, size: float
) -> tuple[FloatArray, FloatArray]:
    """The draws move on the arcsine scale, where a rate's spread is the same everywhere."""
    lowered = np.clip(estimate - optimism, 0, 1)
    before, after = (
        np.arcsin(np.sqrt((size * rate + JEFFREYS) / (size + 2 * JEFFREYS)))
        for rate in (estimate, lowered)
    )
    angles = after + (np.arcsin(np.sqrt(draws)) - before) * np.where(optimism == 0, 1, _CHOSEN)
    return lowered, np.sin(np.clip(angles, 0, np.pi / 2)) ** 2


def _probability(scores: Predictor, label: Side, sample: ScoredRows) -> FloatArray:
    if scores.folds is None:
        return of_side(scores.probability(sample), label)
    return of_side(np.exp(scores.folds.log_probability[:, sample.places]), label)


def _as_probabilities(
    scores: Predictor, label: Side, sample: ScoredRows, cuts: FloatArray, called: Any
) -> FloatArray:
    """Cuts that call the same rows when they are applied to the probabilities, with >=."""
    probability = _probability(scores, label, sample)[..., None]
    lowest = np.where(called, probability, np.inf).min(axis=(0, 1))
    highest = np.where(called, -np.inf, probability).max(axis=(0, 1))
    return np.where((highest < expit(cuts)) & (expit(cuts) <= lowest), expit(cuts), lowest)
