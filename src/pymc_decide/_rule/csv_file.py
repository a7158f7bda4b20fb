"""Read and write a CSV file as a spreadsheet shows it: as text, and with no row lost."""

import csv
import io
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from pymc_decide._data.names import BYTE_ORDER_MARK, counted
from pymc_decide._saving.file import replacing
from pymc_decide._warnings import DataWarning, warn

OPTIONS = "For another separator pass --sep, and remove any title above the header."
_STRAY_QUOTE = 'If it is text, such as a ditto mark, remove it or write that cell as """".'


@dataclass(frozen=True)
class Dialect:
    sep: str
    decimal: str
    encoding: str
    mark: str = ""  #: a byte-order mark that the file began with, by which Excel knows UTF-8

    def __post_init__(self) -> None:
        if len(self.sep) != 1 or len(self.decimal) != 1:
            raise ValueError("--sep and --decimal must each be one character.")

    @property
    def number(self) -> str:
        """The pattern of a number."""
        mark = re.escape(self.decimal)
        return rf"[-+]?(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"


def read_cells(path: Path, dialect: Dialect) -> tuple[pd.DataFrame, Dialect]:
    """Give the cells as text, indexed by a spreadsheet's row numbers, and the dialect to write."""
    try:
        text = path.read_bytes().decode(dialect.encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not in the encoding {dialect.encoding} ({error}). Pass --encoding, such "
            "as cp1252 or utf-16."
        ) from None
    if text.startswith(BYTE_ORDER_MARK):
        dialect = replace(dialect, mark=BYTE_ORDER_MARK)
    rows = _split(text.removeprefix(dialect.mark), dialect.sep)

    header_row = next((number for number, cells in rows.items() if not _is_empty(cells)), None)
    if header_row is None:
        raise ValueError(f"{path} is no table, since it is empty.")
    header = rows[header_row]
    cases = _cases({number: rows[number] for number in rows if number > header_row}, len(header))
    if not cases:
        raise ValueError(f"{path} has no rows below its header.")
    table = pd.DataFrame(list(cases.values()), list(cases), dtype=object)
    return table.set_axis(header, axis=1), dialect


def _split(text: str, sep: str) -> dict[int, list[str]]:
    """Give each row's cells, by its number from 1."""
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=sep, strict=True)
    rows: dict[int, list[str]] = {}
    n_lines_read = 0
    try:
        for number, cells in enumerate(reader, start=1):
            _require_one_row(lines[n_lines_read : reader.line_num], cells, sep, n_lines_read + 1)
            rows[number] = cells
            n_lines_read = reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"Line {n_lines_read + 1} cannot be read ({error}), likely because of a quotation "
            f"mark. {_STRAY_QUOTE} {OPTIONS}"
        ) from None
    return rows


def _require_one_row(lines: list[str], cells: list[str], sep: str, first_line: int) -> None:
    """Raise if a quoted cell spans lines that could each be a row, as between two ditto marks."""
    filled_lines = [line for line in lines if line.strip()]
    if len(filled_lines) > 1 and all(line.count(sep) + 1 >= len(cells) for line in filled_lines):
        raise ValueError(
            f"A quotation mark in line {first_line} opens a cell that runs to line "
            f"{first_line + len(lines) - 1}, and would swallow the rows between. {_STRAY_QUOTE} If "
            "it is one note, remove its line breaks."
        )


def _cases(rows: dict[int, list[str]], n_columns: int) -> dict[int, list[str]]:
    """Keep the rows that hold a case. In a file of one column, an empty line is a missing value."""
    if n_columns == 1:
        cases = {number: cells or [""] for number, cells in rows.items()}
    else:
        cases = {number: cells for number, cells in rows.items() if not _is_empty(cells)}
    for number, cells in cases.items():
        if len(cells) < n_columns:
            raise ValueError(
                f"Row {number} has fewer cells than the header. Complete or remove it."
            )
        if len(cells) > n_columns:
            raise ValueError(f"Row {number} has more cells than the header. {OPTIONS}")
    if skipped := [number for number in rows if number not in cases]:
        empty_rows = counted(len(skipped), "empty row")
        warn(f"The output leaves out {empty_rows}, from row {skipped[0]}.", DataWarning)
    return cases


def _is_empty(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def write_cells(table: pd.DataFrame, out: Path | None, dialect: Dialect) -> None:
    """Write text to a file, or to the standard output.

    A spreadsheet runs what starts like a formula, unless an apostrophe comes first.
    """
    formula = re.compile(rf"(?!\s*(?:{dialect.number}|[-+]+)\s*\Z)(?:\s*[-=+@]|[\t\r])")

    def as_text(cell: str) -> str:
        return f"'{cell}" if formula.match(cell) else cell

    table = table.map(as_text).set_axis(list(map(as_text, table.columns)), axis=1)
    text = dialect.mark + table.to_csv(index=False, sep=dialect.sep, lineterminator="\r\n")
    encoded = text.encode(dialect.encoding)
    if out is None:
        sys.stdout.buffer.write(encoded)
        return
    with replacing(out.resolve()) as draft:
        draft.write_bytes(encoded)
