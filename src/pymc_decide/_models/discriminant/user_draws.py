"""Read and check the draws of a graph from `build_model`, which the user has edited and sampled."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import sort_labels
from pymc_decide._data.names import locate, name_array, quote
from pymc_decide._data.options import finite_array
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._data.tables import draw_dimensions
from pymc_decide._fitting.inference_data import CLASS, group_of
from pymc_decide._fitting.level_names import read_levels_named
from pymc_decide._models.discriminant.level_draws import LevelDraws
from pymc_decide._models.discriminant.posterior import GaussianDraws, parameter_dims
from pymc_decide._models.discriminant.prior_values import require_covariances
from pymc_decide._models.discriminant.product import Block, Product
from pymc_decide._statistics.absences import NEEDS_A_COLUMN
from pymc_decide._statistics.normal_scores import GAUSSIANIZED, NormalScores
from pymc_decide._types import Array, FloatArray, IntArray

if TYPE_CHECKING:
    from arviz import InferenceData

_SUM_TOLERANCE = 1e-5  #: by which a draw of probabilities may miss a sum of 1


def read_posterior(idata: "xr.DataTree | InferenceData | xr.Dataset") -> Product:
    """Turn what ``pm.sample`` returned, or its posterior group, into a generative model."""
    group = group_of(idata, "posterior")
    if not isinstance(group, xr.Dataset):
        raise TypeError(f"idata must have a posterior group, and {type(idata).__name__} has none.")
    if "label" in group.dims:
        group = group.rename(label=CLASS)
    if "missing_feature" in group.dims:
        raise ValueError(NEEDS_A_COLUMN.format(quote(group["missing_feature"].values)))
    has_numbers = "level_prob" not in group or "mu" in group
    needed = ["mu", "cov", "class_prob"] if has_numbers else ["class_prob"]
    locate(needed, group.data_vars, "The posterior", "variable", extra=True)

    class_probabilities = _draws_of(group, "class_prob", (CLASS,))
    labels, label_order = sort_labels(group[CLASS].values, "The posterior")
    group = group.isel({CLASS: label_order})
    _require_probabilities(class_probabilities, "class_prob")

    names, schema, level_places = _read_columns(group, has_numbers)
    blocks: list[Block] = []
    if has_numbers:
        columns = locate(group["feature"].values, names, "The posterior", "feature", extra=True)
        in_column_order = group.isel(feature=np.argsort(columns))
        blocks.append(_read_gaussians(in_column_order, np.sort(columns), idata))
    if level_places:
        blocks.append(_read_level_draws(group, schema, level_places))
    return Product(
        labels=labels,
        schema=schema,
        blocks=tuple(blocks),
        prevalence=Prevalence.from_samples(class_probabilities[:, label_order]),
    )


def _read_columns(
    group: xr.Dataset, has_numbers: bool
) -> tuple[list[Any], Schema, list[list[int]]]:
    """Find the table's columns from the coordinates of the draws.

    Give their names, their schema, and for each categorical one the places of its levels along the
    dimension ``level``.
    """
    levels_by_column: dict[Any, Any] = {}  # None for a numeric column
    if has_numbers:
        levels_by_column = dict.fromkeys(group["feature"].values.tolist())
    places_by_column: dict[Any, list[int]] = {}
    if "level_prob" in group:
        for place, text in enumerate(group["level"].values.tolist()):
            name, level = read_levels_named(text)[0]
            levels_by_column.setdefault(name, []).append(level)
            places_by_column.setdefault(name, []).append(place)

    names = list(levels_by_column)
    if set(names) == set(range(len(names))):  # the columns of an array, which go by position
        names.sort()
    levels = tuple(
        None if levels_by_column[name] is None else name_array(levels_by_column[name])
        for name in names
    )
    level_places = [places_by_column[name] for name in names if name in places_by_column]
    return names, Schema.of(name_array(names), levels), level_places


def _read_level_draws(
    group: xr.Dataset, schema: Schema, level_places: list[list[int]]
) -> LevelDraws:
    """Cut the probabilities of all levels into those of each categorical column.

    A column's are (draw, label, level), or (draw, label, parent's level, level) if it has a parent.
    """
    level_prob = _draws_of(group, "level_prob", (CLASS, "level"))
    probabilities = [level_prob[..., places] for places in level_places]
    parents = {}
    if "linked_prob" in group:
        names = schema.features[~schema.numeric].tolist()
        link_places = defaultdict(list)
        for place, text in enumerate(group["link"].values.tolist()):
            parent, child = (names.index(name) for name, _ in read_levels_named(text))
            parents[child] = parent
            link_places[child].append(place)
        linked_prob = _draws_of(group, "linked_prob", (CLASS, "link"))
        n_draws, n_labels = linked_prob.shape[:2]
        for child, places in link_places.items():
            n_levels = len(level_places[child])
            probabilities[child] = linked_prob[..., places].reshape(n_draws, n_labels, -1, n_levels)

    for column_probabilities in probabilities:
        _require_probabilities(column_probabilities, "each column of level_prob")
    return LevelDraws(np.flatnonzero(~schema.numeric), tuple(probabilities), parents)


def _read_gaussians(group: xr.Dataset, columns: IntArray, idata: object) -> GaussianDraws:
    """Read the means, the covariances and any degrees of freedom of the numeric `columns`."""
    is_pooled = CLASS not in group["cov"].dims
    dims = parameter_dims(is_pooled, CLASS)
    mean = _draws_of(group, "mu", dims["mu"])
    cov = _draws_of(group, "cov", dims["cov"])
    names = name_array(group["feature"].values)
    second_axis_order = locate(names, group["feature_bis"].values, "feature_bis", "feature")
    cov = cov[..., second_axis_order].reshape(len(mean), -1, len(names), len(names))
    require_covariances(cov, "A draw of cov")

    dof = None
    if "degrees_of_freedom" in group:
        dof = _draws_of(group, "degrees_of_freedom", ())
        if (dof <= 0).any():
            raise ValueError("Each draw of degrees_of_freedom must be above 0.")

    transforms = None
    if "gaussianized" in group or group["mu"].attrs == GAUSSIANIZED:
        transforms = _read_transforms(idata, names)
    return GaussianDraws.of(columns=columns, mean=mean, cov=cov, dof=dof, transforms=transforms)


def _read_transforms(idata: object, features: Array) -> NormalScores:
    constants = group_of(idata, "constant_data")
    if "map_knots" not in getattr(constants, "data_vars", ()):
        raise ValueError(
            "These draws are on the gaussianized scale, whose transforms are in the group "
            "constant_data. Pass the whole of idata."
        )
    maps = constants.sel(feature=features)
    return NormalScores(maps["map_knots"].values, maps["map_scores"].values)


def _draws_of(group: xr.Dataset, name: str, dims: tuple[str, ...]) -> FloatArray:
    """Give a variable as (draw, *dims), whatever their order, and also if it is fixed."""
    sample_dims = draw_dimensions(group)
    if set(group[name].dims) - set(sample_dims) != set(dims):
        raise ValueError(
            f"{name} must have the dimensions {dims} beside chain and draw, but it has "
            f"{group[name].dims}."
        )
    sizes = {dim: group.sizes[dim] for dim in (*sample_dims, *dims)}
    values = finite_array(group[name].variable.set_dims(sizes).values, name)
    return values.reshape(-1, *values.shape[len(sample_dims) :])


def _require_probabilities(values: FloatArray, name: str) -> None:
    if (values < 0).any() or (abs(values.sum(axis=-1) - 1) > _SUM_TOLERANCE).any():
        raise ValueError(f"Each draw of {name} must be probabilities that sum to 1.")
