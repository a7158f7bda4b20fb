"""Turn settings, priors and names into JSON and back, with their types.

Text, numbers, booleans and None stand for themselves. Any other value becomes ``{tag: contents}``:
the tag names its type, and the contents list what it is built from, each encoded in turn.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import plain
from pymc_decide._saving.registry import kind_saved_as, saved_name
from pymc_decide._types import Array, FloatArray
from pymc_decide.priors import LKJ, Conjugate, Reference


def encode(value: Any) -> Any:
    """Give a value in a form that JSON can hold, or raise if its type cannot be saved."""
    value = plain(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    tag, contents = _take_apart(value)
    return {tag: [encode(item) for item in contents]}


def decode(value: Any) -> Any:
    """Give back the value that `encode` was given."""
    if not isinstance(value, dict):
        return value
    [(tag, contents)] = value.items()
    if tag in _BUILDERS:
        return _BUILDERS[tag](*map(decode, contents))
    kind = kind_saved_as(tag)
    build = getattr(kind, "of", kind)
    return build(**decode(contents[0]))


def _take_apart(value: Any) -> tuple[str, list[Any]]:
    """Give a value's tag, and the arguments from which that tag's builder makes it again."""
    if isinstance(value, Conjugate | Reference | LKJ):
        return saved_name(type(value)), [vars(value)]
    match value:
        case Mapping():
            return "dict", [list(value), list(value.values())]
        case list() | range() | pd.Index():
            return "list", list(value)
        case set() | frozenset():
            return "set", list(value)
        case tuple():
            return "tuple", list(value)
        case np.ndarray():
            return "array", [value.dtype.str, value.shape, *value.flat]
        case pd.Series():
            return "series", [value.to_numpy(), list(value.index)]
        case pd.DataFrame():
            return "frame", [value.to_numpy(), list(value.index), list(value.columns)]
        case xr.DataArray():
            coords = {dim: list(index) for dim, index in value.indexes.items()}
            return "labelled", [value.values, coords, value.dims]
    if hasattr(value, "owner"):  # a PyMC distribution
        from pymc_decide._saving.distributions import describe

        return "distribution", list(describe(value))
    raise TypeError(
        f"{value!r} cannot be saved: settings, priors and column names must be made of text, "
        "numbers, arrays and tables."
    )


def _build_array(dtype: str, shape: tuple[int, ...], *items: Any) -> Array:
    flat = np.fromiter(items, dtype=object, count=len(items))
    return flat.astype(dtype).reshape(shape)


def _build_distribution(name: str, parameters: list[FloatArray], is_truncated: bool) -> Any:
    from pymc_decide._saving.distributions import rebuild

    return rebuild(name, parameters, is_truncated)


#: For each tag that is no class in the registry, what makes the value from its decoded contents.
_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "list": lambda *items: list(items),
    "set": lambda *items: set(items),
    "tuple": lambda *items: items,
    "array": _build_array,
    "series": pd.Series,
    "frame": pd.DataFrame,
    "labelled": xr.DataArray,
    "distribution": _build_distribution,
}
