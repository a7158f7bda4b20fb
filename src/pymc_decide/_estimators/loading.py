"""Open a saved model of any kind."""

from os import PathLike
from typing import Any

from pymc_decide._estimators.discriminant import BayesianDiscriminant
from pymc_decide._estimators.storage.container import read_file

_KINDS = {kind._SAVED_AS: kind for kind in (BayesianDiscriminant,)}


def load(path: str | PathLike[str]) -> Any:
    """Open a model that its ``save`` wrote, in this release or any before. No code in it is run."""
    record = read_file(path)
    return _KINDS[record.values["model"]]._from_record(record)
