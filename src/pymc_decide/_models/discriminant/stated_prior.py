"""Translate a conjugate prior between the user's units and the fit's.

`StatedConjugate.read` takes what the user stated to standard units and the block layout of
`_statistics/moments.py`. `in_user_units` takes the prior of a fit back, as a `Completed` prior that
the user can pass again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data.rows import Schema
from pymc_decide._models.discriminant.components import Components
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.prior_values import (
    for_each_label,
    positive_by_label,
    read_covariance,
    read_mean,
    refuse_difference_by_label,
)
from pymc_decide._saving.registry import saved_as
from pymc_decide._statistics.covariance_prior import Candidate
from pymc_decide._statistics.moments import Structure, flat
from pymc_decide._statistics.normal_scores import Coordinates, Units
from pymc_decide._types import Array, FloatArray
from pymc_decide.priors import LKJ, Conjugate, Reference


@dataclass(frozen=True)
class PriorMember:
    """One member of a mixture of conjugate priors, in standard units."""

    weight: float
    mean: FloatArray | None  #: (K, B, p); None stands for the centre of the class means
    mean_strength: FloatArray | float  #: (K,), or one for all labels
    covariance: Candidate


@dataclass(frozen=True)
class StatedConjugate:
    """What the user fixed, in standard units and block layout. None is left to the data."""

    mean: FloatArray | None  #: (K, B, p)
    mean_strength: FloatArray | None  #: (K,)
    cov: FloatArray | None  #: (G, B, p, p)
    cov_strength: FloatArray | None  #: (G,)
    centred: bool = False  #: the means are shrunk to a centre that training rows gave
    members: tuple[PriorMember, ...] = ()  #: of a mixture that an earlier fit learned

    @classmethod
    def read(
        cls,
        prior: Conjugate,
        structure: Structure,
        labels: Array,
        schema: Schema,
        coordinates: Coordinates,
    ) -> "StatedConjugate":
        """Read a prior in which each argument is None, or covers all labels and features."""
        if isinstance(prior, Completed):  # it is on the scale of the transforms already
            coordinates = replace(coordinates, transforms=None)
        reader = _ConjugateReader(
            structure=structure, labels=labels, schema=schema, coordinates=coordinates
        )
        stated = reader.arguments(prior)
        if not isinstance(prior, Completed):
            return stated
        members = [reader.member(weight, member, tied) for weight, member, tied in prior.members]
        return replace(stated, centred=prior.centred, members=tuple(members))

    def projected(self, components: Components) -> "StatedConjugate":
        """Give what this prior on the features says of the scores of their components."""

        def mean_of(mean: FloatArray | None) -> FloatArray | None:
            return None if mean is None else components.project_mean(mean)

        members = []
        for member in self.members:
            center = components.project_cov(member.covariance.center)
            covariance = replace(member.covariance, center=center)
            members.append(replace(member, mean=mean_of(member.mean), covariance=covariance))
        cov = None if self.cov is None else components.project_cov(self.cov)
        return replace(self, mean=mean_of(self.mean), cov=cov, members=tuple(members))


@dataclass(frozen=True)
class _ConjugateReader:
    """Reads the arguments of conjugate priors for one table and one covariance structure."""

    structure: Structure
    labels: Array
    schema: Schema
    coordinates: Coordinates

    def arguments(self, prior: Conjugate) -> StatedConjugate:
        """Read the four arguments of a prior."""

        def optional(name: str, read: Callable[[Any, str], FloatArray]) -> FloatArray | None:
            value = getattr(prior, name)
            if value is None:
                return None
            return read(value, f"The prior's {name}")

        return StatedConjugate(
            mean=optional("mean", self._mean),
            mean_strength=optional("mean_strength", self._mean_strength),
            cov=optional("cov", self._cov),
            cov_strength=optional("cov_strength", self._cov_strength),
            centred=prior.mean is None,
        )

    def member(self, weight: float, prior: Conjugate, tied: bool) -> PriorMember:
        """Read a member of a completed prior. If it is `tied`, all labels have one covariance."""
        structure = replace(self.structure, pooled=self.structure.pooled or tied)
        stated = replace(self, structure=structure).arguments(prior)
        assert stated.mean_strength is not None
        assert stated.cov is not None
        assert stated.cov_strength is not None
        return PriorMember(
            weight=weight,
            mean=stated.mean,
            mean_strength=stated.mean_strength,
            covariance=Candidate(weight, stated.cov, stated.cov_strength),
        )

    def _mean(self, value: Any, name: str) -> FloatArray:
        entries = for_each_label(value, self.labels, name, features=self.schema.names.tolist())
        means = np.array([read_mean(entry, self.schema, title) for entry, title in entries])
        return self.structure.vectors(self.coordinates.standard_numbers(means))

    def _mean_strength(self, value: Any, name: str) -> FloatArray:
        return positive_by_label(value, self.labels, name)

    def _cov(self, value: Any, name: str) -> FloatArray:
        entries = for_each_label(value, self.labels, name, features=self.schema.names.tolist())
        if self.structure.pooled and all(entry is value for entry, _ in entries):
            entries = entries[:1]
        blocks = []
        for entry, title in entries:
            cov = read_covariance(entry, self.schema, title)
            if cov.ndim == 1:
                blocks.append(self.structure.from_variances(cov))
            else:
                blocks.append(self.structure.matrices(cov))
        return self._by_covariance(self.coordinates.units.cov(np.array(blocks)), name)

    def _cov_strength(self, value: Any, name: str) -> FloatArray:
        return self._by_covariance(positive_by_label(value, self.labels, name), name)

    def _by_covariance(self, values: FloatArray, name: str) -> FloatArray:
        """Take (K, ...) to (G, ...). Labels that share a covariance must have equal values."""
        if not self.structure.pooled:
            return values
        if (values != values[0]).any():
            refuse_difference_by_label(name)
        return values[:1]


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
    #: The leading principal components in which alone the classes differ, or 0 for all features.
    n_components: int = field(default=0, init=False, repr=False)

    @classmethod
    def of(
        cls,
        *,
        members: Any = (),
        centred: bool = False,
        covariance: str = "full",
        n_components: int = 0,
        **average: Any,
    ) -> "Completed":
        """Build the prior from the four arguments of its `average`, and what the fit adds.

        The constructor does not take those additions, so that a changed copy loses them.
        """
        prior = cls(**average)
        object.__setattr__(prior, "members", members)
        object.__setattr__(prior, "centred", centred)
        object.__setattr__(prior, "covariance", covariance)
        object.__setattr__(prior, "n_components", n_components)
        return prior


def require_no_units(prior: Conjugate | Reference | LKJ) -> None:
    """Raise if the prior states a spread in the user's units, for features that are transformed.

    A mean passes through the transform as the class's median. A variance has no such way.
    """
    stated = [name for name in ("cov", "sd") if getattr(prior, name, None) is not None]
    if stated and not isinstance(prior, Completed):
        raise ValueError(
            f"The prior states {stated[0]} in your units, but with gaussianize=True the features "
            "are on another scale. Leave it to the data, or transform the features yourself."
        )


def in_user_units(
    members: Conjugates,
    average: NormalInverseWishart,
    *,
    covariance: str,
    labels: Array,
    features: Array,
    units: Units,
    components: Components | None,
) -> Completed:
    """Give the prior of a fit as a user would state it. `covariance` names the fit's structure."""

    def as_conjugate(prior: NormalInverseWishart) -> Conjugate:
        if components is not None:
            prior = _lifted(prior, components)
        return _as_conjugate(prior, labels=labels, features=features, units=units)

    user_members = [
        (float(weight), as_conjugate(members[place]), bool(members.tied[place]))
        for place, weight in enumerate(members.weights)
    ]
    return Completed.of(
        members=tuple(user_members),
        centred=members.drift is not None,
        covariance=covariance,
        n_components=0 if components is None else len(components),
        **vars(as_conjugate(average)),
    )


def _lifted(prior: NormalInverseWishart, components: Components) -> NormalInverseWishart:
    """Give the prior on the features that has the same strengths, and this one on the scores."""
    strength = prior.nu - prior.size - 1
    center = components.lift_cov(prior.psi / strength[..., None, None])
    return NormalInverseWishart(
        mean=components.lift_mean(prior.mean),
        kappa=prior.kappa,
        nu=strength + center.shape[-1] + 1,
        psi=strength[..., None, None] * center,
    )


def _as_conjugate(
    prior: NormalInverseWishart, labels: Array, features: Array, units: Units
) -> Conjugate:
    """Give one distribution as the four arguments of `Conjugate`, named by label and feature."""
    index = pd.Index(features)
    means = [pd.Series(mean, index) for mean in flat(units.user_mean(prior.mean))]
    cov_strength = prior.nu[:, 0] - prior.size - 1
    covs = []
    for blocks in units.user_cov(prior.psi / cov_strength[:, None, None, None]):
        if len(blocks) == 1:
            covs.append(pd.DataFrame(blocks[0], index, index))
        else:
            covs.append(pd.Series(blocks.ravel(), index))
    return Conjugate(
        mean=_single_or_by_label(means, labels),
        mean_strength=_strength_argument(prior.kappa[:, 0], labels),
        cov=_single_or_by_label(covs, labels),
        cov_strength=_strength_argument(cov_strength, labels),
    )


def _single_or_by_label(values: list[Any], labels: Array) -> Any:
    if len(values) == 1:
        return values[0]
    return dict(zip(labels.tolist(), values, strict=True))


def _strength_argument(strengths: FloatArray, labels: Array) -> float | dict[Any, float]:
    """Give one number if the strengths are all equal, and otherwise a dict by label."""
    if (strengths == strengths[0]).all():
        strengths = strengths[:1]
    return _single_or_by_label(strengths.tolist(), labels)
