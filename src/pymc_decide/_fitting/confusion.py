"""A soft confusion matrix: what a classifier said, on average, of each class's held-out rows."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._saving.record import Layout
from pymc_decide._types import FloatArray, IntArray

#: As in a validation with one repeat, each row counts for half: it trained the others' fits.
_INFLATION = 2
_PRIOR_ROWS = 0.5  #: of each class, spread over all labels: Jeffreys' prior
_LEAST_VARIANCE = 1e-12  #: keeps the ratio of two variances defined where both are 0
_LEAST_VARIATE = 1e-300  #: keeps gamma variates that all underflow from summing to 0


@dataclass(frozen=True)
class Confusion:
    """The mean probability that the held-out rows of each class gave to each label."""

    mean: FloatArray  #: (class, label): of the probabilities under even class shares
    rows: FloatArray  #: (class,)
    variance: FloatArray  #: (class,): of those probabilities, summed over the labels

    @classmethod
    def of(cls, probability: FloatArray, codes: IntArray, counts: FloatArray) -> "Confusion | None":
        """Average the probabilities (obs, label) by class, or give None if a class has no rows."""
        n_labels = probability.shape[1]
        weights = (codes == np.arange(n_labels)[:, None]) * counts  # (class, obs)
        class_rows = weights.sum(axis=1)
        if not class_rows.all():
            return None
        mean = weights @ probability / class_rows[:, None]
        squares = ((probability - mean[codes]) ** 2).sum(axis=1)
        return cls(mean=mean, rows=class_rows, variance=weights @ squares / class_rows)

    def draw(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Draw matrices (draw, class, label) from a Dirichlet that has the means' variance."""
        shape = (size, *self.mean.shape)
        effective_rows = self.rows[:, None] / _INFLATION
        largest_variance = (self.mean * (1 - self.mean)).sum(axis=1) + _LEAST_VARIANCE
        variance_ratio = largest_variance / (self.variance + _LEAST_VARIANCE)
        concentration = effective_rows * variance_ratio[:, None]

        variates = rng.standard_gamma(concentration * self.mean, shape) + _LEAST_VARIATE
        counts = effective_rows * variates / variates.sum(axis=2, keepdims=True)
        counts += rng.standard_gamma(_PRIOR_ROWS / len(self.rows), shape)
        return counts / counts.sum(axis=2, keepdims=True)


CONFUSION: Layout = (Confusion, ("mean", "rows", "variance"))
