"""Priors on class means, covariances and prevalence, in your own units.

`Conjugate`, `Reference` and `LKJ` are for the ``prior=`` of a `BayesianDiscriminant`. `Dirichlet`
is for a ``prevalence=`` that is itself uncertain.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_decide._data.names import as_mapping
from pymc_decide._data.options import positive_number
from pymc_decide._data.prevalence import Dirichlet

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

__all__ = ["LKJ", "Conjugate", "Dirichlet", "Reference"]

_MOST_ENTRIES_SHOWN = 6  #: of a dict, in a prior's repr


@dataclass(frozen=True, eq=False, repr=False)
class _PriorSettings:
    """Lets a prior be compared and printed, although its fields may be arrays or distributions."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and _are_equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        arguments = []
        for field in fields(self):
            value = getattr(self, field.name)
            if field.repr and value is not None:
                arguments.append(f"{field.name}={_brief_repr(value)}")
        return f"{type(self).__name__}({', '.join(arguments)})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Conjugate(_PriorSettings):
    """The normal-inverse-Wishart prior, whose posterior has a closed form.

    With d features, Σ ~ InvWishart(cov_strength + d + 1, cov_strength * cov), so that E[Σ] = cov,
    and μ given Σ ~ N(mean, Σ / mean_strength). Each argument takes one value, or a dict by label.
    What is left as None is learned from the training rows, as a mixture over its likely values.

    `mean` and `cov` may name only some labels or features, as in ``{"float": {"Mg": 3.5}}``. All
    others then keep the default prior, and a strength that is left out is one row. Under
    ``gaussianize=True`` a stated mean is taken as the class's median.

    Parameters
    ----------
    mean : float, array-like, dict or Series, optional
        The expected class mean: a number, one for each feature, or a dict or Series by feature.
    mean_strength : float or dict, optional
        How many rows the belief about the mean is worth. It must be above 0.
    cov : float, array-like, DataFrame or dict, optional
        The expected covariance: a variance, one for each feature, a matrix, or a DataFrame with
        features on both axes.
    cov_strength : float or dict, optional
        How many rows the belief about the covariance is worth. It must be above 0.

    See Also
    --------
    Reference : The improper prior, which has no settings.
    LKJ : Separate priors on means, standard deviations and correlations.
    pymc_decide.BayesianDiscriminant : The model that takes this prior.

    Examples
    --------
    >>> from pymc_decide import priors
    >>> priors.Conjugate(mean={"No": [110, 30], "Yes": [145, 35]}, mean_strength=5)
    Conjugate(mean={'No': [110, 30], 'Yes': [145, 35]}, mean_strength=5)
    """

    mean: ArrayLike | Mapping[Any, Any] | None = None
    mean_strength: float | Mapping[Any, float] | None = None
    cov: ArrayLike | Mapping[Any, Any] | None = None
    cov_strength: float | Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        _require_positive_strengths(self.mean_strength, "mean_strength")
        _require_positive_strengths(self.cov_strength, "cov_strength")


@dataclass(frozen=True, eq=False, repr=False)
class Reference(_PriorSettings):
    """Geisser's prior: flat on the means, det(Σ)^(-(d + 1) / 2) on the covariances.

    Here d is the number of features. The prior is improper, so each covariance needs more rows than
    there are features.

    See Also
    --------
    Conjugate : A proper prior, whose posterior also has a closed form.
    pymc_decide.BayesianDiscriminant : The model that takes this prior.

    Examples
    --------
    >>> from pymc_decide import BayesianDiscriminant, priors
    >>> BayesianDiscriminant(prior=priors.Reference()).prior
    Reference()
    """


@dataclass(frozen=True, eq=False, repr=False)
class LKJ(_PriorSettings):
    """LKJ correlations, with priors of their own on means and standard deviations.

    Its posterior has no closed form, and needs NUTS.

    Parameters
    ----------
    eta : float, default=2.0
        The shape of the LKJ distribution, above 0. 1 is uniform over correlation matrices, and more
        favours weak correlations.
    mean : PyMC distribution or dict, optional
        The prior on the class means: a univariate PyMC distribution made with ``.dist()``, whose
        parameters may have a value for each feature; a dict by feature of those; or a dict by label
        of either. A dict may leave some out. By default a mean is normal around the data's centre,
        2.5 total standard deviations wide.
    sd : PyMC distribution or dict, optional
        The prior on the standard deviations, in any of the forms that `mean` takes. By default a
        standard deviation is log-normal around the pooled one, with a log scale of 1.

    See Also
    --------
    Conjugate : A prior whose posterior has a closed form.
    pymc_decide.BayesianDiscriminant : The model that takes this prior.

    Examples
    --------
    >>> import pymc as pm
    >>> from pymc_decide import priors
    >>> prior = priors.LKJ(mean={"No": pm.Normal.dist(110, 20), "Yes": pm.Normal.dist(145, 20)})
    >>> prior.eta
    2.0
    """

    eta: float = 2.0
    mean: "TensorVariable | Mapping[Any, Any] | None" = None
    sd: "TensorVariable | Mapping[Any, Any] | None" = None

    def __post_init__(self) -> None:
        positive_number(self.eta, "eta")


def _require_positive_strengths(value: Any, name: str) -> None:
    """Raise unless a strength is None, a number above 0, or such a number for each label."""
    if value is None:
        return
    strength_by_label = as_mapping(value)
    strengths = [value] if strength_by_label is None else strength_by_label.values()
    for strength in strengths:
        positive_number(strength, name)


def _are_equal(left: Any, right: Any) -> bool:
    """Compare two settings of a prior by value. A PyMC distribution equals only itself."""
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        if left.keys() != right.keys():
            return False
        return all(_are_equal(left[key], right[key]) for key in left)
    if isinstance(left, tuple) and isinstance(right, tuple):
        return len(left) == len(right) and all(map(_are_equal, left, right))
    if isinstance(left, _PriorSettings):
        return left == right
    if hasattr(left, "equals"):  # pandas and xarray
        return bool(left.equals(right))
    if _is_distribution(left) or _is_distribution(right):
        return left is right
    return bool(np.array_equal(left, right))


def _is_distribution(value: Any) -> bool:
    """Recognise a PyMC distribution, without importing PyMC."""
    return hasattr(value, "owner")


def _brief_repr(value: Any) -> str:
    """Write a setting on one line, with only the shape of an array or a distribution's family."""
    if isinstance(value, Mapping):
        shown = list(value.items())[:_MOST_ENTRIES_SHOWN]
        entries = [f"{key!r}: {_brief_repr(item)}" for key, item in shown]
        if len(value) > _MOST_ENTRIES_SHOWN:
            entries.append("...")
        return "{" + ", ".join(entries) + "}"
    if _is_distribution(value):
        family = type(value.owner.op).__name__.removesuffix("RV")
        return f"<{family}>"
    if hasattr(value, "shape") and value.shape:
        shape = " x ".join(map(str, value.shape))
        return f"<{shape} {type(value).__name__}>"
    if isinstance(value, float):
        return f"{value:.4g}"
    return repr(value)
