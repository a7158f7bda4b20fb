"""Gaussian classes whose parameters are given, as values or as the draws of a graph."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._checks.recognition import Recogniser
from pymc_decide._data.labels import sort_labels
from pymc_decide._data.names import (
    as_mapping,
    counted,
    finite_array,
    fix_seed,
    locate,
    name_array,
    quote,
    whole_number,
)
from pymc_decide._data.prevalence import Prevalence, read_prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._data.tables import draw_dimensions
from pymc_decide._fitting.inference_data import CLASS, group_of
from pymc_decide._fitting.posterior import read_levels_named
from pymc_decide._models.base import Model
from pymc_decide._models.discriminant.categorical import LevelDraws
from pymc_decide._models.discriminant.posterior import GaussianDraws, gaussian_block, parameter_dims
from pymc_decide._models.discriminant.prior import (
    for_each_label,
    read_covariance,
    read_mean,
    require_covariances,
)
from pymc_decide._models.discriminant.product import Block, Product
from pymc_decide._prediction.draws import group_positions
from pymc_decide._runtime import require_memory
from pymc_decide._statistics.absences import NEEDS_A_COLUMN
from pymc_decide._statistics.normal_scores import GAUSSIANIZED, NormalScores
from pymc_decide._types import Array, FloatArray, IntArray, Seed


def read_posterior(idata: Any) -> Product:
    group = group_of(idata, "posterior")
    if not isinstance(group, xr.Dataset):
        raise TypeError(f"idata must have a posterior group, and {type(idata).__name__} has none.")
    if "label" in group.dims:
        group = group.rename(label=CLASS)
    if "missing_feature" in group.dims:
        raise ValueError(NEEDS_A_COLUMN.format(quote(group["missing_feature"].values)))
    numeric = "level_prob" not in group or "mu" in group
    needed = ["mu", "cov", "class_prob"] if numeric else ["class_prob"]
    locate(needed, group.data_vars, "The posterior", "variable", extra=True)
    shares = _stacked(group, "class_prob", (CLASS,))
    labels, order = sort_labels(group[CLASS].values, "The posterior")
    group = group.isel({CLASS: order})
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
    values = _stacked(group, "level_prob", (CLASS, "level"))
    parts, parents = [values[..., own] for own in places], {}
    if "linked_prob" in group:
        names, linked = schema.features[~schema.numeric].tolist(), defaultdict(list)
        for place, text in enumerate(group["link"].values.tolist()):
            parent, child = (names.index(name) for name, _ in read_levels_named(text))
            parents[child] = parent
            linked[child].append(place)
        values = _stacked(group, "linked_prob", (CLASS, "link"))
        for child, own in linked.items():
            parts[child] = values[..., own].reshape(*values.shape[:2], -1, len(places[child]))
    for part in parts:
        _require_probabilities(part, "each column of level_prob")
    return LevelDraws(np.flatnonzero(~schema.numeric), tuple(parts), parents)


def _gaussians(group: xr.Dataset, columns: IntArray, idata: Any) -> GaussianDraws:
    dims, transforms = parameter_dims(CLASS not in group["cov"].dims, CLASS), None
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
                "These draws are on the gaussianized scale, whose transforms are in the group "
                "constant_data. Pass the whole of idata."
            )
        own = constants.sel(feature=names)
        transforms = NormalScores(own["map_knots"].values, own["map_scores"].values)
    return GaussianDraws.of(columns, mean, cov, dof, transforms)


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


class GaussianClasses(Model):
    """Normal classes with known parameters.

    Parameters
    ----------
    mean
        By label: a number, one for each feature, or a Series by feature, which names the columns.
    cov
        By label, or one for all: a variance, one for each feature, a matrix or a DataFrame.
    prevalence
        By label, or a ``priors.Dirichlet``.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> model.classify([[0.0]]).probability.values.round(3).tolist()
    [[0.881, 0.119]]
    """

    _given: Product
    _trained_on: Recogniser | None = None

    def __init__(self, *, mean: Any, cov: Any, prevalence: Any) -> None:
        labels = _labels_of(mean)
        means = for_each_label(mean, labels, "mean")
        covs = for_each_label(cov, labels, "cov", _schema_of(means[0][0], None).names.tolist())
        schema = _schema_of(means[0][0], covs[0][0])
        centers = np.array([read_mean(value, schema, name) for value, name in means])
        spreads = [read_covariance(value, schema, name) for value, name in covs]
        matrices = np.array([np.diag(one) if one.ndim == 1 else one for one in spreads])
        if (matrices == matrices[0]).all():
            matrices = matrices[:1]
        block = GaussianDraws.of(np.arange(len(schema.names)), centers[None], matrices[None])
        self._given = Product(labels, schema, (block,), read_prevalence(prevalence, labels))

    @classmethod
    def from_posterior(cls, idata: Any) -> "GaussianClasses":
        """Take the draws of a graph from ``build_model`` that you edited and sampled.

        `idata` is what ``pm.sample`` returns, or its posterior group. It needs ``class_prob``, and
        ``mu`` with ``cov``, or ``level_prob``, or all of them. With ``degrees_of_freedom`` the
        classes are Student-t.
        """
        return from_product(read_posterior(idata))

    def sample(self, n: int, *, random_state: Seed = 0) -> tuple[Any, Array]:
        """`n` random rows and their labels, which occur by the prevalence.

        X is a DataFrame if the features have names. With draws of the parameters, the rows are
        spread over those.
        """
        given, rng = self._given, np.random.default_rng(fix_seed(random_state))
        classes, width = given.draws, len(given.schema.features)
        require_memory(4 * whole_number(n, "n") * width, f"{n:,} rows", "Ask for fewer at a time.")
        codes, values = (
            rng.choice(len(given.labels), n, p=given.prevalence.mean),
            np.empty((n, width)),
        )
        for own in group_positions(codes):
            some = classes.take(rng.permutation(len(classes))[: len(own)])
            uniform = rng.random((len(some), -(-len(own) // len(some)), some.n_uniforms))
            rows = some.from_uniform(codes[own[0]], uniform).reshape(-1, width)
            values[own] = rng.permutation(rows)[: len(own)]
        return given.schema.table(values), given.labels[codes]

    @property
    def mean(self) -> xr.DataArray:
        """``(label, feature)``; of draws, their average."""
        return self._average("mu")

    @property
    def cov(self) -> xr.DataArray:
        """``(label, feature, feature_bis)``, with no ``label`` if it is shared."""
        return self._average("cov")

    @property
    def prevalence(self) -> xr.DataArray:
        """``(label,)``."""
        return xr.DataArray(self._given.prevalence.mean.copy(), {"label": self._given.labels})

    @property
    def _posterior(self) -> Product:
        return self._given

    @property
    def _recogniser(self) -> Recogniser | None:
        return self._trained_on

    def __repr__(self) -> str:
        given, n_draws = self._given, len(self._given.draws)
        parts = [f"labels {quote(given.labels, 6)}", counted(len(given.schema.features), "feature")]
        if (block := gaussian_block(given)) is not None:
            classes = block.draws.classes
            parts.append("one covariance" if classes.cov.shape[1] == 1 else "a covariance for each")
            parts += [] if classes.dof is None else ["Student-t"]
            parts += [] if block.coordinates.transforms is None else ["gaussianized"]
        parts.append(counted(n_draws, "draw") if n_draws > 1 else "known parameters")
        return f"<GaussianClasses: {'; '.join(parts)}>"

    def _average(self, name: str) -> xr.DataArray:
        if (block := gaussian_block(self._given)) is None:
            raise ValueError("This model has only categorical columns, so no means or covariances.")
        draws = block.draws.average().dataset(self._given.schema)
        return draws.assign_coords(label=self._given.labels)[name].isel(sample=0).rename(None)


def from_product(posterior: Product, recogniser: Recogniser | None = None) -> GaussianClasses:
    model = object.__new__(GaussianClasses)
    model._given, model._trained_on = posterior, recogniser
    return model


def generative_posterior(model: Any) -> Product:
    posterior = model._posterior.as_generative() if isinstance(model, Model) else None
    if posterior is None:
        raise TypeError(
            "This needs a model that can simulate the features of each class, as a fitted "
            f"BayesianDiscriminant or a GaussianClasses can, and a {type(model).__name__} cannot. "
            "A stack has such members in models_, and any classifier can be their rule=."
        )
    return posterior


def _labels_of(mean: Any) -> Array:
    by_label = isinstance(mean, xr.DataArray) and "label" in mean.indexes
    given = mean["label"].values if by_label else as_mapping(mean)
    given = mean.index if isinstance(mean, pd.DataFrame) else given
    if given is None:
        raise TypeError(f"mean must be a mapping from label to mean, not {mean!r}.")
    if len(given) < 2:
        raise ValueError(
            f"mean must name at least two labels, but it has {quote(given) or 'none'}."
        )
    return sort_labels(list(given), "mean")[0]


def _schema_of(mean: Any, cov: Any) -> Schema:
    named = as_mapping(mean) or as_mapping(cov) or (cov if isinstance(cov, pd.DataFrame) else None)
    names = np.arange(np.size(mean)) if named is None else name_array(named)
    if not len(names):
        raise ValueError("mean must have at least one feature.")
    return Schema.of(names)
