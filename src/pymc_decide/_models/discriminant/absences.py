"""The chance of each row's missing values given the label, as a factor of a discriminant."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import expit, log_expit, logsumexp

from pymc_decide._data.rows import Schema
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.mixtures import add_resampled
from pymc_decide._saving.record import Layout, Record
from pymc_decide._statistics.absences import Absence, Covariates
from pymc_decide._types import BoolArray, FloatArray, IntArray

#: For the mean of a logistic function of a normal log odds, which is smooth and needs few.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_COVARIATES: Layout = Covariates, ("column", "kind", "center", "scale")


@dataclass(frozen=True)
class _Factor:
    absences: tuple[Absence, ...]
    n_labels: int
    left_out: BoolArray | None  #: the features in which a NaN is no missing value, but unknown

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def leaving_out(self, features: BoolArray) -> Self:
        return replace(self, left_out=features)

    def added_to(self, features: FeatureModel) -> FeatureModel:
        return features

    def _terms(self, rows: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """For each column: 1 where it is missing, -1 where it is there, and 0 where it is left out
        (obs, 1, 1); and its covariates."""
        for one in self.absences:
            counts = self.left_out is None or not self.left_out[one.column]
            sign = np.where(np.isnan(rows[:, one.column]), float(counts), -1.0)
            yield sign[:, None, None], one.covariates.design(rows, self.left_out)


@dataclass(frozen=True)
class AbsenceDraws(_Factor):
    coefficients: tuple[FloatArray, ...]  #: (draw, label + covariate) for each column
    closed_form = None

    def __len__(self) -> int:
        return len(self.coefficients[0])

    @property
    def draws(self) -> "AbsenceDraws":
        return self

    @property
    def floats_per_row(self) -> int:
        return len(self) * self.n_labels

    @property
    def n_uniforms(self) -> int:
        return len(self.absences)

    def take(self, draws: Any) -> "AbsenceDraws":
        return replace(self, coefficients=tuple(one[draws] for one in self.coefficients))

    def average(self) -> "AbsenceDraws":
        means = tuple(one.mean(axis=0, keepdims=True) for one in self.coefficients)
        return replace(self, coefficients=means)

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        total, k = np.zeros((len(rows), self.n_labels, len(self))), self.n_labels
        for (sign, design), own in zip(self._terms(rows), self.coefficients, strict=True):
            odds = own[:, :k].T + np.einsum("nt,st->ns", design, own[:, k:])[:, None]
            total += log_expit(sign * odds)
        return total

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.relative_log_density(rows), np.zeros((len(rows), len(self)))

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        return np.zeros(len(rows))

    def from_uniform(self, label: int, uniform: FloatArray, out: FloatArray) -> None:
        """It comes after the other blocks, and removes some of the values that they made."""
        for j, (one, own) in enumerate(zip(self.absences, self.coefficients, strict=True)):
            design = one.covariates.design(out.reshape(-1, out.shape[2]))
            slopes = design.reshape(*out.shape[:2], design.shape[1]) @ own[:, self.n_labels :, None]
            absent = uniform[..., j] < expit(own[:, [label]] + slopes[..., 0])
            out[absent, one.column] = np.nan

    def dataset(self, schema: Schema) -> xr.Dataset:
        """``missing_prob`` is for a row whose covariates are at their means."""
        chances = expit(np.stack([one[:, : self.n_labels] for one in self.coefficients], axis=-1))
        names = schema.features[[one.column for one in self.absences]]
        variables = {"missing_prob": (("sample", "label", "missing_feature"), chances)}
        return xr.Dataset(variables, {"missing_feature": names})

    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        """As draws for single cases."""
        add_resampled(self.relative_log_density(rows), edges, np.arange(len(rows)), out)


@dataclass(frozen=True)
class AbsenceBlock(_Factor):
    size: int
    seed: int

    @property
    def closed_form(self) -> "AbsenceBlock":
        return self

    @property
    def floats_per_row(self) -> int:
        return self.n_labels * len(_NODES)

    @cached_property
    def draws(self) -> AbsenceDraws:
        rng = np.random.default_rng([self.seed, 10])
        return self._with(
            [rng.multivariate_normal(a.mean, a.cov, self.size) for a in self.absences]
        )

    @property
    def mode(self) -> AbsenceDraws:
        return self._with([one.mean[None] for one in self.absences])

    def drawing(self, size: int) -> "AbsenceBlock":
        return replace(self, size=size)

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """Each log odds is normal, and is integrated out by Gauss-Hermite quadrature."""
        total, k = np.zeros((len(rows), self.n_labels)), self.n_labels
        for (sign, design), one in zip(self._terms(rows), self.absences, strict=True):
            mean = one.mean[:k] + np.einsum("nt,t->n", design, one.mean[k:])[:, None]
            variance = np.diag(one.cov)[:k] + 2 * np.einsum("nt,tk->nk", design, one.cov[k:, :k])
            variance += np.einsum("nt,tu,nu->n", design, one.cov[k:, k:], design)[:, None]
            odds = mean[..., None] + np.sqrt(variance)[..., None] * _NODES
            total += logsumexp(log_expit(sign * odds), axis=2, b=_WEIGHTS / _WEIGHTS.sum())
        return total

    def log_density_under(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        return self.draws.take(draws).relative_log_density(rows)

    def case_sampler(self, rng: np.random.Generator) -> AbsenceDraws:
        return self.draws

    def _with(self, coefficients: list[FloatArray]) -> AbsenceDraws:
        return AbsenceDraws(self.absences, self.n_labels, self.left_out, tuple(coefficients))


def record_absences(record: Record, absences: tuple[Absence, ...]) -> None:
    record.values["absences"] = [one.column for one in absences]
    for i, one in enumerate(absences):
        record.put(f"absence_{i}", one.covariates, _COVARIATES)
        record.arrays.update({f"absence_{i}.mean": one.mean, f"absence_{i}.cov": one.cov})


def read_absences(record: Record) -> tuple[Absence, ...]:
    return tuple(
        Absence(
            column,
            record.get(f"absence_{i}", _COVARIATES),
            record.arrays[f"absence_{i}.mean"],
            record.arrays[f"absence_{i}.cov"],
        )
        for i, column in enumerate(record.values.get("absences", ()))
    )
