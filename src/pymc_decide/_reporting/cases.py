"""A report's lists of single cases, and how their decisions hang on the costs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._decision.costs import Costs
from pymc_decide._evaluation.means import incurred_cost
from pymc_decide._families.gaussian.blocks import gaussian_block
from pymc_decide._families.pool import leading_product
from pymc_decide._reporting.results import Results
from pymc_decide._types import BoolArray, IntArray

_CASES_LISTED = 10
_MOST_COSTS = 12
_UNUSUAL = 0.05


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
    posterior = None if results.posterior is None else leading_product(results.posterior)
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
    if (pair := results.comparison) is None:
        return None
    rows, gap = np.flatnonzero(pair["disagree"].values), np.diff(pair["cost"].values, axis=0)[0]
    rows = rows[np.argsort(-abs(gap[rows]), kind="stable")]
    actions, costs = pair["decision"].values[:, rows], pair["cost"].values[:, rows]
    titles = ("plug-in action", "Bayes action", "plug-in cost", "Bayes cost")
    return _cases(results, rows, dict(zip(titles, [*actions, *costs], strict=True)))


def cost_sensitivity(results: Results) -> pd.DataFrame | None:
    if not results.by_least_risk:
        return None
    sample, rows = results.sample, []
    costs, probability = results.costs.at(sample.rows), results.scoring.only.probability(sample)
    chosen = costs.choose_each(probability)
    for title, cells in _groups_of_costs(costs, results.cases.labels.tolist()):
        for factor in (0.5, 2.0):
            other = replace(costs, expected=costs.expected * np.where(cells, factor, 1))
            anew = other.choose_each(probability)
            kept, new = (sample.mean(incurred_cost(other, a, sample.codes)) for a in (chosen, anew))
            rows.append(
                (title, factor, round((anew != chosen).mean(axis=0) @ sample.counts), kept, new)
            )
    titles = ["cost of", "times", "actions that change", "cost, actions kept", "cost, decided anew"]
    return pd.DataFrame(rows, columns=titles).set_index("cost of") if rows else None


def _cases(results: Results, rows: IntArray, columns: dict[str, Any]) -> pd.DataFrame:
    first = {"true label": results.cases.labels[results.scoring.codes[rows]]}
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
