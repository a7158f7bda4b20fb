"""Points on a ROC curve at which to operate."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit

from pymc_decide._data.arguments import fraction
from pymc_decide._data.labels import require_positive
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._decision.threshold import error_costs, require_two_by_two
from pymc_decide._evaluation.ranking import Ranking
from pymc_decide._evaluation.rates import RateSampler
from pymc_decide._evaluation.sample import Sample
from pymc_decide._evaluation.scores import read_scores
from pymc_decide._results import DRAWS, Intervals, Sampling, Variables, with_bounds
from pymc_decide._types import FloatArray, Seed

_CAUTION = (
    "Each point was chosen on the rows that give its rates, so the rates and their intervals are "
    "optimistic. Check a chosen threshold on new rows."
)


def operating_points(
    prediction: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    positive: Any = None,
    max_fpr: float | None = None,
    min_sensitivity: float | None = None,
    prevalence: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Choose thresholds on the ROC curve.

    The rates are optimistic, because each point is chosen on the rows that give them.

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
    prevalence, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        Along ``point``, which always has ``"youden"``: the ``threshold`` from which a row is called
        positive, halfway between two scores; for a prediction the same as a ``probability``;
        ``sensitivity``, ``specificity``, ``false_positive_rate`` and ``precision``, with ``_ci``.
        Among equally good points, the one with the highest threshold is taken.

    Examples
    --------
    >>> from pymc_decide import operating_points
    >>> points = operating_points([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1])
    >>> points["threshold"].sel(point="youden").item()
    3.5
    """
    intervals, sampling = Intervals(ci_prob, ci_kind), Sampling.read(draws, random_state)
    scores = read_scores(prediction, y, prevalence, reweigh=True)
    sample = scores.sample
    place = require_positive(positive, sample.labels)
    values = scores.of(place)
    own = sample.codes == place
    rest = sample.row_weights * ~own
    ranking = Ranking.of(values, 1.0 * own, rest / rest.max() if rest.any() else 1.0 * ~own)
    tpr, fpr = (side / side[-1] for side in (ranking.hits, ranking.alarms))
    corners = {"youden": _first_least(fpr - tpr)}
    if loss is not None:
        miss, alarm = _weighted_costs(loss, sample, place)
        corners["least_risk"] = _first_least((miss * (1 - tpr) + alarm * fpr) / (miss + alarm))
    if max_fpr is not None:
        allowed = fpr <= fraction(max_fpr, "max_fpr") + 1e-12
        corners["max_fpr"] = _first_least(np.where(allowed, -tpr, 1))
    if min_sensitivity is not None:
        allowed = tpr >= fraction(min_sensitivity, "min_sensitivity") - 1e-12
        corners["min_sensitivity"] = _first_least(np.where(fpr == fpr[allowed][0], -tpr, 1))

    at = np.array(list(corners.values()))
    rates = RateSampler(sample, intervals, sampling.size, sampling.rng())
    called = [sample.codes[values >= ranking.scores[c - 1]] if c else at[:0] for c in at]
    pairs = [rates.rates(place, np.bincount(one, minlength=len(sample.labels))) for one in called]
    variables: Variables = {"threshold": ("point", ranking.thresholds[at])}
    if scores.cases is not None:
        variables["probability"] = ("point", expit(ranking.thresholds[at]))
    for name in ("sensitivity", "specificity", "false_positive_rate", "precision"):
        summary = rates.summarise((getattr(one, name), getattr(s, name)) for one, s in pairs)
        variables |= with_bounds(name, *summary, ("point",))
    return intervals.dataset(
        variables,
        {"point": list(corners)},
        "the population behind the test rows; the threshold is fixed",
        positive=str(sample.labels[place]),
        threshold_scale=scores.scale,
        caution=_CAUTION,
        **sample.attrs(),
    )


def _first_least(values: FloatArray) -> int:
    return int(np.argmax(values <= values.min() + 1e-14))


def _weighted_costs(loss: Loss, sample: Sample, positive: int) -> tuple[float, float]:
    costs = costs_for(loss, sample.labels)
    require_two_by_two(costs, sample.labels, "The point of least risk")
    _, miss, alarm = error_costs(costs, positive)
    return miss * sample.mix[positive], alarm * sample.mix[1 - positive]
