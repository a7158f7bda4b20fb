"""The posterior of a rule's true risk and ROC curve, if the model holds."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import find_side
from pymc_decide._data.prevalence import log, stated_prevalence
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._models.discriminant.known import generative_posterior
from pymc_decide._models.discriminant.product import Product
from pymc_decide._models.outside.adapter import posterior_of
from pymc_decide._prediction.draws import log_odds, of_side
from pymc_decide._results import Intervals, MonteCarlo, Variables
from pymc_decide._scores.areas import FPR, Band, Curves, Ranking, along_labels
from pymc_decide._tools.fixed_rule import FixedRule
from pymc_decide._tools.integration import (
    MOST_RULE_DRAWS,
    TRUTH_DRAWS,
    LogOdds,
    Nodes,
    Truth,
    all_gaussian,
    integrate,
    on_a_line,
)
from pymc_decide._types import FloatArray, Seed, Side

Traced = tuple[Curves, FloatArray]  #: and their thresholds (draw, fpr)


def implied_risk(
    model: Any,
    loss: Loss | None = None,
    *,
    rule: Any = None,
    prevalence: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = TRUTH_DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The true risk of a rule if the model holds, with no test set.

    It misleads where the model does not fit: see :func:`predictive_check`.

    Parameters
    ----------
    model
        A fitted :class:`BayesianDiscriminant`, or a :class:`GaussianClasses`, for which the optimal
        risk is the textbook Bayes risk.
    loss
        Zero-one by default, under which the risk is the error rate.
    rule
        Any fitted classifier, or a ``plug_in()``, whose decisions are scored instead.
    prevalence
        Replaces the class probabilities of the model and of the rule.
    ci_prob, ci_kind, draws, random_state
        The intervals' width and kind, the most draws to use, and the seed of the integration.

    Returns
    -------
    xarray.Dataset
        Posterior means, each with ``_ci``: ``risk``; ``optimal_risk``, of the best rule for the
        true parameters; ``excess_risk``, their difference; ``baseline_risk``, of the best action
        that ignores x; and ``action_rate(label, action)``. Where the actions are the labels, also
        ``error_rate`` and ``class_error(label)``. The attribute ``integration_error`` is 0 for a
        closed form.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, implied_risk
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> round(implied_risk(model)["optimal_risk"].item(), 6)
    0.158655
    """
    posterior, intervals = generative_posterior(model), Intervals(ci_prob, ci_kind)
    labels, sampling = posterior.labels, MonteCarlo.read(draws, random_state)
    stated, costs = stated_prevalence(prevalence, labels), costs_for(loss, labels)
    judged = posterior if rule is None else posterior_of(rule, like=posterior.schema)
    fixed = FixedRule.of(judged.thinned(MOST_RULE_DRAWS), posterior, stated)
    truth = Truth.of(posterior, stated, sampling.size)
    own_cuts = [FixedRule.of(posterior, posterior, stated)] if len(truth.classes) == 1 else []
    cuts = _cuts(posterior, [fixed, *own_cuts], costs) if on_a_line(truth.classes) else np.empty(0)
    rates, best, error = _action_rates(truth, fixed, cuts, costs, sampling)

    size = len(rates) if costs.draws is None else max(len(rates), sampling.size)
    priced = np.resize(truth.prevalence, (size, len(labels)))[..., None] * costs.tables(size).mT
    risk, optimal = ((priced * np.resize(r, priced.shape)).sum(axis=(1, 2)) for r in (rates, best))
    shares = (stated or posterior.prevalence).mean
    constant = costs.choose(shares[None])[0]
    quantities: dict[str, tuple[Any, ...]] = {
        "risk": (risk,),
        "optimal_risk": (optimal,),
        "excess_risk": (risk - optimal,),
        "baseline_risk": (priced[..., constant].sum(axis=1),),
        "action_rate": (rates, ("label", "action")),
    }
    if (own := costs.action_of_label(labels)) is not None:
        wrong = (rates * (1 - np.eye(len(labels))[own])).sum(axis=2)
        quantities["class_error"] = wrong, ("label",)
        quantities["error_rate"] = (np.resize((wrong * truth.prevalence).sum(axis=1), size),)
    means = {name: values.mean(axis=0) for name, (values, *_) in quantities.items()}
    means["baseline_risk"] = costs.expected[0, constant] @ shares
    if len(posterior.draws) == 1:
        # Only the prevalence and the costs vary, and their means are known.
        means["risk"] = shares @ (means["action_rate"] * costs.expected[0].T).sum(axis=1)
        means["optimal_risk"] = means["risk"] - means["excess_risk"]
        means["error_rate"] = None if own is None else shares @ means["class_error"]
    variables: Variables = {}
    for name, (values, *dims) in quantities.items():
        variables |= intervals.variables(name, means[name], values, *dims)
    covers = "the true parameters, if the model holds; the rule is fixed"
    coords = {"label": labels, "action": costs.actions}
    return intervals.dataset(variables, coords, covers, integration_error=error)


def _cuts(posterior: Product, rules: list[FixedRule], costs: Costs) -> FloatArray:
    """Each rule's, which is searched around its own classes if it has densities."""
    searched = ((rule.posterior.generative_part() or posterior).feature_model() for rule in rules)
    return np.concatenate(
        [rule.cuts(costs, one)[0] for rule, one in zip(rules, searched, strict=True)]
    )


def _action_rates(
    truth: Truth, rule: FixedRule, cuts: FloatArray, costs: Costs, sampling: MonteCarlo
) -> tuple[FloatArray, FloatArray, float]:
    """(draw, label, action) for the rule and for each draw's best one, and the error."""
    classes, taken = truth.classes, np.eye(len(costs.actions))
    block = all_gaussian(classes)
    planes = LogOdds.of(block, rule.plane(block)), LogOdds.optimal(block, truth.prevalence)
    exact, exact_best = (None if one is None else one.action_rates(costs) for one in planes)
    if exact is not None and exact_best is not None:
        return exact, exact_best, 0.0

    def measure(nodes: Nodes, s: int) -> tuple[FloatArray, FloatArray]:
        best = costs.choose(nodes.weights.T * truth.prevalence[s])
        rates = nodes.weights @ taken[np.stack([rule.actions(nodes.points, costs), best])]
        # Where one side is known exactly, only the difference between them is integrated.
        if exact_best is not None:
            rates += exact_best[s] - rates[1]
        elif exact is not None and not on_a_line(classes):
            rates += exact[s] - rates[0]
        rates = np.maximum(rates, 0)
        rates /= rates.sum(axis=2, keepdims=True)
        return (rates * costs.expected[0].T).sum(axis=2) @ truth.prevalence[s], rates

    results, error = integrate(classes, measure, sampling, cuts, costs.regret.max())
    both = np.array(results) if len(classes) > 1 else np.mean(results, axis=0, keepdims=True)
    return both[:, 0] if exact is None else exact, both[:, 1], error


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
    draws: int = TRUTH_DRAWS,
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
    labels, sampling = posterior.labels, MonteCarlo.read(draws, random_state)
    place = find_side(positive, labels, required=len(labels) == 2)
    if optimal and rule is not None:
        raise ValueError("optimal=True scores the best classifier, so it takes no rule=.")
    judged = posterior if rule is None else posterior_of(rule, like=posterior.schema)
    for shares in (posterior.prevalence.mean, judged.prevalence.mean):
        if np.isin(shares if place is None else of_side(shares, place), [0, 1]).any():
            raise ValueError("A label has a curve only if its prevalence lies between 0 and 1.")
    truth, fixed = Truth.of(posterior, None, sampling.size), None
    block = all_gaussian(truth.classes)
    if optimal:
        plane = LogOdds.optimal(block, truth.prevalence)
    else:
        fixed = FixedRule.of(judged.thinned(MOST_RULE_DRAWS), posterior, None)
        plane = LogOdds.of(block, fixed.plane(block))
    pairwise: FloatArray
    if plane is not None and isinstance(place, int):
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
    truth: Truth, rule: FixedRule | None, place: Side | None, request: Band, sampling: MonteCarlo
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
            scores, others = log_odds(joint, label), ~np.isin(every, label)
            own = truth.prevalence[s, ~others] / truth.prevalence[s, ~others].sum()
            rest = truth.prevalence[s, others] @ nodes.weights[others]
            ranking = Ranking.of(scores, own @ nodes.weights[~others], rest)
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
