"""Take a row out of NUTS draws by Pareto-smoothed importance sampling."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from pymc_decide._inputs.labels import MISSING
from pymc_decide._models.compat import pareto_smooth
from pymc_decide._models.scorers import GaussianDensities
from pymc_decide._types import FloatArray, IntArray


@dataclass(frozen=True)
class SmoothedLeftOut:
    densities: GaussianDensities
    log_prevalence: FloatArray  #: (label, draw), as fitted

    @property
    def n_draws(self) -> int:
        return self.densities.n_draws

    @property
    def floats_per_row(self) -> int:
        return 2 * self.densities.floats_per_row

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        specific, common = self.densities.log_density(rows[:, :-1])
        return specific, common + self._weights(rows, specific, common)[0]

    def typicality(self, rows: FloatArray) -> None:
        return None

    def pareto_k(self, rows: FloatArray, at: IntArray) -> tuple[FloatArray]:
        return (self._weights(rows, *self.densities.log_density(rows[:, :-1]))[1],)

    def log_likelihood(self, joint: bool, rows: FloatArray, at: IntArray) -> tuple[FloatArray]:
        """(obs, draw): log p(x, label | θ), or log p(label | x, θ)."""
        specific, common = self.densities.log_density(rows[:, :-1])
        rest = common if joint else -logsumexp(specific + self.log_prevalence, axis=1)
        return (np.where(rows[:, -1:] == MISSING, 0.0, self._own(rows, specific) + rest),)

    def _own(self, rows: FloatArray, specific: FloatArray) -> FloatArray:
        codes = rows[:, -1].astype(int)
        return specific[np.arange(len(rows)), codes] + self.log_prevalence[codes]

    def _weights(
        self, rows: FloatArray, specific: FloatArray, common: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The joint ratios are smoothed: their tail bounds that of the conditional ones, whose k
        is high also for rows that are classified beyond doubt."""
        weights, k = np.zeros_like(common), np.zeros(len(rows))
        if (fitted := rows[:, -1] != MISSING).any():
            weights[fitted], k[fitted] = pareto_smooth((self._own(rows, specific) + common)[fitted])
        return weights, k
