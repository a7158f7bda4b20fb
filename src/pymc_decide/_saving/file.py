"""Write a record to one netCDF file, atomically, and read it back.

The record's arrays are the file's variables. Its other values are a JSON header among the
attributes, beside the format's name, its version and a checksum.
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

from pymc_decide._saving.encoding import decode, encode
from pymc_decide._saving.migrations import MIGRATIONS
from pymc_decide._saving.record import Record
from pymc_decide._types import Array

FORMAT = "pymc-decide"
FORMAT_VERSION = 4
_OWNER_READS_AND_WRITES = 0o600
_NEW_FILE_MODE = 0o666  #: as for any new file, before the user's umask


def write_file(path: str | PathLike[str], record: Record) -> None:
    """Write a record in the current format. A failure leaves any file at that path as it was."""
    values = {name: encode(value) for name, value in record.values.items()}
    target = Path(path).expanduser().resolve()
    header = json.dumps(values)
    variables = {name: (_dimensions(array), array) for name, array in record.arrays.items()}
    attrs = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "header": header,
        "sha256": _checksum(header, record.arrays),
    }
    dataset = xr.Dataset(variables, attrs=attrs)
    with replacing(target) as draft:
        dataset.to_netcdf(draft, engine="h5netcdf")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the target's place only if all went well."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {target}: the folder does not exist.")
    # Not in a temporary folder: on Windows the file would keep that folder's private permissions.
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        if target.exists():
            draft.touch(target.stat().st_mode | _OWNER_READS_AND_WRITES)
        else:
            draft.touch(_NEW_FILE_MODE)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_file(path: str | PathLike[str]) -> Record:
    """Read a file's record, check it, and bring it up to the current format."""
    with Path(path).expanduser().open("rb") as source:
        try:
            dataset = xr.load_dataset(source, engine="h5netcdf")
        except Exception as error:  # HDF5 reports damage as errors of many types
            raise ValueError(f"{path} is damaged, or is no saved model: {error}") from error

    attrs = dataset.attrs
    if str(attrs.get("format")) != FORMAT:
        raise ValueError(f"{path} is a netCDF file, but not a model that pymc-decide saved.")
    version = attrs.get("format_version")
    readable_versions = [str(number) for number in (*MIGRATIONS, FORMAT_VERSION)]
    if str(version) not in readable_versions:
        raise ValueError(
            f"{path} has the format version {version}, and this pymc-decide reads up to "
            f"{FORMAT_VERSION}. If a newer release wrote it, upgrade."
        )
    arrays = {str(name): variable.values for name, variable in dataset.variables.items()}
    if attrs.get("sha256") != _checksum(str(attrs.get("header")), arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")

    values = {name: decode(value) for name, value in json.loads(attrs["header"]).items()}
    record = Record(values, arrays)
    for earlier_version in range(int(attrs["format_version"]), FORMAT_VERSION):
        MIGRATIONS[earlier_version](record)
    return record


def _dimensions(array: Array) -> list[str]:
    """Name an array's dimensions by their place and size.

    Arrays then share them where they can, since each one is slow to write and to read.
    """
    return [f"axis_{axis}_of_{size}" for axis, size in enumerate(array.shape)]


def _checksum(header: str, arrays: dict[str, Array]) -> str:
    """Hash the header and each array's name, shape and values, whatever the array's type."""
    digest = hashlib.sha256(header.encode(errors="replace"))
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}".encode())
        digest.update(np.ascontiguousarray(arrays[name], dtype="<f8").data)
    return digest.hexdigest()
