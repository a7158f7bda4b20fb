"""Beliefs: a conjugate prior that is stated for only some labels or features.

A stated mean is N(value, variance / strength), and the other means of its class keep the marginal
prior that they had. Stated variances have an inverse Wishart prior of their own, and the regression
of the other features on theirs keeps its prior. So nothing else moves, except by its correlation.

The shapes K, G, B, p and d are those of `_statistics/moments.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import as_mapping, locate
from pymc_decide._data.options import positive_number
from pymc_decide._data.rows import Schema
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.prior import MixturePrior
from pymc_decide._models.discriminant.prior_values import (
    by_some_labels,
    entry_titles,
    read_covariance,
    read_mean,
    refuse_difference_by_label,
)
from pymc_decide._models.discriminant.stated_prior import Completed
from pymc_decide._statistics.moments import Structure, flat, variances
from pymc_decide._statistics.normal_scores import Coordinates
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide.priors import Conjugate

#: Rows, where no strength is given. A few stated values cannot show how much they are worth.
UNIT_STRENGTH = 1.0


def partly_stated(prior: Any, labels: Array, schema: Schema) -> dict[str, list[Any]]:
    """Find which of the arguments "mean" and "cov" are beliefs, and give their entries by label.

    An argument is a belief if it leaves out a label or a feature, or is one mapping by feature for
    all labels. A label that is left out has the entry None.
    """
    if not isinstance(prior, Conjugate) or isinstance(prior, Completed):
        return {}
    beliefs = {}
    for name in ("mean", "cov"):
        value = getattr(prior, name)
        if value is None:
            continue
        entries = by_some_labels(value, labels, features=schema.names, name=f"The prior's {name}")
        is_mapping_by_feature = isinstance(value, Mapping) and entries[0] is value
        if _leave_something_out(entries, len(schema.features)) or is_mapping_by_feature:
            beliefs[name] = entries
    return beliefs


def _leave_something_out(entries: list[Any], n_features: int) -> bool:
    """Say whether some label has no entry, or an entry names fewer features than there are."""
    named_features = [_features_named(entry) for entry in entries]
    lacks_label = any(entry is None for entry in entries)
    lacks_feature = any(names is not None and len(names) < n_features for names in named_features)
    return lacks_label or lacks_feature


def _features_named(entry: Any) -> list[Any] | None:
    """Give the features that an entry names, or None if its values go by position."""
    if isinstance(entry, xr.DataArray) and entry.indexes:
        entry = entry.to_pandas()
    names = entry.index if isinstance(entry, pd.DataFrame) else as_mapping(entry)
    if names is None or isinstance(getattr(entry, "index", None), pd.RangeIndex):
        return None
    return list(names)


def without(prior: Conjugate, parts: Mapping[str, Any]) -> Conjugate:
    """Give the prior without the arguments that `partly_stated` found, and their strengths."""
    cleared: dict[str, Any] = {}
    for name in parts:
        cleared[name] = None
        cleared[f"{name}_strength"] = None
    return replace(prior, **cleared)


@dataclass(frozen=True)
class Beliefs:
    """The stated values in standard units and block layout, with NaN for what is not stated."""

    mean: FloatArray  #: (K, B, p)
    mean_strength: FloatArray  #: (K,)
    cov: FloatArray  #: (G, B, p, p)
    cov_strength: FloatArray  #: (G,)

    @classmethod
    def read(
        cls,
        prior: Conjugate,
        parts: Mapping[str, list[Any]],
        structure: Structure,
        labels: Array,
        schema: Schema,
        coordinates: Coordinates,
    ) -> "Beliefs":
        """Read the entries that `partly_stated` found, with the strengths that `prior` has."""
        n_labels = len(labels)
        n_features = len(schema.features)
        mean = np.full((n_labels, n_features), np.nan)
        cov = np.full((n_labels, n_features, n_features), np.nan)
        strengths = {name: np.full(n_labels, UNIT_STRENGTH) for name in ("mean", "cov")}

        for name, entries in parts.items():
            strength_name = f"{name}_strength"
            stated_strengths, is_by_label = _split_strength(prior, strength_name, labels)
            titles = entry_titles(f"The prior's {name}", labels)
            for k, (entry, title) in enumerate(zip(entries, titles, strict=True)):
                if stated_strengths[k] is not None:
                    if entry is None and is_by_label:
                        raise ValueError(f"{title} has a strength, but no value.")
                    strengths[name][k] = positive_number(stated_strengths[k], strength_name)
                if entry is None:
                    continue
                if name == "mean":
                    mean[k] = _partial_mean(entry, schema, title)
                else:
                    cov[k] = _partial_covariance(entry, schema, title)

        cov_strength = strengths["cov"]
        if structure.pooled:
            are_equal = all(np.array_equal(matrix, cov[0], equal_nan=True) for matrix in cov)
            if np.ptp(cov_strength) or not are_equal:
                refuse_difference_by_label("the prior's cov")
            cov = cov[:1]
            cov_strength = cov_strength[:1]
        return cls(
            mean=structure.vectors(coordinates.standard_numbers(mean)),
            mean_strength=strengths["mean"],
            cov=coordinates.units.cov(structure.matrices(cov)),
            cov_strength=cov_strength,
        )

    @property
    def of_means(self) -> BoolArray:
        """Which means are stated: (K, B, p)."""
        return ~np.isnan(self.mean)

    @property
    def of_variances(self) -> BoolArray:
        """Which variances are stated: (G, B, p)."""
        return ~np.isnan(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @property
    def cells(self) -> tuple[BoolArray, BoolArray]:
        """Which means (K, d) and which variances (G, d) are stated, by feature."""
        return flat(self.of_means), ~np.isnan(variances(self.cov))

    def on_variances(self, member: NormalInverseWishart) -> NormalInverseWishart:
        """Give a prior whose marginal is that of the stated variances.

        Correlations that are not stated are centred where the `member` has them.
        """
        member_spread = np.sqrt(np.diagonal(member.psi, axis1=-2, axis2=-1))
        stated_variances = np.diagonal(self.cov, axis1=-2, axis2=-1)
        stated_spread = np.sqrt(np.nan_to_num(stated_variances, nan=1.0))
        center = member.psi * _outer(stated_spread / member_spread)
        center = np.where(np.isnan(self.cov), center, self.cov)
        center = np.where(_outer(self.of_variances), center, np.eye(member.size))

        strength = self.cov_strength[:, None] + np.zeros(center.shape[:2])  # (G, B)
        return replace(
            member, nu=strength + member.size + 1, psi=strength[..., None, None] * center
        )

    def beside(self, default: MixturePrior) -> MixturePrior:
        """Adapt the default prior, which covers all that is not stated, to these beliefs.

        A class's own variances rule out the members that give all classes one covariance. A stated
        mean does not follow the centre of the others.
        """
        members = default.members
        n_covariances = len(self.cov)
        if self.of_variances.any() and n_covariances > 1:
            members = _untied_members(default, n_covariances)
        if members.drift is not None:
            members = replace(members, drift=members.drift * ~self.of_means)
        return replace(default, members=members)


def _untied_members(prior: MixturePrior, n_covariances: int) -> Conjugates:
    """Keep the members that give each class a covariance. If none does, the average stands in."""
    members = prior.members
    kept = np.flatnonzero(~members.tied).tolist()
    if kept:
        distributions = [members[place] for place in kept]
        weights = members.weights[kept]
        drift_places = kept
    else:
        distributions = [prior.average]
        weights = np.ones(1)
        drift_places = [0]
    drift = None if members.drift is None else members.drift[drift_places]
    untied = Conjugates.of(distributions, weights / weights.sum(), n_covariances)
    return replace(untied, drift=drift)


def _outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def _split_strength(prior: Conjugate, name: str, labels: Array) -> tuple[list[Any], bool]:
    """Give each label's entry of the strength `name`, or None, and say whether it is by label."""
    strength = getattr(prior, name)
    mapping = as_mapping(strength)
    if mapping:
        strength = mapping
    entries = by_some_labels(strength, labels, features=np.empty(0), name=name)
    return entries, mapping is not None


def _partial_mean(entry: Any, schema: Schema, title: str) -> FloatArray:
    """Read one label's mean as (d,), with NaN for the features that it leaves out."""
    named_schema, places = _narrowed(entry, schema, title)
    mean = np.full(len(schema.features), np.nan)
    mean[places] = read_mean(entry, named_schema, title)
    return mean


def _partial_covariance(entry: Any, schema: Schema, title: str) -> FloatArray:
    """Read one label's variances or covariance matrix as (d, d), with NaN for the rest."""
    named_schema, places = _narrowed(entry, schema, title)
    stated = read_covariance(entry, named_schema, title)
    n_features = len(schema.features)
    cov = np.full((n_features, n_features), np.nan)
    if stated.ndim == 1:
        cov[places, places] = stated
    else:
        cov[np.ix_(places, places)] = stated
    return cov


def _narrowed(entry: Any, schema: Schema, title: str) -> tuple[Schema, IntArray]:
    """Give the schema of the features that an entry names, and their places among all."""
    names = _features_named(entry)
    if names is None:
        return schema, np.arange(len(schema.features))
    owner = f"{title} concerns numeric columns, and X"
    is_named = np.zeros(len(schema.names), bool)
    is_named[locate(names, schema.names, owner, "column", extra=True)] = True
    named_schema = replace(schema, named=True, used=schema.used & is_named)
    return named_schema, np.flatnonzero(is_named[schema.used])
