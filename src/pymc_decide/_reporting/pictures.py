"""A report's figures."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from pymc_decide import plots
from pymc_decide._reporting.request import OWN_NAME
from pymc_decide._reporting.results import MOST_PANELS, Results
from pymc_decide._reporting.tables import AUC_KINDS
from pymc_decide.plots._canvas import MOST_LINES, grid


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str
    wide: bool


def pictures_of(results: Results, with_cases: bool) -> dict[str, Picture]:
    scores, found = results.scores, {}
    found["confusion"] = _draw(
        plots.plot_confusion, scores, "The actions taken for each true label."
    )
    if "referral_risk" in scores:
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
            plots.plot_comparison, results.comparison, "Plug-in against Bayes."
        )
    if results.cost_curve is not None:
        caption = "A plain two-way decision, at other costs."
        found["costs"] = _draw(
            plots.plot_cost_curve, results.cost_curve, caption, _by_model(results.cost_curve)
        )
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
    scores, count = results.scores, len(results.cases.labels)
    caption = (
        "On the diagonal, a probability means what it says. Grey bars show where the cases lie."
    )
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
