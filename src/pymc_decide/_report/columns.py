"""How a report's tables hold an interval: a column "x" has "x lower" and "x upper" beside it."""

from typing import Any

import xarray as xr


def interval_columns(result: xr.Dataset, name: str, title: str) -> dict[str, Any]:
    """Give the three columns of a quantity that has an interval, or a scalar's three cells."""
    bounds = result[f"{name}_ci"].values
    # Indexing by () turns an array of no dimensions into a scalar, and leaves any other as it is.
    return {
        title: result[name].values[()],
        f"{title} lower": bounds[..., 0][()],
        f"{title} upper": bounds[..., 1][()],
    }
