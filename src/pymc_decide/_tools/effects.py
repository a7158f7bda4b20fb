"""A regression's coefficients as odds ratios, and the contrasts that those are for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import IntervalKind, Label
from pymc_decide._data.labels import find_positive
from pymc_decide._data.names import plain
from pymc_decide._data.options import number
from pymc_decide._models.base import Model
from pymc_decide._models.logistic.estimator import BayesianLogistic
from pymc_decide._models.logistic.posterior import Coefficients
from pymc_decide._models.regression.terms import Terms
from pymc_decide._results import Intervals, plain_number, with_bounds
from pymc_decide._types import FloatArray

_QUARTILE_SCALE = (
    "gaussianized: a number's odds ratio is from its lower quartile to its upper, not a unit's"
)


@dataclass(frozen=True)
class _Contrast:
    """A change in one column, for which an odds ratio is given."""

    term: str  #: its name in the result
    compares: str  #: the change in words, such as "per 10"
    weights: FloatArray  #: (term,): gives its log odds ratio from the coefficients
    column: str


def effects(
    model: Model,
    *,
    positive: Label | None = None,
    per: Mapping[Any, float] | None = None,
    reference: Mapping[Any, Label] | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
) -> xr.Dataset:
    """Give the odds ratios of a logistic model, each with the other features held fixed.

    Parameters
    ----------
    model : BayesianLogistic
        The fitted model, or its ``plug_in``, whose ratios have no intervals.
    positive : label, optional
        The label whose odds are meant. Of more than two labels, it is set against each of the
        others; with none, each further label is set against the first. That is the first of an
        ordered categorical `y`, and otherwise of the sorted labels. Two labels need it, unless
        they are 0 and 1, False and True, or ordered.
    per : mapping, optional
        ``{column: units}`` that a number's ratio is for; by default one. Under ``gaussianize`` a
        unit has no one effect, so the ratio is from the lower quartile to the upper.
    reference : mapping, optional
        ``{column: level}`` that the other levels are set against. By default the first: in the
        order of a categorical type, and otherwise sorted.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether the intervals have equal tails, or the highest density. The second is that of the
        logarithm.

    Returns
    -------
    xarray.Dataset
        ``odds_ratio(term)``, the posterior median, with ``_ci``; and ``prob_above_one``. A number's
        term is its column, and a level's is ``"column: level"``. The coordinate ``compares`` says
        what each ratio is for, and the attribute ``odds`` whose odds they are. More than two labels
        add the dimension ``label``.

    See Also
    --------
    BayesianLogistic : The model that has odds ratios.
    explain : Each feature's share of the evidence about a case, for any classifier.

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
    is_binary = len(labels) == 2
    if positive is None and is_binary and posterior.label_order is not None:
        positive = labels[posterior.label_order[-1]]
    positive_code = find_positive(positive, labels, required=is_binary)
    if isinstance(model, BayesianLogistic):
        model._fit.warn_of_coefficients()
    intervals = Intervals(ci_prob, ci_kind)
    return odds_ratios(posterior, positive_code, intervals, per=per, reference=reference)


def odds_ratios(
    posterior: Coefficients,
    positive: int | None,
    intervals: Intervals,
    per: Mapping[Any, float] | None,
    reference: Mapping[Any, Label] | None,
) -> xr.Dataset:
    """Give the result of `effects`, where `positive` is a label's code."""
    labels = posterior.labels
    contrasts = _contrasts(posterior.terms, per, reference)
    weights = np.array([contrast.weights for contrast in contrasts])
    # (draw, label, contrast), against the label with code 0, which has no coefficients.
    log_ratios = np.pad(posterior.odds @ weights.T, [(0, 0), (1, 0), (0, 0)])

    order = posterior.ordered_labels
    if positive is None:
        compared = order[1:]
        log_ratios = log_ratios[:, compared] - log_ratios[:, order[:1]]
    else:
        compared = order[order != positive]
        log_ratios = log_ratios[:, [positive]] - log_ratios[:, compared]

    coords: dict[str, Any] = {
        "term": [contrast.term for contrast in contrasts],
        "compares": ("term", [contrast.compares for contrast in contrasts]),
        "column": ("term", [contrast.column for contrast in contrasts]),
    }
    dims: tuple[str, ...]
    if len(labels) == 2:
        log_ratios = log_ratios[:, 0]
        dims = ("term",)
        compared_name = str(labels[compared][0])
    else:
        coords["label"] = labels[compared]
        dims = ("label", "term")
        compared_name = "each label"

    with np.errstate(over="ignore"):
        odds_ratio = np.exp(np.median(log_ratios, axis=0))
        bounds = np.exp(intervals.of(log_ratios))
    prob_above_one = (log_ratios > 0).mean(axis=0)
    if len(log_ratios) == 1:  # a plug-in says nothing of its uncertainty
        bounds = np.full_like(bounds, np.nan)
        prob_above_one = np.full_like(prob_above_one, np.nan)
    variables = with_bounds("odds_ratio", odds_ratio, bounds, dims)
    variables["prob_above_one"] = (dims, prob_above_one)

    if positive is None:
        attrs = {"odds": f"{compared_name} against {labels[order[0]]}"}
    else:
        attrs = {
            "odds": f"{labels[positive]} against {compared_name}",
            "positive": str(labels[positive]),
        }
    if posterior.terms.coordinates.transforms is not None:
        attrs["scale"] = _QUARTILE_SCALE
    return intervals.dataset(variables, coords, "uncertainty about the coefficients", **attrs)


def _contrasts(
    terms: Terms, per: Mapping[Any, float] | None, reference: Mapping[Any, Label] | None
) -> list[_Contrast]:
    """List a contrast for each number, each level but the reference, and each absence."""
    units = _by_feature(per, "per", terms, numeric=True)
    reference_levels = _by_feature(reference, "reference", terms, numeric=False)
    column_of_term = terms.owners
    to_user = terms.to_user

    contrasts = []
    for column, name in enumerate(terms.column_names):
        column_terms = np.flatnonzero(column_of_term == column)
        weights = to_user[column_terms]
        if column >= len(terms.schema.features):  # the absence of a feature
            contrasts.append(
                _Contrast(term=name, compares="against present", weights=weights[0], column=name)
            )
            continue

        levels = terms.schema.feature_levels[column]
        if levels is None:
            # The numbers are the first terms after the constant.
            compares, step = _step(terms, column_terms[0] - 1, units.get(column), name)
            contrasts.append(
                _Contrast(term=name, compares=compares, weights=step * weights[0], column=name)
            )
            continue

        if column in reference_levels:
            baseline = terms.level_named(column, reference_levels[column], "reference")
        else:
            baseline = terms.first(column)
        contrasts += [
            _Contrast(
                term=f"{name}: {plain(levels[level])}",
                compares=f"against {plain(levels[baseline])}",
                weights=weights[level] - weights[baseline],
                column=name,
            )
            for level in terms.schema.level_order(column)
            if level != baseline
        ]
    return contrasts


def _step(terms: Terms, place: int, units: float | None, name: str) -> tuple[str, float]:
    """Say what a number's ratio compares, and how far that is on the scale of its coefficient.

    `place` is the feature's among the numeric ones.
    """
    transforms = terms.coordinates.only(place).transforms
    if transforms is None:
        step = 1.0 if units is None else number(units, f"per[{name!r}]")
        if step == 0 or not np.isfinite(step):
            raise ValueError(f"per[{name!r}] must be a finite number other than 0, not {units}.")
        return f"per {step:,.15g}", step

    if units is not None:
        raise ValueError(
            f"Under gaussianize=True a unit of {name!r} has no one effect, so per= cannot be met. "
            "Leave it out for the ratio between the quartiles, or fit without gaussianize."
        )
    quartiles = transforms.quartiles()[0]
    lower, upper = map(plain_number, quartiles)
    step = float(np.ptp(transforms.forward(quartiles[:, None])))
    return f"{upper} against {lower} (quartiles)", step


def _by_feature(
    by_name: Mapping[Any, Any] | None, argument: str, terms: Terms, numeric: bool
) -> dict[int, Any]:
    """Key the mapping `per` or `reference` by the features' places, and check their kinds."""
    if by_name is None:
        return {}
    if not isinstance(by_name, Mapping):
        example = "{'age': 10}" if numeric else "{'smoking': 'never'}"
        raise TypeError(
            f"{argument} must be a mapping by column, such as {example}, not {by_name!r}."
        )

    by_place = {}
    for name, value in by_name.items():
        feature = terms.feature_named(name, argument)
        if feature is None:
            raise ValueError(f"{argument} names the column {name!r}, which the fit left out.")
        if terms.schema.numeric[feature] != numeric:
            kind = "categorical" if numeric else "numeric"
            remedy = "reference" if numeric else "per"
            raise ValueError(
                f"{argument} names the column {name!r}, which is {kind}. Use {remedy}=."
            )
        by_place[feature] = value
    return by_place
