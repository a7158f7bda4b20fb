"""Draws as ArviZ takes them, and all else in which the two lines of PyMC differ."""

import warnings
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._fitting.run import (
    Run,
)
from pymc_decide._types import FloatArray

CLASS = "class"  #: the labels' dimension in draws and graphs: ArviZ 1 cannot summarise "label"
_CERTAIN = 1e-10


@cache
def arviz() -> Any:
    """The module, without the notice of a coming version that its first line gives on import."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        return import_module("arviz")


def _has_data_trees() -> bool:
    return not arviz().__version__.startswith("0.")


def inference_data(groups: dict[str, xr.Dataset]) -> Any:
    """What this version's ``pm.sample`` returns."""
    groups = {
        name: group.rename(label=CLASS) if "label" in group.dims else group
        for name, group in groups.items()
    }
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


def with_statistics(posterior: xr.Dataset, stats: xr.Dataset | None) -> dict[str, xr.Dataset]:
    """The groups for `inference_data`."""
    if stats is None:
        return {"posterior": posterior}
    coords = {dim: posterior[dim].values for dim in ("chain", "draw")}
    return {"posterior": posterior, "sample_stats": stats.copy(deep=True).assign_coords(coords)}


def by_chain(samples: xr.Dataset, chains: int) -> xr.Dataset:
    """Cut the leading dimension ``sample`` into ``chain`` and ``draw``."""
    draws = samples.sizes["sample"] // chains
    variables = {
        name: (
            ("chain", "draw", *one.dims[1:]),
            one.values.reshape(chains, draws, *one.shape[1:]),
            one.attrs,
        )
        for name, one in samples.items()
    }
    coords = {"chain": np.arange(chains), "draw": np.arange(draws), **samples.coords}
    return xr.Dataset(variables, coords, samples.attrs)


def likelihood_dataset(values: FloatArray, run: Run, index: Any) -> xr.Dataset:
    """From (obs, draw). ArviZ 1 refuses a row that is equally certain in all draws, so values
    that round to 0 are parted by less than any result could show."""
    parted = _CERTAIN * np.linspace(1, 2, run.size)
    values = np.where(abs(values) < _CERTAIN, -parted, values)
    by_chain = values.T.reshape(run.chains, run.draws, len(values))
    coords = {"chain": np.arange(run.chains), "draw": np.arange(run.draws)}
    coords["obs"] = np.arange(len(values)) if index is None else index
    return xr.Dataset({"y": (("chain", "draw", "obs"), by_chain)}, coords)
