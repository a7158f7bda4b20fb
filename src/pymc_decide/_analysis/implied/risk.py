"""The posterior of a rule's true risk."""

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
    on_a_line,
)
from pymc_decide._analysis.implied.planes import LogOdds
from pymc_decide._analysis.rule import Rule
from pymc_decide._data.prevalence import stated_prevalence
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._estimators.gaussian_classes import generative_posterior
from pymc_decide._results import Intervals, Sampling, Variables
from pymc_decide._types import FloatArray, Seed


def implied_risk(
    model: Any,
    loss: Loss | None = None,
    *,
    rule: Any = None,
    prevalence: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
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
        Another such model, as from ``plug_in()``, whose decisions are judged instead.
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
    labels, sampling = posterior.labels, Sampling.read(draws, random_state)
    stated, costs = stated_prevalence(prevalence, labels), costs_for(loss, labels)
    judged = posterior if rule is None else generative_posterior(rule, "rule")
    fixed = Rule.of(judged, posterior, stated, MOST_RULE_DRAWS)
    truth = Truth.of(posterior, stated, sampling.size)
    own_cuts = [Rule.of(posterior, posterior, stated)] if len(truth.classes) == 1 else []
    rates, best, error = _action_rates(truth, fixed, own_cuts, costs, sampling)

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


def _action_rates(
    truth: Truth, rule: Rule, others: list[Rule], costs: Costs, sampling: Sampling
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

    cuts = [one.cuts(costs)[0] for one in (rule, *others) if on_a_line(classes)]
    results, error = integrate(
        classes, measure, sampling, np.concatenate([np.empty(0), *cuts]), costs.regret.max()
    )
    both = np.array(results) if len(classes) > 1 else np.mean(results, axis=0, keepdims=True)
    return both[:, 0] if exact is None else exact, both[:, 1], error
