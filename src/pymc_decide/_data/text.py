"""Tell what text in a table stands for: levels, missing values, or numbers that were misread."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd
from dateutil import parser

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_CENSORED = rf"[<>≤≥]=?\s*{_NUMBER}"  #: such as "<0.5"
#: Such as "20-29", "5 to 9 years" or "(0, 10]".
_BAND = r"\D*\d[\d.,]*\w{0,2}\s*(-|\u2013|to)\W*\d[\d.,]*\D*|[(\[][^,]+, ?[^,]+[)\]]"
#: A word that starts with a digit, perhaps after a sign or a bracket.
_NUMERIC_WORD = r"(?<![^\s;|,])[^\w\s]*\d\S*"
MISSING_MARKS = {"-", "--", ".", "?", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>"}
_MISSING_WORDS = {"", "none", "missing", "unknown", "nd", "n.d."}
_FEW_LEVELS = 8  #: a scale of grades seldom has more steps
#: Beside such steps, words are grades too if they fill more cells than both this number and this
#: share. Fewer are likely slips in a column of numbers.
_STRAY_WORDS = 3
_STRAY_SHARE = 0.1
_CALENDAR = parser.parserinfo()


def reads_as_number(text: Any) -> bool:
    return isinstance(text, str) and _matches(_NUMBER, text)


def misread_text(counts: pd.Series) -> str | None:
    """If text is no set of levels, give the end of a message: a cell that shows it, and a remedy.

    A column is none if it has numbers beside its words, or if most of its cells are measurements
    in words. `counts` says how often each value occurs, in order of first appearance.
    """
    numbers = [
        value for value in counts.index if not isinstance(value, str) or reads_as_number(value)
    ]
    word_counts = counts.drop(numbers)
    if word_counts.empty:
        text = next(value for value in numbers if isinstance(value, str))
        return f"{text!r:.100}. These are numbers stored as text: use pandas.to_numeric."
    measurements = _measurements(word_counts.index)
    if 2 * word_counts[measurements].sum() >= word_counts.sum():
        return (
            f"{measurements[0]!r:.100}. These look like numbers with a unit, or dates: keep the "
            "numbers alone. If the file has another separator, a decimal comma or a mark for "
            "thousands, pass sep=, decimal= or thousands= to read_csv."
        )
    if numbers and not _are_grades(numbers, word_counts, counts.sum()):
        return (
            f"{word_counts.index[0]!r:.100}. Correct the value, or make it NaN if it is unknown, "
            "as with na_values= in read_csv. If a title or a line of units is among the rows, pass "
            "skiprows=."
        )
    return None


def _measurements(texts: pd.Index) -> list[str]:
    """List the texts that have several numbers, are dates, or are numbers with a common unit.

    A level may have a number too: in a name, as "site 12" or "1. farmer", or as a band, "20-29".
    A few values with a unit, such as doses, or grades such as "5/6", are levels as well.
    """
    letters_of = {text: re.sub(r"[\d\W]+", "", text) for text in texts}
    n_texts_with = Counter(letters_of.values())
    are_many = len(texts) > _FEW_LEVELS
    measurements = []
    for text, letters in letters_of.items():
        numeric_words = re.findall(_NUMERIC_WORD, text)
        has_several_numbers = len(re.findall(r"\d+", " ".join(numeric_words))) > 1
        if are_many:
            has_a_unit = bool(re.match(r"\W*\d", text)) and n_texts_with[letters] > 1
            is_numeric = has_several_numbers or has_a_unit
        else:
            is_numeric = has_several_numbers and not letters and not _matches(r"\d/\d", text)
        if _is_a_date(text) or (is_numeric and not _matches(_BAND, text)):
            measurements.append(text)
    return measurements


def _is_a_date(text: str) -> bool:
    """Say whether text is a date that has a year, or a month's name beside a number."""
    if not re.search(r"\d", text):
        return False
    has_a_month = any(_CALENDAR.month(word) for word in re.findall(r"[^\W\d]+", text))
    if not has_a_month and not re.search(r"\d{4}[-/.]\d\d", text):
        return False
    try:
        parser.parse(text, ignoretz=True)
    except (ValueError, OverflowError):
        return False
    return True


def _are_grades(numbers: list[Any], word_counts: pd.Series, n_cells: int) -> bool:
    """Say whether a few whole numbers and some words, as in 0, 1, 2, 3+, are all levels."""
    words = word_counts.index
    if len(numbers) > _FEW_LEVELS or not all(float(number).is_integer() for number in numbers):
        return False
    if any(_marks_a_missing_value(word) or _matches(_CENSORED, word) for word in words):
        return False
    words_are_common = word_counts.sum() > max(_STRAY_WORDS, _STRAY_SHARE * n_cells)
    return words_are_common or all(_matches(r"\d+\+", word) for word in words)


def _marks_a_missing_value(text: str) -> bool:
    return text.strip().casefold() in MISSING_MARKS | _MISSING_WORDS


def _matches(pattern: str, text: str) -> bool:
    """Say whether the whole text fits the pattern, but for letter case and outer spaces."""
    return re.fullmatch(pattern, text.strip(), re.IGNORECASE) is not None


def looks_like_an_index(name: Any) -> bool:
    """Say whether a column's name is empty, or one that a row number commonly has."""
    pattern = r"unnamed: \d+|index|level_0|id|row(_?(id|names?|number))?|"
    return isinstance(name, str) and _matches(pattern, name)


def looks_like_a_data_row(names: Sequence[Any]) -> bool:
    """Say whether column names are measurements. Ordered numbers (wavelengths, years) are not."""
    if len(names) < 3 or not all(reads_as_number(name) for name in names):
        return False
    values = pd.Index([float(name) for name in names])
    return not (values.is_monotonic_increasing or values.is_monotonic_decreasing)
