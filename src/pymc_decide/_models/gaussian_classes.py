"""Gaussian classes whose parameters are given, as values or as draws."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._inputs.features import Columns
from pymc_decide._inputs.labels import sort_labels
from pymc_decide._inputs.names import as_mapping, counted, locate, name_array, quote
from pymc_decide._inputs.parameters import (
    for_each_label,
    read_covariance,
    read_mean,
    require_covariances,
)
from pymc_decide._inputs.prevalence import Prevalence, read_prevalence
from pymc_decide._inputs.settings import finite_array
from pymc_decide._models.compat import group_of
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.posterior import Posterior, parameter_dims
from pymc_decide._models.structure import dense, flat, variances
from pymc_decide._models.units import Units
from pymc_decide._prediction.foreign import draw_dimensions
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._types import Array, FloatArray


class GaussianClasses:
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

    _given: Posterior

    def __init__(self, *, mean: Any, cov: Any, prevalence: Any) -> None:
        labels = _labels_of(mean)
        means = for_each_label(mean, labels, "mean")
        covs = for_each_label(cov, labels, "cov", _columns_of(means[0][0], None).names.tolist())
        columns = _columns_of(means[0][0], covs[0][0])
        centers = np.array([read_mean(value, columns, name) for value, name in means])
        spreads = [read_covariance(value, columns, name) for value, name in covs]
        matrices = np.array([np.diag(one) if one.ndim == 1 else one for one in spreads])
        if (matrices == matrices[0]).all():
            matrices = matrices[:1]
        prior = read_prevalence(prevalence, labels)
        self._given = _in_standard_units(
            labels, columns, centers[None], matrices[None], None, prior
        )

    @classmethod
    def from_posterior(cls, idata: Any) -> "GaussianClasses":
        """Take the draws of a graph from ``build_model`` that you edited and sampled.

        `idata` is what ``pm.sample`` returns, or its posterior group. It needs ``mu``, ``cov`` and
        ``class_prob``; with ``degrees_of_freedom`` the classes are Student-t.
        """
        draws = _parameter_draws(idata)
        labels, order = sort_labels(draws["label"].values, "The posterior")
        names = name_array(draws["feature"].values)
        across = locate(names, draws["feature_bis"].values, "feature_bis", "feature")
        draws = draws.isel(label=order, feature_bis=across)
        arrays = {str(name): _stacked(draws, str(name)) for name in draws.data_vars}
        cov = arrays["cov"].reshape(len(arrays["mu"]), -1, len(names), len(names))
        require_covariances(cov, "A draw of cov")
        shares, dof = arrays["class_prob"], arrays.get("degrees_of_freedom")
        if (shares < 0).any() or (abs(shares.sum(axis=1) - 1) > 1e-5).any():
            raise ValueError("Each draw of class_prob must be probabilities that sum to 1.")
        if dof is not None and (dof <= 0).any():
            raise ValueError("Each draw of degrees_of_freedom must be above 0.")
        columns = Columns(
            names, names.tolist() != list(range(len(names))), np.ones(len(names), bool)
        )
        prior = Prevalence.from_samples(shares)
        return from_parts(_in_standard_units(labels, columns, arrays["mu"], cov, dof, prior))

    def classify(self, X: Any, *, prevalence: Any = None) -> Prediction:
        """The class probabilities of these rows; `prevalence` replaces the model's own."""
        return Prediction(self._given.cases(X, prevalence, type(self).__name__))

    @property
    def mean(self) -> xr.DataArray:
        """``(label, feature)``; of draws, their average."""
        given = self._given
        return self._labelled("mu", flat(given.units.user_mean(given.draws.average().mean))[0])

    @property
    def cov(self) -> xr.DataArray:
        """``(label, feature, feature_bis)``, with no ``label`` if it is shared."""
        values = dense(self._given.units.user_cov(self._given.draws.average().cov))[0]
        return self._labelled("cov", values[0] if len(values) == 1 else values)

    @property
    def prevalence(self) -> xr.DataArray:
        """``(label,)``."""
        return self._labelled("class_prob", self._given.prevalence.mean.copy())

    @property
    def _posterior(self) -> Posterior:
        return self._given

    def __repr__(self) -> str:
        given, draws = self._given, self._given.draws
        parts = [f"labels {quote(given.labels, 6)}", counted(draws.width, "feature")]
        parts.append("one covariance" if draws.cov.shape[1] == 1 else "a covariance for each")
        parts += [] if draws.dof is None else ["Student-t"]
        parts.append(counted(len(draws), "draw") if len(draws) > 1 else "known parameters")
        return f"<GaussianClasses: {'; '.join(parts)}>"

    def _labelled(self, name: str, values: FloatArray) -> xr.DataArray:
        given, dims = self._given, parameter_dims(pooled=values.ndim == 2)[name]
        coords = {dim: given.labels if dim == "label" else given.columns.features for dim in dims}
        return xr.DataArray(values, coords, dims)


def from_parts(posterior: Posterior) -> GaussianClasses:
    model = object.__new__(GaussianClasses)
    model._given = posterior
    return model


def _in_standard_units(
    labels: Array,
    columns: Columns,
    mean: FloatArray,
    cov: FloatArray,
    dof: FloatArray | None,
    prevalence: Prevalence,
) -> Posterior:
    """From mean (draw, K, d) and cov (draw, G, d, d)."""
    mean, cov = mean[:, :, None], cov[:, :, None]
    center, variance = np.median(flat(mean), axis=(0, 1)), np.median(variances(cov), axis=(0, 1))
    units = Units(center, np.sqrt(variance))
    draws = Gaussians(units.mean(mean), units.cov(cov), dof)
    return Posterior(labels, columns, units, draws, prevalence)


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


def _columns_of(mean: Any, cov: Any) -> Columns:
    named = as_mapping(mean) or as_mapping(cov) or (cov if isinstance(cov, pd.DataFrame) else None)
    names = np.arange(np.size(mean)) if named is None else name_array(named)
    if not len(names):
        raise ValueError("mean must have at least one feature.")
    return Columns(names, names.tolist() != list(range(len(names))), np.ones(len(names), bool))


def _parameter_draws(idata: Any) -> xr.Dataset:
    group = group_of(idata, "posterior")
    if not isinstance(group, xr.Dataset):
        raise TypeError(f"idata must have a posterior group, and {type(idata).__name__} has none.")
    locate(["mu", "cov", "class_prob"], group.data_vars, "The posterior", "variable", extra=True)
    expected = parameter_dims(pooled="label" not in group["cov"].dims)
    names = [name for name in expected if name in group]
    for name in names:
        if set(group[name].dims) - set(draw_dimensions(group)) != set(expected[name]):
            raise ValueError(
                f"{name} must have the dimensions {expected[name]} beside chain and draw, but it "
                f"has {group[name].dims}."
            )
    return group[names]


def _stacked(draws: xr.Dataset, name: str) -> FloatArray:
    """(draw, ...), whatever the order of the dimensions, and also for a fixed parameter."""
    dims, sample = (
        parameter_dims(pooled="label" not in draws["cov"].dims)[name],
        draw_dimensions(draws),
    )
    sizes = {dim: draws.sizes[dim] for dim in (*sample, *dims)}
    values = finite_array(draws[name].variable.set_dims(sizes).values, name)
    return values.reshape(-1, *values.shape[len(sample) :])
