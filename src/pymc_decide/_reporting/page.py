"""Lay the results out as HTML. The template escapes all text."""

from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from pymc_decide._data.names import plain
from pymc_decide._reporting import cautions, finding, methods
from pymc_decide._reporting.pictures import pictures_of
from pymc_decide._reporting.results import Results
from pymc_decide._rounding import plain_number, with_interval

_MOST_ROWS = 30
_SIDE_BY_SIDE = 4
_WIDE = 12  #: columns, with the ends of the intervals
#: The names in `Report.tables` are kept for programs. Readers get these.
_WORDING = {
    "cost a case": "cost for each case",
    "cost a case of the prior-only rule": "cost of one action for all",
    "cost saved a case": "what the rule gains on that",
    "precision": "positive predictive value",
    "test sample": "AUC",
}
_OF_CASES = ("least_certain", "least_typical", "plug_in_differs")
_SHARES = ("share", "weighted to", "threshold")


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]
    hidden: int


def render(
    results: Results, tables: dict[str, pd.DataFrame], title: str, with_cases: bool
) -> tuple[str, str]:
    """The whole page, and the part of it that a notebook shows."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pymc_decide._reporting", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    cases, scores = results.cases, results.scores
    body = environment.get_template("body.html").render(
        title=title,
        finding=finding.sentences(results),
        cautions=cautions.reasons(results),
        basis=finding.basis(results),
        rule=finding.rule(results),
        model=methods.in_brief(results),
        model_cautions=cautions.about_the_model(results),
        tables=_grids({k: one for k, one in tables.items() if with_cases or k not in _OF_CASES}),
        pictures=pictures_of(results, with_cases),
        with_cases=with_cases,
        notes=results.notes,
        positive=None if results.place is None else finding.label_name(results, results.place),
        costs_vary=results.costs.per_case or results.costs.draws is not None,
        validated=cases.folds is not None and not cases.left_out,
        n_groups=scores.attrs.get("n_groups"),
        incomplete=None
        if results.rows is None
        else int(np.isnan(results.rows.values).any(axis=1).sum()),
        plug_in_agrees="plug_in_differs" in tables and tables["plug_in_differs"].empty,
        plug_in_estimate=getattr(results.model, "_PLUG_IN", None),
        sampler=methods.sampler(results),
        methods=methods.methods(results),
    )
    return environment.get_template("page.html").render(title=title, body=body), body


def _grids(tables: dict[str, pd.DataFrame]) -> dict[str, Grid]:
    grids = {
        "loss": _matrix(tables["loss"].T, ",.6g"),
        "confusion": _matrix(tables["confusion"].round(1), ",.10g"),
    }
    if "subgroups" in tables:
        grids["subgroups"] = _turned(_grid(tables["subgroups"], False))
    if "auc" in tables:
        tables = tables | {"own_auc": tables["auc"].iloc[:, :3]}
    return grids | {
        name: _grid(table, name == "metrics") for name, table in tables.items() if name not in grids
    }


def _turned(grid: Grid) -> Grid:
    """A few subgroups with many scores fit the page better side by side."""
    if len(grid.rows) > _SIDE_BY_SIDE:
        return grid
    header, *rows = map(list, zip(grid.header, *grid.rows, strict=True))
    return Grid(header, [[cell.replace("\n(", " (") for cell in row] for row in rows], 0)


def _matrix(table: pd.DataFrame, digits: str) -> Grid:
    """A row for each true label, and a column for each action."""
    shown = table.head(_MOST_ROWS)
    rows = [
        [str(plain(label)), *(format(v, digits) for v in row)] for label, row in shown.iterrows()
    ]
    return Grid(["true label", *map(str, table.columns)], rows, len(table) - len(shown))


def _grid(table: pd.DataFrame, own_index: bool) -> Grid:
    shown, columns = table.head(_MOST_ROWS), []
    for name in table.columns:
        if f"{name} lower" in table:
            parts = shown[[name, f"{name} lower", f"{name} upper"]].to_numpy()
            columns.append(
                (_WORDING.get(name, name), [_with_interval(p, len(table.columns)) for p in parts])
            )
        elif not name.endswith((" lower", " upper")):
            columns.append((name, [_cell(value, name in _SHARES) for value in shown[name]]))
    names = [_WORDING.get(name, name) if own_index else str(plain(name)) for name in shown.index]
    header, cells = zip((str(table.index.name), names), *columns, strict=True)
    return Grid(
        list(header), [list(row) for row in zip(*cells, strict=True)], len(table) - len(shown)
    )


def _with_interval(numbers: Any, width: int) -> str:
    """In a wide table the interval goes below its estimate."""
    text = with_interval(*numbers)
    return text.replace(" (", "\n(") if width > _WIDE else text


def _cell(value: Any, is_share: bool) -> str:
    if is_share:
        return f"{100 * value:.3g}%"
    return plain_number(value) if isinstance(value, float) else str(value)
