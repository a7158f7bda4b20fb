"""Where in feature space each action is taken."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.names import (
    counted,
    finite_array,
    locate,
    quote,
    require_distinct,
    whole_number,
)
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.posterior import Degenerate, Posterior
from pymc_decide._models.base import Classifier, cases_for
from pymc_decide._prediction.prediction import Cases, Prediction
from pymc_decide._results import storable
from pymc_decide._runtime import require_memory
from pymc_decide._tools.background import WithBackground
from pymc_decide._tools.fixed_rule import FixedRule, with_background
from pymc_decide._types import BoolArray, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, holding_warnings, warn

_REACH = 3  #: standard deviations around the classes, for a grid
#: The points at which one feature's curves are given: standard deviations around each class, so
#: that a narrow one is drawn smoothly, and so many over the whole range. No cut depends on them.
_CLASS_STEPS, _EVEN_POINTS = np.linspace(-4, 4, 81), 401


def cut_points(
    model: Any,
    loss: Loss | None = None,
    *,
    limits: Any = None,
    prevalence: Any = None,
    background: Any = None,
) -> xr.Dataset:
    """The values of a single feature at which the action changes.

    Cuts far out in the tails are listed too: that is where unequal variances, or the heavy tails
    of a predictive density, turn the decision again. Where the model's densities are not exact,
    the search ends 12 standard deviations from the classes, and otherwise at 1e8. For your own
    model or scikit-learn's it covers `limits`, or the range of the training or `background` rows.

    Parameters
    ----------
    model
        Any fitted classifier.
    loss, prevalence
        As in :func:`implied_risk`.
    background
        As in :func:`explain`. Here it only gives the range, for a model that does not know one.
    limits
        ``(low, high)``: the feature's possible range, whose ends may be infinite. By default a
        feature that was never negative in training starts at 0. Cuts beyond the range are in
        the attribute ``impossible_cuts``.

    Returns
    -------
    xarray.Dataset
        Along ``point``: ``cut``, ascending, with ``action_below`` and ``action_above``. On a grid
        around the classes, for plots: ``decision(x)``, ``probability(x, label)`` and, from a
        generative model, ``density(x, label)``: the class probability times the predictive density.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, cut_points
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> cut_points(model)["cut"].values.round(6).tolist()
    [1.0]
    """
    posterior = with_background(model, background)
    schema, features = posterior.schema, posterior.schema.features
    if len(features) != 1:
        raise ValueError(
            f"cut_points needs a model of one feature, and this one has {len(features):,}: "
            f"{quote(features)}. For two, use decision_regions."
        )
    _require_numeric(schema, np.arange(1))
    costs, outline = costs_for(loss, posterior.labels), posterior.feature_model()
    least, most = (schema.lowest[0], np.inf) if limits is None else _pair(limits, "limits")
    span = None
    if outline is None or outline.support is not None:
        known = np.full(2, np.nan) if outline is None else outline.ranges(_REACH)[0]
        span = np.where(np.isfinite([least, most]) & (limits is not None), [least, most], known)
        _require_ranges(span)
        outline = FeatureModel.spanning(schema, span[:1], span[1:])
    rule = FixedRule.of(posterior, posterior, posterior.read_prevalence(prevalence))
    cuts, actions = rule.cuts(costs, outline, span)
    steps = outline.mean + outline.spread * _CLASS_STEPS
    fine = outline.coordinates.user(steps.reshape(-1, 1))[:, 0] if span is None else span
    start, stop = np.searchsorted(cuts, least, "right"), np.searchsorted(cuts, most)
    impossible = np.r_[cuts[:start], cuts[stop:]].tolist()
    cuts, actions, fine = cuts[start:stop], actions[start : stop + 1], fine.clip(least, most)
    low, high = fine.min(), fine.max()
    even = np.linspace(low, high, _EVEN_POINTS)
    grid = np.unique(np.r_[even, fine, cuts[(low < cuts) & (cuts < high)]])
    rows = grid[:, None]
    variables = {
        "cut": ("point", cuts),
        "action_below": ("point", costs.actions[actions[:-1]]),
        "action_above": ("point", costs.actions[actions[1:]]),
        "probability": (("x", "label"), np.exp(rule.log_probability(rows))),
        "decision": ("x", costs.actions[actions[np.searchsorted(cuts, grid)]]),
        "cost": (("action", "label"), costs.expected[0]),
    }
    if outline.log_density is not None:
        logs = outline.log_density(rows) + outline.coordinates.log_jacobian(rows)[:, None]
        variables["density"] = ("x", "label"), np.exp(logs) * rule.scorer.prior.mean
    coords = {"x": grid, "label": posterior.labels, "action": costs.actions}
    attrs = {"x": _title(posterior, 0), "impossible_cuts": impossible}
    return storable(xr.Dataset(variables, coords, attrs))


def decision_regions(
    model: Any,
    loss: Loss | None = None,
    *,
    features: Any = None,
    limits: Any = None,
    prevalence: Any = None,
    background: Any = None,
    resolution: int = 120,
) -> xr.Dataset:
    """The decisions on a grid of two features, and how sure each is.

    Parameters
    ----------
    model
        Any fitted classifier.
    loss, prevalence
        As in :func:`implied_risk`.
    background
        As in :func:`explain`.
    features
        The two numeric features, if the model has more. The others are taken as not measured.
    limits
        ``{feature: (low, high)}``; by default three standard deviations around the classes, and
        not below 0 for a feature that was never negative in training. For your own model or
        scikit-learn's, the range of the training or `background` rows.
    resolution
        The number of points along each axis.

    Returns
    -------
    xarray.Dataset
        What :func:`decide` gives, along ``y`` and ``x``. The boundary is uncertain wherever no
        action's ``prob_best`` is near 1. For a fitted model whose plug-in exists, also
        ``plug_in_decision`` and ``plug_in_risk``; the attribute ``plug_in`` says why not.
    """
    posterior = with_background(model, background)
    names, resolution = posterior.schema.features, whole_number(resolution, "resolution", least=2)
    n_actions = len(costs_for(loss, posterior.labels).actions)
    floats = resolution**2 * (2 * len(names) + 6 * n_actions + 8)
    require_memory(floats, f"resolution={resolution:,}", "Pass a lower resolution=.")
    if features is None:
        features = names[posterior.schema.numeric]
    chosen = [features] if np.isscalar(features) else list(features)
    if len(chosen) != 2:
        raise ValueError(
            f"Regions are drawn in two numeric features, not {counted(len(chosen), 'feature')}. "
            f"Pass features= two of {quote(names[posterior.schema.numeric])}, or use cut_points "
            "for one."
        )
    require_distinct(chosen, "features", "column")
    place = locate(chosen, names, "The model", "column", extra=True)
    ranges = _ranges(posterior, place, chosen, {} if limits is None else limits)
    x, y = np.linspace(ranges[:, 0], ranges[:, 1], resolution, axis=1)
    rows = Rows(np.full((x.size * y.size, len(names)), np.nan), posterior.schema)
    rows.values[:, place] = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    others = np.isnan(rows.values[0])
    flat = _on_grid(cases_for(_without(posterior, others), rows, prevalence), loss, 0.95)
    if isinstance(model, Classifier) and model._fit.estimates:
        try:
            known = model._fit.plug_in(model._fit.estimates[0])
            if isinstance(posterior, WithBackground):
                known = replace(posterior, whole=known, prevalence=known.prevalence)
        except Degenerate as error:
            flat.attrs["plug_in"] = str(error)
        else:
            own = _on_grid(cases_for(_without(known, others), rows, prevalence), loss, None)
            flat = flat.assign(plug_in_decision=own["decision"], plug_in_risk=own["risk"])
    variables = {
        name: (
            ("y", "x", *one.dims[1:]),
            one.values.reshape(y.size, x.size, *one.shape[1:]),
            one.attrs,
        )
        for name, one in flat.items()
    }
    attrs = flat.attrs | {"x": _title(posterior, place[0]), "y": _title(posterior, place[1])}
    coords = dict(flat.drop_dims("obs").coords) | {"x": x, "y": y}
    return storable(xr.Dataset(variables, coords, attrs))


def _on_grid(cases: Cases, loss: Loss | None, ci_prob: float | None) -> xr.Dataset:
    """The corners of a grid are atypical, which is no fault in anyone's data."""
    with holding_warnings() as held:
        result = decide(Prediction(cases), loss, ci_prob=ci_prob)
    for warning in held:
        if not isinstance(warning, DataWarning):
            warn(str(warning), type(warning))
    return result


def _without(posterior: Posterior, features: BoolArray) -> Posterior:
    return posterior.leaving_out(features) if features.any() else posterior


def _require_numeric(schema: Schema, place: IntArray) -> None:
    if (levels := place[~schema.numeric[place]]).size:
        raise ValueError(
            f"The column {quote(schema.features[levels])} is categorical, so it has no axis to "
            "cut. Use decide on a row for each of its levels."
        )


def _require_ranges(ranges: FloatArray) -> None:
    if np.isnan(ranges).any():
        raise ValueError(
            "This model does not know the range of its features. Pass finite limits=, or "
            "background=, such as the training rows."
        )


def _ranges(posterior: Posterior, place: IntArray, chosen: list[Any], limits: Any) -> FloatArray:
    if not isinstance(limits, Mapping):
        raise TypeError(f"limits must be a mapping from feature to (low, high), not {limits!r}.")
    _require_numeric(posterior.schema, place)
    ranges = np.full((2, 2), np.nan)
    if (outline := posterior.feature_model()) is not None:
        ranges = outline.ranges(_REACH)[np.searchsorted(outline.coordinates.columns, place)]
    ranges[:, 0] = np.maximum(ranges[:, 0], posterior.schema.lowest[place])
    for axis, name in zip(
        locate(limits, chosen, "The plane", "column", extra=True), limits, strict=True
    ):
        ranges[axis] = _pair(finite_array(limits[name], "limits"), f"The limits of {name!r}")
    _require_ranges(ranges)
    return ranges


def _pair(given: Any, name: str) -> FloatArray:
    pair = np.asarray(given)
    if pair.shape != (2,) or pair.dtype.kind not in "iuf" or not pair[0] < pair[1]:
        raise ValueError(f"{name} must be (low, high), not {given!r}.")
    return pair.astype(float)


def _title(posterior: Posterior, feature: int) -> str:
    name = posterior.schema.features[feature]
    return str(name) if posterior.schema.named else f"feature {name}"
