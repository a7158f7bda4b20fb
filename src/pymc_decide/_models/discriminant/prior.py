"""A conjugate prior: what the user states, and the mixture that completes the rest.

Its members pair each candidate for the covariances with a few strengths on the means. One of
them says that the classes do not differ at all.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import (
    as_mapping,
    by_label,
    finite_array,
    name_array,
    plain,
    positive_number,
    require_distinct,
)
from pymc_decide._data.rows import Schema
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._saving.registry import saved_as
from pymc_decide._statistics.covariance_prior import Candidate, learn_covariances
from pymc_decide._statistics.moments import Moments, Structure, flat, pool, whitening
from pymc_decide._statistics.normal_scores import Coordinates, Units
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide.priors import LKJ, Conjugate, Reference

Member = tuple[float, FloatArray | None, Any, Candidate]  #: weight, mean, its strength, covariance
_STEPS = np.linspace(0, 1, 32)  #: along the log strength. A few nodes then stand for them all
_LEAST_MEAN_STRENGTH = 0.01  #: rows: it lets means lie some ten standard deviations apart
#: The prior probability of equal means. It is a judgement: with none, noise would seem a signal.
_NO_DIFFERENCE = 0.2
_BEYOND_DOUBT = 1e6  #: times the largest strength of the grid: it stands for infinity
#: Quantiles that cut the posterior of the strength into two tails and a middle: the fewest nodes
#: that keep its spread on both sides.
_BINS = np.array([0, 0.15, 0.85, 1])
#: Of a mean's posterior variance. Where uncertain shrinkage would add less, one node is enough.
_NEGLIGIBLE = 0.2
_APART_STRENGTH = 0.5  #: rows, at most: classes that pool no covariance hardly pool their means
_LEAST_WEIGHT = 0.01  #: a lighter member takes as long to score as any other, and is dropped
_MOST_FLOATS = 2**23  #: in the members' scale matrices


def for_each_label(
    value: Any, labels: Array, name: str, features: Iterable[Any] = ()
) -> list[tuple[Any, str]]:
    """One value, or a table by label, as a value for each label and what to call it in errors."""
    if isinstance(value, xr.DataArray) and "label" in value.dims:
        value = {plain(label): value.sel(label=label) for label in value["label"].values}
    if isinstance(value, xr.DataArray) and value.indexes and value.ndim < 3:
        value = value.to_pandas()
    if isinstance(value, pd.Series | pd.DataFrame) and set(value.index) == set(labels.tolist()):
        if set(value.index) == set(features):
            raise ValueError(
                f"The index of {name} could mean the labels or the features. Pass a dict by label, "
                "or a plain array by feature."
            )
        require_distinct(value.index, name, "label")
        value = dict(value.iterrows() if value.ndim == 2 else value.items())
    if not isinstance(value, Mapping):
        return [(value, name)] * len(labels)
    titles = [f"{name} of {label!r}" for label in labels.tolist()]
    return list(zip(by_label(value, labels, name), titles, strict=True))


def positive_by_label(value: Any, labels: Array, name: str) -> FloatArray:
    mapping = as_mapping(value)
    pairs = for_each_label(value if mapping is None else mapping, labels, name)
    return np.array([positive_number(*pair) for pair in pairs])


def read_mean(value: Any, schema: Schema, name: str) -> FloatArray:
    """A number, a sequence or a mapping by feature -> (feature,)."""
    mapping = as_mapping(value)
    vector = finite_array(value if mapping is None else list(mapping.values()), name)
    if vector.ndim == 0:
        return np.full(len(schema.features), vector)
    if vector.ndim != 1:
        raise ValueError(f"{name} needs one number for each feature; its shape is {vector.shape}.")
    return vector[place_features(mapping, len(vector), schema, name)]


def read_covariance(value: Any, schema: Schema, name: str) -> FloatArray:
    """One variance, or one for each feature -> (feature,). A matrix -> (feature, feature)."""
    if isinstance(value, xr.DataArray) and value.ndim == 2:
        value = value.to_pandas() if value.indexes else value.values
    if as_mapping(value) is not None or np.ndim(value) < 2:
        variances = read_mean(value, schema, name)
        if (variances <= 0).any():
            raise ValueError(f"{name} must be positive definite, but has a variance of 0 or less.")
        return variances
    matrix = finite_array(value, name)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix; its shape is {matrix.shape}.")
    axes = value.axes if isinstance(value, pd.DataFrame) else [None, None]
    matrix = matrix[np.ix_(*(place_features(axis, len(matrix), schema, name) for axis in axes))]
    require_covariances(matrix, name)
    return matrix


def require_covariances(matrices: FloatArray, name: str) -> None:
    spread = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    gap = np.abs(matrices - np.swapaxes(matrices, -1, -2))
    if (gap > 1e-6 * spread[..., None] * spread[..., None, :]).any():
        raise ValueError(f"{name} is not symmetric, so it is no covariance matrix.")
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} is not positive definite.") from None


def place_features(names: Any, width: int, schema: Schema, owner: str) -> IntArray:
    """Where the used columns stand in a parameter, which may leave out the unused ones."""
    given = None if names is None else name_array(names)
    if given is not None and given.tolist() == schema.features.tolist():
        return np.arange(width)
    if given is not None and given.tolist() == list(range(width)):
        given = None
    return schema.find(given, width, owner, "the model")


@dataclass(frozen=True)
class Stated:
    """What the user fixed, in standard units and block layout."""

    mean: FloatArray | None
    mean_strength: FloatArray | None  #: (K,)
    cov: FloatArray | None
    cov_strength: FloatArray | None  #: (G,)
    centred: bool = False  #: the means are shrunk to a centre that training rows gave
    members: tuple[Member, ...] = ()  #: of a mixture that an earlier fit learned

    @classmethod
    def read(
        cls,
        prior: Conjugate,
        structure: Structure,
        labels: Array,
        schema: Schema,
        coordinates: Coordinates,
    ) -> "Stated":
        units = coordinates.units
        if isinstance(prior, Completed):  # it is on the scale of the transforms already
            coordinates = replace(coordinates, transforms=None)

        def mean(value: Any, name: str) -> FloatArray:
            pairs = for_each_label(value, labels, name, schema.names.tolist())
            means = np.array([read_mean(v, schema, n) for v, n in pairs])
            return structure.vectors(coordinates.standard_numbers(means))

        def cov(value: Any, name: str) -> FloatArray:
            pairs = for_each_label(value, labels, name, schema.names.tolist())
            pairs = (
                pairs[:1] if all(one is value for one, _ in pairs) and structure.pooled else pairs
            )
            read = (read_covariance(one, schema, title) for one, title in pairs)
            blocks = [
                structure.from_variances(c) if c.ndim == 1 else structure.matrices(c) for c in read
            ]
            return one_for_each_covariance(units.cov(np.array(blocks)), name)

        def strength(value: Any, name: str) -> FloatArray:
            return positive_by_label(value, labels, name)

        def cov_strength(value: Any, name: str) -> FloatArray:
            return one_for_each_covariance(strength(value, name), name)

        def one_for_each_covariance(values: FloatArray, name: str) -> FloatArray:
            if structure.pooled and (values != values[0]).any():
                raise ValueError(f"With covariance='shared', {name} cannot differ by label.")
            return values[:1] if structure.pooled else values

        def given(name: str, read: Callable[[Any, str], FloatArray]) -> FloatArray | None:
            return (
                None
                if (value := getattr(prior, name)) is None
                else read(value, f"The prior's {name}")
            )

        def member(weight: float, own: Conjugate, tied: bool) -> Member:
            read = cls.read(
                own,
                replace(structure, pooled=structure.pooled or tied),
                labels,
                schema,
                coordinates,
            )
            assert read.cov is not None
            assert read.cov_strength is not None
            return (
                weight,
                read.mean,
                read.mean_strength,
                Candidate(weight, read.cov, read.cov_strength),
            )

        return cls(
            given("mean", mean),
            given("mean_strength", strength),
            given("cov", cov),
            given("cov_strength", cov_strength),
            prior.centred if isinstance(prior, Completed) else prior.mean is None,
            tuple(member(*one) for one in getattr(prior, "members", ())),
        )


@saved_as("Completed")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Completed(Conjugate):
    """A conjugate prior as a fit completed it, on the scale of that fit.

    Where that is a mixture, the four arguments give its average, and passing it again uses the
    members with the weights that they had. A changed copy is the plain prior that it states.
    """

    #: each one's weight, its prior, and whether it gives all labels one covariance
    members: tuple[tuple[float, Conjugate, bool], ...] = field(default=(), init=False, repr=False)
    centred: bool = field(default=False, init=False, repr=False)
    covariance: str = field(default="full", init=False, repr=False)  #: the structure of that fit

    @classmethod
    def of(
        cls, *, members: Any = (), centred: bool = False, covariance: str = "full", **average: Any
    ) -> "Completed":
        prior = cls(**average)
        for name, value in {
            "members": members,
            "centred": centred,
            "covariance": covariance,
        }.items():
            object.__setattr__(prior, name, value)
        return prior


def require_no_units(prior: Conjugate | Reference | LKJ) -> None:
    """A mean passes through the transform as the class's median. A variance has no such way."""
    stated = [name for name in ("cov", "sd") if getattr(prior, name, None) is not None]
    if stated and not isinstance(prior, Completed):
        raise ValueError(
            f"The prior states {stated[0]} in your units, but with gaussianize=True the features "
            "are on another scale. Leave it to the data, or transform the features yourself."
        )


def in_user_units(
    members: Conjugates, average: NormalInverseWishart, covariance: str, *scale: Any
) -> Completed:
    """`scale` is the labels, the features and their units."""
    parts = [
        (float(w), _plain(members[m], *scale), bool(members.tied[m]))
        for m, w in enumerate(members.weights)
    ]
    centred = members.drift is not None
    plain = vars(_plain(average, *scale))
    return Completed.of(members=tuple(parts), centred=centred, covariance=covariance, **plain)


def _plain(prior: NormalInverseWishart, classes: Array, features: Array, units: Units) -> Conjugate:
    labels, names = classes.tolist(), pd.Index(features)
    strength = prior.nu[:, 0] - prior.size - 1
    means = [pd.Series(mean, names) for mean in flat(units.user_mean(prior.mean))]
    covs = [
        pd.DataFrame(cov[0], names, names) if len(cov) == 1 else pd.Series(cov.ravel(), names)
        for cov in units.user_cov(prior.psi / strength[:, None, None, None])
    ]

    def named(values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(labels, values, strict=True))

    def strengths(values: FloatArray) -> Any:
        return named((values[:1] if (values == values[0]).all() else values).tolist())

    return Conjugate(
        mean=named(means),
        mean_strength=strengths(prior.kappa[:, 0]),
        cov=named(covs),
        cov_strength=strengths(strength),
    )


@dataclass(frozen=True)
class Prior:
    members: Conjugates
    average: NormalInverseWishart  #: one prior that acts much as the members do together
    learned: dict[str, float]


def complete_prior(stated: Stated, moments: Moments, observed: FloatArray) -> Prior:
    """`observed` (B, p) is the share of each feature's values that are observed."""
    covariances = learn_covariances(stated.cov, stated.cov_strength, moments)
    learned, strengths, average = dict(covariances.learned), None, stated.mean_strength
    if average is None:
        leader = covariances.members[0 if covariances.members[0].weight > 0.5 else 1]
        strengths = _MeanStrengths.learn(stated.mean, leader, moments)
        average = np.full(len(moments.mean), strengths.average)
        learned |= {"mean_strength": strengths.average, "equal_means": float(strengths.weights[-1])}
    choices: list[Member]
    if stated.members:
        choices = list(stated.members)
    else:
        choices = [
            (candidate.weight * weight, stated.mean, kappa, candidate)
            for candidate in covariances.members
            for weight, kappa in (
                [(1.0, average)] if strengths is None else strengths.nodes(candidate)
            )
        ]
    choices.sort(key=lambda choice: -round(choice[0], 9))  # rounding error must not part a tie
    most = max(_MOST_FLOATS // moments.scatter.size, 1)
    kept = [choice for choice in choices[:most] if choice[0] >= _LEAST_WEIGHT]
    weights = np.array([choice[0] for choice in kept])
    distributions = [_distribution(*choice[1:], moments) for choice in kept]
    members = Conjugates.of(distributions, weights / weights.sum(), len(moments.scatter))
    if stated.centred:
        members = replace(members, drift=_drift(members.stack.kappa, moments.count, observed))
    return Prior(
        members, _distribution(stated.mean, average, covariances.average, moments), learned
    )


def _distribution(
    mean: FloatArray | None, strength: Any, cov: Candidate, moments: Moments
) -> NormalInverseWishart:
    ones, p = np.ones(moments.count.shape[1]), moments.mean.shape[-1]
    kappa = np.reshape(strength, (-1, 1)) + 0 * moments.count
    if mean is None:
        mean = _center(kappa, moments) + 0 * moments.mean
    psi = cov.strength[:, None, None, None] * cov.center
    return NormalInverseWishart(mean, kappa, np.outer(cov.strength + p + 1, ones), psi)


def _center(kappa: FloatArray, moments: Moments) -> FloatArray:
    """(..., 1, B, p): the mean of the class means, each weighted by what it tells of the centre."""
    weights = (moments.count * kappa / (moments.count + kappa))[..., None]
    total = np.maximum(weights.sum(axis=-3, keepdims=True), 1e-300)
    return (weights * moments.mean).sum(axis=-3, keepdims=True) / total


def _drift(kappa: FloatArray, count: FloatArray, observed: FloatArray) -> FloatArray:
    """A learned centre is itself uncertain, and moves each mean as far as that is shrunk to it."""
    shrinkage = kappa / (kappa + count)
    rows = (shrinkage * count).sum(axis=1, keepdims=True)
    return shrinkage[..., None] / np.sqrt(rows[..., None] * observed)


@dataclass(frozen=True)
class _MeanStrengths:
    """The posterior of kappa on a grid, whose last value stands for equal means."""

    grid: FloatArray
    weights: FloatArray
    rows: float  #: of a class, on average
    dimensions: int  #: in which the means may differ

    @classmethod
    def learn(cls, mean: FloatArray | None, cov: Candidate, moments: Moments) -> "_MeanStrengths":
        """If the means are shrunk to their own centre, one of them is spent on finding it."""
        count = moments.count
        n_labels, n_blocks, p = moments.mean.shape
        n_covariances = len(cov.center)
        rows, dimensions = count.sum() / count.size, n_blocks * p * (n_labels - (mean is None))
        # Beyond it, the means' variance 1 / strength is under a standard error of the noise's.
        most = max(rows * np.sqrt(dimensions / 2), 1)
        grid = np.append(
            _LEAST_MEAN_STRENGTH * (most / _LEAST_MEAN_STRENGTH) ** _STEPS, _BEYOND_DOUBT * most
        )
        kappa, psi = grid[:, None, None], cov.strength[:, None, None, None] * cov.center
        share = kappa / (kappa + count)
        evidence = p * np.log(share).sum(axis=(1, 2))
        if mean is None:
            mean = _center(kappa, moments)
            evidence -= p * np.log((share * count).sum(axis=1)).sum(axis=1)
        whiten = whitening(psi + pool(moments.scatter, n_covariances))
        gaps = (whiten @ (moments.mean - mean)[..., None])[..., 0]
        gaps = gaps * np.sqrt(share * count)[..., None]
        gaps = gaps.reshape(len(grid), n_covariances, -1, n_blocks, p).swapaxes(2, 3)
        products = gaps @ gaps.mT if gaps.shape[-2] < p else gaps.mT @ gaps
        widening = np.linalg.slogdet(products + np.eye(products.shape[-1]))[1]
        freedom = cov.strength[:, None] + p + 1 + pool(count, n_covariances)
        evidence = (evidence - (freedom * widening).sum(axis=(1, 2))) / 2
        weights = np.exp(evidence - evidence.max())
        weights[-1] *= len(_STEPS) * _NO_DIFFERENCE / (1 - _NO_DIFFERENCE)
        return cls(grid, weights / weights.sum(), rows, dimensions)

    @property
    def average(self) -> float:
        """The strength that shrinks as much as they all do on average, within the grid."""
        kept = self.weights @ (self.rows / (self.rows + self.grid))
        return float(min(self.rows / kept - self.rows, self.grid[-2]))

    def nodes(self, candidate: Candidate) -> list[tuple[float, float]]:
        """A few weights and strengths that stand for the grid: its two tails and its middle.

        Equal means go with a shared covariance alone. Under separate ones the uncertainty of a
        common mean would reach the probabilities, so there the largest strength stands in.
        """
        if candidate.apart:
            return [(1.0, min(self.average, _APART_STRENGTH))]
        weights, kept = self.weights[:-1].copy(), self.rows / (self.rows + self.grid[:-1])
        shared, found = len(candidate.center) == 1, []
        if shared:
            found.append((self.weights[-1], self.grid[-1]))
        else:
            weights[-1] += self.weights[-1]
        total = weights.sum()
        mass, moment = (np.append(0, np.cumsum(one)) / total for one in (weights, weights * kept))
        mean, variance = moment[-1], weights @ (kept - moment[-1]) ** 2 / total
        bins = (
            _BINS
            if variance * self.dimensions > _NEGLIGIBLE * mean * (1 - mean)
            else _BINS[[0, -1]]
        )
        shares = bins[1:] - bins[:-1]
        within = np.diff(np.interp(bins, mass, moment)) / shares
        return found + list(zip(total * shares, self.rows / within - self.rows, strict=True))
