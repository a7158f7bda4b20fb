"""A conjugate prior that is stated for only some labels or features.

A stated mean is N(value, variance / strength), and the other means of its class keep the marginal
prior that they had. Stated variances have an inverse Wishart prior of their own, and the regression
of the other features on theirs keeps its prior. So nothing else moves, except by its correlation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import as_mapping, find, locate, places_of, positive_number
from pymc_decide._data.rows import Schema
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.prior import Completed, Prior, read_covariance, read_mean
from pymc_decide._statistics.moments import Structure, flat, variances
from pymc_decide._statistics.normal_scores import Coordinates
from pymc_decide._types import Array, BoolArray, FloatArray
from pymc_decide.priors import Conjugate

#: Rows, where no strength is given. A few stated values cannot show how much they are worth.
UNIT_STRENGTH = 1.0


def by_some_labels(value: Any, labels: Array, features: Array, name: str) -> list[Any]:
    """Each label's entry, or None. A mapping is by label, unless it names features alone."""
    if isinstance(value, xr.DataArray) and "label" in value.indexes:
        value = {label: value.sel(label=label) for label in value["label"].values.tolist()}
    if isinstance(value, pd.Series | pd.DataFrame):
        by_label = _names_some(value.index, labels) and not _names_some(value.index, features)
        value = dict(value.iterrows() if value.ndim == 2 else value.items()) if by_label else value
    if not isinstance(value, Mapping) or (
        _names_some(value, features) and not _names_some(value, labels)
    ):
        return [value] * len(labels)
    places = locate(value, labels, f"{name} is by label or by feature, and y", "label", extra=True)
    found = dict(zip(places.tolist(), value.values(), strict=True))
    return [found.get(k) for k in range(len(labels))]


def _names_some(keys: Any, names: Array) -> bool:
    place = places_of(names)
    return all(find(key, place) is not None for key in keys)


def _features_named(entry: Any) -> list[Any] | None:
    """None where they go by position."""
    entry = entry.to_pandas() if isinstance(entry, xr.DataArray) and entry.indexes else entry
    named = entry.index if isinstance(entry, pd.DataFrame) else as_mapping(entry)
    if named is None or isinstance(getattr(entry, "index", None), pd.RangeIndex):
        return None
    return list(named)


def partly_stated(prior: Any, labels: Array, schema: Schema) -> dict[str, list[Any]]:
    """The entries by label of "mean" and of "cov", where they leave anything out."""
    if not isinstance(prior, Conjugate) or isinstance(prior, Completed):
        return {}
    found = {}
    for name in ("mean", "cov"):
        if (value := getattr(prior, name)) is not None:
            entries = by_some_labels(value, labels, schema.names, f"The prior's {name}")
            named = [one for one in map(_features_named, entries) if one is not None]
            lacks = any(one is None for one in entries) or any(
                len(one) < len(schema.features) for one in named
            )
            if lacks or (isinstance(value, Mapping) and entries[0] is value):
                found[name] = entries
    return found


def without(prior: Conjugate, parts: Mapping[str, Any]) -> Conjugate:
    return replace(prior, **{name + end: None for name in parts for end in ("", "_strength")})


@dataclass(frozen=True)
class Beliefs:
    """In standard units and block layout, with NaN for what is not stated."""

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
        n_labels, width = len(labels), len(schema.features)
        mean, cov = np.full((n_labels, width), np.nan), np.full((n_labels, width, width), np.nan)
        strengths = {name: np.full(n_labels, UNIT_STRENGTH) for name in ("mean", "cov")}
        for name, entries in parts.items():
            given = getattr(prior, f"{name}_strength")
            each = by_some_labels(
                as_mapping(given) or given, labels, np.empty(0), f"{name}_strength"
            )
            for k, (label, entry) in enumerate(zip(labels.tolist(), entries, strict=True)):
                title = f"The prior's {name} of {label!r}"
                if each[k] is not None and entry is None and as_mapping(given) is not None:
                    raise ValueError(f"{title} has a strength, but no value.")
                if each[k] is not None:
                    strengths[name][k] = positive_number(each[k], f"{name}_strength")
                if entry is None:
                    continue
                own, at = _narrowed(entry, schema, title)
                if name == "mean":
                    mean[k, at] = read_mean(entry, own, title)
                elif (found := read_covariance(entry, own, title)).ndim == 1:
                    cov[k, at, at] = found
                else:
                    cov[k][np.ix_(at, at)] = found
        cov_strength = strengths["cov"]
        if structure.pooled:
            if np.ptp(cov_strength) or not all(np.array_equal(one, cov[0], True) for one in cov):
                raise ValueError(
                    "With covariance='shared', the prior's cov cannot differ by label."
                )
            cov, cov_strength = cov[:1], cov_strength[:1]
        mean = structure.vectors(coordinates.standard_numbers(mean))
        return cls(
            mean, strengths["mean"], coordinates.units.cov(structure.matrices(cov)), cov_strength
        )

    @property
    def of_means(self) -> BoolArray:
        """(K, B, p)."""
        return ~np.isnan(self.mean)

    @property
    def of_variances(self) -> BoolArray:
        """(G, B, p)."""
        return ~np.isnan(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @property
    def cells(self) -> tuple[BoolArray, BoolArray]:
        """The same two, by feature."""
        return flat(self.of_means), ~np.isnan(variances(self.cov))

    def on_variances(self, member: NormalInverseWishart) -> NormalInverseWishart:
        """A prior whose marginal is that of the stated variances. Correlations that are not
        stated are centred where the `member` has them."""
        spread = np.sqrt(np.diagonal(member.psi, axis1=-2, axis2=-1))
        stated = np.sqrt(np.nan_to_num(np.diagonal(self.cov, axis1=-2, axis2=-1), nan=1.0))
        center = member.psi * _outer(stated / spread)
        center = np.where(np.isnan(self.cov), center, self.cov)
        center = np.where(_outer(self.of_variances), center, np.eye(member.size))
        strength = self.cov_strength[:, None] + np.zeros(center.shape[:2])
        return replace(
            member, nu=strength + member.size + 1, psi=strength[..., None, None] * center
        )

    def beside(self, default: Prior) -> Prior:
        """A class's own variances rule out the members that give all classes one covariance. A
        stated mean does not follow the centre of the others."""
        members, n_covariances = default.members, len(self.cov)
        if self.of_variances.any() and n_covariances > 1:
            kept = np.flatnonzero(~members.tied)
            own = [members[m] for m in kept.tolist()] or [default.average]
            weights = members.weights[kept] if kept.size else np.ones(1)
            drift = None if members.drift is None else members.drift[kept if kept.size else [0]]
            members = replace(
                Conjugates.of(own, weights / weights.sum(), n_covariances), drift=drift
            )
        if members.drift is not None:
            members = replace(members, drift=members.drift * ~self.of_means)
        return replace(default, members=members)


def _outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def _narrowed(entry: Any, schema: Schema, title: str) -> tuple[Schema, Array]:
    """The schema of the features that an entry names, and their places among all."""
    if (named := _features_named(entry)) is None:
        return schema, np.arange(len(schema.features))
    owner = f"{title} concerns numeric columns, and X"
    chosen = np.zeros(len(schema.names), bool)
    chosen[locate(named, schema.names, owner, "column", extra=True)] = True
    own = replace(schema, named=True, used=schema.used & chosen)
    return own, np.flatnonzero(chosen[schema.used])
