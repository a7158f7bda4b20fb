"""Every score: its name in a result, its title in a report, and how it is computed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from pymc_decide._data.prevalence import log
from pymc_decide._decision.costs import Costs
from pymc_decide._scores import rates
from pymc_decide._scores.bootstrap import Bootstrap, unseen_discordance, within_a_step
from pymc_decide._scores.concordance import RankedRows, paired_aucs
from pymc_decide._scores.predictor import Predictor
from pymc_decide._types import FloatArray, Side


class PairedScores(NamedTuple):
    """One score of several models, from one bootstrap."""

    estimate: FloatArray  #: (model,)
    draws: FloatArray  #: (draw, model)
    #: Draws of what unseen rows add to each model's difference from the first. They broadcast to
    #: (draw, model).
    unseen: FloatArray | float


#: It takes the models, the costs of all rows, and the place of the positive label.
ScoreFunction = Callable[[Bootstrap, list[Predictor], Costs, Side | None], PairedScores]


@dataclass(frozen=True)
class Score:
    """An entry in the table of scores."""

    title: str
    meaning: str  #: for a reader who is no statistician
    #: None for those that come several at a time, from the confusion matrix or a calibration.
    function: ScoreFunction | None = None
    #: Where it appears: in "evaluate", in "compare", and in a report's tables of these names.
    shown_in: tuple[str, ...] = ("metrics",)


def _risk(
    boot: Bootstrap, models: list[Predictor], costs: Costs, positive: Side | None
) -> PairedScores:
    """Score the mean cost of each model's actions."""
    sample = boot.sample
    sample_costs = costs.at(sample.rows)
    actions = [model.actions(sample_costs, sample) for model in models]
    if boot.validated:
        step = rates.risk_of_one_error(sample, sample_costs)
        unseen = _unresolved_differences(boot, step, len(models))
    else:
        unseen = rates.stakes(sample_costs) @ unseen_discordance(boot, len(models))
    estimate, draws = rates.risks(boot, sample_costs, actions)
    return PairedScores(estimate, draws, unseen)


def _log_loss(
    boot: Bootstrap, models: list[Predictor], costs: Costs, positive: Side | None
) -> PairedScores:
    """Score the log loss of all labels, or of the two sides where several labels count as one."""
    log_probabilities = [model.log_probability(boot.sample) for model in models]
    if isinstance(positive, tuple):
        log_probabilities = [_two_sided(logs, positive) for logs in log_probabilities]
        boot = boot.on(boot.sample.against_rest(positive))
    sample = boot.sample

    losses = np.dstack([-rates.clipped(logs).mean(axis=0) for logs in log_probabilities])
    incurred = losses[np.arange(len(sample)), sample.codes]  # (obs, model)
    worst = np.maximum(incurred.max(axis=0), np.log(len(sample.labels)))
    largest_difference = abs(incurred - incurred[:, :1]).max(axis=0)
    unseen = unseen_discordance(boot, len(models)).sum(axis=1) * largest_difference
    estimate, draws = rates.mean_losses(boot, losses, worst)
    return PairedScores(estimate, draws, unseen)


def _brier(
    boot: Bootstrap, models: list[Predictor], costs: Costs, positive: Side | None
) -> PairedScores:
    """Score the squared error as scikit-learn does: summed over labels, and halved for two."""
    probabilities = [model.probability(boot.sample) for model in models]
    if isinstance(positive, tuple):
        probabilities = [
            np.exp(_two_sided(log(probability), positive)) for probability in probabilities
        ]
        boot = boot.on(boot.sample.against_rest(positive))

    scale = 0.5 if len(boot.sample.labels) == 2 else 1.0
    errors = [_squared_errors(probability).mean(axis=0) for probability in probabilities]
    losses = scale * np.dstack(errors)
    worst = 2 * scale
    unseen = worst * unseen_discordance(boot, len(models)).sum(axis=1)
    estimate, draws = rates.mean_losses(boot, losses, worst)
    return PairedScores(estimate, draws, unseen)


def _auc(
    boot: Bootstrap, models: list[Predictor], costs: Costs, positive: Side | None
) -> PairedScores:
    """Score the AUC of the positive label against the rest."""
    assert positive is not None
    sample = boot.sample
    binary = sample.against_rest(positive)

    # Pairs within a group are harder to rank, so a marker must not be scored on those either.
    grouped_folds = None
    for model in models:
        if model.folds is not None and model.folds.groups is not None:
            grouped_folds = model.folds_of(sample)
            break
    rankings = [
        RankedRows.of_model(model, positive, sample, pairs_of=grouped_folds) for model in models
    ]
    sample.require_both_sides(positive)
    estimate = np.array([ranking.auc(binary) for ranking in rankings])

    unseen: FloatArray | float = 0
    if boot.validated:
        share_of_one_pair = binary.unit_share.prod()
        unseen = _unresolved_differences(boot, share_of_one_pair, len(models))
    return PairedScores(estimate, paired_aucs(boot.on(binary), rankings), unseen)


def _two_sided(log_probability: FloatArray, positive: Side) -> FloatArray:
    """Add log probabilities (repeat, obs, label) up to those of the rest and of `positive`."""
    is_positive = np.isin(np.arange(log_probability.shape[2]), positive)
    log_negative = logsumexp(log_probability[..., ~is_positive], axis=2)
    log_positive = logsumexp(log_probability[..., is_positive], axis=2)
    return np.dstack([log_negative, log_positive])


def _squared_errors(probability: FloatArray) -> FloatArray:
    """Give the squared error (repeat, obs, label) that a row would have if it had each label."""
    squares = probability**2
    return squares.sum(axis=2, keepdims=True) - squares + (1 - probability) ** 2


def _unresolved_differences(boot: Bootstrap, step: float, n_models: int) -> FloatArray:
    """Draw noise (draw, model) of up to one `step`, for each model's difference from the first."""
    is_rival = np.arange(n_models) > 0
    return within_a_step(boot, step, n_models) * is_rival


_WITH_SUBGROUPS = ("metrics", "subgroups")
_CALIBRATION = ("calibration", "subgroups")
SCORES = {
    "risk": Score(
        title="cost for each case",
        meaning="the mean cost of the rule's actions",
        function=_risk,
        shown_in=("compare", *_WITH_SUBGROUPS, "rivals", "comparison"),
    ),
    "baseline_risk": Score(
        title="cost of one action for all",
        meaning="the mean cost if the features are ignored",
        shown_in=_WITH_SUBGROUPS,
    ),
    "risk_saved": Score(
        title="what the rule gains on that", meaning="the difference between those two"
    ),
    "auc": Score(
        title="AUC",
        meaning="the chance that a positive case is ranked above another",
        function=_auc,
        shown_in=("compare", "subgroups", "rivals"),
    ),
    "accuracy": Score(title="accuracy", meaning="the share of all cases that it gets right"),
    "sensitivity": Score(
        title="sensitivity",
        meaning="the share of the positive cases that it finds",
        shown_in=_WITH_SUBGROUPS,
    ),
    "specificity": Score(
        title="specificity",
        meaning="the share of the other cases that it clears",
        shown_in=_WITH_SUBGROUPS,
    ),
    "false_positive_rate": Score(
        title="false positive rate",
        meaning="false alarms, as a share of the cases that are not positive",
    ),
    "false_negative_rate": Score(
        title="false negative rate", meaning="misses, as a share of the positive cases"
    ),
    "precision": Score(
        title="positive predictive value",
        meaning="of the cases that it calls positive, the share that are",
    ),
    "npv": Score(
        title="negative predictive value",
        meaning="of the cases that it clears, the share that are not positive",
    ),
    "f1": Score(
        title="F1",
        meaning="a mean of sensitivity and positive predictive value, which leans to the lower",
    ),
    "positive_likelihood_ratio": Score(
        title="positive likelihood ratio",
        meaning="the factor on a case's odds when it is called positive",
    ),
    "negative_likelihood_ratio": Score(
        title="negative likelihood ratio", meaning="the factor on a case's odds when it is cleared"
    ),
    "decided": Score(title="share of cases decided", meaning="those that it does not refer"),
    "decided_error_rate": Score(
        title="error rate among the decided",
        meaning="the share of those that it gets wrong",
        shown_in=_WITH_SUBGROUPS,
    ),
    "decided_sensitivity": Score(
        title="sensitivity among the decided",
        meaning="of the positive cases that it decides, the share that it finds",
        shown_in=_WITH_SUBGROUPS,
    ),
    "decided_specificity": Score(
        title="specificity among the decided",
        meaning="of the other cases that it decides, the share that it clears",
        shown_in=_WITH_SUBGROUPS,
    ),
    "decided_precision": Score(
        title="positive predictive value among the decided",
        meaning="of the cases that it calls positive, the share that are",
    ),
    "decided_npv": Score(
        title="negative predictive value among the decided",
        meaning="of the cases that it clears, the share that are not positive",
    ),
    "log_loss": Score(
        title="log loss",
        meaning="how surprised the probabilities were by the truth; lower is better",
        function=_log_loss,
        shown_in=("evaluate", "compare", "metrics", "rivals", "comparison"),
    ),
    "brier": Score(
        title="Brier score",
        meaning="the mean squared error of the probabilities; lower is better",
        function=_brier,
        shown_in=("evaluate", "metrics"),
    ),
    "observed_over_expected": Score(
        title="observed over expected",
        meaning="1 if the probabilities are right on average",
        shown_in=_CALIBRATION,
    ),
    "calibration_intercept": Score(
        title="calibration intercept",
        meaning="above 0 if they run too low",
        shown_in=("calibration",),
    ),
    "calibration_slope": Score(
        title="calibration slope", meaning="under 1 if they are too extreme", shown_in=_CALIBRATION
    ),
}


def shown_in(place: str) -> dict[str, Score]:
    """Select the scores that appear in one `place`, such as "compare"."""
    return {name: score for name, score in SCORES.items() if place in score.shown_in}
