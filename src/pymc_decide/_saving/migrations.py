"""Bring the record of a file of an earlier format up to date, one version at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_decide._checks.recognition import digest_of
from pymc_decide._saving.record import Record
from pymc_decide._statistics.normal_scores import FEWEST_ROWS


def _from_1(record: Record) -> None:
    """Upgrade format 1: one discriminant on numeric columns, whose prior had one member."""
    values = record.values
    arrays = record.arrays
    values["model"] = "BayesianDiscriminant"
    values["levels"] = (None,) * len(values["columns"])
    for name in ("params", "fitted_with"):
        values[name] |= {"categorical": None, "gaussianize": False}
    if values["diagnostics"]:
        values["diagnostics"].append("NUTS")
    declared = values.pop("declared")
    if "batches.count" in arrays:
        values["batches"] = {"declared": declared}

    record.include("prior_average", record.part("prior"))
    for name in ("prior", "posterior"):
        member = record.part(name).arrays
        if member:  # it becomes a mixture of one
            arrays.update({f"{name}.{field}": array[None] for field, array in member.items()})
            arrays[f"{name}.weights"] = np.ones(1)
            arrays[f"{name}.tied"] = np.array([len(member["nu"]) == 1])


def _from_2(record: Record) -> None:
    """Upgrade format 2, which held hashes of up to 128 rows, for a stack and for each member."""
    names = [name for name in record.values if name.endswith("fingerprints")]
    for name in names:
        _, hashes = record.values.pop(name)
        prefix = name.removesuffix("fingerprints")
        record.values[f"{prefix}digest"] = digest_of(hashes)


def _from_3(record: Record) -> None:
    """Upgrade format 3, which knew of no lone rows, and of a declared order only its first level.

    Its study design also had one more field, which is dropped.
    """
    values = record.values
    arrays = record.arrays
    for prefix in _prefixes(arrays, "features.count"):
        arrays[f"{prefix}support"] = np.minimum(arrays[f"{prefix}features.count"], FEWEST_ROWS)
        values[f"{prefix}has_lone_row"] = False
        values[f"{prefix}n_cells_apart"] = 0

    for prefix in _prefixes(values, "design"):
        n_rows, weighted, n_groups, _, n_censored = values[f"{prefix}design"]
        values[f"{prefix}design"] = (n_rows, weighted, n_groups, n_censored)

    for prefix in _prefixes(arrays, "first_levels"):
        first_levels = iter(arrays.pop(f"{prefix}first_levels"))  # of the used categorical columns
        declared: list[tuple[Any, ...]] = []
        for levels, is_used in zip(values[f"{prefix}levels"], arrays[f"{prefix}used"], strict=True):
            if is_used and levels is not None:
                declared.append((levels[next(first_levels)],))
            else:
                declared.append(())
        values[f"{prefix}declared_levels"] = tuple(declared)


def _prefixes(entries: dict[str, Any], name: str) -> list[str]:
    """Find each model that has this entry, be it the file's own or one within it."""
    return [key.removesuffix(name) for key in entries if f".{key}".endswith(f".{name}")]


#: By the version that each one leaves behind. Each changes its record in place.
MIGRATIONS: dict[int, Callable[[Record], None]] = {1: _from_1, 2: _from_2, 3: _from_3}
