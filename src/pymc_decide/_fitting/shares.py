"""What a refit predicts where its rows leave no column that varies: the classes' shares."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._data.training import Training
from pymc_decide._fitting.posterior import Fit, Posterior, class_shares
from pymc_decide._prediction.draws import Scorer, WeightedDraws
from pymc_decide._runtime import BeyondTheRows
from pymc_decide._types import Array, FloatArray, IntArray


class NothingVaries(BeyondTheRows):
    """Every column is constant or empty."""


@dataclass(frozen=True)
class Shares(Posterior):
    """All classes have the same density."""

    labels: Array
    schema: Schema
    prevalence: Prevalence
    n_draws: int
    seed: int = 0

    @property
    def floats_per_row(self) -> int:
        return len(self.labels) * self.n_draws

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        return WeightedDraws(self, prevalence or self.prevalence)

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def log_density(
        self, rows: Array, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        size = self.n_draws if draws is None else len(draws)
        return np.zeros((len(rows), len(self.labels), size)), np.zeros((len(rows), size))


@dataclass(frozen=True)
class SharesFit(Fit):
    posterior: Shares
    class_rows: FloatArray

    @classmethod
    def of(cls, training: Training, n_draws: int) -> "SharesFit":
        rows = training.class_rows
        return cls(Shares(training.labels, training.rows.schema, class_shares(rows), n_draws), rows)

    def plug_in(self, estimate: str) -> Shares:
        return replace(self.posterior, n_draws=1)
