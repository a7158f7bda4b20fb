"""What a model writes into its file: named values and arrays.

Each family spells its names out, so that renaming a field cannot change the format.
"""

from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from pymc_decide._data.names import in_declared_order
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._statistics.normal_scores import NormalScores
from pymc_decide._types import Array

Layout = tuple[Any, tuple[str, ...]]  #: a class, and those of its fields that are arrays
PREVALENCE: Layout = Prevalence, ("mean", "counts", "samples")
TRANSFORM: Layout = NormalScores, ("knots", "scores")


@dataclass(frozen=True)
class Record:
    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    def put(self, name: str, part: Any, layout: Layout) -> None:
        for attribute in () if part is None else layout[1]:
            if (array := getattr(part, attribute)) is not None:
                self.arrays[f"{name}.{attribute}"] = array

    def get(self, name: str, layout: Layout) -> Any:
        """What `put` was given, which may be None."""
        kind, attributes = layout
        found = {attribute: self.arrays.get(f"{name}.{attribute}") for attribute in attributes}
        return None if found[attributes[0]] is None else kind(**found)

    def put_list(self, name: str, arrays: tuple[Array, ...]) -> None:
        self.arrays.update({f"{name}.{i}": array for i, array in enumerate(arrays)})

    def get_list(self, name: str) -> tuple[Array, ...]:
        found = self.part(name).arrays
        return tuple(found[str(i)] for i in range(len(found)))

    def put_schema(self, schema: Schema) -> None:
        self.values.update(columns=schema.names, named=schema.named, levels=schema.levels)
        if schema.declared is not None:  # a type may declare levels, such as names, of no row
            self.values["declared_levels"] = tuple(
                ()
                if levels is None or not declared
                else tuple(levels[in_declared_order(levels, declared)])
                for levels, declared in zip(schema.levels, schema.declared, strict=True)
            )
        self.arrays["used"] = schema.used
        if schema.nonnegative is not None:
            self.arrays["nonnegative"] = schema.nonnegative
        if schema.bounds is not None:
            self.arrays["bounds"] = schema.bounds

    def get_schema(self) -> Schema:
        values, arrays = self.values, self.arrays
        return Schema(
            names=values["columns"],
            named=values["named"],
            used=arrays["used"],
            levels=values["levels"],
            nonnegative=arrays.get("nonnegative"),
            bounds=arrays.get("bounds"),
            declared=values.get("declared_levels"),
        )

    def put_statistics(self, stats: xr.Dataset | None) -> None:
        """A sampler's, along chain and draw."""
        self.arrays.update({f"sample_stats.{k}": one.values for k, one in (stats or {}).items()})

    def get_statistics(self) -> xr.Dataset | None:
        found = self.part("sample_stats").arrays
        return xr.Dataset({k: (("chain", "draw"), a) for k, a in found.items()}) if found else None

    def include(self, prefix: str, other: "Record") -> None:
        self.values.update({f"{prefix}.{name}": one for name, one in other.values.items()})
        self.arrays.update({f"{prefix}.{name}": one for name, one in other.arrays.items()})

    def part(self, prefix: str) -> "Record":
        def below(entries: dict[str, Any]) -> dict[str, Any]:
            start = f"{prefix}."
            return {k.removeprefix(start): v for k, v in entries.items() if k.startswith(start)}

        return Record(below(self.values), below(self.arrays))
