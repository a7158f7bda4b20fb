"""Look inside a model that is made of others, such as a pipeline or a search."""

from collections.abc import Mapping
from typing import Any


def final_step(estimator: Any) -> Any:
    """Give the last step of a pipeline, however deeply nested, or else the estimator itself."""
    if hasattr(estimator, "steps"):
        return final_step(estimator[-1])
    return estimator


def estimators_within(model: Any) -> list[Any]:
    """List the model and all the estimators within it, also those that a search will try."""
    params = model.get_params() if hasattr(model, "get_params") else {}
    estimators = [model, *filter(_is_estimator, params.values())]
    candidates = []
    for estimator in estimators:
        for value in searched_values(estimator):
            if _is_estimator(value):
                candidates += estimators_within(value)
    return estimators + candidates


def is_search(model: Any) -> bool:
    """Say whether the model searches over settings, as scikit-learn's GridSearchCV does."""
    return hasattr(model, "param_grid") or hasattr(model, "param_distributions")


def searched_settings(model: Any) -> list[tuple[str, Any]]:
    """List each name with each value that a search lists for it. Another model has none."""
    grids = getattr(model, "param_grid", None)
    if not grids:
        grids = getattr(model, "param_distributions", ())
    if isinstance(grids, Mapping):
        grids = [grids]
    settings = []
    for grid in grids:
        for name, values in grid.items():
            if isinstance(values, list | tuple):
                settings += [(name, value) for value in values]
    return settings


def searched_values(model: Any) -> list[Any]:
    """List the values that a search lists, without their names."""
    return [value for _, value in searched_settings(model)]


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and not isinstance(value, type)
