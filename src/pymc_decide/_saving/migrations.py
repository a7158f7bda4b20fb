"""Bring the record of a file of an earlier format up to date."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_decide._checks.recognition import digest_of
from pymc_decide._saving.record import Record
from pymc_decide._statistics.normal_scores import FEWEST_ROWS


def _from_1(record: Record) -> None:
    """Format 1 held one discriminant on numeric columns, whose prior had one member."""
    values, arrays = record.values, record.arrays
    values.update(model="BayesianDiscriminant", levels=(None,) * len(values["columns"]))
    for name in ("params", "fitted_with"):
        values[name] |= {"categorical": None, "gaussianize": False}
    if values["diagnostics"]:
        values["diagnostics"].append("NUTS")
    declared = values.pop("declared")
    if "batches.count" in arrays:
        values["batches"] = {"declared": declared}
    record.include("prior_average", record.part("prior"))
    for name in ("prior", "posterior"):
        if member := record.part(name).arrays:
            arrays.update({f"{name}.{field}": array[None] for field, array in member.items()})
            arrays[f"{name}.weights"] = np.ones(1)
            arrays[f"{name}.tied"] = np.array([len(member["nu"]) == 1])


def _from_2(record: Record) -> None:
    """Format 2 held hashes of up to 128 rows, for a stack and for each member."""
    for name in [name for name in record.values if name.endswith("fingerprints")]:
        _, hashes = record.values.pop(name)
        record.values[name.removesuffix("fingerprints") + "digest"] = digest_of(hashes)


def _from_3(record: Record) -> None:
    """Format 3 knew of no lone rows, and of a column's declared order only its first level."""
    values, arrays = record.values, record.arrays
    for prefix in _prefixes(arrays, "features.count"):
        arrays[f"{prefix}support"] = np.minimum(arrays[f"{prefix}features.count"], FEWEST_ROWS)
        values[f"{prefix}has_lone_row"] = False
        values[f"{prefix}n_cells_apart"] = 0
    for prefix in _prefixes(values, "design"):
        n_rows, weighted, n_groups, _, n_censored = values[f"{prefix}design"]
        values[f"{prefix}design"] = n_rows, weighted, n_groups, n_censored
    for prefix in _prefixes(arrays, "first_levels"):
        firsts = iter(arrays.pop(f"{prefix}first_levels"))
        values[f"{prefix}declared_levels"] = tuple(
            (levels[next(firsts)],) if is_used and levels is not None else ()
            for levels, is_used in zip(
                values[f"{prefix}levels"], arrays[f"{prefix}used"], strict=True
            )
        )


def _prefixes(entries: dict[str, Any], name: str) -> list[str]:
    """Find each model that has this entry, be it the file's own or one within it."""
    return [key.removesuffix(name) for key in entries if f".{key}".endswith(f".{name}")]


#: By the version that each one leaves behind. Each changes its record in place.
MIGRATIONS: dict[int, Callable[[Record], None]] = {1: _from_1, 2: _from_2, 3: _from_3}
