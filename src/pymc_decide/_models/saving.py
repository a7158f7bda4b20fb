"""One netCDF file of named arrays and a JSON header, with a version and a checksum.

Each family spells its names out, so that renaming a field cannot change the format.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import in_declared_order, plain
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._models.normal_scores import FEWEST_ROWS, NormalScores
from pymc_decide._types import Array
from pymc_decide.priors import LKJ, Conjugate, Reference

Layout = tuple[Any, tuple[str, ...]]  #: a class, and those of its fields that are arrays
PREVALENCE: Layout = Prevalence, ("mean", "counts", "samples")
TRANSFORM: Layout = NormalScores, ("knots", "scores")
FORMAT = "pymc-decide"
FORMAT_VERSION = 4
#: The registry: each class that a file may name. The names are part of the format.
_KINDS: dict[str, Any] = {"Conjugate": Conjugate, "Reference": Reference, "LKJ": LKJ}
Kind = TypeVar("Kind", bound=type)


def saved_as(name: str) -> Callable[[Kind], Kind]:
    """Enter a model or a prior in the registry."""

    def register(kind: Kind) -> Kind:
        _KINDS[name] = kind
        return kind

    return register


def saved_name(kind: type) -> str:
    """Its own, or that of the nearest class from which it derives."""
    names = {known: name for name, known in _KINDS.items()}
    if not (found := [names[base] for base in kind.__mro__ if base in names]):
        raise TypeError(f"A {kind.__name__} cannot be saved, since it has no saved form.")
    return found[0]


def kind_saved_as(name: str) -> Any:
    if name not in _KINDS:
        raise ValueError(f"This file holds a {name!r}, which this pymc-decide does not know.")
    return _KINDS[name]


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


def encode(value: Any) -> Any:
    value = plain(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    tag, *parts = _take_apart(value)
    return {tag: [encode(part) for part in parts]}


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    if tag in _BUILDERS:
        return _BUILDERS[tag](*map(decode, parts))
    kind = kind_saved_as(tag)
    return getattr(kind, "of", kind)(**decode(parts[0]))


def _take_apart(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Conjugate | Reference | LKJ):
        return saved_name(type(value)), vars(value)
    match value:
        case Mapping():
            return "dict", list(value), list(value.values())
        case list() | range() | pd.Index():
            return "list", *value
        case set() | frozenset():
            return "set", *value
        case tuple():
            return "tuple", *value
        case np.ndarray():
            return "array", value.dtype.str, value.shape, *value.flat
        case pd.Series():
            return "series", value.to_numpy(), list(value.index)
        case pd.DataFrame():
            return "frame", value.to_numpy(), list(value.index), list(value.columns)
        case xr.DataArray():
            return (
                "labelled",
                value.values,
                {d: list(i) for d, i in value.indexes.items()},
                value.dims,
            )
    if hasattr(value, "owner"):
        from pymc_decide._models.saved_distributions import describe

        return "distribution", *describe(value)
    raise TypeError(
        f"{value!r} cannot be saved: settings, priors and column names must be made of text, "
        "numbers, arrays and tables."
    )


def _array(dtype: str, shape: tuple[int, ...], *items: Any) -> Any:
    return np.fromiter(items, dtype=object, count=len(items)).astype(dtype).reshape(shape)


def _distribution(*parts: Any) -> Any:

    from pymc_decide._models.saved_distributions import rebuild

    return rebuild(*parts)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "list": lambda *items: list(items),
    "set": lambda *items: set(items),
    "tuple": lambda *items: items,
    "array": _array,
    "series": pd.Series,
    "frame": pd.DataFrame,
    "labelled": xr.DataArray,
    "distribution": _distribution,
}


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


def digest_of(hashes: Array) -> str:
    """All that a file holds of the rows' hashes."""
    return hashlib.sha256(np.ascontiguousarray(hashes, "<u8").data).hexdigest()


#: By the version that each one leaves behind. Each changes its record in place.
MIGRATIONS: dict[int, Callable[[Record], None]] = {1: _from_1, 2: _from_2, 3: _from_3}


def write_file(path: str | PathLike[str], record: Record) -> None:
    header, arrays = {name: encode(value) for name, value in record.values.items()}, record.arrays
    target, text = Path(path).expanduser().resolve(), json.dumps(header)
    variables = {name: (_dimensions(array), array) for name, array in arrays.items()}
    attrs = {"format": FORMAT, "format_version": FORMAT_VERSION, "header": text}
    dataset = xr.Dataset(variables, attrs=attrs | {"sha256": _checksum(text, arrays)})
    with replacing(target) as draft:
        dataset.to_netcdf(draft, engine="h5netcdf")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which takes the target's place only if all went well."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {target}: the folder does not exist.")
    # Not in a temporary folder: on Windows the file would keep that folder's private permissions.
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.touch(target.stat().st_mode | 0o600 if target.exists() else 0o666)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_file(path: str | PathLike[str]) -> Record:
    """The record, in today's format."""
    with Path(path).expanduser().open("rb") as source:
        try:
            dataset = xr.load_dataset(source, engine="h5netcdf")
        except Exception as error:  # HDF5 reports damage as errors of many types
            raise ValueError(f"{path} is damaged, or is no saved model: {error}") from error
    attrs = dataset.attrs
    if str(attrs.get("format")) != FORMAT:
        raise ValueError(f"{path} is a netCDF file, but not a model that pymc-decide saved.")
    if str(version := attrs.get("format_version")) not in map(str, (*MIGRATIONS, FORMAT_VERSION)):
        raise ValueError(
            f"{path} has the format version {version}, and this pymc-decide reads up to "
            f"{FORMAT_VERSION}. If a newer release wrote it, upgrade."
        )
    arrays = {str(name): variable.values for name, variable in dataset.variables.items()}
    if attrs.get("sha256") != _checksum(str(attrs.get("header")), arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    values = {name: decode(value) for name, value in json.loads(attrs["header"]).items()}
    record = Record(values, arrays)
    for earlier in range(int(attrs["format_version"]), FORMAT_VERSION):
        MIGRATIONS[earlier](record)
    return record


def _dimensions(array: Array) -> list[str]:
    """Arrays share those of equal place and size, since each one is slow to write and to read."""
    return [f"axis_{i}_of_{size}" for i, size in enumerate(array.shape)]


def _checksum(header: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(header.encode(errors="replace"))
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}".encode())
        digest.update(np.ascontiguousarray(arrays[name], dtype="<f8").data)
    return digest.hexdigest()
