"""The posterior of a rule's true ROC curve."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._analysis.implied.nodes import (
    DRAWS,
    MOST_RULE_DRAWS,
    Nodes,
    Truth,
    all_gaussian,
    integrate,
)
from pymc_decide._analysis.implied.planes import LogOdds
from pymc_decide._analysis.rule import Rule
from pymc_decide._data.labels import find_positive
from pymc_decide._data.prevalence import log
from pymc_decide._estimators.gaussian_classes import generative_posterior
from pymc_decide._evaluation.bands import FPR, Band, Curves, along_labels
from pymc_decide._evaluation.ranking import Ranking
from pymc_decide._prediction.scorer import log_odds
from pymc_decide._results import Intervals, Sampling
from pymc_decide._types import FloatArray, Seed

Traced = tuple[Curves, FloatArray]  #: and their thresholds (draw, fpr)


def implied_roc(
    model: Any,
    *,
    positive: Any = None,
    optimal: bool = False,
    rule: Any = None,
    band: str = "pointwise",
    fpr_range: tuple[float, float] | None = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The true ROC curve of a classifier if the model holds, with no test set.

    It misleads where the model does not fit: see :func:`predictive_check`.

    Parameters
    ----------
    model, rule, ci_prob, ci_kind, draws, random_state
        As in :func:`implied_risk`.
    optimal
        Give the ceiling instead: the curve of the best classifier for the true parameters.
    positive, band, fpr_range
        As in :func:`roc`.

    Returns
    -------
    xarray.Dataset
        As :func:`roc`, with posterior means as estimates and the median ``threshold``. With more
        than two classes, the rest is mixed by the model's prevalence.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, implied_roc
    >>> model = GaussianClasses(mean={0: 0, 1: 2}, cov=1, prevalence={0: 0.5, 1: 0.5})
    >>> round(implied_roc(model)["auc"].item(), 6)
    0.92135
    """
    posterior = generative_posterior(model)
    request = Band(band, fpr_range, Intervals(ci_prob, ci_kind))
    labels, sampling = posterior.labels, Sampling.read(draws, random_state)
    place = find_positive(positive, labels, required=len(labels) == 2)
    if optimal and rule is not None:
        raise ValueError("optimal=True judges the best classifier, so it takes no rule=.")
    judged = posterior if rule is None else generative_posterior(rule, "rule")
    for shares in (posterior.prevalence.mean, judged.prevalence.mean):
        if np.isin(shares if place is None else shares[place : place + 1], [0, 1]).any():
            raise ValueError("A label has a curve only if its prevalence lies between 0 and 1.")
    truth, fixed = Truth.of(posterior, None, sampling.size), None
    block = all_gaussian(truth.classes)
    if optimal:
        plane = LogOdds.optimal(block, truth.prevalence)
    else:
        fixed = Rule.of(judged, posterior, None, MOST_RULE_DRAWS)
        plane = LogOdds.of(block, fixed.plane(block))
    pairwise: FloatArray
    if plane is not None and place is not None:
        traced, pairwise, error = [plane.curves(place, request)], np.empty(0), 0.0
    else:
        traced, pairwise, error = _by_integration(truth, fixed, place, request, sampling)
    each = [request.variables(one.mean(), one, np.median(cuts, axis=0)) for one, cuts in traced]
    variables = along_labels(each) if place is None else each[0]
    if place is None:
        macro = np.mean([one.auc for one, _ in traced], axis=0)
        for name, values in (("macro_auc", macro), ("hand_till_auc", pairwise)):
            variables |= request.intervals.variables(name, values.mean(), values)
    whose = "each with its own best classifier" if optimal else "the classifier is fixed"
    return request.dataset(
        variables,
        labels,
        place,
        f"the true parameters, if the model holds; {whose}",
        uncertainty="optimal" if optimal else "implied",
        threshold_scale="log odds",
        integration_error=error,
    )


def _by_integration(
    truth: Truth, rule: Rule | None, place: int | None, request: Band, sampling: Sampling
) -> tuple[list[Traced], FloatArray, float]:
    """Each label's curves, the draws of the Hand-Till AUC, and the error."""
    classes, every = truth.classes, np.arange(truth.classes.n_labels)

    def measure(nodes: Nodes, s: int) -> tuple[FloatArray, tuple[list[Traced], float]]:
        if rule is None:
            joint = classes.take([s]).relative_log_density(nodes.points)[..., 0]
            joint += log(truth.prevalence[s])
        else:
            joint = rule.log_probability(nodes.points)
        traced, pairs = [], [np.nan] if place is not None else []
        for label in every.tolist() if place is None else [place]:
            scores, others = log_odds(joint, label), every != label
            rest = truth.prevalence[s, others] @ nodes.weights[others]
            ranking = Ranking.of(scores, nodes.weights[label], rest)
            curves = request.trace(ranking.positive, ranking.negative)
            traced.append((curves, ranking.thresholds_at(FPR)[None]))
            if place is None:
                ranking = Ranking.of(
                    scores, nodes.weights[label], nodes.weights[others].sum(axis=0)
                )
                pairs.append(request.trace(ranking.positive, ranking.negative).auc[0])
        return np.array([one.auc[0] for one, _ in traced]), (traced, float(np.mean(pairs)))

    results, error = integrate(classes, measure, sampling, np.empty(0))
    traced = [
        (Curves.join([one for one, _ in parts]), np.concatenate([cuts for _, cuts in parts]))
        for parts in zip(*(result[0] for result in results), strict=True)
    ]
    pairwise = np.array([result[1] for result in results])
    if len(classes) == 1:
        return [(one.mean(), cuts) for one, cuts in traced], pairwise.mean(keepdims=True), error
    return traced, pairwise, error
