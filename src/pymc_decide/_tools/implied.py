"""The posterior of a rule's true risk and ROC curve, if the model holds.

Each draw of the model is taken in turn as the truth, while the rule stays fixed. A linear rule for
two classes has closed forms, and any other is integrated over the features.
"""

from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import Estimator, IntervalKind, Positive, PrevalenceLike
from pymc_decide._data.labels import find_side
from pymc_decide._data.prevalence import Prevalence, log, stated_prevalence
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.base import Model
from pymc_decide._models.discriminant.known import generative_posterior
from pymc_decide._models.discriminant.product import Product
from pymc_decide._models.outside.adapter import posterior_of
from pymc_decide._prediction.draws import log_odds, of_side
from pymc_decide._results import Intervals, MonteCarlo, Variables
from pymc_decide._scores.areas import FPR, Band, Curves, Ranking, along_labels
from pymc_decide._tools.closed_forms import LogOddsDistribution
from pymc_decide._tools.fixed_rule import FixedRule
from pymc_decide._tools.integration import (
    MOST_RULE_DRAWS,
    TRUTH_DRAWS,
    Nodes,
    Truth,
    integrate,
    is_on_a_line,
    only_gaussian_block,
)
from pymc_decide._types import FloatArray, Seed, Side

#: The dimensions of the results of `implied_risk` that are not scalars.
_RISK_DIMS = {"action_rate": ("label", "action"), "class_error": ("label",)}


def implied_risk(
    model: Model,
    loss: Loss | None = None,
    *,
    rule: Model | Estimator | None = None,
    prevalence: PrevalenceLike | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = TRUTH_DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Give the true risk of a rule if the model holds, with no test set.

    It misleads where the model does not fit: see :func:`predictive_check`.

    Parameters
    ----------
    model : BayesianDiscriminant or GaussianClasses
        The fitted model that is taken to generate the data. For a :class:`GaussianClasses` the
        optimal risk is the textbook Bayes risk.
    loss : Loss, optional
        The cost of each action for each label. Zero-one by default, under which the risk is the
        error rate.
    rule : classifier, optional
        Any fitted classifier, or a ``plug_in()``, whose decisions are scored instead of the
        model's.
    prevalence : mapping, priors.Dirichlet or xarray.Dataset, optional
        Replaces the class probabilities of the model and of the rule: by label, or the result of
        :func:`estimate_prevalence`.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether the intervals have equal tails, or are the shortest.
    draws : int, default=1000
        The most draws of the model's parameters to use.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the integration.

    Returns
    -------
    xarray.Dataset
        Posterior means, each with ``_ci``: ``risk``; ``optimal_risk``, of the best rule for the
        true parameters; ``excess_risk``, their difference; ``baseline_risk``, of the best action
        that ignores x; and ``action_rate(label, action)``. Where the actions are the labels, also
        ``error_rate`` and ``class_error(label)``. The attribute ``integration_error`` is 0 for a
        closed form.

    See Also
    --------
    evaluate : The risk on test rows, which holds even if the model does not.
    implied_roc : The ROC curve if the model holds.
    predictive_check : Whether the model fits.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, implied_risk
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> round(implied_risk(model)["optimal_risk"].item(), 6)
    0.158655
    """
    posterior = generative_posterior(model)
    intervals = Intervals(ci_prob, ci_kind)
    sampling = MonteCarlo.read(draws, random_state)
    labels = posterior.labels
    new_prevalence = stated_prevalence(prevalence, labels)
    costs = costs_for(loss, labels)
    classifier = _classifier_to_score(rule, posterior)
    fixed_rule = FixedRule.of(classifier.thinned(MOST_RULE_DRAWS), posterior, new_prevalence)
    truth = Truth.of(posterior, new_prevalence, sampling.size)

    cuts = _cuts(posterior, truth, fixed_rule, costs=costs, prevalence=new_prevalence)
    rates, optimal_rates, error = _action_rates(
        truth, fixed_rule, cuts=cuts, costs=costs, sampling=sampling
    )

    # Uncertain costs call for many draws, even if the rates have few. Those are then repeated.
    n_draws = len(rates) if costs.draws is None else max(len(rates), sampling.size)
    prevalence_draws = np.resize(truth.prevalence, (n_draws, len(labels)))
    weighted_costs = prevalence_draws[..., None] * costs.tables(n_draws).mT  # (draw, label, action)
    risk = (weighted_costs * np.resize(rates, weighted_costs.shape)).sum(axis=(1, 2))
    optimal_risk = (weighted_costs * np.resize(optimal_rates, weighted_costs.shape)).sum(
        axis=(1, 2)
    )

    mean_prevalence = posterior.prevalence.mean if new_prevalence is None else new_prevalence.mean
    baseline_action = costs.choose(mean_prevalence[None])[0]
    draws_of = {
        "risk": risk,
        "optimal_risk": optimal_risk,
        "excess_risk": risk - optimal_risk,
        "baseline_risk": weighted_costs[..., baseline_action].sum(axis=1),
        "action_rate": rates,
    }
    correct_actions = costs.action_of_label(labels)
    if correct_actions is not None:
        is_wrong = 1 - np.eye(len(labels))[correct_actions]  # (label, action)
        class_error = (rates * is_wrong).sum(axis=2)
        draws_of["class_error"] = class_error
        draws_of["error_rate"] = np.resize((class_error * truth.prevalence).sum(axis=1), n_draws)

    means = {name: values.mean(axis=0) for name, values in draws_of.items()}
    means["baseline_risk"] = costs.expected[0, baseline_action] @ mean_prevalence
    if len(posterior.draws) == 1:
        # Only the prevalence and the costs vary, and their means are known.
        class_risk = (means["action_rate"] * costs.expected[0].T).sum(axis=1)
        means["risk"] = mean_prevalence @ class_risk
        means["optimal_risk"] = means["risk"] - means["excess_risk"]
        if correct_actions is not None:
            means["error_rate"] = mean_prevalence @ means["class_error"]

    variables: Variables = {}
    for name, values in draws_of.items():
        variables |= intervals.variables(name, means[name], values, dims=_RISK_DIMS.get(name, ()))
    return intervals.dataset(
        variables,
        coords={"label": labels, "action": costs.actions},
        covers="the true parameters, if the model holds; the rule is fixed",
        integration_error=error,
    )


def _classifier_to_score(rule: Model | Estimator | None, posterior: Product) -> Posterior:
    if rule is None:
        return posterior
    return posterior_of(rule, like=posterior.schema)


def _cuts(
    posterior: Product, truth: Truth, rule: FixedRule, costs: Costs, prevalence: Prevalence | None
) -> FloatArray:
    """Find the cuts on a single numeric feature, at which the integral's cells must have edges.

    They are the rule's and, under known parameters, the optimal rule's. Each rule is searched
    around its own classes if it has densities, and otherwise around the model's.
    """
    if not is_on_a_line(truth.classes):
        return np.empty(0)
    rules = [rule]
    if len(truth.classes) == 1:
        rules.append(FixedRule.of(posterior, posterior, prevalence))

    all_cuts = []
    for searched_rule in rules:
        generative = searched_rule.posterior.generative_part()
        if generative is None:
            generative = posterior
        cuts, _ = searched_rule.cuts(costs, generative.feature_model())
        all_cuts.append(cuts)
    return np.concatenate(all_cuts)


def _action_rates(
    truth: Truth, rule: FixedRule, cuts: FloatArray, costs: Costs, sampling: MonteCarlo
) -> tuple[FloatArray, FloatArray, float]:
    """Give the action rates of the rule and of each draw's best one, and the integration error.

    The rates are (draw, label, action).
    """
    classes = truth.classes
    block = only_gaussian_block(classes)
    rule_odds = LogOddsDistribution.of(block, rule.plane(block))
    optimal_odds = LogOddsDistribution.optimal(block, truth.prevalence)
    exact_rates = None if rule_odds is None else rule_odds.action_rates(costs)
    exact_optimal_rates = None if optimal_odds is None else optimal_odds.action_rates(costs)
    if exact_rates is not None and exact_optimal_rates is not None:
        return exact_rates, exact_optimal_rates, 0.0

    indicators = np.eye(len(costs.actions))

    def risks_and_rates(nodes: Nodes, draw: int) -> tuple[FloatArray, FloatArray]:
        """Give the risks (2,) and the rates (2, label, action): the rule's, then the optimal."""
        optimal_actions = costs.choose(nodes.weights.T * truth.prevalence[draw])
        actions = np.stack([rule.actions(nodes.points, costs), optimal_actions])
        rates = nodes.weights @ indicators[actions]
        # Where one side is known exactly, only the difference between them is integrated.
        if exact_optimal_rates is not None:
            rates += exact_optimal_rates[draw] - rates[1]
        elif exact_rates is not None and not is_on_a_line(classes):
            rates += exact_rates[draw] - rates[0]
        rates = np.maximum(rates, 0)
        rates /= rates.sum(axis=2, keepdims=True)
        class_risks = (rates * costs.expected[0].T).sum(axis=2)
        return class_risks @ truth.prevalence[draw], rates

    results, error = integrate(
        classes, risks_and_rates, sampling, cuts=cuts, unit=costs.regret.max()
    )
    integrated = np.array(results)
    if len(classes) == 1:  # these are replicates of a single draw
        integrated = integrated.mean(axis=0, keepdims=True)
    rule_rates = integrated[:, 0] if exact_rates is None else exact_rates
    return rule_rates, integrated[:, 1], error


class _ImpliedCurves(NamedTuple):
    """Draws of the ROC curve of one side against the rest."""

    curves: Curves
    thresholds: FloatArray  #: (draw, fpr)


def implied_roc(
    model: Model,
    *,
    positive: Positive | None = None,
    optimal: bool = False,
    rule: Model | Estimator | None = None,
    band: Literal["pointwise", "simultaneous"] = "pointwise",
    fpr_range: tuple[float, float] | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = TRUTH_DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Give the true ROC curve of a classifier if the model holds, with no test set.

    It misleads where the model does not fit: see :func:`predictive_check`.

    Parameters
    ----------
    model : BayesianDiscriminant or GaussianClasses
        The fitted model that is taken to generate the data.
    positive : label or list of labels, optional
        The positive label, against the rest. Several count as one. Two labels need it, unless they
        are 0 and 1, or False and True. Without it, three or more give every label's curve.
    optimal : bool, default=False
        Give the ceiling instead: the curve of the best classifier for the true parameters.
    rule : classifier, optional
        Any fitted classifier, or a ``plug_in()``, whose curve is given instead of the model's. It
        cannot go with `optimal`.
    band : {"pointwise", "simultaneous"}, default="pointwise"
        Whether the band holds the curve at each false-positive rate, or all of it at once.
    fpr_range : tuple of (float, float), optional
        ``(low, high)``: also give the area between these false-positive rates, not rescaled.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether the intervals have equal tails, or are the shortest.
    draws : int, default=1000
        The most draws of the model's parameters to use.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the integration.

    Returns
    -------
    xarray.Dataset
        The posterior means of ``auc``, ``tpr(fpr)`` and on request ``partial_auc``, each with
        ``_ci``; and ``threshold(fpr)``, the median of the log odds from which a row is called
        positive. Curves along ``label`` come with ``macro_auc`` and ``hand_till_auc``. With more
        than two classes, the rest is mixed by the model's prevalence.

    See Also
    --------
    roc : The curve on test rows, which holds even if the model does not.
    implied_risk : The risk of a rule if the model holds.
    predictive_check : Whether the model fits.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, implied_roc
    >>> model = GaussianClasses(mean={0: 0, 1: 2}, cov=1, prevalence={0: 0.5, 1: 0.5})
    >>> round(implied_roc(model)["auc"].item(), 6)
    0.92135
    """
    posterior = generative_posterior(model)
    request = Band(band, fpr_range, Intervals(ci_prob, ci_kind))
    sampling = MonteCarlo.read(draws, random_state)
    labels = posterior.labels
    side = find_side(positive, labels, required=len(labels) == 2)
    if optimal and rule is not None:
        raise ValueError("optimal=True scores the best classifier, so it takes no rule=.")
    classifier = _classifier_to_score(rule, posterior)
    _require_both_sides(posterior.prevalence, side)
    _require_both_sides(classifier.prevalence, side)

    truth = Truth.of(posterior, None, sampling.size)
    block = only_gaussian_block(truth.classes)
    if optimal:
        fixed_rule = None
        closed_form = LogOddsDistribution.optimal(block, truth.prevalence)
    else:
        fixed_rule = FixedRule.of(classifier.thinned(MOST_RULE_DRAWS), posterior, None)
        closed_form = LogOddsDistribution.of(block, fixed_rule.plane(block))

    hand_till_auc: FloatArray
    if closed_form is not None and isinstance(side, int):
        curves, thresholds = closed_form.curves(side, request)
        by_side = [_ImpliedCurves(curves, thresholds)]
        hand_till_auc = np.empty(0)
        error = 0.0
    else:
        by_side, hand_till_auc, error = _integrated_curves(
            truth, fixed_rule, side=side, request=request, sampling=sampling
        )

    variables_by_side = [
        request.variables(curves.mean(), curves, np.median(thresholds, axis=0))
        for curves, thresholds in by_side
    ]
    if side is None:
        variables = along_labels(variables_by_side)
        macro_auc = np.mean([curves.auc for curves, _ in by_side], axis=0)
        for name, values in (("macro_auc", macro_auc), ("hand_till_auc", hand_till_auc)):
            variables |= request.intervals.variables(name, values.mean(), values)
    else:
        variables = variables_by_side[0]

    scored = "each with its own best classifier" if optimal else "the classifier is fixed"
    return request.dataset(
        variables,
        labels,
        positive=side,
        covers=f"the true parameters, if the model holds; {scored}",
        uncertainty="optimal" if optimal else "implied",
        threshold_scale="log odds",
        integration_error=error,
    )


def _require_both_sides(prevalence: Prevalence, side: Side | None) -> None:
    """Raise if the positive side, or without one any label, has a prevalence of 0 or 1."""
    shares = prevalence.mean if side is None else of_side(prevalence.mean, side)
    if np.isin(shares, [0, 1]).any():
        raise ValueError("A label has a curve only if its prevalence lies between 0 and 1.")


def _integrated_curves(
    truth: Truth, rule: FixedRule | None, side: Side | None, request: Band, sampling: MonteCarlo
) -> tuple[list[_ImpliedCurves], FloatArray, float]:
    """Give each side's curves, the draws of the Hand-Till AUC, and the integration error.

    Without a `rule`, each draw has its own best classifier. Without a `side`, each label is one in
    turn, and only then is the Hand-Till AUC defined.
    """
    classes = truth.classes
    all_labels = np.arange(classes.n_labels)
    sides = all_labels.tolist() if side is None else [side]

    def trace_draw(
        nodes: Nodes, draw: int
    ) -> tuple[FloatArray, tuple[list[_ImpliedCurves], float]]:
        prevalence = truth.prevalence[draw]
        if rule is None:
            log_joint = classes.take([draw]).relative_log_density(nodes.points)[..., 0]
            log_joint += log(prevalence)
        else:
            log_joint = rule.log_probability(nodes.points)

        by_side = []
        pairwise_aucs = []
        for positive in sides:
            scores = log_odds(log_joint, positive)
            is_positive = np.isin(all_labels, positive)
            positive_mix = prevalence[is_positive] / prevalence[is_positive].sum()
            positive_weights = positive_mix @ nodes.weights[is_positive]
            negative_weights = prevalence[~is_positive] @ nodes.weights[~is_positive]
            ranking = Ranking.of(scores, positive_weights, negative_weights)
            curves = request.trace(ranking.positive, ranking.negative)
            by_side.append(_ImpliedCurves(curves, ranking.thresholds_at(FPR)[None]))
            if side is None:
                # The area against an even mix of the rest is the mean of those against each.
                even_rest = nodes.weights[~is_positive].sum(axis=0)
                ranking = Ranking.of(scores, nodes.weights[positive], even_rest)
                pairwise_aucs.append(request.trace(ranking.positive, ranking.negative).auc[0])

        aucs = np.array([curves.auc[0] for curves, _ in by_side])
        hand_till_auc = float(np.mean(pairwise_aucs)) if side is None else np.nan
        return aucs, (by_side, hand_till_auc)

    results, error = integrate(classes, trace_draw, sampling, cuts=np.empty(0))
    by_draw, hand_till_draws = zip(*results, strict=True)
    hand_till_auc = np.array(hand_till_draws)
    has_replicates = len(classes) == 1  # of a single draw, to be averaged

    by_side = []
    for side_draws in zip(*by_draw, strict=True):
        curves = Curves.join([traced.curves for traced in side_draws])
        thresholds = np.concatenate([traced.thresholds for traced in side_draws])
        if has_replicates:
            curves = curves.mean()
        by_side.append(_ImpliedCurves(curves, thresholds))
    if has_replicates:
        hand_till_auc = hand_till_auc.mean(keepdims=True)
    return by_side, hand_till_auc, error
