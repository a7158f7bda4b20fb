"""A regression's log likelihood with Jeffreys' penalty, which takes the bias out of its maximum.

The penalty is half the log determinant of the information (Firth 1993). Many points are evaluated
at once. Here a *point* holds the coefficients (direction, contrast), flattened to a vector, where
the directions are combinations of the terms.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pymc_decide._models.logistic.prior import NormalFactors
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._runtime import slices
from pymc_decide._types import FloatArray, IntArray

_ROUNDING = 1e-12  #: of the diagonal of an information, by which it is kept from being singular
_TINY = 1e-100
_FLOATS = 2**19  #: in one step's largest array, which so stays near the processor's cache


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
        probability, deviations = self.fitted(point[None])
        of_rows = self._all.information(probability * self.regression.counts, deviations)[0]
        return _regular(of_rows + self._prior_precision)

    def evaluate(self, points: FloatArray, *, with_curvature: bool = True) -> Evaluated:
        """Evaluate the points, a few at a time. Without its curvature, a point's is left at 0."""
        regression = self.regression
        floats_per_row = regression.n_labels * regression.n_contrasts
        floats_per_point = max(self.size**2, floats_per_row * regression.n_rows)
        batches = slices(len(points), floats_per_point, _FLOATS)
        by_batch = [self._evaluate(points[batch], with_curvature) for batch in batches]
        return Evaluated(*(np.concatenate(parts) for parts in zip(*by_batch, strict=True)))

    def _evaluate(self, points: FloatArray, with_curvature: bool) -> Evaluated:
        """The penalty acts as further rows: each label gets half of its leverage at each row."""
        regression = self.regression
        probability, deviations = self.fitted(points)
        weights = probability * regression.counts
        information = _regular(self._unshrunk.information(weights, deviations))
        sign, log_det = np.linalg.slogdet(information)
        leverage = weights * self._unshrunk.variances(np.linalg.inv(information), deviations)

        value, gradient = self.without_penalty(points)
        value = np.where(sign > 0, value + log_det / 2, -np.inf)
        pull = np.einsum("pkn,pkcn->pcn", leverage, deviations) / 2
        gradient += (pull @ self.design).mT.reshape(len(points), -1)
        if not with_curvature:
            return Evaluated(value, gradient, np.zeros((len(points), 1, 1)))

        share_of_leverage = regression.n_labels / (2 * regression.n_contrasts)
        weights += probability * leverage.sum(axis=1, keepdims=True) * share_of_leverage
        curvature = self._all.information(weights, deviations)
        return Evaluated(value, gradient, _regular(curvature + self._prior_precision))

    def fitted(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give the probabilities (point, label, obs), and the labels' deviations.

        A label's deviation (point, label, contrast, obs) is the gradient that the row has if it is
        of that label: the label's contrasts, less their mean.
        """
        to_logits = self.regression.to_logits
        logits = to_logits @ self.by_direction(points).mT @ self.design.T
        probability = softmax(logits, axis=1)
        return probability, to_logits[..., None] - (to_logits.T @ probability)[:, None]

    @cached_property
    def _prior_precision(self) -> FloatArray:
        return self.prior.links.T @ self.prior.links

    @cached_property
    def _unshrunk(self) -> "_Products":
        return _Products(self.design[:, : self.n_unshrunk])

    @cached_property
    def _all(self) -> "_Products":
        return _Products(self.design)


@dataclass(frozen=True)
class _Products:
    """Sums over the products of each row's gradients, which are its terms times its deviations."""

    design: FloatArray  #: (obs, direction)

    def information(self, weights: FloatArray, deviations: FloatArray) -> FloatArray:
        """Sum the products over rows and labels, by `weights` (point, label, obs)."""
        covariances = np.einsum("pkan,pkbn->pabn", weights[:, :, None] * deviations, deviations)
        n_points, n_contrasts, _, n_rows = covariances.shape
        width = self.design.shape[1]
        lines = covariances.reshape(-1, n_rows)
        if len(lines) < width / 2:  # too few to pay for the pairs
            sums = np.array([(self.design.T * line) @ self.design for line in lines])
        else:
            by_pair = sum(lines[:, rows] @ pairs for rows, pairs in self._blocks_of_pairs())
            sums = np.take(by_pair, self._place_of_pair, axis=1)
        sums = sums.reshape(n_points, n_contrasts, n_contrasts, width, width)
        return sums.transpose(0, 3, 1, 4, 2).reshape(n_points, width * n_contrasts, -1)

    def variances(self, covariance: FloatArray, deviations: FloatArray) -> FloatArray:
        """Give g' covariance g (point, label, obs), for each row's gradient g under each label."""
        n_points, _, n_contrasts, n_rows = deviations.shape
        width = self.design.shape[1]
        blocks = covariance.reshape(n_points, width, n_contrasts, width, n_contrasts)
        blocks = blocks.transpose(0, 2, 4, 1, 3).reshape(-1, width, width)
        if len(blocks) < width / 2:
            forms = np.array([(self.design @ block * self.design).sum(axis=1) for block in blocks])
        else:
            first, second = np.triu_indices(width)
            by_pair = blocks[:, first, second] + (first != second) * blocks[:, second, first]
            forms = np.hstack([by_pair @ pairs.T for _, pairs in self._blocks_of_pairs()])
        forms = forms.reshape(n_points, n_contrasts, n_contrasts, n_rows)
        return (np.einsum("pabn,pkbn->pkan", forms, deviations) * deviations).sum(axis=2)

    def _blocks_of_pairs(self) -> Iterator[tuple[slice, FloatArray]]:
        """Give blocks of rows, each with the products (obs, pair) of all pairs of its terms."""
        first, second = np.triu_indices(self.design.shape[1])
        for rows in slices(len(self.design), len(first), _FLOATS):
            yield rows, self.design[rows][:, first] * self.design[rows][:, second]

    @cached_property
    def _place_of_pair(self) -> IntArray:
        """(direction, direction): the place of two terms among the pairs."""
        width = self.design.shape[1]
        places = np.zeros((width, width), int)
        places[np.triu_indices(width)] = np.arange(width * (width + 1) // 2)
        return np.maximum(places, places.T)


def _regular(matrices: FloatArray) -> FloatArray:
    identity = np.eye(matrices.shape[-1])
    return matrices * (1 + _ROUNDING * identity) + _TINY * identity
