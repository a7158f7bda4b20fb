"""Every difference between PyMC 5 with ArviZ 0 and PyMC 6 with ArviZ 1, and every private name."""

import warnings
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._types import FloatArray


@cache
def arviz() -> Any:
    """The module, without the notice of a coming version that its first line gives on import."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        return import_module("arviz")


def _has_data_trees() -> bool:
    return not arviz().__version__.startswith("0.")


@cache
def let_summaries_take_labels() -> None:
    """ArviZ 1's ``summary`` raises on a dimension called "label", a name that it uses itself.

    This wraps the one step that fails. Data without such a dimension pass through untouched.
    """
    if not _has_data_trees():
        return
    module = vars(import_module("arviz_stats.summary"))
    if (tabulate := module.get("dataset_to_dataframe")) is not None:

        def renamed(dataset: xr.Dataset, *args: Any, **kwargs: Any) -> Any:
            names = {"label": "label_"} if "label" in dataset.dims else {}
            return tabulate(dataset.rename(names), *args, **kwargs)

        module["dataset_to_dataframe"] = renamed


def inference_data(groups: dict[str, xr.Dataset]) -> Any:
    """What this version's ``pm.sample`` returns."""
    let_summaries_take_labels()
    return xr.DataTree.from_dict(groups) if _has_data_trees() else arviz().InferenceData(**groups)


def group_of(idata: Any, name: str) -> Any:
    """A group as a Dataset. What has no such group comes back as it is."""
    group = getattr(idata, name, idata)
    return group.to_dataset() if isinstance(group, xr.DataTree) else group


def pareto_smooth(log_likelihood: FloatArray) -> tuple[FloatArray, FloatArray]:
    """(obs, draw) -> the log weights that leave each row out, and their Pareto k (obs,)."""
    with np.errstate(all="ignore"):
        if not _has_data_trees():
            return arviz().psislw(-log_likelihood)
        from arviz_stats.base import array_stats

        return array_stats.psislw(log_likelihood.copy(), axis=-1)


def default_transform(variable: Any) -> Any:
    """What PyMC would map this variable's support by; None if that is the whole line."""
    from pymc.distributions.transforms import _default_transform

    return _default_transform(variable.owner.op, variable)
