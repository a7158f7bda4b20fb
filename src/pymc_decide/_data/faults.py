"""Report all the columns of a table that are at fault in one error, and not one for each try."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pymc_decide._data.tables import is_lazy, read_table
from pymc_decide._warnings import holding_warnings

Result = TypeVar("Result")
_MOST_LISTED = 10  #: each one costs another reading of the table


class ColumnFault(ValueError):
    """Something is wrong with one column, whatever the others hold."""

    def __init__(self, message: str, column: Any = None) -> None:
        super().__init__(message)
        self.column = column


def with_all_faults(read: Callable[[Any], Result], X: Any) -> Result:
    """Give `read(X)`. If a column is at fault, read on without it, to find any others too."""
    try:
        return read(X)
    except ColumnFault as first:
        faults = _find_more_faults(read, X, first)
    if len(faults) == 1:
        raise faults[0]
    at_least = "At least " if len(faults) == _MOST_LISTED else ""
    listing = "".join(f"\n- {fault}" for fault in faults)
    raise ValueError(f"{at_least}{len(faults)} columns are at fault.{listing}")


def _find_more_faults(read: Callable[[Any], Any], X: Any, first: ColumnFault) -> list[ColumnFault]:
    """Blank each column that is at fault and read again, until no other is."""
    faults = [first]
    table = read_table(X, one_feature=True)
    if is_lazy(table.cells):
        return faults
    frame = pd.DataFrame(table.cells).copy()
    if table.names is not None:
        frame.columns = table.names
    while len(faults) < _MOST_LISTED and faults[-1].column in frame.columns:
        frame[faults[-1].column] = np.nan
        try:
            with holding_warnings():
                read(frame)
        except ColumnFault as fault:
            faults.append(fault)
        except (TypeError, ValueError):  # it may be owed to the columns that were blanked
            break
        else:
            break
    return faults
