"""Gaussian classes whose parameters are given, as values or as draws."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.labels import sort_labels
from pymc_decide._data.names import as_mapping, counted, name_array, quote
from pymc_decide._data.parameters import for_each_label, read_covariance, read_mean
from pymc_decide._data.prevalence import read_prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._estimators.base import Model
from pymc_decide._estimators.recognition import Recogniser
from pymc_decide._estimators.user_draws import read_posterior
from pymc_decide._families.gaussian.blocks import GaussianDraws, gaussian_block
from pymc_decide._families.product import Product
from pymc_decide._types import Array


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
            parts += [] if block.coordinates.maps is None else ["gaussianized"]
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


def generative_posterior(model: Any, name: str = "model") -> Product:
    if not isinstance(model, Model) or not isinstance(posterior := model._posterior, Product):
        raise TypeError(
            f"{name} must be a fitted BayesianDiscriminant or a GaussianClasses, not "
            f"{type(model).__name__}: this needs a model of the features in each class. "
            "A stack has such members in models_."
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
