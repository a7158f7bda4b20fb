"""Open a saved model of any kind."""

from os import PathLike
from typing import Any

from pymc_decide._estimators.base import from_record
from pymc_decide._estimators.storage.container import read_file


def load(path: str | PathLike[str]) -> Any:
    """Open a model that its ``save`` wrote, in this release or any before. No code in it is run."""
    return from_record(read_file(path))
