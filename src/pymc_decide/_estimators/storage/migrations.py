"""From the record of each earlier format to that of the next."""

import hashlib
from collections.abc import Callable

import numpy as np

from pymc_decide._families.record import Record
from pymc_decide._types import Array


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


def digest_of(hashes: Array) -> str:
    """All that a file holds of the rows' hashes."""
    return hashlib.sha256(np.ascontiguousarray(hashes, "<u8").data).hexdigest()


#: By the version that each one leaves behind. Each changes its record in place.
MIGRATIONS: dict[int, Callable[[Record], None]] = {1: _from_1, 2: _from_2}
