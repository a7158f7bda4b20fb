"""Every score: its name in a result, its title in a report, and how it is computed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pymc_decide._data.prevalence import log
from pymc_decide._decision.costs import Costs
from pymc_decide._scores import rates
from pymc_decide._scores.areas import Order, paired_areas
from pymc_decide._scores.bootstrap import Bootstrap, discord, within_a_step
from pymc_decide._scores.scoring import Predictor
from pymc_decide._types import FloatArray

#: Some models' estimates (model,) and draws (draw, model), from one bootstrap; and draws of what
#: unseen rows add to each one's difference from the first, which broadcast to those.
Found = tuple[FloatArray, FloatArray, Any]
#: It takes the costs of all rows, and the place of the positive label.
Function = Callable[[Bootstrap, list[Predictor], Costs, Any], Found]


@dataclass(frozen=True)
class Score:
    title: str
    meaning: str  #: for a reader who is no statistician
    #: None for those that come several at a time, from the confusion matrix or a calibration.
    function: Function | None = None
    #: Where it appears: in "evaluate", in "compare", and in a report's tables of these names.
    shown_in: tuple[str, ...] = ("metrics",)


def _risk(boot: Bootstrap, models: list[Predictor], costs: Costs, positive: Any) -> Found:
    own = costs.at(boot.sample.rows)
    actions = [one.actions(own, boot.sample) for one in models]
    if boot.validated:
        unseen = _unresolved(boot, rates.one_error(boot.sample, own), len(models))
    else:
        unseen = rates.stakes(own) @ discord(boot, len(models))
    return *rates.risks(boot, own, actions), unseen


def _as_scored(
    boot: Bootstrap, logs: list[FloatArray], positive: Any
) -> tuple[Bootstrap, list[FloatArray]]:
    """Where several labels count as one, reduce the rows and each model's log probabilities
    (repeat, obs, label) to the two sides."""
    if not isinstance(positive, tuple):
        return boot, logs
    is_positive = np.isin(np.arange(len(boot.sample.labels)), positive)
    sides = [
        np.dstack(
            [logsumexp(model_logs[..., side], axis=2) for side in (~is_positive, is_positive)]
        )
        for model_logs in logs
    ]
    return boot.on(boot.sample.against_rest(positive)), sides


def _log_loss(boot: Bootstrap, models: list[Predictor], costs: Costs, positive: Any) -> Found:
    boot, logs = _as_scored(boot, [one.log_probability(boot.sample) for one in models], positive)
    sample = boot.sample
    losses = np.dstack([-rates.clipped(model_logs).mean(axis=0) for model_logs in logs])
    own = losses[np.arange(len(sample)), sample.codes]
    worst = np.maximum(own.max(axis=0), np.log(len(sample.labels)))
    unseen = discord(boot, len(models)).sum(axis=1) * abs(own - own[:, :1]).max(axis=0)
    return *rates.mean_losses(boot, losses, worst), unseen


def _brier(boot: Bootstrap, models: list[Predictor], costs: Costs, positive: Any) -> Found:
    """As scikit-learn's: summed over labels, and halved for two."""
    every = [one.probability(boot.sample) for one in models]
    if isinstance(positive, tuple):
        boot, logs = _as_scored(boot, [log(probability) for probability in every], positive)
        every = [np.exp(model_logs) for model_logs in logs]
    scale = 0.5 if len(boot.sample.labels) == 2 else 1.0
    errors = [(p**2).sum(axis=2, keepdims=True) - p**2 + (1 - p) ** 2 for p in every]
    losses = scale * np.dstack([one.mean(axis=0) for one in errors])
    unseen = 2 * scale * discord(boot, len(models)).sum(axis=1)
    return *rates.mean_losses(boot, losses, 2 * scale), unseen


def _auc(boot: Bootstrap, models: list[Predictor], costs: Costs, positive: Any) -> Found:
    sides = boot.on(boot.sample.against_rest(positive))
    # Pairs within a group are harder to rank, so a marker must not be scored on those either.
    like = next(
        (m.held(boot.sample) for m in models if m.folds and m.folds.groups is not None), None
    )
    orders = [Order.of_scores(one, positive, boot.sample, like) for one in models]
    boot.sample.require_both_sides(positive)
    areas, one_pair = [order.area(sides.sample) for order in orders], sides.sample.unit_share.prod()
    unseen = _unresolved(boot, one_pair, len(models)) if boot.validated else 0
    return np.array(areas), paired_areas(sides, orders), unseen


def _unresolved(boot: Bootstrap, step: float, n_models: int) -> FloatArray:
    """Of each model's difference from the first."""
    return within_a_step(boot, step, n_models) * (np.arange(n_models) > 0)


_WITH_SUBGROUPS, _CALIBRATION = ("metrics", "subgroups"), ("calibration", "subgroups")
SCORES = {
    "risk": Score(
        "cost for each case",
        "the mean cost of the rule's actions",
        _risk,
        ("compare", *_WITH_SUBGROUPS, "rivals", "comparison"),
    ),
    "baseline_risk": Score(
        "cost of one action for all",
        "the mean cost if the features are ignored",
        shown_in=_WITH_SUBGROUPS,
    ),
    "risk_saved": Score("what the rule gains on that", "the difference between those two"),
    "auc": Score(
        "AUC",
        "the chance that a positive case is ranked above another",
        _auc,
        ("compare", "subgroups", "rivals"),
    ),
    "accuracy": Score("accuracy", "the share of all cases that it gets right"),
    "sensitivity": Score(
        "sensitivity", "the share of the positive cases that it finds", shown_in=_WITH_SUBGROUPS
    ),
    "specificity": Score(
        "specificity", "the share of the other cases that it clears", shown_in=_WITH_SUBGROUPS
    ),
    "false_positive_rate": Score(
        "false positive rate", "false alarms, as a share of the cases that are not positive"
    ),
    "false_negative_rate": Score("false negative rate", "misses, as a share of the positive cases"),
    "precision": Score(
        "positive predictive value", "of the cases that it calls positive, the share that are"
    ),
    "npv": Score(
        "negative predictive value", "of the cases that it clears, the share that are not positive"
    ),
    "f1": Score(
        "F1", "a mean of sensitivity and positive predictive value, which leans to the lower"
    ),
    "positive_likelihood_ratio": Score(
        "positive likelihood ratio", "the factor on a case's odds when it is called positive"
    ),
    "negative_likelihood_ratio": Score(
        "negative likelihood ratio", "the factor on a case's odds when it is cleared"
    ),
    "decided": Score("share of cases decided", "those that it does not refer"),
    "decided_error_rate": Score(
        "error rate among the decided",
        "the share of those that it gets wrong",
        shown_in=_WITH_SUBGROUPS,
    ),
    "decided_sensitivity": Score(
        "sensitivity among the decided",
        "of the positive cases that it decides, the share that it finds",
        shown_in=_WITH_SUBGROUPS,
    ),
    "decided_specificity": Score(
        "specificity among the decided",
        "of the other cases that it decides, the share that it clears",
        shown_in=_WITH_SUBGROUPS,
    ),
    "decided_precision": Score(
        "positive predictive value among the decided",
        "of the cases that it calls positive, the share that are",
    ),
    "decided_npv": Score(
        "negative predictive value among the decided",
        "of the cases that it clears, the share that are not positive",
    ),
    "log_loss": Score(
        "log loss",
        "how surprised the probabilities were by the truth; lower is better",
        _log_loss,
        ("evaluate", "compare", "metrics", "rivals", "comparison"),
    ),
    "brier": Score(
        "Brier score",
        "the mean squared error of the probabilities; lower is better",
        _brier,
        ("evaluate", "metrics"),
    ),
    "observed_over_expected": Score(
        "observed over expected",
        "1 if the probabilities are right on average",
        shown_in=_CALIBRATION,
    ),
    "calibration_intercept": Score(
        "calibration intercept", "above 0 if they run too low", shown_in=("calibration",)
    ),
    "calibration_slope": Score(
        "calibration slope", "under 1 if they are too extreme", shown_in=_CALIBRATION
    ),
}


def shown_in(place: str) -> dict[str, Score]:
    return {name: score for name, score in SCORES.items() if place in score.shown_in}
