"""One column as floats: a measurement's values, or the codes of a categorical column's levels."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from dateutil import parser

from pymc_decide._data.faults import ColumnFault
from pymc_decide._data.names import (
    identity,
    loose,
    misspelling,
    name_array,
    places_of,
    plain,
    quote,
    retyped,
    tidy,
    unified,
)
from pymc_decide._types import Array, FloatArray
from pymc_decide._warnings import DataWarning, warn

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_CENSORED = rf"[<>≤≥]=?\s*{_NUMBER}"
_BAND = r"\D*\d[\d.,]*\w{0,2}\s*(-|\u2013|to)\W*\d[\d.,]*\D*|[(\[][^,]+, ?[^,]+[)\]]"
_MISSING_MARKS = {"-", "--", ".", "?", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>"}
_MISSING_WORDS = {"", "none", "missing", "unknown", "nd", "n.d."}
_FEW_LEVELS = 8  #: a scale of grades seldom has more steps
#: Beside such steps, words are grades too if they fill more cells than both of these. Fewer are
#: likely slips in a column of numbers.
_STRAY_WORDS, _STRAY_SHARE = 3, 0.1
_CALENDAR = parser.parserinfo()
NO_COLUMNS = (
    "If it comes from read_csv, the file may have another separator (pass sep=';' or sep='\\t') "
    "or a title above its header (pass skiprows=)."
)
#: The code of a level that training never had. It says nothing, and yet it is no missing value.
UNKNOWN_LEVEL = -1.0
_TIMES = ("datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period")


def reads_as_number(text: Any) -> bool:
    return isinstance(text, str) and _is(_NUMBER, text)


def marks_of_missing(values: Iterable[Any]) -> tuple[str, ...]:
    """Those that stand for a missing value. "Na" is sodium. Dashes and "null" are values beside
    "+", or beside fewer than two others."""
    words = [value for value in values if isinstance(value, str)]
    marks = [word for word in words if word.strip().casefold() in _MISSING_MARKS]
    if len(words) - len(marks) < 2 or any(word.strip().startswith("+") for word in words):
        marks = [word for word in marks if word.strip().casefold() not in ("-", "--", "null")]
    return tuple(word for word in marks if word.strip() != "Na")


def misread_text(counts: pd.Series) -> str | None:
    """For text that is no set of levels: a cell that shows it, and what to do.

    A column is none if it has numbers beside its words, or if most of its cells are measurements
    in words. `counts` says how often each value occurs, in order of first appearance.
    """
    numbers = [v for v in counts.index if not isinstance(v, str) or reads_as_number(v)]
    words = counts.drop(numbers)
    if words.empty:
        text = next(value for value in numbers if isinstance(value, str))
        return f"{text!r:.100}. These are numbers stored as text: use pandas.to_numeric."
    if 2 * words[found := _measurements(words.index)].sum() >= words.sum():
        return (
            f"{found[0]!r:.100}. These look like numbers with a unit, or dates: keep the numbers "
            "alone. If the file has another separator, a decimal comma or a mark for thousands, "
            "pass sep=, decimal= or thousands= to read_csv."
        )
    if numbers and not _are_grades(numbers, words, counts.sum()):
        return (
            f"{words.index[0]!r:.100}. Correct the value, or make it NaN if it is unknown, as with "
            "na_values= in read_csv. If a title or a line of units is among the rows, pass "
            "skiprows=."
        )
    return None


def _measurements(texts: pd.Index) -> list[str]:
    """Text that has several numbers, is a date, or is a number with the unit of other cells.

    A level may have a number too: in a name, as "site 12" or "1. farmer", or as a band, "20-29".
    A few values with a unit, such as doses, or grades such as "5/6", are levels as well.
    """
    rests = {text: re.sub(r"[\d\W]+", "", text) for text in texts}
    repeated, many, found = Counter(rests.values()), len(texts) > _FEW_LEVELS, []
    for text, rest in rests.items():
        numbers = re.findall(r"\d+", " ".join(re.findall(r"(?<![^\s;|,])[^\w\s]*\d\S*", text)))
        with_a_unit = re.match(r"\W*\d", text) and repeated[rest] > 1
        several = len(numbers) > 1 and (many or not (rest or _is(r"\d/\d", text)))
        if _is_a_date(text) or ((several or (with_a_unit and many)) and not _is(_BAND, text)):
            found.append(text)
    return found


def _is_a_date(text: str) -> bool:
    """One that has a year, or a month's name beside a number."""
    words = re.findall(r"[^\W\d]+", text)
    if not re.search(r"\d", text) or not (
        any(map(_CALENDAR.month, words)) or re.search(r"\d{4}[-/.]\d\d", text)
    ):
        return False
    try:
        return bool(parser.parse(text, ignoretz=True))
    except (ValueError, OverflowError):
        return False


def _are_grades(numbers: list[Any], words: pd.Series, total: int) -> bool:
    """Whether a few whole numbers and some words, as in 0, 1, 2, 3+, are all levels."""
    if len(numbers) > _FEW_LEVELS or not all(float(number).is_integer() for number in numbers):
        return False
    if any(_marks_a_missing_value(word) or _is(_CENSORED, word) for word in words.index):
        return False
    common = words.sum() > max(_STRAY_WORDS, _STRAY_SHARE * total)
    return common or all(_is(r"\d+\+", word) for word in words.index)


def _marks_a_missing_value(text: str) -> bool:
    return text.strip().casefold() in _MISSING_MARKS | _MISSING_WORDS


def _is(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text.strip(), re.IGNORECASE) is not None


def looks_like_an_index(name: Any) -> bool:
    pattern = r"unnamed: \d+|index|level_0|id|row(_?(id|names?|number))?|"
    return isinstance(name, str) and _is(pattern, name)


def looks_like_a_data_row(names: Sequence[Any]) -> bool:
    """Whether column names are measurements. Ordered numbers (wavelengths, years) are not."""
    if len(names) < 3 or not all(reads_as_number(name) for name in names):
        return False
    values = pd.Index([float(name) for name in names])
    return not (values.is_monotonic_increasing or values.is_monotonic_decreasing)


def has_categorical_type(values: Any) -> bool:
    """Of pandas or Arrow. It says that the user has chosen the levels."""
    return isinstance(values.dtype, pd.CategoricalDtype) or "dictionary" in str(values.dtype)


def is_categorical(column: pd.Series, name: Any) -> bool:
    """Say whether a column holds levels, as a categorical type says that it does.

    Plain text that is really numbers or dates is an error.
    """
    if column.dtype.kind in "biuf":
        return False
    typed, counts = has_categorical_type(column), _value_counts(column)
    if typed:
        return pd.api.types.infer_dtype(counts.index) not in _TIMES
    if not any(isinstance(value, str) for value in counts.index):
        return False
    if (fault := misread_text(counts)) is not None:
        raise ColumnFault(
            f"Column {name!r:.100} holds text, such as {fault} If these are levels, name the "
            "column in categorical=.",
            name,
        )
    return True


def read_numbers(column: pd.Series, name: Any) -> FloatArray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    present = column.dropna().astype(object)
    kind = pd.api.types.infer_dtype(present)
    if kind == "complex":
        raise ValueError(f"Complex data not supported: column {name!r} holds {present.iloc[0]}.")
    if len(present) and kind in _TIMES:
        raise ColumnFault(
            f"Column {name!r} holds {kind} values, such as {str(present.iloc[0])!r}. Features "
            "must be measurements or levels: drop the column, or turn it into numbers.",
            name,
        )
    if text := next((value for value in present if isinstance(value, str) and value.strip()), ""):
        fault = misread_text(_value_counts(present)) or (
            f"{text!r:.100}. It is read as numbers here: if it holds levels, fit with its name in "
            "categorical=."
        )
        raise ColumnFault(f"Column {name!r:.100} holds text, such as {fault}", name)
    cells = column.astype(object).mask(column.isna() | column.map(_is_blank).astype(bool), np.nan)
    try:
        return cells.to_numpy(dtype=object).astype(float)
    except (TypeError, ValueError) as error:
        odd = next(value for value in present if not hasattr(value, "__float__"))
        raise TypeError(f"Column {name!r} holds {odd!r}, which is no number: {error}") from error


def read_levels(
    column: pd.Series, name: Any, known: Array | None, new: str = "warning"
) -> tuple[FloatArray, Array]:
    """Each row's code, or NaN, and the levels: the `known` ones, or else the column's own.

    A `new` level gives a "warning", an "error" or "nothing".
    """
    codes, distinct = pd.factorize(column)
    found = [_level(value) for value in distinct]
    present = [level for level in found if not _is_blank(level)]
    levels = sort_levels(present) if known is None else known
    is_new_text = known is None and not has_categorical_type(column)
    if is_new_text and (fault := misspelling(levels, f"Column {name!r}")):
        raise ColumnFault(fault, name)
    declared = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else ()
    place = match_levels(present, levels, name, {identity(level) for level in declared})
    if (
        unknown := [level for level in present if place[level] == UNKNOWN_LEVEL]
    ) and new != "nothing":
        fault = f"Column {name!r} has the level {quote(unknown)}, which training never had."
        others = f"The known levels are {quote(levels)}."
        if new == "error":
            raise ColumnFault(f"{fault} This model has no parameter for it. {others}", name)
        warn(f"{fault} Such a row is classified by its other columns. {others}", DataWarning)
    return np.array([*(place.get(level, np.nan) for level in found), np.nan])[codes], levels


def read_verbatim(column: pd.Series) -> tuple[FloatArray, Array]:
    """Give a code for each cell, and the distinct cells just as they are, with no check."""
    codes, distinct = pd.factorize(column)
    cells = np.fromiter(distinct, dtype=object, count=len(distinct))
    return np.where(codes < 0, np.nan, codes), cells


def write_verbatim(codes: FloatArray, cells: Array, dtype: Any) -> pd.Series:
    """Take the way back from `read_verbatim`, to the column's own type."""
    column = pd.Series(np.append(cells, np.nan)[np.nan_to_num(codes, nan=-1).astype(int)])
    if isinstance(dtype, pd.CategoricalDtype) and not set(cells) <= set(dtype.categories):
        return column  # later rows have a level that the type lacks
    return column if dtype is None else column.astype(dtype)


def write_column(values: FloatArray, levels: Array | None, dtype: Any, categorical: bool) -> Any:
    """The way back, to the column's own `dtype` where that can hold the values."""
    if levels is None:
        whole = dtype is not None and dtype.kind in "biu" and not (values % 1).any()
        exact = whole and isinstance(dtype, np.dtype) and (values.astype(dtype) == values).all()
        return values.astype(dtype) if exact else values
    codes = np.nan_to_num(values, nan=-1).astype(int)
    if not categorical and (new := values == UNKNOWN_LEVEL).any():  # they are no missing values
        text = any(isinstance(level, str) for level in levels.tolist())
        column = np.append(levels.astype(object), np.nan)[codes]
        column[new] = "a new level" if text else levels.min() - 1
        return pd.Categorical(column) if declared_levels(dtype) else pd.Series(column.tolist())
    if declared := [identity(level) for level in declared_levels(dtype)]:
        places = np.array([*(declared.index(identity(level)) for level in levels.tolist()), -1])
        return pd.Categorical.from_codes(places[codes], dtype=dtype)
    column = pd.Categorical.from_codes(codes, pd.Index(levels.tolist()))
    if categorical:
        return column
    return column.astype(dtype) if isinstance(dtype, pd.StringDtype) else np.asarray(column)


def declared_levels(dtype: Any) -> list[Any]:
    """In the order of a categorical type; none for any other."""
    return [*map(_level, dtype.categories)] if isinstance(dtype, pd.CategoricalDtype) else []


def sort_levels(levels: Iterable[Any]) -> Array:
    """Distinct levels in an order that depends on neither the rows nor the kind of table."""
    return name_array(sorted(set(unified(levels)), key=lambda one: (isinstance(one, str), one)))


def find_level(value: Any, levels: Array, name: Any) -> int | None:
    """Give the code of the level that a value stands for in the column `name`, if there is one."""
    level = _level(value)
    code = match_levels([level], levels, name)[level]
    return None if code == UNKNOWN_LEVEL else int(code)


def match_levels(
    given: list[Any], levels: Array, name: Any, declared: Container[Any] = ()
) -> dict[Any, float]:
    """Give each value's code: that of the level which it is, or else of the only one it resembles.

    A categorical type that has `declared` both says that they differ.
    """
    known, alike = places_of(levels), defaultdict(list)
    same = {identity(level): i for level, i in known.items()}
    for level in known:
        alike[loose(level) if isinstance(level, str) else level].append(level)

    def code(value: Any) -> float:
        if (exact := known.get(value, same.get(identity(value)))) is not None:
            return exact
        fits = alike.get(loose(value), []) if isinstance(value, str) else []
        fits = fits or retyped(value, known)
        fits = [level for level in fits if identity(level) not in declared]
        if len(fits) > 1:
            raise ColumnFault(
                f"Column {name!r} has {value!r}, which could be any of the levels {quote(fits)}. "
                "Spell it as in training.",
                name,
            )
        return known[fits[0]] if fits else UNKNOWN_LEVEL

    return {value: code(value) for value in given}


def _level(value: Any) -> Any:
    """A code stays the same level when a missing value has turned its column into floats."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not tidy(value)


def _value_counts(column: pd.Series) -> pd.Series:
    present = column.dropna().astype(object)
    if not present.map(pd.api.types.is_hashable).all():
        return pd.Series([], dtype=int)
    codes, distinct = pd.factorize(present.to_numpy())
    counts = pd.Series(np.bincount(codes), pd.Index(distinct, dtype=object, tupleize_cols=False))
    return counts[np.array([not _is_blank(value) for value in counts.index], dtype=bool)]
