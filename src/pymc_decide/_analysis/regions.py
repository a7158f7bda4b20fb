"""Where in feature space each action is taken."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_decide._analysis.rule import Rule
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._inputs.features import Table
from pymc_decide._inputs.names import counted, locate, quote, require_distinct
from pymc_decide._inputs.prevalence import Prevalence, stated_prevalence
from pymc_decide._inputs.settings import finite_array, whole_number
from pymc_decide._models.data.screening import Degenerate
from pymc_decide._models.estimator import BayesianDiscriminant
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.posterior import Posterior, posterior_of
from pymc_decide._prediction.prediction import Cases, Prediction
from pymc_decide._types import FloatArray


def cut_points(model: Any, loss: Loss | None = None, *, prevalence: Any = None) -> xr.Dataset:
    """The values of a single feature at which the action changes.

    Cuts far out in the tails are listed too: that is where unequal variances, or the heavy tails
    of a predictive density, turn the decision again. After NUTS the search ends 12 standard
    deviations from the classes, and otherwise at 1e8.

    Returns
    -------
    xarray.Dataset
        Along ``point``: ``cut``, ascending, with ``action_below`` and ``action_above``. On a grid
        around the classes, for plots: ``density(x, label)``, which is the class probability times
        the predictive density, and ``decision(x)``.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, cut_points
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> cut_points(model)["cut"].values.round(6).tolist()
    [1.0]
    """
    posterior = posterior_of(model)
    features, units = posterior.columns.features, posterior.units
    if len(features) != 1:
        raise ValueError(
            f"cut_points needs a model of one feature, and this one has {len(features):,}: "
            f"{quote(features)}. For two, use decision_regions."
        )
    stated, costs = (
        stated_prevalence(prevalence, posterior.labels),
        costs_for(loss, posterior.labels),
    )
    rule = Rule.of(posterior, posterior, stated)
    cuts, actions = rule.cuts(costs)
    mean, spread = rule.posterior.outline()
    low, high = (mean - 4 * spread).min(), (mean + 4 * spread).max()
    fine = (mean + spread * np.linspace(-4, 4, 81)).ravel()
    grid = np.unique(np.r_[np.linspace(low, high, 401), fine, cuts[(low < cuts) & (cuts < high)]])
    density = np.exp(_log_predictive(posterior, grid[:, None])) * rule.scorer.prior.mean
    variables = {
        "cut": ("point", cuts * units.scale + units.center),
        "action_below": ("point", costs.actions[actions[:-1]]),
        "action_above": ("point", costs.actions[actions[1:]]),
        "density": (("x", "label"), density / units.scale),
        "decision": ("x", costs.actions[actions[np.searchsorted(cuts, grid)]]),
        "cost": (("action", "label"), costs.expected[0]),
    }
    coords = {
        "x": grid * units.scale + units.center,
        "label": posterior.labels,
        "action": costs.actions,
    }
    return xr.Dataset(variables, coords, {"x": _title(posterior, 0)})


def decision_regions(
    model: Any,
    loss: Loss | None = None,
    *,
    features: Any = None,
    limits: Any = None,
    prevalence: Any = None,
    resolution: int = 120,
) -> xr.Dataset:
    """The decisions on a grid of two features, and how sure each is.

    Parameters
    ----------
    model, loss, prevalence
        As in :func:`implied_risk`.
    features
        The two features, if the model has more. The others are taken as not measured.
    limits
        ``{feature: (low, high)}``; by default three standard deviations around the classes.
    resolution
        The number of points along each axis.

    Returns
    -------
    xarray.Dataset
        What :func:`decide` gives, along ``y`` and ``x``. The boundary is uncertain wherever no
        action's ``prob_best`` is near 1. For a fitted model whose sample plug-in exists, also
        ``plug_in_decision`` and ``plug_in_risk``; the attribute ``plug_in`` says why not.
    """
    posterior = posterior_of(model)
    names, stated = posterior.columns.features, stated_prevalence(prevalence, posterior.labels)
    costs_for(loss, posterior.labels)
    chosen = [features] if np.isscalar(features) else list(names if features is None else features)
    if len(chosen) != 2:
        raise ValueError(
            f"Regions are drawn in two features, not {counted(len(chosen), 'feature')}. Pass "
            f"features= two of {quote(names)}, or use cut_points for one."
        )
    require_distinct(chosen, "features", "column")
    place = locate(chosen, names, "The model", "column", extra=True)
    ranges = _ranges(posterior, place, chosen, {} if limits is None else limits)
    x, y = np.linspace(
        ranges[:, 0], ranges[:, 1], whole_number(resolution, "resolution", least=2), axis=1
    )
    rows = np.full((x.size * y.size, len(names)), np.nan)
    rows[:, place] = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    flat = decide(_classify(posterior, rows, stated), loss)
    if isinstance(model, BayesianDiscriminant):
        try:
            shortcut = _classify(posterior_of(model.plug_in()), rows, stated)
        except Degenerate as error:
            flat.attrs["plug_in"] = str(error)
        else:
            own = decide(shortcut, loss, ci_prob=None)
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
    return xr.Dataset(variables, dict(flat.drop_dims("obs").coords) | {"x": x, "y": y}, attrs)


def _classify(posterior: Posterior, rows: FloatArray, stated: Prevalence | None) -> Prediction:
    table = Table(rows, None, None)
    return Prediction(Cases(posterior.scorer(stated), table, stated, posterior.labels))


def _ranges(posterior: Posterior, place: Any, chosen: list[Any], limits: Any) -> FloatArray:
    if not isinstance(limits, Mapping):
        raise TypeError(f"limits must be a mapping from feature to (low, high), not {limits!r}.")
    mean, spread = posterior.outline()
    ranges = np.c_[(mean - 3 * spread).min(axis=0), (mean + 3 * spread).max(axis=0)][place]
    for axis, name in zip(
        locate(limits, chosen, "The plane", "column", extra=True), limits, strict=True
    ):
        pair = finite_array(limits[name], "limits")
        if pair.shape != (2,) or pair[0] >= pair[1]:
            raise ValueError(f"The limits of {name!r} must be (low, high), not {limits[name]!r}.")
        ranges[axis] = pair
    return ranges


def _title(posterior: Posterior, feature: int) -> str:
    name = posterior.columns.features[feature]
    return str(name) if posterior.columns.named else f"feature {name}"


def _log_predictive(posterior: Posterior, points: FloatArray) -> FloatArray:
    """(obs, label), normalised, in standard units."""
    if not isinstance(draws := posterior.parameters, Gaussians):
        return draws.family.log_predictive(draws.family.distances(points))
    specific, common = draws.log_density(points)
    return logsumexp(specific + common[:, None], axis=2) - np.log(len(draws))
