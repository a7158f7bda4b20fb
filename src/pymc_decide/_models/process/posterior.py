"""Draws of the process, applied to rows."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np

from pymc_decide._fitting.features import FeatureModel
from pymc_decide._models.process.basis import IMPUTED, Basis
from pymc_decide._models.regression.model import LogOdds, normalised
from pymc_decide._models.regression.terms import IMPUTATIONS
from pymc_decide._results import spread_out
from pymc_decide._types import BoolArray, FloatArray, IntArray

BATCHES = 32  #: at least
#: Where single draws matter, all average over the same imputations, so that they differ by their
#: parameters alone. Each imputation costs as much as a complete row.
_SHARED_IMPUTATIONS = 16


@dataclass(frozen=True)
class Functions(LogOdds):
    """The coefficients are the weights of the basis functions. Draws come in batches, each with its
    own imputation of what a row lacks. Neighbouring batches may share their waves."""

    basis: Basis
    batch: IntArray  #: (draw,), ascending
    stretch: FloatArray  #: (set of waves, term - 1)
    known: bool = False  #: if so, the log odds are the mean of those of the draws

    @property
    def n_batches(self) -> int:
        return max(BATCHES, len(self.stretch))

    @property
    def waves_of_draws(self) -> IntArray:
        return self.batch * len(self.stretch) // self.n_batches

    @property
    def n_draws(self) -> int:
        return 1 if self.known else len(self.odds)

    @property
    def floats_per_row(self) -> int:
        return max(super().floats_per_row, IMPUTATIONS * self.terms.width)

    def mean(self) -> "Functions":
        """The posterior mean of the log odds, taken as known."""
        batches, first, sizes = np.unique(self.batch, return_index=True, return_counts=True)
        odds = np.add.reduceat(self.odds, first) * len(sizes) / sizes.sum()
        return replace(self, odds=odds, batch=batches, known=True)

    def thinned(self, most: int) -> "Functions":
        return self if most >= self.n_draws else self._only(spread_out(most, self.n_draws))

    def _only(self, draws: IntArray) -> "Functions":
        return replace(self, odds=self.odds[draws], batch=self.batch[draws])

    def leaving_out(self, features: BoolArray) -> "Functions":
        found = super().leaving_out(features)
        return replace(found, terms=replace(found.terms, imputes_unknown=True))

    def feature_model(self) -> FeatureModel:
        """That from which missing values are drawn, which does not look at the label."""
        terms, cov = self.terms, np.linalg.inv(self.terms.precision)
        mean, levels = np.zeros((len(self.labels), len(cov))), tuple(s[None] for s in terms.shares)
        return FeatureModel(self.schema, terms.coordinates, mean, cov[None], levels)

    def log_probability(self, rows: FloatArray, draws: IntArray | None, fill: bool) -> FloatArray:
        """Known log odds take missing values at their expectation, unless they are left out."""
        if draws is not None and not self.known:
            kept, place = np.unique(draws, return_inverse=True)
            return self._only(kept).log_probability(rows, None, fill)[..., place].copy()
        design = self.terms.design(rows)
        logs = np.empty((len(rows), len(self.labels), self.n_draws))
        incomplete = self.schema.unknown(rows).any(axis=1)
        incomplete &= not self.known or self.terms.left_out is not None
        filled = incomplete & ~self.terms.absences(rows).any(axis=1) & (fill and not self.known)
        if (own := ~incomplete).any():
            logs[own] = self._at(design[own][None])
        if filled.any():
            run = min(len(np.unique(self.batch)), BATCHES)
            logs[filled] = self._at(self._imputed(rows[filled], design[filled], run, run))
        if (own := incomplete & ~filled).any() and (fill or self.known):
            logs[own] = self._averaged(self._imputed(rows[own], design[own], IMPUTATIONS, IMPUTED))
        elif own.any():
            imputed = self._imputed(
                rows[own], design[own], _SHARED_IMPUTATIONS, _SHARED_IMPUTATIONS
            )
            each = (self._at(design[None]) for design in imputed)
            logs[own] = reduce(np.logaddexp, each) - np.log(len(imputed))
        return logs

    def _imputed(self, rows: FloatArray, design: FloatArray, size: int, run: int) -> FloatArray:
        """(imputation, obs, term), of which each `run` is centred on the expectation."""
        found = np.tile(design, (size, 1, 1))
        for places, hidden, values in self.terms.imputations(rows):
            runs = values[:size].reshape(-1, run, len(hidden))
            centred = (runs - runs.mean(axis=1, keepdims=True)).reshape(size, 1, -1)
            found[:, places[:, None], hidden] += centred
        return found

    def _averaged(self, imputed: FloatArray) -> FloatArray:
        """Each batch over one run of imputations; known log odds over all of them."""
        runs = IMPUTATIONS if self.known else IMPUTED
        each = (self._at(imputed[i::runs]) for i in range(runs))
        return reduce(np.logaddexp, each) - np.log(runs)

    def _at(self, designs: FloatArray) -> FloatArray:
        """Log probabilities (obs, label, draw). The batches take the `designs` in turn."""
        n_rows, n_contrasts = designs.shape[1], len(self.labels) - 1
        logs, additive = np.zeros((n_rows, 1 + n_contrasts, len(self.odds))), None
        waves = self.waves_of_draws
        starts = np.unique(self.batch if len(designs) > 1 else waves, return_index=True)[1]
        for turn, (start, stop) in enumerate(pairwise([*starts.tolist(), len(waves)])):
            design = designs[turn % len(designs)]
            if additive is None or len(designs) > 1:
                additive = self.basis.additive(design)
            functions = np.hstack([additive, self.basis.waves(design, self.stretch[waves[start]])])
            found = functions @ self.odds[start:stop].reshape(-1, functions.shape[1]).T
            logs[:, 1:, start:stop] = found.reshape(n_rows, -1, n_contrasts).mT
        return normalised(logs.mean(axis=2, keepdims=True) if self.known else logs)
