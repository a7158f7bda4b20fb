"""A report's tables. A column "x" with "x lower" and "x upper" beside it has an interval."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._checks.recognition import may_name_people
from pymc_decide._data.labels import side_name
from pymc_decide._data.names import counted, listed, locate, plain
from pymc_decide._data.rows import Schema
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.words import named
from pymc_decide._models.discriminant.posterior import gaussian_block
from pymc_decide._report.results import FEWEST_SHOWN, OWN_NAME, Results
from pymc_decide._results import plain_number
from pymc_decide._scores.evaluate import CLASS_RATES
from pymc_decide._scores.rates import incurred_cost
from pymc_decide._scores.table import SCORES, shown_in
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

_CASES_LISTED = 10
_MOST_COSTS = 12
_UNUSUAL = 0.05
AUC_KINDS = {"sample": "AUC", "both": "sample and parameters", "implied": "implied"}
_THRESHOLDS = [0.05, 0.1, 0.2, 0.3, 0.5, 0.7]
_COST_FACTORS = 0.5, 2.0  #: a stated cost is seldom known better than to within these
_LEVELS_LISTED = 3
_CLEAR_TREND = 0.5  #: a rank correlation between a feature and its evidence


def with_ends(result: xr.Dataset, name: str, title: str) -> dict[str, Any]:
    """The columns of a quantity that has an interval."""
    value, bounds = result[name].values[()], result[f"{name}_ci"].values
    return {
        title: value,
        f"{title} lower": bounds[..., 0][()],
        f"{title} upper": bounds[..., 1][()],
    }


def least_certain(results: Results) -> pd.DataFrame:
    own = results.decisions.isel(action=xr.DataArray(results.chosen, dims="obs"))
    margin = np.ptp(np.sort(results.decisions["risk"].values)[:, :2], axis=1)
    rows = np.lexsort([margin, own["prob_best"].values.round(9)])[:_CASES_LISTED]
    own = own.isel(obs=rows)
    columns = {"action": own["decision"].values} | with_ends(own, "risk", "risk")
    columns |= {"chance that it is best": own["prob_best"].values.round(2)}
    return _cases(results, rows, columns)


def least_typical(results: Results) -> pd.DataFrame | None:
    posterior = None if results.posterior is None else results.posterior.generative_part()
    if results.rows is None or posterior is None or (block := gaussian_block(posterior)) is None:
        return None
    typicality = results.decisions["typicality"].values
    rows = np.argsort(typicality)[: max(_CASES_LISTED, (typicality < _UNUSUAL).sum())]
    values = results.rows.take(rows).used_by(posterior.schema).values
    mean, spread = block.outline()
    distance = abs((block.coordinates.standard(values)[:, None] - mean) / spread).min(axis=1)
    furthest = block.coordinates.columns[np.nan_to_num(distance).argmax(axis=1)]
    columns = {
        "action": results.decisions["decision"].values[rows],
        "typicality": typicality[rows],
        "furthest feature": posterior.schema.features[furthest],
        "its value": values[np.arange(len(rows)), furthest],
    }
    return _cases(results, rows, columns)


def plug_in_differs(results: Results) -> pd.DataFrame | None:
    if results.comparison is None:
        return None
    pair = results.comparison.isel(model=[0, -1])
    rows, gap = (
        np.flatnonzero(pair["decision"][0] != pair["decision"][1]),
        np.diff(pair["cost"].values, axis=0)[0],
    )
    rows = rows[np.argsort(-abs(gap[rows]), kind="stable")]
    actions, costs = pair["decision"].values[:, rows], pair["cost"].values[:, rows]
    titles = ("plug-in action", "Bayes action", "plug-in cost", "Bayes cost")
    return _cases(results, rows, dict(zip(titles, [*actions, *costs], strict=True)))


def cost_sensitivity(results: Results) -> pd.DataFrame | None:
    if not results.by_least_risk:
        return None
    sample, rows = results.sample, []
    costs, probability = results.costs.at(sample.rows), results.evaluation.only.probability(sample)
    chosen = costs.choose_each(probability)
    for title, cells in _groups_of_costs(costs, results.cases.labels.tolist()):
        for factor in _COST_FACTORS:
            other = replace(costs, expected=costs.expected * np.where(cells, factor, 1))
            anew = other.choose_each(probability)
            kept, new = (sample.mean(incurred_cost(other, a, sample.codes)) for a in (chosen, anew))
            rows.append(
                (title, factor, round((anew != chosen).mean(axis=0) @ sample.counts), kept, new)
            )
    titles = ["cost of", "times", "actions that change", "cost, actions kept", "cost, decided anew"]
    return pd.DataFrame(rows, columns=titles).set_index("cost of") if rows else None


def _cases(results: Results, rows: IntArray, columns: dict[str, Any]) -> pd.DataFrame:
    first = {"true label": results.evaluation.truth[rows]}
    return pd.DataFrame(first | columns, results.cases.obs[rows].rename("case"))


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


def tables_of(results: Results) -> dict[str, pd.DataFrame]:
    found = {
        "classes": _classes(results),
        "follow_up": _follow_up(results),
        "features": _features(results),
        "loss": _loss(results),
        "evidence": _evidence(results),
        "effects": _effects(results),
        "confusion": results.shown(results.scores)["confusion"].to_pandas(),
        "metrics": _metrics(results),
        "class_rates": _class_rates(results),
        "auc": _areas(results),
        "calibration": _calibration(results),
        "net_benefit": _net_benefit(results),
        "subgroups": _subgroups(results),
        "heterogeneity": _heterogeneity(results),
        "rivals": _along(results.rivalry, "model", _titles("rivals", differences=True)),
        "least_certain": least_certain(results),
        "least_typical": least_typical(results),
        "comparison": _comparison(results),
        "plug_in_differs": plug_in_differs(results),
        "cost_sensitivity": cost_sensitivity(results),
    }
    return {name: table for name, table in found.items() if table is not None}


def _titles(table: str, differences: bool = False) -> dict[str, str]:
    titles = {}
    for name, score in shown_in(table).items():
        titles[name] = score.title
        if differences and name in ("risk", "auc"):
            titles[f"{name}_diff"] = f"difference in {score.title}"
    return titles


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
    if (fit := results.origin.fit) is not None and results.cases.shares_draws:
        columns["training rows"] = fit.class_rows.round().astype(int)
    return _in_order(results, pd.DataFrame(columns, pd.Index(sample.labels, name="label")))


def _in_order(results: Results, by_label: pd.DataFrame) -> pd.DataFrame:
    order = results.evaluation.order
    return by_label if order is None else by_label.iloc[order]


def _follow_up(results: Results) -> pd.DataFrame | None:
    if "horizon" not in (attrs := results.scores.attrs):
        return None
    events, censored, at_risk = (attrs[f"n_{name}"] for name in ("events", "censored", "at_risk"))
    rows = {
        "had the event": events,
        "had a competing event": attrs["n_rows"] - events - censored - at_risk,
        "censored": censored,
        "still at risk": at_risk,
    }
    return pd.DataFrame({"rows": rows}).rename_axis(f"by the time {attrs['horizon']:g}")


def _features(results: Results) -> pd.DataFrame | None:
    if (rows := results.rows) is None:
        return None
    schema, counts, missing = rows.schema, results.counts, np.isnan(rows.values)
    each = enumerate(zip(rows.values.T, ~missing.T & (counts > 0), strict=True))
    columns = {
        "values": [_describe(column[seen], counts[seen], schema, j) for j, (column, seen) in each],
        "missing": counts @ missing,
    }
    return pd.DataFrame(columns, pd.Index(schema.features, name="feature"))


def _describe(values: FloatArray, times: IntArray, schema: Schema, feature: int) -> str:
    """With nothing that is one row's: neither an extreme, nor a rare level, which may be a name."""
    if times.sum() < FEWEST_SHOWN:
        return "too few to show" if len(values) else "none"
    if (levels := schema.feature_levels[feature]) is None:
        order, places = np.argsort(values), np.array([0.25, 0.5, 0.75]) * (times.sum() - 1)
        last = np.cumsum(times[order]) - 1  # np.quantile of the repeated values
        ends = np.c_[last - times[order] + 1, last].ravel()
        low, middle, high = map(plain_number, np.interp(places, ends, values[order].repeat(2)))
        return f"median {middle}, quartiles {low} and {high}"
    counts = np.bincount(values[values >= 0].astype(int), times[values >= 0], len(levels)).astype(
        int
    )
    commonest = np.argsort(-counts, kind="stable")[:_LEVELS_LISTED]
    shown = commonest[counts[commonest] >= FEWEST_SHOWN]
    if not shown.size or may_name_people(len(levels), times.sum()):
        return counted(len(levels), "level")
    if schema.declares_an_order(feature):
        shown = shown[np.argsort(np.argsort(schema.level_order(feature))[shown])]
    text = ", ".join(f"{plain(levels[i])}: {counts[i]:,}" for i in shown)
    others = len(levels) - len(shown)
    return f"{text}, and {others:,} more" if others > 0 else text


def _evidence(results: Results) -> pd.DataFrame | None:
    if results.evidence is None or results.rows is None:
        return None
    (values, shares), schema = results.evidence, results.rows.schema
    size = abs(shares).mean(axis=0)
    table = pd.DataFrame(
        {
            "share of the evidence": (size / max(size.sum(), 1e-300)).round(2),
            "factor": np.exp(size).round(1),
        },
        pd.Index(schema.features, name="feature"),
    )
    if results.explained is not None:
        each = zip(values.T, shares.T, schema.feature_levels, strict=True)
        table["raises the odds"] = [_raising(*one, len(results.cases)) for one in each]
        table.loc[table["factor"] == 1, "raises the odds"] = ""
    return table.iloc[np.argsort(-size, kind="stable")]


def _raising(values: FloatArray, shares: FloatArray, levels: Array | None, n_rows: int) -> str:
    seen = pd.DataFrame({"value": values, "share": shares}).dropna()
    if levels is None:
        varies = (seen.nunique() > 1).all()
        trend = seen["value"].corr(seen["share"], "spearman") if varies else 0
        return (
            "no one direction"
            if abs(trend) < _CLEAR_TREND
            else f"{'higher' if trend > 0 else 'lower'} values"
        )
    by_level = seen[seen["value"] >= 0].groupby("value")["share"].agg(["mean", "size"])
    common = by_level[by_level["size"] * min(n_rows / len(values), 1) >= FEWEST_SHOWN]["mean"]
    if not (common > 0).any() or may_name_people(len(levels), n_rows):
        return "some levels"
    return str(plain(levels[int(common.idxmax())]))


def _effects(results: Results) -> pd.DataFrame | None:
    """Without the levels of a column that may name people."""
    if (result := results.effects) is None or results.posterior is None:
        return None
    schema, n_rows = results.posterior.schema, results.origin.fit.class_rows.sum()
    each = zip(schema.features.tolist(), schema.feature_levels, strict=True)
    private = [
        str(name) for name, own in each if own is not None and may_name_people(len(own), n_rows)
    ]
    result, parts = result.isel(term=~result["column"].isin(private).values), []
    for label in result["label"].values if "label" in result.dims else [None]:
        one = result if label is None else result.sel(label=label)
        columns = {} if label is None else {"label": label}
        columns |= {"compares": one["compares"].values} | with_ends(one, "odds_ratio", "odds ratio")
        columns["chance that it is above 1"] = one["prob_above_one"].values
        parts.append(pd.DataFrame(columns, one.indexes["term"]))
    return pd.concat(parts)


def _comparison(results: Results) -> pd.DataFrame | None:
    table = _along(results.comparison, "model", _titles("comparison"))
    if table is not None:
        table.loc["ignoring the features"] = with_ends(
            results.scores, "baseline_risk", SCORES["risk"].title
        )
    return table


def _loss(results: Results) -> pd.DataFrame:
    actions = pd.Index(results.costs.actions, name="action")
    labels = pd.Index(results.cases.labels, name="label")
    table = pd.DataFrame(results.costs.expected.mean(axis=0).T, labels, actions)
    shown = locate(results.shown(results.scores)["action"].values, actions, "The loss", "action")
    return _in_order(results, table).iloc[:, shown]


def _metrics(results: Results) -> pd.DataFrame:
    names = [name for name in shown_in("metrics") if name in results.scores]
    rows = [with_ends(results.scores, name, "estimate") for name in names]
    return pd.DataFrame(rows, pd.Index([SCORES[name].title for name in names], name="metric"))


def _class_rates(results: Results) -> pd.DataFrame | None:
    if "f1" in results.scores and len(results.cases.labels) == 2:
        return None
    return _along(
        results.shown(results.scores),
        "label",
        {f"class_{name}": SCORES[name].title for name in CLASS_RATES},
    )


def _areas(results: Results) -> pd.DataFrame | None:
    rows: dict[Any, dict[str, Any]] = {}
    for kind, curves in results.curves.items():
        for label, curve in curves.items():
            rows.setdefault(label, {}).update(with_ends(curve, "auc", AUC_KINDS[kind]))
    return pd.DataFrame(rows.values(), pd.Index(rows, name="positive label")) if rows else None


def _calibration(results: Results) -> pd.DataFrame | None:
    scores = results.shown(results.scores)[
        [f"{name}{end}" for name in _titles("calibration") for end in ("", "_ci")]
    ]
    if results.place is not None:
        labels, several = results.cases.labels, len(results.positives) > 1
        name = [side_name(labels, results.place)] if several else labels[results.positives]
        scores = scores.expand_dims(label=name)
    return _along(scores, "label", _titles("calibration"))


def _net_benefit(results: Results) -> pd.DataFrame | None:
    parts = []
    for label, curve in results.benefits.items():
        own = curve.isel(model=0).sel(threshold=_THRESHOLDS, method="nearest")
        columns = {"threshold": own["threshold"].values} | with_ends(own, "net_benefit", OWN_NAME)
        columns |= with_ends(own, "act_for_all", "act for all")
        parts.append(pd.DataFrame(columns, pd.Index([label] * len(_THRESHOLDS), name="label")))
    return pd.concat(parts) if parts else None


def _subgroups(results: Results) -> pd.DataFrame | None:
    table = _along(results.all_subgroups, "subgroup", _titles("subgroups", differences=True))
    if table is not None and results.all_subgroups is not None:
        table.insert(0, "rows", results.all_subgroups["n_rows"].values)
    return table


def _heterogeneity(results: Results) -> pd.DataFrame | None:
    if (pooled := results.heterogeneity) is None:
        return None
    rows = {
        title: with_ends(pooled, name, "in a typical subgroup")
        | with_ends(pooled, f"{name}_new", "in a new subgroup")
        | {
            "standard deviation": pooled[f"{name}_sd"].item(),
            "left out": listed([named(one) for one in _left_out(pooled, name)] or ["none"]),
        }
        for name, title in _titles("subgroups").items()
        if name in pooled and pooled[name].notnull()
    }
    return pd.DataFrame(rows.values(), pd.Index(rows, name="score")) if rows else None


def _left_out(pooled: xr.Dataset, name: str) -> Array:
    return pooled["subgroup"].values[pooled[f"{name}_each"].isnull().values]
