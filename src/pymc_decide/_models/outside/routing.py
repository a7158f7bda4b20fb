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
from pymc_decide._models.composites import estimators_within, final_step, is_search, searched_values
from pymc_decide._types import FloatArray, IntArray


def fit_outside(
    estimator: Any, X: Any, y: Any, weights: FloatArray | None, groups: IntArray | None
) -> None:
    """Fit a clone, whose splitters and scorers are changed so that they respect the design."""
    estimators = estimators_within(estimator)
    if groups is not None:
        for part in estimators:
            _group_its_folds(part, groups)
    if weights is not None:
        _require_weighted_fit(estimator)
    with config_context(enable_metadata_routing=True):
        if weights is not None:
            for part in estimators:
                _weigh_its_scorers(part)
        if all(map(_supports_routing, estimators)):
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
    """Have each part request the weights or groups that it can take, and then fit."""
    metadata = {name: values for name, values in design.items() if values is not None}
    for part in estimators_within(estimator):
        requests = {name: True for name in metadata if has_fit_parameter(part, name)}
        if requests and hasattr(part, "set_fit_request"):
            part.set_fit_request(**requests)
        scores_by_weight = "sample_weight" in metadata and hasattr(part, "set_score_request")
        if scores_by_weight and "sample_weight" in signature(part.set_score_request).parameters:
            part.set_score_request(sample_weight=True)
    routing = get_routing_for_object(estimator)
    taken = {
        name: values
        for name, values in metadata.items()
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
    weighted = [(name, step) for name, step in transformers if _names_weights(step)]
    return {
        f"{name}__{key}": values
        for name, step in [*weighted, last]
        for key, values in _plain_arguments(step, weights).items()
    }


def _names_weights(step: Any) -> bool:
    """Say whether the step has a `fit` that names `sample_weight` among its arguments."""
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
    """Give the scorer for one of the part's metrics, set to request the weights."""
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request"):
        raise ValueError(
            f"The scoring= of {type(part).__name__} is a plain function, which gets no "
            "sample_weight. Make it with make_scorer, from a metric that takes weights."
        )
    return scorer.set_score_request(sample_weight=True)


def _group_its_folds(part: Any, groups: IntArray) -> None:
    """Have a part that makes inner folds keep each group in one of them.

    Folds that the user laid out, by a list or by time, stay as they are.
    """
    cv = getattr(part, "cv", "")
    if isinstance(cv, GroupedFolds):
        cv = cv.cv
    if isinstance(cv, PredefinedSplit | TimeSeriesSplit):
        return
    needs_groups = hasattr(cv, "get_n_splits") and _asks_for_groups(cv)
    if not needs_groups and len(np.unique(groups)) in (1, len(groups)):
        return
    if cv is None or isinstance(cv, int | np.integer) or hasattr(cv, "get_n_splits"):
        part.cv = GroupedFolds(check_cv(cv), groups)


def _asks_for_groups(cv: Any) -> bool:
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


class GroupedFolds(BaseCrossValidator):
    """A stand-in for the splitter `cv`, whose folds keep each group together.

    Some estimators route no groups to their splitter, so it holds those of all rows itself.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, cv: Any, all_groups: IntArray) -> None:
        self.cv = cv
        self.all_groups = all_groups

    def __repr__(self) -> str:
        return f"{self.cv!r} by groups"

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if groups is None and n_rows != len(self.all_groups):
            raise ValueError(
                f"The groups cannot reach the inner {self.cv!r}, since its estimator gets only "
                "some rows and routes no metadata. Take that estimator out of the one around it."
            )
        if groups is None:
            groups = self.all_groups
        if _asks_for_groups(self.cv):
            yield from self.cv.split(X, y, groups)
            return
        if y is not None and type_of_target(y) in ("binary", "multiclass"):
            codes = np.unique(y, return_inverse=True)[1]
        else:
            codes = np.zeros(n_rows, int)
        n_folds = max(self.cv.get_n_splits(X, y), 2)
        fold_of_row = grouped_folds(codes, groups, n_folds, np.random.default_rng(0))
        for fold in np.unique(fold_of_row):
            yield np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        if X is None:
            X = self.all_groups
        return len(list(self.split(X, y, groups)))
