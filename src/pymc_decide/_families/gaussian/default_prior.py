"""Complete a conjugate prior: what the user leaves open becomes a mixture, weighted by the data.

Its members pair each candidate for the covariances with a few strengths on the means. One of
them says that the classes do not differ at all.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_decide._families.gaussian.conjugate import NormalInverseWishart
from pymc_decide._families.gaussian.covariance_prior import Candidate, learn_covariances
from pymc_decide._families.gaussian.members import Conjugates
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.stated_prior import Member, Stated
from pymc_decide._families.gaussian.structure import pool, whitening
from pymc_decide._types import FloatArray

_STEPS = np.linspace(0, 1, 32)
_LEAST_MEAN_STRENGTH = 0.01
_NO_DIFFERENCE = 0.2  #: its prior probability
_BEYOND_DOUBT = 1e6  #: times the largest strength of the grid: it stands for infinity
_BINS = np.array([0, 0.15, 0.85, 1])
_NEGLIGIBLE = 0.2  #: of a mean's posterior variance, which uncertain shrinkage would add
_APART_STRENGTH = 0.5
_LEAST_WEIGHT = 0.01
_MOST_FLOATS = 2**23  #: in the members' scale matrices


@dataclass(frozen=True)
class Prior:
    members: Conjugates
    average: NormalInverseWishart  #: one prior that acts much as the members do together
    learned: dict[str, float]


def complete_prior(stated: Stated, moments: Moments, observed: FloatArray) -> Prior:
    """`observed` (B, p) is the share of each feature's values that are no gaps."""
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
