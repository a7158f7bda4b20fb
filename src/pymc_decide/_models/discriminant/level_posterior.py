"""The posterior of one categorical column's level probabilities in each class.

Every class has the prior Dirichlet(strength * centre). The centre, which the classes share, and the
strength are both integrated out, so a useless column of many levels does no harm.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln, log_softmax, polygamma, softmax

from pymc_decide._data.prevalence import log_gamma
from pymc_decide._types import BoolArray, FloatArray

_N_STRENGTHS = 24  #: on a grid, evenly spaced in their logarithm: a trade of precision for time
#: Rows. With no floor, a level that a class never had could be all but impossible in it.
_LEAST_STRENGTH = 0.5
_MOST_STRENGTH = 30  #: times the rows, at which the classes no longer differ
_ROUNDS = 8  #: of the fixed-point iteration for the centre's mode, which starts near it
_TINY_SHAPE = 1e-12  #: added to the shape of a gamma variate, which must be above 0


@dataclass(frozen=True)
class LevelPosterior:
    """A mixture, over a grid of strengths, of Dirichlet posteriors for a column's levels."""

    counts: FloatArray  #: (label, level)

    @cached_property
    def seen(self) -> BoolArray:
        """(level,): whether any row has the level. The others have a probability of 0."""
        return self.counts.sum(axis=0) > 0

    @cached_property
    def strengths(self) -> FloatArray:
        """(strength,): the grid, in rows."""
        return np.geomspace(_LEAST_STRENGTH, _MOST_STRENGTH * self.counts.sum(), _N_STRENGTHS)

    @cached_property
    def center_concentration(self) -> FloatArray:
        """(strength, level): a Dirichlet distribution for the centre, under a uniform prior.

        Under a strong prior every row tells of the centre, and under a weak one little more than
        a class's first row of each level does. The expected numbers of such rows give the mode.
        Those numbers are uncertain too, so the width comes from the second derivative there.
        """
        counts = self.counts[:, self.seen]
        # (strength, level): the rows that tell of the centre, and 1 for its uniform prior
        center_rows = np.tile(counts.sum(axis=0) + 1, (_N_STRENGTHS, 1))
        for _ in range(_ROUNDS):
            scale = self.strengths / center_rows.sum(axis=1)
            prior = scale[:, None, None] * center_rows[:, None]  # (strength, 1, level)
            rows_by_label = prior * (digamma(prior + counts) - digamma(prior))
            center_rows = 1 + rows_by_label.sum(axis=1)

        curvature_by_label = prior**2 * (polygamma(1, prior) - polygamma(1, prior + counts))
        curvature = 1 + curvature_by_label.sum(axis=1)
        discount = curvature.sum(axis=1) / center_rows.sum(axis=1)
        concentration = np.zeros((_N_STRENGTHS, len(self.seen)))
        concentration[:, self.seen] = center_rows * discount[:, None]
        return concentration

    @cached_property
    def centers(self) -> FloatArray:
        """(strength, level): the posterior mean of the centre."""
        concentration = self.center_concentration
        return concentration / concentration.sum(axis=1, keepdims=True)

    @cached_property
    def weights(self) -> FloatArray:
        """(strength,): the posterior of the strength.

        The evidence is the likelihood at the centre's mean, over the centre's posterior density
        there.

        The prior is uniform on 1 / √(1 + strength), by which the classes spread around the centre.
        One that is uniform on the log strength would hold that they hardly differ, and be too sure.
        """
        counts = self.counts[:, self.seen]
        concentration = self.center_concentration[:, self.seen]
        center = self.centers[:, self.seen]
        strength = self.strengths[:, None]

        prior = (strength * center)[:, None]
        log_likelihood = (gammaln(prior + counts) - gammaln(prior)).sum(axis=(1, 2))
        log_likelihood += (gammaln(strength) - gammaln(strength + counts.sum(axis=1))).sum(axis=1)

        # These two add up to the log of the centre's Dirichlet density.
        log_density = ((concentration - 1) * np.log(center) - gammaln(concentration)).sum(axis=1)
        log_constant = gammaln(concentration.sum(axis=1))

        log_prior = np.log(self.strengths) - 1.5 * np.log1p(self.strengths)
        log_prior[[0, -1]] -= np.log(2)  # the trapezoid rule
        return softmax(log_prior + log_likelihood - log_density - log_constant)

    @cached_property
    def mean(self) -> FloatArray:
        """(label, level): the posterior mean, which is also the predictive."""
        class_rows = self.counts.sum(axis=1, keepdims=True)
        row_weight = self.weights / (self.strengths + class_rows)  # (label, strength)
        from_center = (row_weight * self.strengths) @ self.centers
        from_rows = row_weight.sum(axis=1, keepdims=True) * self.counts
        return from_center + from_rows

    @property
    def typical_strength(self) -> float:
        """The single strength that shrinks a class of average size as the whole grid does."""
        class_rows = self.counts.sum() / len(self.counts)
        data_share = self.weights @ (class_rows / (class_rows + self.strengths))
        return float(class_rows / data_share - class_rows)

    def draw(self, size: int, rng: np.random.Generator, *, prior: bool = False) -> FloatArray:
        """Draw level probabilities, (size, label, level).

        Draws of the `prior` keep what it learned: the centre and the strength.
        """
        grid_point = rng.choice(_N_STRENGTHS, (size, 1), p=self.weights)
        strength = self.strengths[grid_point, None]
        center = rng.gamma(self.center_concentration[:, self.seen][grid_point])
        center /= center.sum(axis=-1, keepdims=True)

        counts = np.zeros((len(self.counts), 1)) if prior else self.counts[:, self.seen]
        concentration = strength * center + counts
        probabilities = np.zeros((size, *self.counts.shape))
        probabilities[..., self.seen] = softmax(
            log_gamma(concentration, concentration.shape, rng), axis=-1
        )
        return probabilities

    def draw_given(self, level: int, label: int, size: int, rng: np.random.Generator) -> FloatArray:
        """Draw the log probability (label, size) of a level, given one more row of it in `label`.

        That row came either from the centre or from the class's own rows, which tilts the strength
        and, in the first case, the centre.
        """
        level_rows = self.counts[:, [level]]
        class_rows = self.counts.sum(axis=1, keepdims=True)

        # Draw the row's source and the strength together, from a table (source, strength).
        sources = np.array(
            [self.strengths * self.centers[:, level], np.full(_N_STRENGTHS, level_rows[label, 0])]
        )
        chances = (sources * self.weights / (self.strengths + class_rows[label])).ravel()
        cell = rng.choice(2 * _N_STRENGTHS, size, p=chances / chances.sum())
        is_from_rows, grid_point = np.divmod(cell, _N_STRENGTHS)
        strength = self.strengths[grid_point]

        # The level against all others has a beta distribution: in the centre, and in each class.
        level_concentration = self.center_concentration[grid_point, level]
        rest_concentration = self.center_concentration.sum(axis=1)[grid_point] - level_concentration
        center = rng.beta(level_concentration + 1 - is_from_rows, rest_concentration)
        new_row = np.eye(len(level_rows))[:, [label]]
        shapes = np.array(
            [
                strength * center + level_rows + new_row,
                strength * (1 - center) + class_rows - level_rows,
            ]
        )
        return log_softmax(log_gamma(shapes + _TINY_SHAPE, shapes.shape, rng), axis=0)[0]
