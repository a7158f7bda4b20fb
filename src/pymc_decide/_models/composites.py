"""Look inside a model that is made of others, such as a pipeline or a search."""

from collections.abc import Mapping
from typing import Any


def final_step(estimator: Any) -> Any:
    return final_step(estimator[-1]) if hasattr(estimator, "steps") else estimator


def parts_of(model: Any) -> list[Any]:
    """List the model and all the estimators within it, also those that a search will try."""
    params = model.get_params() if hasattr(model, "get_params") else {}
    parts = [model, *filter(_is_estimator, params.values())]
    tried = [value for part in parts for value in searched_values(part) if _is_estimator(value)]
    return parts + [part for estimator in tried for part in parts_of(estimator)]


def is_search(model: Any) -> bool:
    return hasattr(model, "param_grid") or hasattr(model, "param_distributions")


def searched_settings(model: Any) -> list[tuple[str, Any]]:
    """List each name with each value that a search lists for it. Another model has none."""
    grids = getattr(model, "param_grid", None) or getattr(model, "param_distributions", ())
    return [
        (name, value)
        for grid in ([grids] if isinstance(grids, Mapping) else grids)
        for name, values in grid.items()
        if isinstance(values, list | tuple)
        for value in values
    ]


def searched_values(model: Any) -> list[Any]:
    return [value for _, value in searched_settings(model)]


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and not isinstance(value, type)
