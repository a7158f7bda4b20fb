"""Paired comparisons of predictions for the same rows."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import (
    IntervalKind,
    OutcomeLike,
    Positive,
    PrevalenceLike,
    VectorLike,
)
from pymc_decide._data.labels import side_name
from pymc_decide._data.tables import as_coordinate
from pymc_decide._decision.costs import Costs, case_actions
from pymc_decide._decision.loss import Loss, costs_for, loss_in_force
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables, storable
from pymc_decide._scores.bootstrap import Bootstrap, widened
from pymc_decide._scores.predictor import Predictor, inflation
from pymc_decide._scores.sample import LacksClass, ScoredRows
from pymc_decide._scores.scoring import Evaluation
from pymc_decide._scores.table import PairedScores, Score, shown_in
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import BoolArray, FloatArray, Seed

# Log probabilities that are this close differ by rounding alone.
_RELATIVE_ROUNDING = 1e-12
_ABSOLUTE_ROUNDING = 1e-14


def compare(
    predictions: Mapping[Any, Prediction | VectorLike],
    y: OutcomeLike,
    loss: Loss | None = None,
    *,
    positive: Positive | None = None,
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
    """Compare models and markers on the same rows and the same bootstrap weights.

    Parameters
    ----------
    predictions : mapping
        ``{name: prediction}``. Differences are taken from the first. Any classifier can take part
        through :func:`validate` or :meth:`Prediction.from_probability`. In place of a prediction,
        one score for each row is a plain marker, which has an AUC, and NaN for all else.
    y : array-like or Horizon
        The true label of each row, or its follow-up.
    loss : Loss, optional
        The cost of each action for each true label. By default that of any :class:`Rule` among the
        models, or else the zero-one loss. A rule is scored by its own actions. With no loss,
        another library's validated model is scored by the labels that its ``predict`` gave.
    positive : label or list of labels, optional
        The label that the AUC sets against all the rest; or a list of labels, which then count as
        one, also in ``log_loss``. By default that of a :class:`Rule`; the labels 0 and 1, or False
        and True, imply the second. A marker needs one.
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
        Each row's subgroup. Every score then runs along ``subgroup``, with differences from the
        first subgroup that are paired where the two share `groups`. A stated prevalence is that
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
        By ``model``: ``risk``, ``log_loss`` and, with a positive label, ``auc``, each with ``_ci``,
        ``_diff`` and ``_diff_ci``; ``prob_best``, the probability of the least risk; ``flips``, the
        number of actions that differ from the first model's, and ``flip_cost``, what those cost in
        all, not reweighted. By case: ``decision(model, obs)``, ``cost(model, obs)``,
        ``probability(model, obs, label)``, ``truth(obs)`` and ``disagree(obs)``. With `by`,
        differences from the first subgroup end in ``_subgroup_diff``.

    See Also
    --------
    evaluate : Every metric of one prediction.
    cost_curve : The risks of several predictions across a range of costs.
    validate : Held-out predictions, for when there are no test rows.

    Examples
    --------
    What the prior's shrinkage changes, and then what integrating adds to that:

    >>> from pymc_decide import BayesianDiscriminant, GaussianClasses, compare
    >>> halves = {0: 0.5, 1: 0.5}
    >>> truth = GaussianClasses(mean={0: [0] * 6, 1: [1] * 6}, cov=1, prevalence=halves)
    >>> model = BayesianDiscriminant("full").fit(*truth.sample(24))
    >>> X, y = truth.sample(2000, random_state=1)
    >>> predictions = {
    ...     "mle": model.plug_in().classify(X),
    ...     "means": model.plug_in("posterior_mean").classify(X),
    ...     "Bayes": model.classify(X),
    ... }
    >>> result = compare(predictions, y, draws=200)
    >>> result["risk"].diff("model").values.round(2).tolist()
    [-0.11, 0.0]
    """
    intervals = Intervals(ci_prob, ci_kind)
    sampling = MonteCarlo.read(draws, random_state)
    weighting = Weighting(
        prevalence=prevalence, counts=counts, weights=weights, groups=groups, by=by
    )
    evaluation = Evaluation.of_several(predictions, y, weighting, allow_markers=True)
    models = list(evaluation.models.values())
    n_rows = len(evaluation.codes)
    loss = loss_in_force(loss, *(model.cases for model in models))

    is_prediction = np.array([model.cases is not None for model in models])
    has_markers = not is_prediction.all()
    side = evaluation.positive(positive, required=has_markers)
    # A positive label that is only implied is dropped where a model cannot rank for it.
    if side is not None and positive is None and not all(model.can_rank(side) for model in models):
        side = None
    has_pairs = by is not None or all(
        model.folds is None or model.folds.has_pairs for model in models
    )
    has_auc = side is not None and (has_markers or has_pairs)
    costs = costs_for(loss, evaluation.labels, (n_rows, evaluation.index))

    def compute(entry: Score, boot: Bootstrap, scored_models: list[Predictor]) -> PairedScores:
        """Compute one score, which is NaN in a subgroup that lacks a class that it needs."""
        assert entry.function is not None
        try:
            return entry.function(boot, scored_models, costs, side)
        except LacksClass:
            if by is None or len(boot.sample.members) == len(evaluation.sample.members):
                raise
            return PairedScores(
                estimate=np.full(len(scored_models), np.nan),
                draws=np.full((boot.size, len(scored_models)), np.nan),
                unseen=0,
            )

    def score(boot: Bootstrap) -> xr.Dataset:
        variables: Variables = {}
        for name, entry in shown_in("compare").items():
            if name == "auc" and not has_auc:
                continue
            has_score = np.ones(len(models), bool) if name == "auc" else is_prediction
            comparison = _compare_on_score(
                boot, compute=partial(compute, entry), models=models, has_score=has_score
            )
            variables |= comparison.variables(name, intervals)
            if name == "risk":
                prob_best = _probability_of_least(comparison.joint_draws, is_prediction)
                variables["prob_best"] = ("model", prob_best)
        covers = f"{evaluation.covers}; differences are paired"
        return intervals.dataset(variables, {"model": evaluation.names}, covers)

    result = evaluation.run(
        score, sampling, intervals, difference_suffix="subgroup_diff", positive=side
    )
    result.attrs["largest_cost"] = float(costs.expected.max())
    obs = as_coordinate(evaluation.index, n_rows)
    result = result.assign_coords(obs=obs, label=evaluation.labels)
    result = result.assign(_by_case(evaluation, costs))
    if side is not None:
        result.attrs["positive"] = side_name(evaluation.labels, side)
    if isinstance(side, tuple):
        result.attrs["positive_labels"] = [str(evaluation.labels[label]) for label in side]
    return storable(evaluation.in_order(result))


class _ModelComparison(NamedTuple):
    """One score of every model. It is NaN for a model that has no such score."""

    estimate: FloatArray  #: (model,)
    draws: FloatArray  #: (draw, model)
    difference_draws: FloatArray  #: (draw, model), from the first model
    #: (draw, model): differences from the first model that has the score, all from one bootstrap.
    joint_draws: FloatArray

    def variables(self, name: str, intervals: Intervals) -> Variables:
        dims = ("model",)
        difference = self.estimate - self.estimate[0]
        variables = intervals.variables(name, self.estimate, self.draws, dims)
        variables |= intervals.variables(f"{name}_diff", difference, self.difference_draws, dims)
        return variables


def _compare_on_score(
    boot: Bootstrap,
    *,
    compute: Callable[[Bootstrap, list[Predictor]], PairedScores],
    models: list[Predictor],
    has_score: BoolArray,
) -> _ModelComparison:
    """Estimate and draw a score of each model, and its difference from the first model's.

    On folds, each model and each difference has a bootstrap as wide as its instability.
    """
    sample = boot.sample
    # Copies of a model are scored once. Those without the score share a last column of NaN.
    originals = [_first_copy(model, models, sample) for model in models]
    distinct = sorted({originals[place] for place in np.flatnonzero(has_score)})
    columns = [
        distinct.index(original) if is_scored else len(distinct)
        for original, is_scored in zip(originals, has_score, strict=True)
    ]

    def for_all_models(values: FloatArray) -> FloatArray:
        return np.insert(values, len(distinct), np.nan, axis=-1)[..., columns]

    @cache
    def compare_with(variance_factor: float) -> _ModelComparison:
        estimate: FloatArray = np.empty(0)
        draws: FloatArray = np.empty((boot.size, 0))
        joint_draws: FloatArray = np.empty((boot.size, 0))
        if distinct:
            distinct_models = [models[place] for place in distinct]
            estimate, draws, unseen = compute(boot.inflated(variance_factor), distinct_models)
            joint_draws = widened(boot, estimate - estimate[0], draws - draws[:, :1] + unseen)
        joint_draws = for_all_models(joint_draws)
        return _ModelComparison(
            estimate=for_all_models(estimate),
            draws=for_all_models(draws),
            difference_draws=joint_draws - joint_draws[:, :1],
            joint_draws=joint_draws,
        )

    score_inflations = [inflation(sample, model) for model in models]
    difference_inflations = [inflation(sample, model, models[0]) for model in models]
    # The first model does not differ from itself, and takes the widest for the joint draws.
    difference_inflations[0] = max(difference_inflations[1:], default=score_inflations[0])

    draws_by_model = [
        compare_with(factor).draws[:, place] for place, factor in enumerate(score_inflations)
    ]
    differences_by_model = [
        compare_with(factor).difference_draws[:, place]
        for place, factor in enumerate(difference_inflations)
    ]
    return _ModelComparison(
        estimate=compare_with(score_inflations[0]).estimate,
        draws=np.column_stack(draws_by_model),
        difference_draws=np.column_stack(differences_by_model),
        joint_draws=compare_with(difference_inflations[0]).joint_draws,
    )


def _first_copy(model: Predictor, models: list[Predictor], sample: ScoredRows) -> int:
    """Find the place of the first of `models` that is `model` or a copy of it."""
    return next(
        place for place, candidate in enumerate(models) if _are_copies(model, candidate, sample)
    )


def _are_copies(first: Predictor, second: Predictor, sample: ScoredRows) -> bool:
    """Say whether two models give the sample the same probabilities and actions."""
    if first is second:
        return True
    if first.cases is None or second.cases is None:
        return False
    if (first.folds is None) != (second.folds is None):
        return False
    if first.cases.preset is not second.cases.preset:
        return False
    first_logs = first.log_probability(sample)
    second_logs = second.log_probability(sample)
    if first_logs.shape != second_logs.shape:
        return False
    return np.allclose(first_logs, second_logs, rtol=_RELATIVE_ROUNDING, atol=_ABSOLUTE_ROUNDING)


def _probability_of_least(draws: FloatArray, is_prediction: BoolArray) -> FloatArray:
    """Give each model's share of the draws (draw, model) in which it is least. Ties are split.

    It is NaN for a marker, and for a prediction whose only rivals are markers.
    """
    if is_prediction.sum() <= 1 and not is_prediction.all():
        return np.full(len(is_prediction), np.nan)
    draws = np.nan_to_num(draws, nan=np.inf)
    is_least = draws == draws.min(axis=1, keepdims=True)
    shares = (is_least / is_least.sum(axis=1, keepdims=True)).mean(axis=0)
    return np.where(is_prediction, shares, np.nan)


def _by_case(evaluation: Evaluation, costs: Costs) -> Variables:
    """Give each model's probabilities, action and cost for each case, and count where they differ.

    After validation, a case's probabilities are the mean over the repeats.
    """
    codes = evaluation.codes
    n_models = len(evaluation.models)
    n_rows = len(codes)

    # A marker has no probabilities, and the action 0 stands in for its own.
    is_prediction = np.zeros(n_models, bool)
    probability = np.full((n_models, n_rows, len(evaluation.labels)), np.nan)
    actions = np.zeros((n_models, n_rows), int)
    for place, model in enumerate(evaluation.models.values()):
        if model.cases is not None:
            is_prediction[place] = True
            probability[place] = np.exp(model.cases.log_probability)
            actions[place] = case_actions(model.cases, costs)

    everyone = evaluation.sample.everyone
    counts = np.bincount(everyone.rows, everyone.counts, n_rows)
    incurred = np.array([costs.incurred(model_actions, codes) for model_actions in actions])
    decision = costs.actions[actions]
    flips = ((actions != actions[0]) @ counts).astype(int)
    if not is_prediction.all():
        incurred[~is_prediction] = np.nan
        decision = decision.astype(object)
        decision[~is_prediction] = np.nan
        flips = np.where(is_prediction & is_prediction[0], flips, np.nan)

    censored = evaluation.censored
    real_actions = actions[is_prediction]
    return {
        "flips": ("model", flips),
        "flip_cost": ("model", (incurred - incurred[0]) @ (counts * ~censored)),
        "decision": (("model", "obs"), decision),
        "cost": (("model", "obs"), np.where(censored, np.nan, incurred)),
        "probability": (("model", "obs", "label"), probability),
        "truth": ("obs", evaluation.truth),
        "disagree": ("obs", (real_actions != real_actions[:1]).any(axis=0)),
    }
