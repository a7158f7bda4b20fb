"""A report's tables. A column "x" with "x lower" and "x upper" beside it has an interval."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._decision.costs import Costs
from pymc_decide._evaluation.evaluate import CLASS_RATES, POSITIVE_RATES
from pymc_decide._families.gaussian.blocks import gaussian_block
from pymc_decide._reporting.results import Results
from pymc_decide._types import BoolArray, IntArray

_CASES_LISTED = 10
_MOST_COSTS = 12
_UNUSUAL = 0.05
ATYPICAL = 0.001
AUC_KINDS = {"sample": "test sample", "both": "sample and parameters", "implied": "implied"}
_METRICS = {
    "risk": "cost a case",
    "baseline_risk": "cost a case of the prior-only rule",
    "risk_saved": "cost saved a case",
    "log_loss": "log loss",
    "brier": "Brier score",
    "accuracy": "accuracy",
    **{name: name.replace("_", " ") for name in POSITIVE_RATES},
    "npv": "negative predictive value",
    "f1": "F1",
}


def tables_of(results: Results) -> dict[str, pd.DataFrame]:
    builders = {
        "loss": _loss,
        "confusion": lambda r: r.scores["confusion"].to_pandas(),
        "metrics": _metrics,
        "class_rates": _class_rates,
        "auc": _areas,
        "least_certain": _least_certain,
        "least_typical": _least_typical,
        "comparison": _comparison,
        "plug_in_differs": _plug_in_differs,
        "cost_sensitivity": _cost_sensitivity,
    }
    return {name: t for name, build in builders.items() if (t := build(results)) is not None}


def _columns(result: xr.Dataset, name: str, title: str) -> dict[str, Any]:
    value, bounds = result[name].values[()], result[f"{name}_ci"].values
    return {
        title: value,
        f"{title} lower": bounds[..., 0][()],
        f"{title} upper": bounds[..., 1][()],
    }


def _loss(results: Results) -> pd.DataFrame:
    actions = pd.Index(results.costs.actions, name="action")
    labels = pd.Index(results.cases.labels, name="label")
    return pd.DataFrame(results.costs.expected.mean(axis=0), actions, labels)


def _metrics(results: Results) -> pd.DataFrame:
    names = [name for name in _METRICS if name in results.scores]
    rows = [_columns(results.scores, name, "estimate") for name in names]
    return pd.DataFrame(rows, pd.Index([_METRICS[name] for name in names], name="metric"))


def _class_rates(results: Results) -> pd.DataFrame | None:
    if "class_f1" not in results.scores or "f1" in results.scores:
        return None
    parts = [_columns(results.scores, f"class_{name}", _METRICS[name]) for name in CLASS_RATES]
    columns = {title: values for part in parts for title, values in part.items()}
    return pd.DataFrame(columns, pd.Index(results.cases.labels, name="label"))


def _areas(results: Results) -> pd.DataFrame | None:
    rows: dict[Any, dict[str, Any]] = {}
    for kind, curves in results.curves.items():
        for label, curve in curves.items():
            rows.setdefault(label, {}).update(_columns(curve, "auc", AUC_KINDS[kind]))
    return pd.DataFrame(rows.values(), pd.Index(rows, name="positive label")) if rows else None


def _cases(results: Results, rows: IntArray, columns: dict[str, Any]) -> pd.DataFrame:
    first = {"true label": results.cases.labels[results.sample.codes[rows]]}
    return pd.DataFrame(first | columns, results.cases.obs[rows].rename("case"))


def _least_certain(results: Results) -> pd.DataFrame:
    own = results.decisions.isel(action=xr.DataArray(results.chosen, dims="obs"))
    margin = np.ptp(np.sort(results.decisions["risk"].values)[:, :2], axis=1)
    rows = np.lexsort([margin, own["prob_best"].values.round(9)])[:_CASES_LISTED]
    own = own.isel(obs=rows)
    columns = {"action": own["decision"].values} | _columns(own, "risk", "risk")
    columns |= {"chance that it is best": own["prob_best"].values.round(2)}
    return _cases(results, rows, columns)


def _least_typical(results: Results) -> pd.DataFrame | None:
    if results.posterior is None or (block := gaussian_block(results.posterior)) is None:
        return None
    typicality = results.decisions["typicality"].values
    rows = np.argsort(typicality)[: max(_CASES_LISTED, (typicality < _UNUSUAL).sum())]
    values, (mean, spread) = results.cases.rows.take(rows).in_memory().values, block.outline()
    distance = abs((block.coordinates.standard(values)[:, None] - mean) / spread).min(axis=1)
    furthest = block.coordinates.columns[np.nan_to_num(distance).argmax(axis=1)]
    columns = {
        "action": results.decisions["decision"].values[rows],
        "typicality": typicality[rows],
        "furthest feature": results.posterior.schema.features[furthest],
        "its value": values[np.arange(len(rows)), furthest],
    }
    return _cases(results, rows, columns)


def _comparison(results: Results) -> pd.DataFrame | None:
    if (pair := results.comparison) is None:
        return None
    columns = _columns(pair, "risk", "cost a case") | _columns(pair, "log_loss", "log loss")
    return pd.DataFrame(columns, pair.indexes["model"])


def _plug_in_differs(results: Results) -> pd.DataFrame | None:
    if (pair := results.comparison) is None:
        return None
    rows, gap = np.flatnonzero(pair["disagree"].values), np.diff(pair["cost"].values, axis=0)[0]
    rows = rows[np.argsort(-abs(gap[rows]), kind="stable")]
    actions, costs = pair["decision"].values[:, rows], pair["cost"].values[:, rows]
    titles = ("plug-in action", "Bayes action", "plug-in cost", "Bayes cost")
    return _cases(results, rows, dict(zip(titles, [*actions, *costs], strict=True)))


def _cost_sensitivity(results: Results) -> pd.DataFrame | None:
    costs, sample, chosen, rows = results.costs, results.sample, results.chosen, []
    probability = np.exp(results.cases.log_probability)
    for title, cells in _groups_of_costs(costs, results.cases.labels.tolist()):
        for factor in (0.5, 2.0):
            other = replace(costs, expected=costs.expected * np.where(cells, factor, 1))
            anew = other.choose(probability)
            kept, new = (sample.shares @ other.incurred(a, sample.codes) for a in (chosen, anew))
            rows.append((title, factor, int((anew != chosen).sum()), kept, new))
    titles = ["cost of", "times", "actions that change", "cost, actions kept", "cost, decided anew"]
    return pd.DataFrame(rows, columns=titles).set_index("cost of") if rows else None


def _groups_of_costs(costs: Costs, labels: list[Any]) -> Iterator[tuple[str, BoolArray]]:
    """An action with one cost is one group. The others go by cell; or, if many, by true label."""
    table, actions = costs.expected.mean(axis=0), costs.actions.tolist()
    a, k = np.indices(table.shape, sparse=True)
    flat = np.ptp(table, axis=1, keepdims=True) == 0
    for i in np.flatnonzero(flat[:, 0] & (table[:, 0] != 0))[:_MOST_COSTS]:
        yield str(actions[i]), a == i
    if len(cells := np.argwhere(~flat & (table != 0))) <= _MOST_COSTS:
        for i, j in cells:
            yield f"{actions[i]} when {labels[j]}", (a == i) & (k == j)
    else:
        for j in np.argsort(-abs(table).max(axis=0), kind="stable")[:_MOST_COSTS]:
            yield f"any error on {labels[j]}", ~flat & (k == j)
