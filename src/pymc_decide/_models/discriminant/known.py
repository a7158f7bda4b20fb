"""Gaussian classes whose parameters are given, as values or as the draws of a graph."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_decide._checks.recognition import Recogniser
from pymc_decide._data.arguments import PrevalenceLike
from pymc_decide._data.labels import sort_labels
from pymc_decide._data.names import as_mapping, counted, name_array, quote
from pymc_decide._data.options import fix_seed, whole_number
from pymc_decide._data.prevalence import read_prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._models.base import Model
from pymc_decide._models.discriminant.posterior import GaussianDraws, gaussian_block
from pymc_decide._models.discriminant.prior_values import for_each_label, read_covariance, read_mean
from pymc_decide._models.discriminant.product import Classes, Product
from pymc_decide._models.discriminant.user_draws import read_posterior
from pymc_decide._prediction.draws import group_positions
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, FloatArray, Seed

if TYPE_CHECKING:
    from arviz import InferenceData

_MOST_LABELS_SHOWN = 6


class GaussianClasses(Model):
    """Normal classes with known parameters.

    It needs no fit. Use it to work out what a stated model implies, or to simulate rows.

    Parameters
    ----------
    mean : mapping, Series, DataFrame or DataArray
        The mean of each class, by label: a number, one for each feature, or a Series by feature,
        which names the columns. There must be at least two labels.
    cov : float, array-like, DataFrame, DataArray or mapping
        The covariance, by label or one for all: a variance, one for each feature, a matrix, or a
        DataFrame with the features on both axes.
    prevalence : mapping, Series or priors.Dirichlet
        The probability of each class, by label; or a ``priors.Dirichlet`` where it is uncertain.

    See Also
    --------
    BayesianDiscriminant : Learn such classes from labelled rows.
    GaussianClasses.from_posterior : Take draws of the parameters in place of known values.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> model.classify([[0.0]]).probability.values.round(3).tolist()
    [[0.881, 0.119]]
    """

    _product: Product
    _trained_on: Recogniser | None = None

    def __init__(
        self,
        *,
        mean: Mapping[Any, Any] | pd.Series | pd.DataFrame | xr.DataArray,
        cov: ArrayLike | Mapping[Any, Any] | pd.DataFrame | xr.DataArray,
        prevalence: PrevalenceLike,
    ) -> None:
        labels = _labels_of(mean)
        # Each entry of these lists is a class's value, and what to call it in an error.
        mean_entries = for_each_label(mean, labels, "mean")
        first_mean, _ = mean_entries[0]
        features = _schema_of(first_mean, None).names.tolist()
        cov_entries = for_each_label(cov, labels, "cov", features=features)
        first_cov, _ = cov_entries[0]
        schema = _schema_of(first_mean, first_cov)

        means = np.array([read_mean(value, schema, title) for value, title in mean_entries])
        covariances = np.array([_read_matrix(value, schema, title) for value, title in cov_entries])
        if (covariances == covariances[0]).all():
            covariances = covariances[:1]
        block = GaussianDraws.of(np.arange(len(schema.names)), means[None], covariances[None])
        self._product = Product(
            labels=labels,
            schema=schema,
            blocks=(block,),
            prevalence=read_prevalence(prevalence, labels),
        )

    @classmethod
    def from_posterior(cls, idata: "xr.DataTree | InferenceData | xr.Dataset") -> "GaussianClasses":
        """Take the draws of a graph from ``build_model`` that you edited and sampled.

        Parameters
        ----------
        idata : DataTree, InferenceData or Dataset
            What ``pm.sample`` returns, or its posterior group. It needs ``class_prob``, and ``mu``
            with ``cov``, or ``level_prob``, or all of them. With ``degrees_of_freedom`` the classes
            are Student-t. Under ``gaussianize=True`` pass the whole of it, since the transforms are
            in the group ``constant_data``.

        Returns
        -------
        GaussianClasses
            A model whose predictions integrate over those draws.

        See Also
        --------
        BayesianDiscriminant.build_model : Build the graph that has these variables.

        Examples
        --------
        Two draws, written out here in place of a sampler's:

        >>> import xarray as xr
        >>> from pymc_decide import GaussianClasses
        >>> sample = ("chain", "draw")
        >>> posterior = xr.Dataset(
        ...     {
        ...         "mu": ((*sample, "class", "feature"), [[[[0.0], [2.0]], [[1.0], [3.0]]]]),
        ...         "cov": ((*sample, "feature", "feature_bis"), [[[[1.0]], [[1.5]]]]),
        ...         "class_prob": ((*sample, "class"), [[[0.5, 0.5], [0.6, 0.4]]]),
        ...     },
        ...     coords={"class": ["a", "b"], "feature": ["size"], "feature_bis": ["size"]},
        ... )
        >>> model = GaussianClasses.from_posterior(posterior)
        >>> model.mean.values.round(2).tolist()
        [[0.5], [2.5]]
        """
        return from_product(read_posterior(idata))

    def sample(self, n: int, *, random_state: Seed = 0) -> tuple[pd.DataFrame | FloatArray, Array]:
        """Draw random rows and their labels, which occur by the prevalence.

        With draws of the parameters, the rows are spread over those.

        Parameters
        ----------
        n : int
            The number of rows.
        random_state : int, Generator, RandomState or None, default=0
            The seed. With None, each call gives other rows.

        Returns
        -------
        X : DataFrame or ndarray of shape (n, n_features)
            The rows. It is a DataFrame if the features have names.
        y : ndarray of shape (n,)
            The label of each row.

        See Also
        --------
        BayesianDiscriminant.sample_prior_predictive : Draw rows from a prior.

        Examples
        --------
        >>> from pymc_decide import GaussianClasses
        >>> model = GaussianClasses(
        ...     mean={"a": [0, 0], "b": [2, 1]}, cov=1, prevalence={"a": 0.7, "b": 0.3}
        ... )
        >>> X, y = model.sample(100)
        >>> X.shape, sorted(set(y.tolist()))
        ((100, 2), ['a', 'b'])
        """
        product = self._product
        rng = np.random.default_rng(fix_seed(random_state))
        classes = product.draws
        n_features = len(product.schema.features)
        require_memory(
            4 * whole_number(n, "n") * n_features, f"{n:,} rows", "Ask for fewer at a time."
        )
        codes = rng.choice(len(product.labels), n, p=product.prevalence.mean)
        values = np.empty((n, n_features))
        for members in group_positions(codes):
            label = codes[members[0]]
            values[members] = _sample_class(classes, label, n_rows=len(members), rng=rng)
        return product.schema.table(values), product.labels[codes]

    @property
    def mean(self) -> xr.DataArray:
        """The mean of each class, along ``(label, feature)``.

        With draws of the parameters it is their average.
        """
        return self._average("mu")

    @property
    def cov(self) -> xr.DataArray:
        """The covariance of each class, along ``(label, feature, feature_bis)``.

        It has no ``label`` if it is shared. With draws of the parameters it is their average.
        """
        return self._average("cov")

    @property
    def prevalence(self) -> xr.DataArray:
        """The probability of each class, along ``label``.

        Where that is uncertain, it is the mean.
        """
        return xr.DataArray(self._product.prevalence.mean.copy(), {"label": self._product.labels})

    @property
    def _posterior(self) -> Product:
        return self._product

    @property
    def _recogniser(self) -> Recogniser | None:
        return self._trained_on

    def __repr__(self) -> str:
        product = self._product
        n_draws = len(product.draws)
        facts = [
            f"labels {quote(product.labels, _MOST_LABELS_SHOWN)}",
            counted(len(product.schema.features), "feature"),
        ]
        block = gaussian_block(product)
        if block is not None:
            classes = block.draws.classes
            is_shared = classes.cov.shape[1] == 1
            facts.append("one covariance" if is_shared else "a covariance for each")
            if classes.dof is not None:
                facts.append("Student-t")
            if block.coordinates.transforms is not None:
                facts.append("gaussianized")
        facts.append(counted(n_draws, "draw") if n_draws > 1 else "known parameters")
        return f"<GaussianClasses: {'; '.join(facts)}>"

    def _average(self, parameter: str) -> xr.DataArray:
        """Give the average of "mu" or of "cov" over the draws, with the user's names."""
        block = gaussian_block(self._product)
        if block is None:
            raise ValueError("This model has only categorical columns, so no means or covariances.")
        averages = block.draws.average().dataset(self._product.schema)
        averages = averages.assign_coords(label=self._product.labels)
        return averages[parameter].isel(sample=0).rename(None)


def from_product(posterior: Product, recogniser: Recogniser | None = None) -> GaussianClasses:
    """Wrap a generative posterior as a model. A `recogniser` knows the rows that it came from."""
    model = object.__new__(GaussianClasses)
    model._product = posterior
    model._trained_on = recogniser
    return model


def generative_posterior(model: object) -> Product:
    """Give the posterior of a model that can simulate rows, and raise for any other."""
    posterior = None
    if isinstance(model, Model):
        posterior = model._posterior.as_generative()
    if posterior is None:
        raise TypeError(
            "This needs a model that can simulate the features of each class, as a fitted "
            f"BayesianDiscriminant or a GaussianClasses can, and a {type(model).__name__} cannot. "
            "A stack has such members in models_, and any classifier can be their rule=."
        )
    return posterior


def _sample_class(
    classes: Classes, label: int, *, n_rows: int, rng: np.random.Generator
) -> FloatArray:
    """Draw rows of one class, spread over as many draws of the parameters as possible."""
    draws = classes.take(rng.permutation(len(classes))[:n_rows])
    rows_per_draw = math.ceil(n_rows / len(draws))
    uniform = rng.random((len(draws), rows_per_draw, draws.n_uniforms))
    rows = draws.from_uniform(label, uniform)  # (draw, row, feature)
    rows = rows.reshape(-1, rows.shape[-1])
    return rng.permutation(rows)[:n_rows]


def _labels_of(mean: object) -> Array:
    """Give the sorted labels that the argument `mean` names."""
    labels: Any
    if isinstance(mean, pd.DataFrame):
        labels = mean.index
    elif isinstance(mean, xr.DataArray) and "label" in mean.indexes:
        labels = mean["label"].values
    else:
        labels = as_mapping(mean)
    if labels is None:
        raise TypeError(f"mean must be a mapping from label to mean, not {mean!r}.")
    if len(labels) < 2:
        raise ValueError(
            f"mean must name at least two labels, but it has {quote(labels) or 'none'}."
        )
    return sort_labels(list(labels), "mean")[0]


def _schema_of(mean: Any, cov: Any) -> Schema:
    """Name the features as one class's mean does, or else its covariance, or else by position."""
    if mean_by_feature := as_mapping(mean):
        names = name_array(mean_by_feature)
    elif variance_by_feature := as_mapping(cov):
        names = name_array(variance_by_feature)
    elif isinstance(cov, pd.DataFrame):
        names = name_array(cov)
    else:
        names = np.arange(np.size(mean))
    if not len(names):
        raise ValueError("mean must have at least one feature.")
    return Schema.of(names)


def _read_matrix(cov: Any, schema: Schema, title: str) -> FloatArray:
    """Read one class's covariance as a matrix, also where only its variances are given."""
    values = read_covariance(cov, schema, title)
    return np.diag(values) if values.ndim == 1 else values
