"""What a table's odd values and names say about how its file was read."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_MISSING_MARKS = {"", "-", "--", ".", "?", "na", "n/a", "n.a.", "nan", "null", "none", "missing"}
NO_COLUMNS = (
    "If it comes from read_csv, the file may have another separator (pass sep=';' or sep='\\t') "
    "or a title above its header (pass skiprows=)."
)


def reads_as_number(text: Any) -> bool:
    return isinstance(text, str) and re.fullmatch(_NUMBER, text.strip()) is not None


def diagnose_text(name: Any, column: pd.Series) -> tuple[Any, str]:
    """The value that best shows why a column is not numeric, and the likely cause."""
    texts = [value for value in column if isinstance(value, str)]
    odd = [text for text in texts if not reads_as_number(text)]
    if not odd:
        return texts[0], "These are numbers stored as text: convert them with pandas.to_numeric."
    value = odd[0]
    if re.search(r"[;\t|]", f"{name}{value}"):
        return value, "The file seems to have another separator: pass sep=';' or the like."
    if re.fullmatch(r"\s*[-+]?[\d. ']*\d,\d+([eE][-+]?\d+)?\s*", value):
        return value, (
            "This looks like a decimal comma or a thousands separator: read the file with "
            "decimal=',' or thousands=','."
        )
    if value.strip().casefold() in _MISSING_MARKS:
        return value, f"If it marks a missing value, read the file with na_values=[{value!r}]."
    if len(odd) <= 2 < len(texts) and value in texts[:3] and not re.search(r"[\d#]", value):
        return value, (
            "A header or a line of units seems to be among the rows: if the file has a title "
            "above its header, read it with skiprows=."
        )
    if len(odd) < len(texts):
        return value, "Correct the value, or make it NaN if it is unknown."
    return value, "Features must be numbers: encode the column, or drop it if it is the label."


def looks_like_an_index(name: Any) -> bool:
    pattern = r"unnamed: \d+|index|level_0|id|row(_?(id|names?|number))?|"
    return isinstance(name, str) and re.fullmatch(pattern, name.strip().casefold()) is not None


def looks_like_a_data_row(names: Sequence[Any]) -> bool:
    """Whether column names are measurements. Ordered numbers (wavelengths, years) are not."""
    if len(names) < 3 or not all(reads_as_number(name) for name in names):
        return False
    values = pd.Index([float(name) for name in names])
    return not (values.is_monotonic_increasing or values.is_monotonic_decreasing)
