"""Turn settings, priors and names into JSON and back, with their types."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import plain
from pymc_decide._saving.registry import kind_saved_as, saved_name
from pymc_decide.priors import LKJ, Conjugate, Reference


def encode(value: Any) -> Any:
    value = plain(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    tag, *parts = _take_apart(value)
    return {tag: [encode(part) for part in parts]}


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    if tag in _BUILDERS:
        return _BUILDERS[tag](*map(decode, parts))
    kind = kind_saved_as(tag)
    return getattr(kind, "of", kind)(**decode(parts[0]))


def _take_apart(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Conjugate | Reference | LKJ):
        return saved_name(type(value)), vars(value)
    match value:
        case Mapping():
            return "dict", list(value), list(value.values())
        case list() | range() | pd.Index():
            return "list", *value
        case set() | frozenset():
            return "set", *value
        case tuple():
            return "tuple", *value
        case np.ndarray():
            return "array", value.dtype.str, value.shape, *value.flat
        case pd.Series():
            return "series", value.to_numpy(), list(value.index)
        case pd.DataFrame():
            return "frame", value.to_numpy(), list(value.index), list(value.columns)
        case xr.DataArray():
            return (
                "labelled",
                value.values,
                {d: list(i) for d, i in value.indexes.items()},
                value.dims,
            )
    if hasattr(value, "owner"):
        from pymc_decide._saving.distributions import describe

        return "distribution", *describe(value)
    raise TypeError(
        f"{value!r} cannot be saved: settings, priors and column names must be made of text, "
        "numbers, arrays and tables."
    )


def _array(dtype: str, shape: tuple[int, ...], *items: Any) -> Any:
    return np.fromiter(items, dtype=object, count=len(items)).astype(dtype).reshape(shape)


def _distribution(*parts: Any) -> Any:

    from pymc_decide._saving.distributions import rebuild

    return rebuild(*parts)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "list": lambda *items: list(items),
    "set": lambda *items: set(items),
    "tuple": lambda *items: items,
    "array": _array,
    "series": pd.Series,
    "frame": pd.DataFrame,
    "labelled": xr.DataArray,
    "distribution": _distribution,
}
