"""The cells that a design matrix lacks, each with its imputations."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._models.regression.imputation import IMPUTATIONS
from pymc_decide._models.regression.terms import Imputed
from pymc_decide._types import FloatArray, IntArray


@dataclass(frozen=True)
class Gaps:
    """Missing cells, in the order of their rows."""

    row: IntArray  #: (cell,)
    term: IntArray  #: (cell,)
    residuals: FloatArray  #: (cell, imputation): equally likely distances from its expectation

    @classmethod
    def of(cls, imputed: list[Imputed]) -> "Gaps":
        rows = [np.empty(0, int)]
        terms = [np.empty(0, int)]
        residuals: list[FloatArray] = [np.empty((0, IMPUTATIONS))]
        for alike in imputed:
            rows.append(np.repeat(alike.places, len(alike.terms)))
            terms.append(np.tile(alike.terms, len(alike.places)))
            residuals.append(alike.values.mT.reshape(-1, IMPUTATIONS))
        row = np.concatenate(rows)
        order = np.argsort(row, kind="stable")
        return cls(row[order], np.concatenate(terms)[order], np.concatenate(residuals)[order])

    def __len__(self) -> int:
        return len(self.row)

    def cells_of(self, rows: IntArray) -> tuple[IntArray, IntArray]:
        """Say where the cells of each of these rows start, and where they stop."""
        return np.searchsorted(self.row, rows), np.searchsorted(self.row, rows, "right")

    def take(self, rows: IntArray) -> "Gaps":
        """Give the gaps of a design matrix that is made of these rows."""
        starts, stops = self.cells_of(rows)
        n_cells = stops - starts
        new_row = np.repeat(np.arange(len(rows)), n_cells)
        new_starts = np.cumsum(n_cells) - n_cells
        cells = np.arange(len(new_row)) + (starts - new_starts)[new_row]
        return Gaps(new_row, self.term[cells], self.residuals[cells])
