"""One netCDF file of named arrays and a JSON header, with a version and a checksum.

Each family spells its names out, so that renaming a field cannot change the format.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from pymc_decide._saving.encoding import (
    decode,
    encode,
)
from pymc_decide._saving.migrations import MIGRATIONS
from pymc_decide._saving.record import Record
from pymc_decide._types import Array

FORMAT = "pymc-decide"
FORMAT_VERSION = 4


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
