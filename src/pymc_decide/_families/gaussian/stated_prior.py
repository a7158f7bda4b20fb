"""A conjugate prior between the user's units and names, and standard ones."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data.parameters import (
    for_each_label,
    positive_by_label,
    read_covariance,
    read_mean,
)
from pymc_decide._data.rows import Schema
from pymc_decide._families.gaussian.conjugate import NormalInverseWishart
from pymc_decide._families.gaussian.covariance_prior import Candidate
from pymc_decide._families.gaussian.members import Conjugates
from pymc_decide._families.gaussian.structure import Structure, flat
from pymc_decide._families.gaussian.units import Units
from pymc_decide._types import Array, FloatArray
from pymc_decide.priors import LKJ, Conjugate, Reference

Member = tuple[float, FloatArray | None, Any, Candidate]  #: weight, mean, its strength, covariance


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
        cls, prior: Conjugate, structure: Structure, labels: Array, schema: Schema, units: Units
    ) -> "Stated":
        def mean(value: Any, name: str) -> FloatArray:
            pairs = for_each_label(value, labels, name, schema.names.tolist())
            return units.mean(
                structure.vectors(np.array([read_mean(v, schema, n) for v, n in pairs]))
            )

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
                own, replace(structure, pooled=structure.pooled or tied), labels, schema, units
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
    stated = [name for name in ("mean", "cov", "sd") if getattr(prior, name, None) is not None]
    if stated and not isinstance(prior, Completed):
        raise ValueError(
            f"The prior states {' and '.join(stated)} in your units, but with gaussianize=True the "
            "features are on another scale. Leave those to the data, or transform the features "
            "yourself."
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
