"""Fit another library's model so that the weights and the groups reach all its parts."""

from collections.abc import Iterator, Mapping
from inspect import Parameter, signature
from typing import Any, ClassVar

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import (
    BaseCrossValidator,
    PredefinedSplit,
    TimeSeriesSplit,
    check_cv,
)
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import has_fit_parameter

from pymc_decide._fitting.folds import grouped_folds
from pymc_decide._models.composites import final_step, is_search, parts_of, searched_values
from pymc_decide._types import FloatArray, IntArray


def fit_outside(
    estimator: Any, X: Any, y: Any, weights: FloatArray | None, groups: IntArray | None
) -> None:
    """Fit a clone, whose splitters and scorers are changed so that they respect the design."""
    parts = parts_of(estimator)
    for part in parts:
        if groups is not None:
            _group_its_folds(part, groups)
    if weights is not None:
        _require_weighted_fit(estimator)
    with config_context(enable_metadata_routing=True):
        if weights is not None:
            for part in parts:
                _weigh_its_scorers(part)
        if all(map(_supports_routing, parts)):
            _fit_with_routing(estimator, X, y, {"sample_weight": weights, "groups": groups})
            return
    with config_context(enable_metadata_routing=False):
        estimator.fit(X, y, **_plain_arguments(estimator, weights))


def _supports_routing(part: Any) -> bool:
    """Say whether scikit-learn's metadata routing can pass through it, as it cannot in AdaBoost."""
    try:
        get_routing_for_object(part)
    except NotImplementedError:
        return False
    return True


def _fit_with_routing(estimator: Any, X: Any, y: Any, design: dict[str, Any]) -> None:
    given = {name: values for name, values in design.items() if values is not None}
    for part in parts_of(estimator):
        requests = {name: True for name in given if has_fit_parameter(part, name)}
        if requests and hasattr(part, "set_fit_request"):
            part.set_fit_request(**requests)
        scores_by_weight = "sample_weight" in given and hasattr(part, "set_score_request")
        if scores_by_weight and "sample_weight" in signature(part.set_score_request).parameters:
            part.set_score_request(sample_weight=True)
    routing = get_routing_for_object(estimator)
    taken = {
        name: values
        for name, values in given.items()
        if has_fit_parameter(estimator, name) or routing.consumes("fit", [name])
    }
    estimator.fit(X, y, **taken)


def _plain_arguments(estimator: Any, weights: FloatArray | None) -> dict[str, FloatArray]:
    """Name the weights as scikit-learn takes them without routing: in a pipeline, by step."""
    if weights is None:
        return {}
    if not hasattr(estimator, "steps"):
        return {"sample_weight": weights}
    *transformers, last = estimator.steps
    weighted = [pair for pair in transformers if _names_weights(pair[1])]
    return {
        f"{name}__{key}": values
        for name, step in [*weighted, last]
        for key, values in _plain_arguments(step, weights).items()
    }


def _names_weights(step: Any) -> bool:
    return hasattr(step, "fit") and has_fit_parameter(step, "sample_weight")


def _require_weighted_fit(estimator: Any) -> None:
    """Raise unless the weights can reach whichever classifier may come last."""
    final = final_step(estimator)
    if _names_weights(final):
        return
    kinds = [parameter.kind for parameter in signature(final.fit).parameters.values()]
    if Parameter.VAR_KEYWORD not in kinds:
        raise ValueError(
            f"{type(final).__name__} takes no sample_weight, and these weights cannot be written "
            "out as repeated rows. Use a model that takes them."
        )
    members = [member for _, member in getattr(final, "estimators", ())]
    for inner in [getattr(final, "estimator", None), *members, *searched_values(final)]:
        if hasattr(inner, "fit") and hasattr(inner, "predict"):
            _require_weighted_fit(inner)


def _weigh_its_scorers(part: Any) -> None:
    """Have a part that scores its own inner folds count each row by its weight."""
    if not hasattr(part, "scoring") or not hasattr(part, "cv"):
        return
    scoring = part.scoring
    if scoring in (None, "warn") and is_classifier(part) and not is_search(part):
        scoring = "accuracy"  # its default. A search asks its estimator for a score instead
    if isinstance(scoring, Mapping):
        part.scoring = {name: _weighted(scorer, part) for name, scorer in scoring.items()}
    elif isinstance(scoring, list | tuple | set):
        part.scoring = {name: _weighted(name, part) for name in scoring}
    elif callable(scoring) or scoring in get_scorer_names():
        part.scoring = _weighted(scoring, part)


def _weighted(scoring: Any, part: Any) -> Any:
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request"):
        raise ValueError(
            f"The scoring= of {type(part).__name__} is a plain function, which gets no "
            "sample_weight. Make it with make_scorer, from a metric that takes weights."
        )
    return scorer.set_score_request(sample_weight=True)


def _group_its_folds(part: Any, groups: IntArray) -> None:
    """Folds that the user laid out, by a list or by time, stay as they are."""
    cv = getattr(part, "cv", "")
    cv = cv.cv if isinstance(cv, GroupedFolds) else cv
    if isinstance(cv, PredefinedSplit | TimeSeriesSplit):
        return
    asks = hasattr(cv, "get_n_splits") and _asks_for_groups(cv)
    if not asks and len(np.unique(groups)) in (1, len(groups)):
        return
    if cv is None or isinstance(cv, int | np.integer) or hasattr(cv, "get_n_splits"):
        part.cv = GroupedFolds(check_cv(cv), groups)


def _asks_for_groups(cv: Any) -> bool:
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


class GroupedFolds(BaseCrossValidator):
    """Stands in for a splitter. Some estimators route no groups to theirs, so it has its own."""

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, cv: Any, known: IntArray) -> None:
        self.cv, self.known = cv, known

    def __repr__(self) -> str:
        return f"{self.cv!r} by groups"

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if groups is None and n_rows != len(self.known):
            raise ValueError(
                f"The groups cannot reach the inner {self.cv!r}, since its estimator gets only "
                "some rows and routes no metadata. Take that estimator out of the one around it."
            )
        groups = self.known if groups is None else groups
        if _asks_for_groups(self.cv):
            yield from self.cv.split(X, y, groups)
            return
        labelled = y is not None and type_of_target(y) in ("binary", "multiclass")
        codes = np.unique(y, return_inverse=True)[1] if labelled else np.zeros(n_rows, int)
        fold = grouped_folds(
            codes, groups, max(self.cv.get_n_splits(X, y), 2), np.random.default_rng(0)
        )
        for f in np.unique(fold):
            yield np.flatnonzero(fold != f), np.flatnonzero(fold == f)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(list(self.split(self.known if X is None else X, y, groups)))
