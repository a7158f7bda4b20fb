"""A regression's coefficients as odds ratios."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import find_positive
from pymc_decide._data.names import number, plain
from pymc_decide._models.base import Model
from pymc_decide._models.logistic.estimator import BayesianLogistic
from pymc_decide._models.logistic.posterior import Coefficients
from pymc_decide._models.regression.terms import Terms
from pymc_decide._results import Intervals, plain_number, with_bounds
from pymc_decide._types import FloatArray

QUARTILES = (
    "gaussianized: a number's odds ratio is from its lower quartile to its upper, not a unit's"
)


@dataclass(frozen=True)
class _Contrast:
    term: str
    compares: str
    weights: FloatArray  #: (term,): gives its log odds ratio from the coefficients
    column: str


def effects(
    model: Any,
    *,
    positive: Any = None,
    per: Mapping[Any, float] | None = None,
    reference: Mapping[Any, Any] | None = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
) -> xr.Dataset:
    """The odds ratios of a :class:`BayesianLogistic`, each with the other features held fixed.

    Parameters
    ----------
    model
        The fitted model, or its ``plug_in``, whose ratios have no intervals.
    positive
        The label whose odds are meant. Of more than two labels, it is set against each of the
        others; with none, each further label is set against the first. That is the first of an
        ordered categorical `y`, and otherwise of the sorted labels.
    per
        ``{column: units}`` that a number's ratio is for; by default one. Under ``gaussianize`` a
        unit has no one effect, so the ratio is from the lower quartile to the upper.
    reference
        ``{column: level}`` that the other levels are set against. By default the first: in the
        order of a categorical type, and otherwise sorted.
    ci_prob, ci_kind
        The intervals' width and kind. A highest-density one is that of the logarithm.

    Returns
    -------
    xarray.Dataset
        ``odds_ratio(term)``, the posterior median, with ``_ci``; and ``prob_above_one``. A number's
        term is its column, and a level's is ``"column: level"``. The coordinate ``compares`` says
        what each ratio is for, and the attribute ``odds`` whose odds they are. More than two labels
        add the dimension ``label``.

    Examples
    --------
    >>> from pymc_decide import BayesianLogistic, effects
    >>> X, y = {"smokes": ["no", "no", "yes", "yes"]}, [0, 1, 0, 1]
    >>> model = BayesianLogistic(random_state=0).fit(X, y, sample_weight=[800, 200, 500, 500])
    >>> round(effects(model)["odds_ratio"].sel(term="smokes: yes").item())
    4
    """
    posterior = model._posterior.as_linear() if isinstance(model, Model) else None
    if posterior is None:
        raise TypeError(
            f"Odds ratios need a fitted BayesianLogistic, not a {type(model).__name__}. A stack "
            "has its members in models_, and a rule its model in model_. For others, see explain."
        )
    labels = posterior.labels
    if positive is None and len(labels) == 2 and posterior.label_order is not None:
        positive = labels[posterior.label_order[-1]]
    place = find_positive(positive, labels, required=len(labels) == 2)
    if isinstance(model, BayesianLogistic):
        model._fit.warn_of_coefficients()
    return odds_ratios(posterior, place, Intervals(ci_prob, ci_kind), per, reference)


def odds_ratios(
    posterior: Coefficients, positive: int | None, intervals: Intervals, per: Any, reference: Any
) -> xr.Dataset:
    terms, labels = posterior.terms, posterior.labels
    contrasts = _contrasts(terms, per, reference)
    logs = posterior.odds @ np.array([one.weights for one in contrasts]).T
    logs = np.pad(logs, [(0, 0), (1, 0), (0, 0)])
    order = posterior.ordered_labels
    if positive is None:
        others = order[1:]
        logs = logs[:, others] - logs[:, order[:1]]
    else:
        others = order[order != positive]
        logs = logs[:, [positive]] - logs[:, others]
    coords: dict[str, Any] = {
        "term": [one.term for one in contrasts],
        "compares": ("term", [one.compares for one in contrasts]),
        "column": ("term", [one.column for one in contrasts]),
    }
    if len(labels) == 2:
        logs, other = logs[:, 0], str(labels[others][0])
    else:
        coords["label"], other = labels[others], "each label"
    dims = ("label", "term")[3 - logs.ndim :]
    uncertain = np.nan if len(logs) == 1 else 1.0
    with np.errstate(over="ignore"):
        ratio, bounds = np.exp(np.median(logs, axis=0)), np.exp(intervals.of(logs)) * uncertain
    variables = with_bounds("odds_ratio", ratio, bounds, dims)
    variables["prob_above_one"] = dims, (logs > 0).mean(axis=0) * uncertain
    attrs = {"odds": f"{other} against {labels[order[0]]}"}
    if positive is not None:
        attrs = {"odds": f"{labels[positive]} against {other}", "positive": str(labels[positive])}
    if terms.coordinates.transforms is not None:
        attrs["scale"] = QUARTILES
    return intervals.dataset(variables, coords, "uncertainty about the coefficients", **attrs)


def _contrasts(terms: Terms, per: Any, reference: Any) -> list[_Contrast]:
    units = _by_feature(per, "per", terms, numeric=True)
    against = _by_feature(reference, "reference", terms, numeric=False)
    owners, to_user, found = terms.owners, terms.to_user, []
    for j, name in enumerate(terms.column_names):
        own = np.flatnonzero(owners == j)
        if j >= len(terms.schema.features):
            found.append(_Contrast(name, "against present", to_user[own[0]], name))
        elif (levels := terms.schema.feature_levels[j]) is None:
            compares, step = _step(terms, own[0] - 1, units.get(j), name)
            found.append(_Contrast(name, compares, step * to_user[own[0]], name))
        else:
            first = (
                terms.level_named(j, against[j], "reference") if j in against else terms.first(j)
            )
            found += [
                _Contrast(
                    f"{name}: {plain(levels[i])}",
                    f"against {plain(levels[first])}",
                    to_user[own[i]] - to_user[own[first]],
                    name,
                )
                for i in terms.schema.level_order(j)
                if i != first
            ]
    return found


def _step(terms: Terms, place: int, units: Any, name: str) -> tuple[str, float]:
    """What a number's ratio compares, and how far that is on the scale of its coefficient."""
    if (transforms := terms.coordinates.only(place).transforms) is None:
        step = 1.0 if units is None else number(units, f"per[{name!r}]")
        if step == 0 or not np.isfinite(step):
            raise ValueError(f"per[{name!r}] must be a finite number other than 0, not {units}.")
        return f"per {step:,.15g}", step
    if units is not None:
        raise ValueError(
            f"Under gaussianize=True a unit of {name!r} has no one effect, so per= cannot be met. "
            "Leave it out for the ratio between the quartiles, or fit without gaussianize."
        )
    ends = transforms.quartiles()[0]
    low, high = map(plain_number, ends)
    return f"{high} against {low} (quartiles)", float(np.ptp(transforms.forward(ends[:, None])))


def _by_feature(given: Any, owner: str, terms: Terms, numeric: bool) -> dict[int, Any]:
    if given is not None and not isinstance(given, Mapping):
        example = "{'age': 10}" if numeric else "{'smoking': 'never'}"
        raise TypeError(f"{owner} must be a mapping by column, such as {example}, not {given!r}.")
    found = {}
    for name, value in (given or {}).items():
        if (j := terms.feature_named(name, owner)) is None:
            raise ValueError(f"{owner} names the column {name!r}, which the fit left out.")
        if terms.schema.numeric[j] != numeric:
            kind, other = ("categorical", "reference") if numeric else ("numeric", "per")
            raise ValueError(f"{owner} names the column {name!r}, which is {kind}. Use {other}=.")
        found[j] = value
    return found
