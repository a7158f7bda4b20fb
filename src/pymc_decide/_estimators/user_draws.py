"""The draws of a graph that the user sampled, read back into a posterior."""

from collections import defaultdict
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import finite_array
from pymc_decide._data.labels import sort_labels
from pymc_decide._data.maps import Maps
from pymc_decide._data.names import locate, name_array, quote
from pymc_decide._data.parameters import require_covariances
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._data.tables import draw_dimensions
from pymc_decide._families.categorical.blocks import LevelDraws
from pymc_decide._families.categorical.names import read_levels_named
from pymc_decide._families.gaussian.blocks import GAUSSIANIZED, GaussianDraws, parameter_dims
from pymc_decide._families.missingness.selection import NEEDS_A_COLUMN
from pymc_decide._families.product import Product
from pymc_decide._families.protocols import Block
from pymc_decide._sampling.compat import group_of
from pymc_decide._types import FloatArray, IntArray


def read_posterior(idata: Any) -> Product:
    group = group_of(idata, "posterior")
    if not isinstance(group, xr.Dataset):
        raise TypeError(f"idata must have a posterior group, and {type(idata).__name__} has none.")
    if "missing_feature" in group.dims:
        raise ValueError(NEEDS_A_COLUMN.format(quote(group["missing_feature"].values)))
    numeric = "level_prob" not in group or "mu" in group
    needed = ["mu", "cov", "class_prob"] if numeric else ["class_prob"]
    locate(needed, group.data_vars, "The posterior", "variable", extra=True)
    shares = _stacked(group, "class_prob", ("label",))
    labels, order = sort_labels(group["label"].values, "The posterior")
    group = group.isel(label=order)
    _require_probabilities(shares, "class_prob")
    columns: dict[Any, Any] = dict.fromkeys(group["feature"].values.tolist() if numeric else [])
    places: dict[Any, list[int]] = {}
    for place, text in enumerate(group["level"].values.tolist() if "level_prob" in group else []):
        name, level = read_levels_named(text)[0]
        columns.setdefault(name, []).append(level)
        places.setdefault(name, []).append(place)
    names = sorted(columns) if set(columns) == set(range(len(columns))) else list(columns)
    levels = tuple(columns[name] and name_array(columns[name]) for name in names)
    schema = Schema.of(name_array(names), levels)
    blocks: list[Block] = []
    if numeric:
        at = locate(group["feature"].values, names, "The posterior", "feature", extra=True)
        blocks.append(_gaussians(group.isel(feature=np.argsort(at)), np.sort(at), idata))
    if places:
        blocks.append(_levels(group, schema, [places[name] for name in names if name in places]))
    return Product(labels, schema, tuple(blocks), Prevalence.from_samples(shares[:, order]))


def _levels(group: xr.Dataset, schema: Schema, places: list[list[int]]) -> LevelDraws:
    values = _stacked(group, "level_prob", ("label", "level"))
    parts, parents = [values[..., own] for own in places], {}
    if "linked_prob" in group:
        names, linked = schema.features[~schema.numeric].tolist(), defaultdict(list)
        for place, text in enumerate(group["link"].values.tolist()):
            parent, child = (names.index(name) for name, _ in read_levels_named(text))
            parents[child] = parent
            linked[child].append(place)
        values = _stacked(group, "linked_prob", ("label", "link"))
        for child, own in linked.items():
            parts[child] = values[..., own].reshape(*values.shape[:2], -1, len(places[child]))
    for part in parts:
        _require_probabilities(part, "each column of level_prob")
    return LevelDraws(np.flatnonzero(~schema.numeric), tuple(parts), parents)


def _gaussians(group: xr.Dataset, columns: IntArray, idata: Any) -> GaussianDraws:
    dims, maps = parameter_dims(pooled="label" not in group["cov"].dims), None
    mean, cov = (_stacked(group, name, dims[name]) for name in ("mu", "cov"))
    names = name_array(group["feature"].values)
    across = locate(names, group["feature_bis"].values, "feature_bis", "feature")
    cov = cov[..., across].reshape(len(mean), -1, len(names), len(names))
    require_covariances(cov, "A draw of cov")
    dof = _stacked(group, "degrees_of_freedom", ()) if "degrees_of_freedom" in group else None
    if dof is not None and (dof <= 0).any():
        raise ValueError("Each draw of degrees_of_freedom must be above 0.")
    if "gaussianized" in group or group["mu"].attrs == GAUSSIANIZED:
        constants = group_of(idata, "constant_data")
        if "map_knots" not in getattr(constants, "data_vars", ()):
            raise ValueError(
                "These draws are on the gaussianized scale, whose maps are in the group "
                "constant_data. Pass the whole of idata."
            )
        own = constants.sel(feature=names)
        maps = Maps(own["map_knots"].values, own["map_scores"].values)
    return GaussianDraws.of(columns, mean, cov, dof, maps)


def _stacked(group: xr.Dataset, name: str, dims: tuple[str, ...]) -> FloatArray:
    """(draw, ...), whatever the order of the dimensions, and also for a fixed parameter."""
    sample = draw_dimensions(group)
    if set(group[name].dims) - set(sample) != set(dims):
        raise ValueError(
            f"{name} must have the dimensions {dims} beside chain and draw, but it has "
            f"{group[name].dims}."
        )
    sizes = {dim: group.sizes[dim] for dim in (*sample, *dims)}
    values = finite_array(group[name].variable.set_dims(sizes).values, name)
    return values.reshape(-1, *values.shape[len(sample) :])


def _require_probabilities(values: FloatArray, name: str) -> None:
    if (values < 0).any() or (abs(values.sum(axis=-1) - 1) > 1e-5).any():
        raise ValueError(f"Each draw of {name} must be probabilities that sum to 1.")
