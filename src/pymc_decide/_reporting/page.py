"""Lay the results out as HTML. The template escapes all text."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jinja2
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from pymc_decide import plots
from pymc_decide._data.names import plain
from pymc_decide._reporting import methods, prose
from pymc_decide._reporting.results import Results
from pymc_decide._reporting.tables import AUC_KINDS
from pymc_decide._rounding import plain_number, with_interval

_MOST_ROWS = 30
_MOST_CURVES = 6
_NAMED_BY_USER = ("loss", "confusion")


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]
    hidden: int


def render(results: Results, tables: dict[str, pd.DataFrame], title: str) -> tuple[str, str]:
    """The whole page, and the part of it that a notebook shows."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pymc_decide._reporting", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    body = environment.get_template("body.html").render(
        title=title,
        finding=prose.finding(results),
        cautions=prose.cautions(results),
        roc_cautions=prose.roc_cautions(results),
        tables={name: _grid(table, name in _NAMED_BY_USER) for name, table in tables.items()},
        pictures=_pictures(results),
        notes=results.notes,
        costs_vary=results.costs.per_case or results.costs.draws is not None,
        reweighted=results.sample.stated is not None,
        sampler=methods.sampler(results),
        methods=methods.methods(results),
    )
    return environment.get_template("page.html").render(title=title, body=body), body


def _grid(table: pd.DataFrame, named_by_user: bool) -> Grid:
    shown, columns = table.head(_MOST_ROWS), []
    for j, name in enumerate(table.columns):
        if named_by_user:
            columns.append((str(name), [f"{value:,.6g}" for value in shown.iloc[:, j]]))
        elif f"{name} lower" in table:
            parts = shown[[name, f"{name} lower", f"{name} upper"]].to_numpy()
            columns.append((name, [with_interval(*part) for part in parts]))
        elif not name.endswith((" lower", " upper")):
            columns.append((name, [_cell(value) for value in shown[name]]))
    index = str(table.index.name), [str(plain(name)) for name in shown.index]
    header, cells = zip(index, *columns, strict=True)
    return Grid(
        list(header), [list(row) for row in zip(*cells, strict=True)], len(table) - len(shown)
    )


def _cell(value: Any) -> str:
    return plain_number(value) if isinstance(value, float) else str(value)


def _pictures(results: Results) -> dict[str, Picture]:
    wanted: dict[str, tuple[Callable[..., Any], Any, str]] = {
        "confusion": (
            plots.plot_confusion,
            results.scores,
            "The actions taken for each true label.",
        ),
        "calibration": (plots.plot_calibration, results.scores, "Calibration, in ten bins."),
        "risks": (plots.plot_risks, results.decisions, "The risk of each action, case by case."),
        "comparison": (plots.plot_comparison, results.comparison, "Plug-in against Bayes."),
        "costs": (
            plots.plot_cost_curve,
            results.cost_curve,
            "A plain two-way decision, at other costs.",
        ),
    }
    captions = {
        "sample": "How good this classifier is in the population behind the test rows.",
        "both": "The same, and how the classifier would vary with its parameters.",
    }
    for kind, caption in captions.items():
        if curves := results.curves.get(kind):
            more = f" The first {_MOST_CURVES} labels are drawn." * (len(curves) > _MOST_CURVES)
            wanted[kind] = plots.plot_roc, dict(list(curves.items())[:_MOST_CURVES]), caption + more
    for label in list(results.curves.get("sample", {}))[:1]:
        areas = {
            f"{label}, {AUC_KINDS[kind]}": each[label] for kind, each in results.curves.items()
        }
        wanted["auc"] = plots.plot_auc, areas, "The posterior of the AUC."
    return {
        name: Picture(_svg(plot, result), caption)
        for name, (plot, result, caption) in wanted.items()
        if result is not None
    }


def _svg(plot: Callable[..., Any], result: Any) -> str:
    """Text stays text in it, so the browser finds a font for any script."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "pymc-decide"}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, buffer = Figure(figsize=(5.2, 4.8), layout="constrained"), io.BytesIO()
        plot(result, ax=figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None}, dpi=150)
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
