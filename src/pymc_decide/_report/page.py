"""A report's figures and its HTML. The template escapes all text."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from pymc_decide import plots
from pymc_decide._data.names import counted, plain
from pymc_decide._report import cautions, finding, methods
from pymc_decide._report.results import FEWEST_SHOWN, MOST_PANELS, OWN_NAME, Results
from pymc_decide._report.tables import AUC_KINDS
from pymc_decide._results import plain_number, with_interval
from pymc_decide._scores.evaluate import CLASS_RATES
from pymc_decide._scores.table import SCORES
from pymc_decide.plots._canvas import MOST_LINES, grid

_MOST_ROWS = 30
_SIDE_BY_SIDE = 4
_WIDE = 12  #: columns, with the ends of the intervals
_OF_CASES = ("least_certain", "least_typical", "plug_in_differs")
_SHARES = (
    "share",
    "weighted to",
    "threshold",
    "share of the evidence",
    "chance that it is above 1",
)


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str
    wide: bool


def pictures_of(results: Results, with_cases: bool) -> dict[str, Picture]:
    scores, found = results.shown(results.scores), {}
    found["confusion"] = _draw(
        plots.plot_confusion, scores, "The actions taken for each true label."
    )
    if "referral_risk" in scores and results.by_least_risk:
        caption = (
            "What the decisions would cost in all, if referring a case were cheaper or dearer."
        )
        found["referral"] = _draw(plots.plot_referral, scores, caption)
    if with_cases:
        found["risks"] = _draw(
            plots.plot_risks, results.decisions, "The risk of each action, case by case."
        )
    if with_cases and results.comparison is not None:
        found["comparison"] = _draw(
            plots.plot_comparison, results.comparison.isel(model=[0, -1]), "Plug-in against Bayes."
        )
    if results.cost_curve is not None:
        caption = "A plain two-way decision, at other costs."
        found["costs"] = _draw(
            plots.plot_cost_curve, results.cost_curve, caption, _by_model(results.cost_curve)
        )
    if (pooled := results.heterogeneity) is not None and pooled.sizes["subgroup"] <= _MOST_ROWS:
        score = "auc" if "auc" in pooled and pooled["auc"].notnull() else "risk"
        caption = "Each subgroup, a typical one, and what to expect in a new one."
        found["subgroups"] = _draw(partial(plots.plot_subgroups, score=score), pooled, caption)
    return found | _curves(results) | _calibration(results) | _benefit(results)


def _curves(results: Results) -> dict[str, Picture]:
    captions = {
        "sample": "The ROC curve: the cases that are found against the false alarms, at every "
        "threshold. A useless rule lies on the diagonal.",
        "both": "The ROC curve, and how the classifier would vary with its parameters.",
    }
    found, own = {}, results.curves.get("sample", {})
    for kind, caption in captions.items():
        if curves := results.curves.get(kind):
            found[kind] = _several_curves(curves, caption)
    if results.rival_curves:
        every = {OWN_NAME: next(iter(own.values()))} | results.rival_curves
        found["rivals"] = _several_curves(every, "ROC curves on the same rows.")
    for label in list(own)[:1]:
        areas = {
            f"{label}, {AUC_KINDS[kind]}": each[label] for kind, each in results.curves.items()
        }
        found["auc"] = _draw(plots.plot_auc, areas, "The posterior of the AUC.")
    return found


def _several_curves(curves: dict[Any, Any], caption: str) -> Picture:
    shown = dict(islice(curves.items(), MOST_PANELS))
    panels = len(shown) if len(shown) > MOST_LINES else 1
    return _draw(plots.plot_roc, shown, caption + _rest(len(curves)), panels)


def _calibration(results: Results) -> dict[str, Picture]:
    scores, count = results.shown(results.scores), len(results.cases.labels)
    bars = " Grey bars show where the cases lie." if scores["bin"].dtype.kind == "f" else ""
    caption = f"On the diagonal, a probability means what it says.{bars}"
    if results.place is not None or count == 2:
        return {"calibration": _draw(plots.plot_calibration, scores, caption)}
    shown = scores.isel(label=slice(MOST_PANELS))
    return {
        "calibration": _draw(
            plots.plot_calibration, shown, caption + _rest(count), shown.sizes["label"]
        )
    }


def _benefit(results: Results) -> dict[str, Picture]:
    if not (curves := results.benefits):
        return {}
    caption = "A rule is of use at the thresholds at which it lies above both grey lines."
    panels = len(curves) if len(curves) > 1 else _by_model(next(iter(curves.values())))
    return {
        "benefit": _draw(
            plots.plot_decision_curve, curves, caption + _rest(len(results.drawable)), panels
        )
    }


def _by_model(curve: Any) -> int:
    return curve.sizes["model"] if curve.sizes["model"] > MOST_LINES else 1


def _rest(count: int) -> str:
    return f" The first {MOST_PANELS} of {count:,} are drawn." if count > MOST_PANELS else ""


def _draw(plot: Callable[..., Any], result: Any, caption: str, panels: int = 1) -> Picture:
    """Text stays text in it, so the browser finds a font for any script."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "pymc-decide"}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, buffer = Figure(figsize=(5.2, 4.6), layout="constrained"), io.BytesIO()
        plot(result, ax=grid(figure, panels) if panels > 1 else figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None}, dpi=150)
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Picture(source, caption, wide=panels > 1)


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
        loader=jinja2.PackageLoader("pymc_decide._report", "."),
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
        model=f"The probability of each label comes from {results.description.kind}.",
        model_cautions=cautions.about_the_model(results),
        tables=_grids(_fit_to_pass_on(results, tables, with_cases)),
        small_subgroups=counted(results.n_small_subgroups, "subgroup")
        if results.n_small_subgroups
        else None,
        fewest_shown=FEWEST_SHOWN,
        pictures=pictures_of(results, with_cases),
        with_cases=with_cases,
        notes=results.notes,
        positive=None if results.place is None else finding.label_name(results, results.place),
        costs_vary=results.costs.per_case or results.costs.draws is not None,
        validated=cases.folds is not None and not cases.left_out,
        n_groups=scores.attrs.get("n_groups"),
        incomplete=None
        if results.rows is None
        else int(results.counts @ np.isnan(results.rows.values).any(axis=1)),
        plug_in_agrees="plug_in_differs" in tables and tables["plug_in_differs"].empty,
        plug_ins=list(results.plug_ins),
        explained=None
        if results.explained is None
        else finding.label_name(results, results.explained),
        odds=None if results.effects is None else results.effects.attrs,
        class_rates=[SCORES[name] for name in CLASS_RATES],
        sampler=results.description.sampler,
        methods=methods.methods(results),
    )
    return environment.get_template("page.html").render(title=title, body=body), body


def _fit_to_pass_on(
    results: Results, tables: dict[str, pd.DataFrame], with_cases: bool
) -> dict[str, pd.DataFrame]:
    """Leave out the small subgroups, and the single cases unless they were asked for."""
    shown = {name: table for name, table in tables.items() if with_cases or name not in _OF_CASES}
    subgroups = shown.pop("subgroups", None)
    if subgroups is not None and results.subgroups is not None:
        shown["subgroups"] = subgroups.head(results.subgroups.sizes["subgroup"])
    return shown


def _grids(tables: dict[str, pd.DataFrame]) -> dict[str, Grid]:
    grids = {
        "loss": _matrix(tables["loss"], ",.6g"),
        "confusion": _matrix(tables["confusion"].round(1), ",.10g"),
    }
    if "subgroups" in tables:
        grids["subgroups"] = _turned(_grid(tables["subgroups"]))
    meanings = {score.title: score.meaning for score in SCORES.values()}
    tables = tables | {
        "metrics": tables["metrics"].assign(meaning=tables["metrics"].index.map(meanings))
    }
    if "auc" in tables:
        tables = tables | {"own_auc": tables["auc"].iloc[:, :3]}
    return grids | {name: _grid(table) for name, table in tables.items() if name not in grids}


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


def _grid(table: pd.DataFrame) -> Grid:
    shown, columns = table.head(_MOST_ROWS), []
    for name in table.columns:
        if f"{name} lower" in table:
            parts = shown[[name, f"{name} lower", f"{name} upper"]].to_numpy()
            shown_as = (
                _ratio if name == "odds ratio" else partial(_with_interval, len(table.columns))
            )
            columns.append((name, [shown_as(p) for p in parts]))
        elif not name.endswith((" lower", " upper")):
            columns.append((name, [_cell(value, name in _SHARES) for value in shown[name]]))
    names = [str(plain(name)) for name in shown.index]
    header, cells = zip((str(table.index.name), names), *columns, strict=True)
    return Grid(
        list(header), [list(row) for row in zip(*cells, strict=True)], len(table) - len(shown)
    )


def _ratio(numbers: Any) -> str:
    """The digits that suit a wide interval's upper end would round its lower one to 0."""
    if numbers[2] < 2 * numbers[1]:
        return with_interval(*numbers)
    return "{} ({} to {})".format(*map(plain_number, numbers))


def _with_interval(width: int, numbers: Any) -> str:
    """In a wide table the interval goes below its estimate."""
    text = with_interval(*numbers)
    return text.replace(" (", "\n(") if width > _WIDE else text


def _cell(value: Any, is_share: bool) -> str:
    if is_share:
        return f"{100 * value:.3g}%"
    return plain_number(value) if isinstance(value, float) else str(value)
