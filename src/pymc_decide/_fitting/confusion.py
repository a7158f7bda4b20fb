"""What a classifier said, on average, of each class's held-out rows."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._saving.record import Layout
from pymc_decide._types import FloatArray, IntArray

#: As in a validation with one repeat, each row counts for half: it trained the others' fits.
_INFLATION = 2
_PRIOR_ROWS = 0.5  #: of each class, spread over all labels: Jeffreys' prior


@dataclass(frozen=True)
class Confusion:
    mean: FloatArray  #: (class, label): of the probabilities under even class shares
    rows: FloatArray  #: (class,)
    variance: FloatArray  #: (class,): of those probabilities, summed over the labels

    @classmethod
    def of(cls, probability: FloatArray, codes: IntArray, counts: FloatArray) -> "Confusion | None":
        """None unless every class has rows."""
        members = (codes == np.arange(probability.shape[1])[:, None]) * counts
        if not (rows := members.sum(axis=1)).all():
            return None
        mean = members @ probability / rows[:, None]
        return cls(mean, rows, members @ ((probability - mean[codes]) ** 2).sum(axis=1) / rows)

    def draw(self, size: int, rng: np.random.Generator) -> FloatArray:
        """(draw, class, label), from the Dirichlet distribution that has the means' variance."""
        rows, shape = self.rows[:, None] / _INFLATION, (size, *self.mean.shape)
        widest = (self.mean * (1 - self.mean)).sum(axis=1) + 1e-12
        strength = rows * (widest / (self.variance + 1e-12))[:, None]
        seen = rng.standard_gamma(strength * self.mean, shape) + 1e-300
        drawn = rows * seen / seen.sum(axis=2, keepdims=True)
        drawn += rng.standard_gamma(_PRIOR_ROWS / len(rows), shape)
        return drawn / drawn.sum(axis=2, keepdims=True)


CONFUSION: Layout = Confusion, ("mean", "rows", "variance")
