"""A report's tables. A column "x" with "x lower" and "x upper" beside it has an interval."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import counted, plain
from pymc_decide._estimators.disclosure import may_name_people
from pymc_decide._evaluation.evaluate import CLASS_RATES, POSITIVE_RATES
from pymc_decide._reporting import cases
from pymc_decide._reporting.cases import with_ends
from pymc_decide._reporting.request import OWN_NAME
from pymc_decide._reporting.results import Results
from pymc_decide._rounding import plain_number
from pymc_decide._types import Array, FloatArray

AUC_KINDS = {"sample": "test sample", "both": "sample and parameters", "implied": "implied"}
_THRESHOLDS = [0.05, 0.1, 0.2, 0.3, 0.5, 0.7]
_LEVELS_LISTED = 3
_FEWEST_DESCRIBED = 5  #: rows behind a level, or a median, that a page shows
_RATES = {name: name.replace("_", " ") for name in POSITIVE_RATES}
_METRICS = {
    "risk": "cost a case",
    "baseline_risk": "cost a case of the prior-only rule",
    "risk_saved": "cost saved a case",
    "accuracy": "accuracy",
    **_RATES,
    "npv": "negative predictive value",
    "f1": "F1",
    "decided": "share of cases decided",
    "decided_error_rate": "error rate among those",
    "decided_sensitivity": "sensitivity among those",
    "decided_specificity": "specificity among those",
    "decided_precision": "positive predictive value among those",
    "decided_npv": "negative predictive value among those",
    "log_loss": "log loss",
    "brier": "Brier score",
}
_CALIBRATION = {
    "observed_over_expected": "observed over expected",
    "calibration_intercept": "intercept",
    "calibration_slope": "slope",
}
_BY_SUBGROUP = {
    "risk": "cost a case",
    "risk_diff": "difference from the first",
    "baseline_risk": "one action for all",
    "auc": "AUC",
    "auc_diff": "its difference",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "decided_error_rate": "error rate among the decided",
    "observed_over_expected": "observed over expected",
    "calibration_slope": "calibration slope",
}
_BY_RIVAL = {
    "risk": "cost a case",
    "risk_diff": "difference in cost",
    "auc": "AUC",
    "auc_diff": "difference in AUC",
    "log_loss": "log loss",
}


def tables_of(results: Results) -> dict[str, pd.DataFrame]:
    found = {
        "classes": _classes(results),
        "features": _features(results),
        "loss": _loss(results),
        "confusion": results.scores["confusion"].to_pandas(),
        "metrics": _metrics(results),
        "class_rates": _class_rates(results),
        "auc": _areas(results),
        "calibration": _calibration(results),
        "net_benefit": _net_benefit(results),
        "subgroups": _subgroups(results),
        "rivals": _along(results.rivalry, "model", _BY_RIVAL),
        "least_certain": cases.least_certain(results),
        "least_typical": cases.least_typical(results),
        "comparison": _along(
            results.comparison, "model", {"risk": "cost a case", "log_loss": "log loss"}
        ),
        "plug_in_differs": cases.plug_in_differs(results),
        "cost_sensitivity": cases.cost_sensitivity(results),
    }
    return {name: table for name, table in found.items() if table is not None}


def _along(result: xr.Dataset | None, dim: str, titles: Mapping[str, str]) -> pd.DataFrame | None:
    """Those of the quantities that have one value for each entry of `dim`."""
    if result is None:
        return None
    columns: dict[str, Any] = {}
    for name, title in titles.items():
        if name in result and result[name].dims == (dim,):
            columns |= with_ends(result, name, title)
    return pd.DataFrame(columns, result.indexes[dim]) if columns else None


def _classes(results: Results) -> pd.DataFrame:
    sample = results.sample
    rows = np.bincount(sample.codes, sample.counts, len(sample.labels)).astype(int)
    columns = {"rows": rows, "share": rows / rows.sum()}
    if not np.allclose(sample.mix, columns["share"]):
        columns["weighted to"] = sample.mix
    if (fit := getattr(results.model, "_fit", None)) is not None and results.cases.shares_draws:
        columns["training rows"] = fit.class_rows.astype(int)
    return pd.DataFrame(columns, pd.Index(sample.labels, name="label"))


def _features(results: Results) -> pd.DataFrame | None:
    if (rows := results.rows) is None:
        return None
    schema, gaps = rows.schema, np.isnan(rows.values)
    each = zip(rows.values.T, gaps.T, schema.feature_levels, strict=True)
    columns = {
        "values": [_describe(column[~missing], levels) for column, missing, levels in each],
        "missing": gaps.sum(axis=0),
    }
    return pd.DataFrame(columns, pd.Index(schema.features, name="feature"))


def _describe(values: FloatArray, levels: Array | None) -> str:
    """With nothing that is one row's: neither an extreme, nor a rare level, which may be a name."""
    if len(values) < _FEWEST_DESCRIBED:
        return "too few to show" if len(values) else "none"
    if levels is None:
        low, middle, high = map(plain_number, np.quantile(values, [0.25, 0.5, 0.75]))
        return f"median {middle}, quartiles {low} and {high}"
    counts = np.bincount(values[values >= 0].astype(int), minlength=len(levels))
    commonest = np.argsort(-counts, kind="stable")[:_LEVELS_LISTED]
    shown = commonest[counts[commonest] >= _FEWEST_DESCRIBED]
    if not shown.size or may_name_people(len(levels), len(values)):
        return counted(len(levels), "level")
    text = ", ".join(f"{plain(levels[i])}: {counts[i]:,}" for i in shown)
    others = len(levels) - len(shown)
    return f"{text}, and {others:,} more" if others > 0 else text


def _loss(results: Results) -> pd.DataFrame:
    actions = pd.Index(results.costs.actions, name="action")
    labels = pd.Index(results.cases.labels, name="label")
    return pd.DataFrame(results.costs.expected.mean(axis=0), actions, labels)


def _metrics(results: Results) -> pd.DataFrame:
    names = [name for name in _METRICS if name in results.scores]
    rows = [with_ends(results.scores, name, "estimate") for name in names]
    return pd.DataFrame(rows, pd.Index([_METRICS[name] for name in names], name="metric"))


def _class_rates(results: Results) -> pd.DataFrame | None:
    if "f1" in results.scores and len(results.cases.labels) == 2:
        return None
    return _along(
        results.scores, "label", {f"class_{name}": _METRICS[name] for name in CLASS_RATES}
    )


def _areas(results: Results) -> pd.DataFrame | None:
    rows: dict[Any, dict[str, Any]] = {}
    for kind, curves in results.curves.items():
        for label, curve in curves.items():
            rows.setdefault(label, {}).update(with_ends(curve, "auc", AUC_KINDS[kind]))
    return pd.DataFrame(rows.values(), pd.Index(rows, name="positive label")) if rows else None


def _calibration(results: Results) -> pd.DataFrame | None:
    scores = results.scores[[f"{name}{end}" for name in _CALIBRATION for end in ("", "_ci")]]
    if results.place is not None:
        scores = scores.expand_dims(label=results.cases.labels[[results.place]])
    return _along(scores, "label", _CALIBRATION)


def _net_benefit(results: Results) -> pd.DataFrame | None:
    parts = []
    for label, curve in results.benefits.items():
        own = curve.isel(model=0).sel(threshold=_THRESHOLDS, method="nearest")
        columns = {"threshold": own["threshold"].values} | with_ends(own, "net_benefit", OWN_NAME)
        columns |= with_ends(own, "act_for_all", "act for all")
        parts.append(pd.DataFrame(columns, pd.Index([label] * len(_THRESHOLDS), name="label")))
    return pd.concat(parts) if parts else None


def _subgroups(results: Results) -> pd.DataFrame | None:
    table = _along(results.subgroups, "subgroup", _BY_SUBGROUP)
    if table is not None and results.subgroups is not None:
        table.insert(0, "rows", results.subgroups["n_rows"].values)
    return table
