"""Which feature is worth measuring next."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_decide._data.columns import UNKNOWN_LEVEL
from pymc_decide._data.names import as_mapping, locate, number
from pymc_decide._data.prevalence import log
from pymc_decide._data.rows import Schema, read_rows_for
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._prediction.draws import RowJob, Scorer, group_positions, log_probability, patterns
from pymc_decide._results import storable
from pymc_decide._runtime import slices
from pymc_decide._tools.fixed_rule import with_background
from pymc_decide._types import BoolArray, FloatArray, IntArray

_MOST_DRAWS = 400  #: each one classifies every row at every node
_NODES, _FEWEST_NODES = 240, 31  #: for all classes together, and for each
#: The nodes are _SPACING * sinh(t) standard deviations from a class's mean, for even steps of t up
#: to _LAST_STEP. So they are dense in the middle, and reach out to 12.
_SPACING, _LAST_STEP = 1.5, 2.8
_NEGLIGIBLE = 1e-9  #: of the largest cost


def value_of_measuring(
    model: Any,
    X: Any,
    loss: Loss | None = None,
    *,
    costs: Any = None,
    prevalence: Any = None,
    background: Any = None,
) -> xr.Dataset:
    """What it would save to measure each feature that a row lacks.

    Measure the best one, fill it in, and ask again: that is a test strategy for the case. It looks
    one measurement ahead, so it can stop too soon where two features help only together.

    Parameters
    ----------
    model
        Any fitted classifier.
    X
        The rows, with NaN for what is not measured yet. Here that says nothing about the label.
    loss
        Zero-one by default.
    costs
        Of measuring, in the units of the loss: one number, or a mapping with each feature that
        some row lacks. Infinity means that a feature cannot be had.
    prevalence
        As in ``classify``.
    background
        As in :func:`explain`.

    Returns
    -------
    xarray.Dataset
        ``value(obs, feature)``: the expected fall in risk, before the cost, and 0 for a feature
        that the row has. ``cost(feature)``. ``measure(obs)``: the feature of most value after its
        cost, or None if none pays. ``risk(obs)``: that of the best action now.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, value_of_measuring
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> round(value_of_measuring(model, [[float("nan")]])["value"].item(), 3)
    0.341
    """
    posterior = with_background(model, background, X)
    posterior = posterior.leaving_out(np.ones(len(posterior.schema.features), bool))
    rows, labels = read_rows_for(X, posterior.schema).in_memory(), posterior.labels
    table = costs_for(loss, labels, (len(rows), rows.index))
    posterior = posterior.thinned(_MOST_DRAWS)
    scorer, outline = (
        posterior.scorer(posterior.read_prevalence(prevalence)),
        posterior.feature_model(),
    )
    assert outline is not None
    features = posterior.schema.features
    prices = _read_prices(costs, posterior.schema, np.isnan(rows.values).any(axis=0))
    floats = _NODES * max(
        len(features), len(labels), len(table.actions), scorer.floats_per_row // 8
    )
    job = RowJob(
        _Values(scorer, outline, table), ((len(features),), ()), floats, "Valuing measurements"
    )
    value, risk = job.on(rows)
    net = value - np.where(np.isnan(prices), 0, prices)
    pays = net.max(axis=1) > _NEGLIGIBLE * table.regret.max(initial=0)
    variables = {
        "value": (("obs", "feature"), value),
        "cost": ("feature", prices),
        "risk": ("obs", risk),
    }
    result = storable(xr.Dataset(variables, {"obs": rows.obs, "feature": features}))
    # Filled in afterwards, since pandas would turn the None among text into NaN.
    result["measure"] = "obs", np.full(len(rows), None)
    result["measure"].values[pays] = features.astype(object)[net.argmax(axis=1)[pays]]
    return result


def _read_prices(costs: Any, schema: Schema, wanted: BoolArray) -> FloatArray:
    """NaN for a feature that has no cost and is not `wanted`, since every row has it."""
    features, mapping = schema.features.tolist(), as_mapping(costs)
    if mapping is None and np.ndim(costs):
        raise TypeError("costs must be one number, or a mapping from feature to cost.")
    if mapping is None:
        mapping = dict.fromkeys(features, 0 if costs is None else costs)
    locate(mapping, schema.names, "The model", "column", extra=True)
    locate(schema.features[wanted], mapping, "costs", "feature", extra=True)
    prices = np.full(len(features), np.nan)
    for j, feature in enumerate(features):
        if feature in mapping:
            name, price = f"The cost of measuring {feature!r}", mapping[feature]
            prices[j] = np.inf if price == np.inf else number(price, name)
            if prices[j] < 0:
                raise ValueError(f"{name} is negative: {price}.")
    return prices


@dataclass(frozen=True)
class _Values:
    """Over the outcomes t of a measurement, the mean of R(a | x, t) - min R(. | x, t), where a is
    the best action now. No term is negative, so no error of integration can make the value so."""

    scorer: Scorer
    features: FeatureModel
    costs: Costs

    def __call__(self, rows: FloatArray, at: IntArray) -> tuple[FloatArray, FloatArray]:
        now, costs = np.exp(log_probability(self.scorer, rows)), self.costs.at(at)
        chosen, value, missing = costs.choose(now), np.zeros(rows.shape), np.isnan(rows)
        new = (rows == UNKNOWN_LEVEL) & ~self.features.schema.numeric
        for group in group_positions(patterns(np.c_[missing, new])):
            for feature in np.flatnonzero(missing[group[0]]).tolist():
                joint = self._chances(rows[group], feature, now[group]) * now[group, None]
                risks = joint @ costs.at(group).regret.mT  # (obs, outcome, action)
                present = risks[np.arange(len(group)), :, chosen[group]]
                value[group, feature] = (present - risks.min(axis=2)).sum(axis=1)
        return value, costs.risk(now).min(axis=1)

    def _chances(self, rows: FloatArray, feature: int, now: FloatArray) -> FloatArray:
        """(obs, outcome, label): of each outcome given the row and the label.

        A generative model has their densities. For another, Bayes' rule gives them from its
        probabilities after each outcome, and the chance of that outcome.
        """
        outcomes, widths, chances = self._outcomes(rows, feature)
        filled = np.repeat(rows, outcomes.shape[1], axis=0)
        filled[:, feature] = outcomes.ravel()
        if (log_density := self.features.log_density) is not None:
            blocks = slices(len(filled), self.scorer.floats_per_row)
            logs = np.concatenate([log_density(filled[block]) for block in blocks])
            return softmax(logs.reshape(*outcomes.shape, -1) + log(widths)[..., None], axis=1)
        after = np.exp(log_probability(self.scorer, filled)).reshape(*outcomes.shape, -1)
        joint = after * (widths * (chances * now[:, None]).sum(axis=2))[..., None]
        return joint / np.maximum(joint.sum(axis=1, keepdims=True), np.finfo(float).tiny)

    def _outcomes(self, rows: FloatArray, feature: int) -> tuple[FloatArray, ...]:
        """Every level, or nodes around where each class expects the feature (obs, outcome); their
        widths; and roughly their densities in each class (obs, outcome, label)."""
        features, numeric = self.features, self.features.schema.numeric
        j = int((numeric[:feature] == numeric[feature]).sum())  # among those of its kind
        if not numeric[feature]:
            shares, codes = features.levels[j].T, 1.0 * np.arange(features.levels[j].shape[1])
            if features.mean.shape[1] > features.width:  # the numbers tell of the level too
                filled = np.repeat(rows, len(codes), axis=0)
                filled[:, feature] = np.tile(codes, len(rows))
                points = features.points(filled)
                logs = features.log_density_of_numbers(points, np.flatnonzero(~np.isnan(points[0])))
                shares = softmax(logs.reshape(len(rows), *shares.shape) + log(shares), axis=1)
            return np.tile(codes, (len(rows), 1)), np.ones(1), shares
        mean, spread = features.conditional(rows, j)
        count = max(_NODES // mean.shape[1], _FEWEST_NODES)
        steps = _SPACING * np.sinh(np.linspace(-_LAST_STEP, _LAST_STEP, count))
        nodes = np.sort((mean[..., None] + spread[..., None] * steps).reshape(len(rows), -1))
        densities = np.exp(-(((nodes[..., None] - mean[:, None]) / spread) ** 2) / 2) / spread
        return features.in_user_units(nodes, j), np.gradient(nodes, axis=1), densities
