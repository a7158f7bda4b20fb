"""Which feature is worth measuring next: the expected value of the information in each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_decide._data.arguments import Estimator, PrevalenceLike, TableLike
from pymc_decide._data.columns import UNKNOWN_LEVEL
from pymc_decide._data.names import as_mapping, locate
from pymc_decide._data.options import number
from pymc_decide._data.prevalence import log
from pymc_decide._data.rows import Schema, read_rows_for
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._models.base import Model
from pymc_decide._prediction.draws import RowJob, Scorer, group_positions, log_probability, patterns
from pymc_decide._results import storable
from pymc_decide._runtime import slices
from pymc_decide._tools.background import with_background
from pymc_decide._types import BoolArray, FloatArray, IntArray

_MOST_DRAWS = 400  #: each one classifies every row at every node
_NODES = 240  #: for all classes together
_FEWEST_NODES = 31  #: for each class
#: The nodes are _SPACING * sinh(t) standard deviations from a class's mean, for even steps of t up
#: to _LAST_STEP. So they are dense in the middle, and reach out to 12.
_SPACING = 1.5
_LAST_STEP = 2.8
_NEGLIGIBLE = 1e-9  #: of the largest cost


def value_of_measuring(
    model: Model | Estimator,
    X: TableLike,
    loss: Loss | None = None,
    *,
    costs: float | Mapping[Any, float] | None = None,
    prevalence: PrevalenceLike | None = None,
    background: TableLike | None = None,
) -> xr.Dataset:
    """Give what it would save to measure each feature that a row lacks.

    Measure the best one, fill it in, and ask again: that is a test strategy for the case. It looks
    one measurement ahead, so it can stop too soon where two features help only together.

    Parameters
    ----------
    model : classifier
        Any fitted classifier, of this package or of scikit-learn.
    X : table or array-like of shape (n_rows, n_features)
        The rows, with NaN for what is not measured yet. Here that says nothing about the label.
    loss : Loss, optional
        The cost of each action for each label. Zero-one by default.
    costs : float or mapping, optional
        Of measuring, in the units of the loss: one number, or a mapping with each feature that
        some row lacks. Infinity means that a feature cannot be had. By default all are free.
    prevalence : mapping, priors.Dirichlet or xarray.Dataset, optional
        Replaces the model's class probabilities: by label, or the result of
        :func:`estimate_prevalence`.
    background : table or array-like, optional
        Rows that show how the features are distributed, such as the training rows. A model that
        cannot leave a feature out needs them: your own, scikit-learn's, or a stack with either.

    Returns
    -------
    xarray.Dataset
        ``value(obs, feature)``: the expected fall in risk, before the cost, and 0 for a feature
        that the row has. ``cost(feature)``. ``measure(obs)``: the feature of most value after its
        cost, or None if none pays. ``risk(obs)``: that of the best action now.

    See Also
    --------
    decide : The action of least risk for each row, with what is known now.
    explain : Each measured feature's share of the evidence.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, value_of_measuring
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> round(value_of_measuring(model, [[float("nan")]])["value"].item(), 3)
    0.341
    """
    posterior = with_background(model, background, X)
    posterior = posterior.leaving_out(np.ones(len(posterior.schema.features), bool))
    rows = read_rows_for(X, posterior.schema).in_memory()
    action_costs = costs_for(loss, posterior.labels, (len(rows), rows.index))
    posterior = posterior.thinned(_MOST_DRAWS)
    scorer = posterior.scorer(posterior.read_prevalence(prevalence))
    feature_model = posterior.feature_model()
    assert feature_model is not None
    features = posterior.schema.features
    prices = _read_prices(costs, posterior.schema, is_lacking=np.isnan(rows.values).any(axis=0))

    floats_per_node = max(
        len(features), len(posterior.labels), len(action_costs.actions), scorer.floats_per_row // 8
    )
    job = RowJob(
        work=_ValueOfInformation(scorer, feature_model, action_costs),
        shapes=((len(features),), ()),
        floats_per_row=_NODES * floats_per_node,
        description="Valuing measurements",
    )
    value, risk = job.on(rows)
    net_value = value - np.where(np.isnan(prices), 0, prices)
    pays = net_value.max(axis=1) > _NEGLIGIBLE * action_costs.regret.max(initial=0)
    best_feature = net_value.argmax(axis=1)

    variables = {
        "value": (("obs", "feature"), value),
        "cost": ("feature", prices),
        "risk": ("obs", risk),
    }
    result = storable(xr.Dataset(variables, {"obs": rows.obs, "feature": features}))
    # Filled in afterwards, since pandas would turn the None among text into NaN.
    result["measure"] = ("obs", np.full(len(rows), None))
    result["measure"].values[pays] = features.astype(object)[best_feature[pays]]
    return result


def _read_prices(costs: Any, schema: Schema, is_lacking: BoolArray) -> FloatArray:
    """Read the argument costs= into the price of each feature.

    A feature that no row lacks needs no price, and gets NaN if it has none.
    """
    features = schema.features.tolist()
    price_of = as_mapping(costs)
    if price_of is None:
        if np.ndim(costs) > 0:
            raise TypeError("costs must be one number, or a mapping from feature to cost.")
        price_of = dict.fromkeys(features, 0 if costs is None else costs)
    # These raise for a name that is no column, and for a lacking feature without a price.
    locate(price_of, schema.names, "The model", "column", extra=True)
    locate(schema.features[is_lacking], price_of, "costs", "feature", extra=True)

    prices = np.full(len(features), np.nan)
    for j, feature in enumerate(features):
        if feature not in price_of:
            continue
        price = price_of[feature]
        subject = f"The cost of measuring {feature!r}"
        prices[j] = np.inf if price == np.inf else number(price, subject)
        if prices[j] < 0:
            raise ValueError(f"{subject} is negative: {price}.")
    return prices


@dataclass(frozen=True)
class _MeasurementOutcomes:
    """What a measurement of one feature could give: every level, or nodes along a number."""

    values: FloatArray  #: (obs, outcome)
    widths: FloatArray  #: (obs, outcome) for nodes, and a single 1 for levels
    rough_densities: FloatArray  #: ([obs,] outcome, label or 1): in each class


@dataclass(frozen=True)
class _ValueOfInformation:
    """Computes the expected fall in risk from measuring each missing feature.

    With R the risk of an action, x the row and a the best action now, that is the mean of
    R(a | x, t) - min R(. | x, t) over the outcomes t of the measurement. No term is negative, so no
    error of integration can make the value so.
    """

    scorer: Scorer
    features: FeatureModel
    costs: Costs

    def __call__(self, rows: FloatArray, positions: IntArray) -> tuple[FloatArray, FloatArray]:
        """Give the values (obs, feature) and the present risk (obs,) for a block of rows."""
        probability = np.exp(log_probability(self.scorer, rows))
        costs = self.costs.at(positions)
        present_actions = costs.choose(probability)
        is_missing = np.isnan(rows)
        is_new_level = (rows == UNKNOWN_LEVEL) & ~self.features.schema.numeric

        value = np.zeros(rows.shape)
        for group in group_positions(patterns(np.c_[is_missing, is_new_level])):
            for feature in np.flatnonzero(is_missing[group[0]]).tolist():
                likelihood = self._outcome_likelihood(rows[group], feature, probability[group])
                joint = likelihood * probability[group, None]
                risks = joint @ costs.at(group).regret.mT  # (obs, outcome, action)
                present_risks = risks[np.arange(len(group)), :, present_actions[group]]
                value[group, feature] = (present_risks - risks.min(axis=2)).sum(axis=1)
        return value, costs.risk(probability).min(axis=1)

    def _outcome_likelihood(
        self, rows: FloatArray, feature: int, probability: FloatArray
    ) -> FloatArray:
        """Give the chance of each outcome given the row and the label (obs, outcome, label).

        A generative model has their densities. For another, Bayes' rule gives them from its
        probabilities after each outcome, and the chance of that outcome.
        """
        numeric = self.features.schema.numeric
        if numeric[feature]:
            outcomes = self._number_outcomes(rows, feature)
        else:
            outcomes = self._level_outcomes(rows, feature)
        n_rows, n_outcomes = outcomes.values.shape
        filled = np.repeat(rows, n_outcomes, axis=0)
        filled[:, feature] = outcomes.values.ravel()

        log_density_of = self.features.log_density
        if log_density_of is not None:
            blocks = slices(len(filled), self.scorer.floats_per_row)
            log_density = np.concatenate([log_density_of(filled[block]) for block in blocks])
            log_density = log_density.reshape(n_rows, n_outcomes, -1)
            return softmax(log_density + log(outcomes.widths)[..., None], axis=1)

        probability_after = np.exp(log_probability(self.scorer, filled))
        probability_after = probability_after.reshape(n_rows, n_outcomes, -1)
        outcome_density = (outcomes.rough_densities * probability[:, None]).sum(axis=2)
        joint = probability_after * (outcomes.widths * outcome_density)[..., None]
        return joint / np.maximum(joint.sum(axis=1, keepdims=True), np.finfo(float).tiny)

    def _level_outcomes(self, rows: FloatArray, feature: int) -> _MeasurementOutcomes:
        """Take every level of a categorical feature as an outcome."""
        features = self.features
        among_categorical = int((~features.schema.numeric[:feature]).sum())
        shares = features.levels[among_categorical].T  # (level, label or 1)
        codes = np.arange(len(shares), dtype=float)
        if features.mean.shape[1] > features.width:  # the numbers tell of the level too
            filled = np.repeat(rows, len(codes), axis=0)
            filled[:, feature] = np.tile(codes, len(rows))
            points = features.points(filled)
            known = np.flatnonzero(~np.isnan(points[0]))
            log_density = features.log_density_of_numbers(points, known)
            shares = softmax(log_density.reshape(len(rows), *shares.shape) + log(shares), axis=1)
        return _MeasurementOutcomes(
            values=np.tile(codes, (len(rows), 1)), widths=np.ones(1), rough_densities=shares
        )

    def _number_outcomes(self, rows: FloatArray, feature: int) -> _MeasurementOutcomes:
        """Place nodes around where each class expects a numeric feature, given the row."""
        features = self.features
        among_numeric = int(features.schema.numeric[:feature].sum())
        mean, spread = features.conditional(rows, among_numeric)
        nodes_per_class = max(_NODES // mean.shape[1], _FEWEST_NODES)
        steps = _SPACING * np.sinh(np.linspace(-_LAST_STEP, _LAST_STEP, nodes_per_class))
        nodes = mean[..., None] + spread[..., None] * steps  # (obs, label, step)
        nodes = np.sort(nodes.reshape(len(rows), -1))
        z = (nodes[..., None] - mean[:, None]) / spread
        return _MeasurementOutcomes(
            values=features.in_user_units(nodes, among_numeric),
            widths=np.gradient(nodes, axis=1),
            rough_densities=np.exp(-(z**2) / 2) / spread,
        )
