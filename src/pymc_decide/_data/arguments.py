"""The types of the arguments that many public calls share."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_decide._data.horizon import Horizon
from pymc_decide._data.prevalence import Dirichlet

#: Rows of features: a table of pandas, Polars, Arrow or xarray, an array, or records.
TableLike: TypeAlias = (
    pd.DataFrame | xr.Dataset | ArrayLike | Mapping[Any, Any] | Sequence[Mapping[Any, Any]]
)
#: One value for each row, matched by position.
VectorLike: TypeAlias = pd.Series | xr.DataArray | ArrayLike
#: What happened to each row: its label, or its follow-up.
OutcomeLike: TypeAlias = VectorLike | Horizon
#: The name of a class or of an action.
Label: TypeAlias = str | int | float | bool
#: The label that is set against the rest, or several that count as one.
Positive: TypeAlias = Label | Sequence[Label]
#: Class probabilities by label: known, uncertain, or as `estimate_prevalence` found them.
PrevalenceLike: TypeAlias = Mapping[Any, float] | pd.Series | xr.DataArray | xr.Dataset | Dirichlet
#: The name of one column, or of several.
Columns: TypeAlias = Hashable | Sequence[Hashable]
#: An interval with equal tails, or the shortest one.
IntervalKind: TypeAlias = Literal["eti", "hdi"]


class Estimator(Protocol):
    """A classifier in scikit-learn's manner, be it ours or another library's."""

    def fit(self, X: Any, y: Any) -> Any: ...
