"""One categorical column: each class's level probabilities are Dirichlet around a common centre.

The strength of that prior is integrated out, so a useless column of many levels does no harm.
A level that no training row has, as may happen in a fold, counts as missing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln, log_softmax, polygamma, softmax

from pymc_decide._data.prevalence import log_gamma
from pymc_decide._types import BoolArray, FloatArray

_GRID = 24
_LEAST_STRENGTH = 0.5
_MOST_STRENGTH = 30  #: times the rows, at which the classes no longer differ
_ROUNDS = 8


@dataclass(frozen=True)
class LevelPosterior:
    counts: FloatArray  #: (label, level)

    @cached_property
    def seen(self) -> BoolArray:
        return self.counts.sum(axis=0) > 0

    @cached_property
    def strengths(self) -> FloatArray:
        return np.geomspace(_LEAST_STRENGTH, _MOST_STRENGTH * self.counts.sum(), _GRID)

    @cached_property
    def pooled(self) -> FloatArray:
        """(strength, level): a Dirichlet distribution for the centre, under a uniform prior.

        Under a strong prior every row tells of the centre, and under a weak one little more than
        a class's first row of each level does. The expected numbers of such rows give the mode.
        Those numbers are uncertain too, so the width comes from the curvature there.
        """
        counts, pooled = self.counts[:, self.seen], np.zeros((_GRID, len(self.seen)))
        telling = np.tile(counts.sum(axis=0) + 1, (_GRID, 1))
        for _ in range(_ROUNDS):
            prior = (self.strengths / telling.sum(axis=1))[:, None, None] * telling[:, None]
            telling = 1 + (prior * (digamma(prior + counts) - digamma(prior))).sum(axis=1)
        bends = prior**2 * (polygamma(1, prior) - polygamma(1, prior + counts))
        curvature = 1 + bends.sum(axis=1)
        pooled[:, self.seen] = telling * (curvature.sum(axis=1) / telling.sum(axis=1))[:, None]
        return pooled

    @cached_property
    def centers(self) -> FloatArray:
        return self.pooled / self.pooled.sum(axis=1, keepdims=True)

    @cached_property
    def weights(self) -> FloatArray:
        """The posterior of the strength. The evidence is the likelihood at the centre's mean,
        over the centre's posterior density there.

        The prior is uniform on 1 / √(1 + strength), by which the classes spread around the centre.
        One that is uniform on the log strength would hold that they hardly differ, and be too sure.
        """
        counts, pooled, center = (a[:, self.seen] for a in (self.counts, self.pooled, self.centers))
        strength = self.strengths[:, None]
        prior = (strength * center)[:, None]
        evidence = (gammaln(prior + counts) - gammaln(prior)).sum(axis=(1, 2))
        evidence += (gammaln(strength) - gammaln(strength + counts.sum(axis=1))).sum(axis=1)
        density = ((pooled - 1) * np.log(center) - gammaln(pooled)).sum(axis=1)
        belief = np.log(self.strengths) - 1.5 * np.log1p(self.strengths)
        belief[[0, -1]] -= np.log(2)  # the trapezoid rule
        return softmax(belief + evidence - density - gammaln(pooled.sum(axis=1)))

    @cached_property
    def mean(self) -> FloatArray:
        """(label, level), which is also the predictive."""
        shares = self.weights / (self.strengths + self.counts.sum(axis=1, keepdims=True))
        own = shares.sum(axis=1, keepdims=True) * self.counts
        return (shares * self.strengths) @ self.centers + own

    @property
    def typical_strength(self) -> float:
        """The one strength that shrinks a class of average size as the whole grid does."""
        rows = self.counts.sum() / len(self.counts)
        return float(rows / (self.weights @ (rows / (rows + self.strengths))) - rows)

    def draw(self, size: int, rng: np.random.Generator, *, prior: bool = False) -> FloatArray:
        """(size, label, level). Draws of the `prior` keep what it learned: centre and strength."""
        place = rng.choice(_GRID, (size, 1), p=self.weights)
        strength, center = self.strengths[place, None], rng.gamma(self.pooled[:, self.seen][place])
        center /= center.sum(axis=-1, keepdims=True)
        counts = np.zeros((len(self.counts), 1)) if prior else self.counts[:, self.seen]
        shape, result = strength * center + counts, np.zeros((size, *self.counts.shape))
        result[..., self.seen] = softmax(log_gamma(shape, shape.shape, rng), axis=-1)
        return result

    def draw_given(self, level: int, label: int, size: int, rng: np.random.Generator) -> FloatArray:
        """(label, size): the log probability of a level, given one more row of it in `label`.

        That row came either from the centre or from the class's own rows, which tilts the strength
        and, in the first case, the centre.
        """
        own, rows = self.counts[:, [level]], self.counts.sum(axis=1, keepdims=True)
        sources = np.array([self.strengths * self.centers[:, level], np.full(_GRID, own[label, 0])])
        chances = (sources * self.weights / (self.strengths + rows[label])).ravel()
        from_rows, place = np.divmod(rng.choice(2 * _GRID, size, p=chances / chances.sum()), _GRID)
        pooled = self.pooled[place, level]
        center = rng.beta(pooled + 1 - from_rows, self.pooled.sum(axis=1)[place] - pooled)
        strength, joined = self.strengths[place], np.eye(len(own))[:, [label]]
        shape = np.array([strength * center + own + joined, strength * (1 - center) + rows - own])
        return log_softmax(log_gamma(shape + 1e-12, shape.shape, rng), axis=0)[0]
