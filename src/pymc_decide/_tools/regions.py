"""Where in feature space each action is taken: cuts on one feature, and regions in two."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import Estimator, PrevalenceLike, TableLike
from pymc_decide._data.names import counted, locate, quote, require_distinct
from pymc_decide._data.options import finite_array, whole_number
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.posterior import Degenerate, Posterior
from pymc_decide._models.base import Classifier, Model, cases_for
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import storable
from pymc_decide._runtime import require_memory
from pymc_decide._tools.background import WithBackground, with_background
from pymc_decide._tools.fixed_rule import FixedRule
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import DataWarning, holding_warnings, warn

_REACH = 3  #: standard deviations around the classes, for a grid
_GRID_CI_PROB = 0.95
#: The points at which one feature's curves are given: standard deviations around each class, so
#: that a narrow one is drawn smoothly, and so many over the whole range. No cut depends on them.
_CLASS_STEPS = np.linspace(-4, 4, 81)
_EVEN_POINTS = 401


def cut_points(
    model: Model | Estimator,
    loss: Loss | None = None,
    *,
    limits: tuple[float, float] | None = None,
    prevalence: PrevalenceLike | None = None,
    background: TableLike | None = None,
) -> xr.Dataset:
    """Find the values of a single feature at which the action changes.

    Cuts far out in the tails are listed too: that is where unequal variances, or the heavy tails
    of a predictive density, turn the decision again. Where the model's densities are not exact,
    the search ends 12 standard deviations from the classes, and otherwise at 1e8. For your own
    model or scikit-learn's it covers `limits`, or the range of the training or `background` rows.

    Parameters
    ----------
    model : classifier
        Any fitted classifier of one numeric feature, of this package or of scikit-learn.
    loss : Loss, optional
        The cost of each action for each label. Zero-one by default.
    limits : tuple of (float, float), optional
        ``(low, high)``: the feature's possible range, whose ends may be infinite. By default a
        feature that was never negative in training starts at 0. Cuts beyond the range are in
        the attribute ``impossible_cuts``.
    prevalence : mapping, priors.Dirichlet or xarray.Dataset, optional
        Replaces the model's class probabilities: by label, or the result of
        :func:`estimate_prevalence`.
    background : table or array-like, optional
        Rows that show how the feature is distributed, such as the training rows. Here they only
        give the range, for a model that does not know one.

    Returns
    -------
    xarray.Dataset
        Along ``point``: ``cut``, ascending, with ``action_below`` and ``action_above``. On a grid
        around the classes, for plots: ``decision(x)``, ``probability(x, label)`` and, from a
        generative model, ``density(x, label)``: the class probability times the predictive density.

    See Also
    --------
    decision_regions : The decisions on a grid of two features.
    decide : The action of least risk for given rows.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, cut_points
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> cut_points(model)["cut"].values.round(6).tolist()
    [1.0]
    """
    posterior = with_background(model, background)
    schema = posterior.schema
    if len(schema.features) != 1:
        raise ValueError(
            f"cut_points needs a model of one feature, and this one has {len(schema.features):,}: "
            f"{quote(schema.features)}. For two, use decision_regions."
        )
    _require_numeric(schema, np.arange(1))
    costs = costs_for(loss, posterior.labels)
    feature_model = posterior.feature_model()
    if limits is None:
        stated_limits = None
        lowest = schema.lowest[0]
        highest = np.inf
    else:
        stated_limits = _read_limits(limits, "limits")
        lowest, highest = stated_limits

    span = None
    if feature_model is None or feature_model.support is not None:
        span = _span_to_search(feature_model, stated_limits)
        feature_model = FeatureModel.spanning(schema, span[:1], span[1:])
    rule = FixedRule.of(posterior, posterior, posterior.read_prevalence(prevalence))
    cuts, actions = rule.cuts(costs, feature_model, span)

    start = np.searchsorted(cuts, lowest, "right")
    stop = np.searchsorted(cuts, highest)
    impossible_cuts = np.r_[cuts[:start], cuts[stop:]].tolist()
    cuts = cuts[start:stop]
    actions = actions[start : stop + 1]

    key_points = _around_classes(feature_model) if span is None else span
    grid = _plotting_grid(key_points.clip(lowest, highest), cuts)
    rows = grid[:, None]
    variables = {
        "cut": ("point", cuts),
        "action_below": ("point", costs.actions[actions[:-1]]),
        "action_above": ("point", costs.actions[actions[1:]]),
        "probability": (("x", "label"), np.exp(rule.log_probability(rows))),
        "decision": ("x", costs.actions[actions[np.searchsorted(cuts, grid)]]),
        "cost": (("action", "label"), costs.expected[0]),
    }
    if feature_model.log_density is not None:
        log_jacobian = feature_model.coordinates.log_jacobian(rows)
        log_density = feature_model.log_density(rows) + log_jacobian[:, None]
        variables["density"] = (("x", "label"), np.exp(log_density) * rule.scorer.prior.mean)
    coords = {"x": grid, "label": posterior.labels, "action": costs.actions}
    attrs = {"x": _axis_title(schema, 0), "impossible_cuts": impossible_cuts}
    return storable(xr.Dataset(variables, coords, attrs))


def _span_to_search(feature_model: FeatureModel | None, limits: FloatArray | None) -> FloatArray:
    """Give (low, high) for a model without classes to search around.

    Each end is the stated limit if that is finite, and otherwise the end of the known rows.
    """
    span = np.full(2, np.nan) if feature_model is None else feature_model.ranges(_REACH)[0]
    if limits is not None:
        span = np.where(np.isfinite(limits), limits, span)
    _require_ranges(span)
    return span


def _around_classes(feature_model: FeatureModel) -> FloatArray:
    """Give closely spaced values of the only feature around each class, in the user's units."""
    standard = feature_model.mean + feature_model.spread * _CLASS_STEPS
    return feature_model.coordinates.user(standard.reshape(-1, 1))[:, 0]


def _plotting_grid(key_points: FloatArray, cuts: FloatArray) -> FloatArray:
    """Add evenly spaced points to the key points, and the cuts that lie within their range."""
    low = key_points.min()
    high = key_points.max()
    even_points = np.linspace(low, high, _EVEN_POINTS)
    return np.unique(np.r_[even_points, key_points, cuts[(low < cuts) & (cuts < high)]])


def decision_regions(
    model: Model | Estimator,
    loss: Loss | None = None,
    *,
    features: Sequence[Hashable] | None = None,
    limits: Mapping[Any, tuple[float, float]] | None = None,
    prevalence: PrevalenceLike | None = None,
    background: TableLike | None = None,
    resolution: int = 120,
) -> xr.Dataset:
    """Give the decisions on a grid of two features, and how sure each is.

    Parameters
    ----------
    model : classifier
        Any fitted classifier, of this package or of scikit-learn.
    loss : Loss, optional
        The cost of each action for each label. Zero-one by default.
    features : sequence of two column names, optional
        The two numeric features, if the model has more. The others are taken as not measured.
    limits : mapping, optional
        ``{feature: (low, high)}``; by default three standard deviations around the classes, and
        not below 0 for a feature that was never negative in training. For your own model or
        scikit-learn's, the range of the training or `background` rows.
    prevalence : mapping, priors.Dirichlet or xarray.Dataset, optional
        Replaces the model's class probabilities: by label, or the result of
        :func:`estimate_prevalence`.
    background : table or array-like, optional
        Rows that show how the features are distributed, such as the training rows. With further
        features, a model that cannot leave one out needs them: your own, scikit-learn's, or a
        stack with either.
    resolution : int, default=120
        The number of points along each axis.

    Returns
    -------
    xarray.Dataset
        What :func:`decide` gives, such as ``decision``, ``risk`` and ``prob_best``, along ``y`` and
        ``x``. The boundary is uncertain wherever no action's ``prob_best`` is near 1. For a fitted
        model whose plug-in exists, also ``plug_in_decision`` and ``plug_in_risk``; the attribute
        ``plug_in`` says why not.

    See Also
    --------
    cut_points : The values of a single feature at which the action changes.
    decide : The action of least risk for given rows.

    Examples
    --------
    These classes differ only in the first feature, which runs along ``x``:

    >>> from pymc_decide import GaussianClasses, decision_regions
    >>> halves = {"a": 0.5, "b": 0.5}
    >>> model = GaussianClasses(mean={"a": [0, 0], "b": [2, 0]}, cov=1, prevalence=halves)
    >>> decision_regions(model, resolution=4)["decision"].isel(y=0).values.tolist()
    ['a', 'a', 'b', 'b']
    """
    posterior = with_background(model, background)
    schema = posterior.schema
    n_features = len(schema.features)
    resolution = whole_number(resolution, "resolution", least=2)
    n_actions = len(costs_for(loss, posterior.labels).actions)
    floats = resolution**2 * (2 * n_features + 6 * n_actions + 8)
    require_memory(floats, f"resolution={resolution:,}", "Pass a lower resolution=.")

    axis_names = _read_axes(features, schema)
    columns = locate(axis_names, schema.features, "The model", "column", extra=True)
    ranges = _axis_ranges(posterior, columns=columns, names=axis_names, limits=limits)
    x, y = np.linspace(ranges[:, 0], ranges[:, 1], resolution, axis=1)
    grid = Rows(np.full((x.size * y.size, n_features), np.nan), schema)
    grid.values[:, columns] = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)

    decisions = _decide_grid(
        posterior, grid, loss=loss, prevalence=prevalence, ci_prob=_GRID_CI_PROB
    )
    if isinstance(model, Classifier) and model._fit.estimates:
        try:
            plug_in = model._fit.plug_in(model._fit.estimates[0])
            if isinstance(posterior, WithBackground):
                plug_in = replace(posterior, wrapped=plug_in, prevalence=plug_in.prevalence)
        except Degenerate as error:
            decisions.attrs["plug_in"] = str(error)
        else:
            by_plug_in = _decide_grid(plug_in, grid, loss=loss, prevalence=prevalence, ci_prob=None)
            decisions = decisions.assign(
                plug_in_decision=by_plug_in["decision"], plug_in_risk=by_plug_in["risk"]
            )

    variables = {}
    for name, variable in decisions.items():  # its first dimension, obs, becomes y and x
        values = variable.values.reshape(y.size, x.size, *variable.shape[1:])
        variables[name] = (("y", "x", *variable.dims[1:]), values, variable.attrs)
    titles = {"x": _axis_title(schema, columns[0]), "y": _axis_title(schema, columns[1])}
    coords = dict(decisions.drop_dims("obs").coords) | {"x": x, "y": y}
    return storable(xr.Dataset(variables, coords, decisions.attrs | titles))


def _read_axes(features: Any, schema: Schema) -> list[Hashable]:
    """Read the argument features= into two distinct names; by default, the numeric features'."""
    numeric_names = schema.features[schema.numeric]
    if features is None:
        features = numeric_names
    names: list[Hashable] = [features] if np.isscalar(features) else list(features)
    if len(names) != 2:
        raise ValueError(
            f"Regions are drawn in two numeric features, not {counted(len(names), 'feature')}. "
            f"Pass features= two of {quote(numeric_names)}, or use cut_points for one."
        )
    require_distinct(names, "features", "column")
    return names


def _axis_ranges(
    posterior: Posterior,
    columns: IntArray,
    names: list[Hashable],
    limits: Mapping[Any, tuple[float, float]] | None,
) -> FloatArray:
    """Give (low, high) for both axes: the stated limits, or else the range that the model knows."""
    if limits is None:
        limits = {}
    if not isinstance(limits, Mapping):
        raise TypeError(f"limits must be a mapping from feature to (low, high), not {limits!r}.")
    _require_numeric(posterior.schema, columns)

    ranges = np.full((2, 2), np.nan)
    feature_model = posterior.feature_model()
    if feature_model is not None:
        among_numeric = np.searchsorted(feature_model.coordinates.columns, columns)
        ranges = feature_model.ranges(_REACH)[among_numeric]
    ranges[:, 0] = np.maximum(ranges[:, 0], posterior.schema.lowest[columns])

    limited_axes = locate(limits, names, "The plane", "column", extra=True)
    for axis, name in zip(limited_axes, limits, strict=True):
        ends = finite_array(limits[name], "limits")
        ranges[axis] = _read_limits(ends, f"The limits of {name!r}")
    _require_ranges(ranges)
    return ranges


def _decide_grid(
    posterior: Posterior,
    grid: Rows,
    loss: Loss | None,
    prevalence: PrevalenceLike | None,
    ci_prob: float | None,
) -> xr.Dataset:
    """Decide each point of a grid, leaving out the features that are not its axes.

    Warnings about the data are dropped: the corners of a grid are atypical, which is no fault in
    anyone's data.
    """
    is_off_axes = np.isnan(grid.values[0])
    if is_off_axes.any():
        posterior = posterior.leaving_out(is_off_axes)
    cases = cases_for(posterior, grid, prevalence)
    with holding_warnings() as held_warnings:
        decisions = decide(Prediction(cases), loss, ci_prob=ci_prob)
    for warning in held_warnings:
        if not isinstance(warning, DataWarning):
            warn(str(warning), type(warning))
    return decisions


def _require_numeric(schema: Schema, columns: IntArray) -> None:
    categorical = columns[~schema.numeric[columns]]
    if categorical.size:
        raise ValueError(
            f"The column {quote(schema.features[categorical])} is categorical, so it has no axis "
            "to cut. Use decide on a row for each of its levels."
        )


def _require_ranges(ranges: FloatArray) -> None:
    """Raise if an end of a range is neither known nor stated."""
    if np.isnan(ranges).any():
        raise ValueError(
            "This model does not know the range of its features. Pass finite limits=, or "
            "background=, such as the training rows."
        )


def _read_limits(limits: tuple[float, float] | FloatArray, subject: str) -> FloatArray:
    """Read (low, high), or raise a message that begins with `subject`."""
    ends = np.asarray(limits)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not ends[0] < ends[1]:
        raise ValueError(f"{subject} must be (low, high), not {limits!r}.")
    return ends.astype(float)


def _axis_title(schema: Schema, feature: int) -> str:
    name = schema.features[feature]
    return str(name) if schema.named else f"feature {name}"
