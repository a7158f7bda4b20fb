"""A regression's log likelihood with Jeffreys' penalty, which takes the bias out of its maximum.

The penalty is half the log determinant of the information (Firth 1993). Many points are evaluated
at once. Here a *point* holds the coefficients (direction, contrast), flattened to a vector, where
the directions are combinations of the terms.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pymc_decide._models.logistic.prior import NormalFactors
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._runtime import slices
from pymc_decide._types import FloatArray

_ROUNDING = 1e-13  #: of the diagonal of an information, by which it is kept from being singular
_TINY = 1e-100
_FLOATS = 2**20  #: in one step's largest array, which so stays near the processor's cache


class Evaluated(NamedTuple):
    """The penalised log likelihood at several points."""

    value: FloatArray  #: (point,)
    gradient: FloatArray  #: (point, D)
    curvature: FloatArray  #: (point, D, D): about the negative Hessian, and positive definite


@dataclass(frozen=True)
class PenalisedLikelihood:
    """The likelihood times Jeffreys' prior on some directions, and a normal prior on the rest."""

    regression: Regression
    directions: FloatArray  #: (term, direction), orthonormal
    n_unshrunk: int  #: so many directions, which come first, have Jeffreys' prior
    prior: NormalFactors  #: of the points

    @cached_property
    def design(self) -> FloatArray:
        """(obs, direction), with each missing value at its expectation."""
        return self.regression.design @ self.directions

    @property
    def size(self) -> int:
        """The length D of a point."""
        return self.directions.shape[1] * self.regression.n_contrasts

    def with_prior(self, prior: NormalFactors) -> "PenalisedLikelihood":
        return replace(self, prior=prior)

    def by_direction(self, points: FloatArray) -> FloatArray:
        """Give points (..., D) the shape (..., direction, contrast)."""
        return points.reshape(
            *points.shape[:-1], self.directions.shape[1], self.regression.n_contrasts
        )

    def from_terms(self, vectors: FloatArray) -> FloatArray:
        """Project vectors (vector, term * contrast) on the directions."""
        by_term = vectors.reshape(len(vectors), *self.regression.shape)
        return (self.directions.T @ by_term).reshape(len(vectors), self.size)

    def without_penalty(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give the log likelihood plus the normal log prior (point,), and its gradient."""
        in_terms = (self.directions @ self.by_direction(points)).reshape(len(points), -1)
        value, gradient = self.regression.over_imputations(in_terms)
        residuals = points @ self.prior.links.T - self.prior.observed
        return (
            value - (residuals**2).sum(axis=1) / 2,
            self.from_terms(gradient) - residuals @ self.prior.links,
        )

    def information(self, point: FloatArray) -> FloatArray:
        """Give the information (D, D) of the rows and of the normal prior, without the penalty."""
        information = self.prior.links.T @ self.prior.links
        for block in self._blocks(1):
            probability, deviations = self.fitted(point[None], block)
            weights = probability * self.regression.counts[block]
            information = information + _information(self.design[block], weights, deviations)[0]
        return _regular(information)

    def evaluate(self, points: FloatArray) -> Evaluated:
        """Evaluate the points, a few at a time."""
        floats_per_point = self.size * max(self.size, self.regression.n_rows)
        batches = slices(len(points), floats_per_point, _FLOATS)
        by_batch = [self._evaluate(points[batch]) for batch in batches]
        return Evaluated(*(np.concatenate(parts) for parts in zip(*by_batch, strict=True)))

    def _evaluate(self, points: FloatArray) -> Evaluated:
        """The penalty acts as further rows: each label gets half of its leverage at each row."""
        n_points = len(points)
        n_labels = self.regression.n_labels
        n_contrasts = self.regression.n_contrasts
        counts = self.regression.counts
        unshrunk = self.design[:, : self.n_unshrunk]
        blocks = self._blocks(n_points)
        fitted = [self.fitted(points, block) for block in blocks]

        information = sum(
            _information(unshrunk[block], probability * counts[block], deviations)
            for block, (probability, deviations) in zip(blocks, fitted, strict=True)
        )
        information = _regular(np.asarray(information))
        sign, log_det = np.linalg.slogdet(information)
        inverse = np.linalg.inv(information)

        value, gradient = self.without_penalty(points)
        curvature = np.tile(self.prior.links.T @ self.prior.links, (n_points, 1, 1))
        for block, (probability, deviations) in zip(blocks, fitted, strict=True):
            design = self.design[block]
            leverage = (
                _variances(unshrunk[block], inverse, deviations) * probability * counts[block]
            )
            pull = np.einsum("pkn,pkcn->pcn", leverage, deviations) / 2
            gradient += (pull @ design).mT.reshape(n_points, -1)
            further_rows = leverage.sum(axis=1, keepdims=True) * n_labels / (2 * n_contrasts)
            curvature += _information(
                design, probability * (counts[block] + further_rows), deviations
            )
        return Evaluated(
            np.where(sign > 0, value + log_det / 2, -np.inf), gradient, _regular(curvature)
        )

    def fitted(self, points: FloatArray, rows: slice) -> tuple[FloatArray, FloatArray]:
        """Give the probabilities (point, label, obs) of these rows, and the labels' deviations.

        A label's deviation (point, label, contrast, obs) is the gradient that the row has if it is
        of that label: the label's contrasts, less their mean.
        """
        to_logits = self.regression.to_logits
        logits = to_logits @ self.by_direction(points).mT @ self.design[rows].T
        probability = softmax(logits, axis=1)
        return probability, to_logits[..., None] - (to_logits.T @ probability)[:, None]

    def _blocks(self, n_points: int) -> list[slice]:
        floats_per_row = n_points * self.size * self.regression.n_contrasts
        return slices(self.regression.n_rows, floats_per_row, _FLOATS)


def _information(design: FloatArray, weights: FloatArray, deviations: FloatArray) -> FloatArray:
    """Sum the products of the gradients over rows and labels, by `weights` (point, label, obs)."""
    covariances = np.einsum("pkan,pkbn->pabn", weights[:, :, None] * deviations, deviations)
    n_points, n_contrasts, _, n_rows = covariances.shape
    width = design.shape[1]
    weighted = (covariances[..., None, :] * design.T).reshape(-1, n_rows)
    products = (weighted @ design).reshape(n_points, n_contrasts, n_contrasts, width, width)
    size = width * n_contrasts
    return products.transpose(0, 3, 1, 4, 2).reshape(n_points, size, size)


def _variances(design: FloatArray, covariance: FloatArray, deviations: FloatArray) -> FloatArray:
    """Give g' covariance g for the gradient g of each row under each label: (point, label, obs)."""
    n_points, _, n_contrasts, n_rows = deviations.shape
    width = design.shape[1]
    blocks = covariance.reshape(n_points, width, n_contrasts, width, n_contrasts)
    pulled = blocks.transpose(0, 2, 4, 1, 3).reshape(-1, width) @ design.T
    pulled = pulled.reshape(n_points, n_contrasts, n_contrasts, width, n_rows)
    of_contrasts = np.einsum("pabtn,tn->pabn", pulled, np.ascontiguousarray(design.T))
    return (np.einsum("pabn,pkbn->pkan", of_contrasts, deviations) * deviations).sum(axis=2)


def _regular(matrices: FloatArray) -> FloatArray:
    identity = np.eye(matrices.shape[-1])
    return matrices * (1 + _ROUNDING * identity) + _TINY * identity
