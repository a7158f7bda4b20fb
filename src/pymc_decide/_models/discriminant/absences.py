"""Informatively missing values, as a block of a discriminant.

The block's density is the chance, given the label, that a row lacks just the values that it does.
For each such column that is a logistic regression, which `_statistics.absences` fits. Its
coefficients are an intercept for each label, and then a slope for each covariate.

`Block`, `Draws` and `ClosedForm` in `product` say what the methods are for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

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
_COVARIATES: Layout = (Covariates, ("column", "kind", "center", "scale"))
_DRAW_STREAM = 10  #: it follows the fit's seed, to give this block a random stream to itself


@dataclass(frozen=True)
class _AbsenceRegressions:
    """What the block has in common with its draws."""

    absences: tuple[Absence, ...]
    n_labels: int
    left_out: BoolArray | None  #: the features in which a NaN is no missing value, but unknown

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def leaving_out(self, features: BoolArray) -> Self:
        return replace(self, left_out=features)

    def added_to(self, features: FeatureModel) -> FeatureModel:
        return features

    def _signs_and_designs(self, rows: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield each column's outcome as a sign (obs, 1, 1), and its covariates (obs, covariate).

        The sign is 1 where the value is missing, and -1 where it is there. Where it is left out the
        sign is 0, which gives all labels the same chance.
        """
        for absence in self.absences:
            is_left_out = self.left_out is not None and self.left_out[absence.column]
            sign_of_nan = 0.0 if is_left_out else 1.0
            sign = np.where(np.isnan(rows[:, absence.column]), sign_of_nan, -1.0)
            yield sign[:, None, None], absence.covariates.design(rows, self.left_out)


@dataclass(frozen=True)
class AbsenceDraws(_AbsenceRegressions):
    """The regressions of absence under draws of their coefficients."""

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

    def take(self, draws: IntArray | list[int] | slice) -> "AbsenceDraws":
        return replace(self, coefficients=tuple(values[draws] for values in self.coefficients))

    def average(self) -> "AbsenceDraws":
        means = tuple(values.mean(axis=0, keepdims=True) for values in self.coefficients)
        return replace(self, coefficients=means)

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        total = np.zeros((len(rows), self.n_labels, len(self)))
        outcomes = self._signs_and_designs(rows)
        for (sign, design), coefficients in zip(outcomes, self.coefficients, strict=True):
            intercepts = coefficients[:, : self.n_labels]
            slopes = coefficients[:, self.n_labels :]
            log_odds = intercepts.T + np.einsum("nt,st->ns", design, slopes)[:, None]
            total += log_expit(sign * log_odds)
        return total

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.relative_log_density(rows), np.zeros((len(rows), len(self)))

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        return np.zeros(len(rows))

    def from_uniform(self, label: int, uniform: FloatArray, out: FloatArray) -> None:
        """Remove some of the values from `out`, which the other blocks must have filled."""
        n_draws, n_rows, n_features = out.shape
        for place, absence in enumerate(self.absences):
            coefficients = self.coefficients[place]
            design = absence.covariates.design(out.reshape(-1, n_features))
            design = design.reshape(n_draws, n_rows, design.shape[1])
            effect = (design @ coefficients[:, self.n_labels :, None])[..., 0]
            is_missing = uniform[..., place] < expit(coefficients[:, [label]] + effect)
            out[is_missing, absence.column] = np.nan

    def dataset(self, schema: Schema) -> xr.Dataset:
        """Give ``missing_prob``, which is for a row whose covariates are at their means."""
        intercepts = np.stack([values[:, : self.n_labels] for values in self.coefficients], axis=-1)
        names = schema.features[[absence.column for absence in self.absences]]
        variables = {"missing_prob": (("sample", "label", "missing_feature"), expit(intercepts))}
        return xr.Dataset(variables, {"missing_feature": names})

    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        """Serve as a `CaseSampler`, by resampling these draws for each row."""
        add_resampled(self.relative_log_density(rows), edges, np.arange(len(rows)), out)


@dataclass(frozen=True)
class AbsenceBlock(_AbsenceRegressions):
    """The regressions of absence, with a normal posterior for their coefficients."""

    size: int  #: the number of draws that it makes on request
    seed: int

    @property
    def closed_form(self) -> "AbsenceBlock":
        return self

    @property
    def floats_per_row(self) -> int:
        return self.n_labels * len(_NODES)

    @cached_property
    def draws(self) -> AbsenceDraws:
        rng = np.random.default_rng([self.seed, _DRAW_STREAM])
        coefficients = [
            rng.multivariate_normal(absence.mean, absence.cov, self.size)
            for absence in self.absences
        ]
        return self._with_coefficients(coefficients)

    @property
    def mode(self) -> AbsenceDraws:
        """The most probable coefficients, as a single draw."""
        return self._with_coefficients([absence.mean[None] for absence in self.absences])

    def drawing(self, size: int) -> "AbsenceBlock":
        return replace(self, size=size)

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """(obs, label): integrate each normal log odds out, by Gauss-Hermite quadrature."""
        total = np.zeros((len(rows), self.n_labels))
        outcomes = self._signs_and_designs(rows)
        for (sign, design), absence in zip(outcomes, self.absences, strict=True):
            mean, variance = self._moments_of_log_odds(absence, design)
            log_odds = mean[..., None] + np.sqrt(variance)[..., None] * _NODES
            total += logsumexp(log_expit(sign * log_odds), axis=2, b=_WEIGHTS / _WEIGHTS.sum())
        return total

    def log_density_under(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        return self.draws.take(draws).relative_log_density(rows)

    def case_sampler(self, rng: np.random.Generator) -> AbsenceDraws:
        return self.draws

    def _moments_of_log_odds(
        self, absence: Absence, design: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Give the posterior mean and variance (obs, label) of the log odds of an absence."""
        intercepts = slice(self.n_labels)
        slopes = slice(self.n_labels, None)
        effect = np.einsum("nt,t->n", design, absence.mean[slopes])
        mean = absence.mean[intercepts] + effect[:, None]

        covariance = np.einsum("nt,tk->nk", design, absence.cov[slopes, intercepts])
        effect_variance = np.einsum("nt,tu,nu->n", design, absence.cov[slopes, slopes], design)
        variance = np.diag(absence.cov)[intercepts] + 2 * covariance
        variance += effect_variance[:, None]
        return mean, variance

    def _with_coefficients(self, coefficients: Sequence[FloatArray]) -> AbsenceDraws:
        return AbsenceDraws(
            absences=self.absences,
            n_labels=self.n_labels,
            left_out=self.left_out,
            coefficients=tuple(coefficients),
        )


def record_absences(record: Record, absences: tuple[Absence, ...]) -> None:
    """Add the regressions of absence to the record of a model that is being saved."""
    record.values["absences"] = [absence.column for absence in absences]
    for place, absence in enumerate(absences):
        name = f"absence_{place}"
        record.put(name, absence.covariates, _COVARIATES)
        record.arrays[f"{name}.mean"] = absence.mean
        record.arrays[f"{name}.cov"] = absence.cov


def read_absences(record: Record) -> tuple[Absence, ...]:
    """Read back what `record_absences` wrote. A record without it has no such columns."""
    absences = []
    for place, column in enumerate(record.values.get("absences", ())):
        name = f"absence_{place}"
        absence = Absence(
            column=column,
            covariates=record.get(name, _COVARIATES),
            mean=record.arrays[f"{name}.mean"],
            cov=record.arrays[f"{name}.cov"],
        )
        absences.append(absence)
    return tuple(absences)
