"""The record that a model hands to its file: named values and arrays, and ways to fill it.

Each family spells its names out, so that renaming a field cannot change the format. A dot in a name
nests one record in another, as a stack's holds those of its members.
"""

from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from pymc_decide._data.names import in_declared_order
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._statistics.normal_scores import NormalScores
from pymc_decide._types import Array

#: A class, and those of its fields that are arrays. The first of them is never None.
Layout = tuple[Any, tuple[str, ...]]
PREVALENCE: Layout = (Prevalence, ("mean", "counts", "samples"))
TRANSFORM: Layout = (NormalScores, ("knots", "scores"))


@dataclass(frozen=True)
class Record:
    """All that is saved of a model. Each ``put`` has a ``get`` that gives back what it took."""

    values: dict[str, Any] = field(default_factory=dict)  #: for the file's JSON header
    arrays: dict[str, Array] = field(default_factory=dict)  #: for the file's variables

    def put(self, name: str, part: Any, layout: Layout) -> None:
        """Store the arrays of an object, which may be None, as ``name.field``."""
        if part is None:
            return
        _, attributes = layout
        for attribute in attributes:
            array = getattr(part, attribute)
            if array is not None:
                self.arrays[f"{name}.{attribute}"] = array

    def get(self, name: str, layout: Layout) -> Any:
        """Build the object that `put` was given, which may be None."""
        kind, attributes = layout
        arrays = {attribute: self.arrays.get(f"{name}.{attribute}") for attribute in attributes}
        if arrays[attributes[0]] is None:
            return None
        return kind(**arrays)

    def put_list(self, name: str, arrays: tuple[Array, ...]) -> None:
        """Store arrays of any shapes as ``name.0``, ``name.1`` and so on."""
        for place, array in enumerate(arrays):
            self.arrays[f"{name}.{place}"] = array

    def get_list(self, name: str) -> tuple[Array, ...]:
        arrays = self.part(name).arrays
        return tuple(arrays[str(place)] for place in range(len(arrays)))

    def put_schema(self, schema: Schema) -> None:
        """Store the columns' names, levels and bounds, and which of them are used."""
        self.values.update(columns=schema.names, named=schema.named, levels=schema.levels)
        if schema.declared is not None:
            self.values["declared_levels"] = tuple(
                _seen_in_declared_order(levels, declared)
                for levels, declared in zip(schema.levels, schema.declared, strict=True)
            )
        self.arrays["used"] = schema.used
        if schema.nonnegative is not None:
            self.arrays["nonnegative"] = schema.nonnegative
        if schema.bounds is not None:
            self.arrays["bounds"] = schema.bounds

    def get_schema(self) -> Schema:
        return Schema(
            names=self.values["columns"],
            named=self.values["named"],
            used=self.arrays["used"],
            levels=self.values["levels"],
            nonnegative=self.arrays.get("nonnegative"),
            bounds=self.arrays.get("bounds"),
            declared=self.values.get("declared_levels"),
        )

    def put_statistics(self, stats: xr.Dataset | None) -> None:
        """Store a sampler's statistics, each (chain, draw), if it has any."""
        if stats is None:
            return
        for name, statistic in stats.items():
            self.arrays[f"sample_stats.{name}"] = statistic.values

    def get_statistics(self) -> xr.Dataset | None:
        arrays = self.part("sample_stats").arrays
        if not arrays:
            return None
        return xr.Dataset({name: (("chain", "draw"), array) for name, array in arrays.items()})

    def include(self, prefix: str, other: "Record") -> None:
        """Nest another record in this one, with ``prefix.`` before each of its names."""
        self.values.update({f"{prefix}.{name}": value for name, value in other.values.items()})
        self.arrays.update({f"{prefix}.{name}": array for name, array in other.arrays.items()})

    def part(self, prefix: str) -> "Record":
        """Give the record that is nested under this prefix, which may be empty."""
        return Record(_nested_under(prefix, self.values), _nested_under(prefix, self.arrays))


def _nested_under(prefix: str, entries: dict[str, Any]) -> dict[str, Any]:
    start = f"{prefix}."
    return {
        name.removeprefix(start): entry for name, entry in entries.items() if name.startswith(start)
    }


def _seen_in_declared_order(levels: Array | None, declared: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give a column's levels in the order that its type declares, or () if it declares none.

    A type may declare levels, such as names, that no row has. Those are not saved.
    """
    if levels is None or not declared:
        return ()
    return tuple(levels[in_declared_order(levels, declared)])
