"""Take a row out of a conjugate posterior, in closed form.

With r = κ / (κ - 1) and t = 1 - r q, the row's own distance becomes r² q / t and log det Ψ gains
log t. Under a shared covariance another class's distance gains r (z_k · z_c)² / t.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_decide._data.labels import MISSING
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._families.gaussian.blocks import ConjugateBlock
from pymc_decide._families.gaussian.conjugate import (
    NormalInverseWishart,
    log_student,
    predictive_tail,
)
from pymc_decide._families.gaussian.members import Conjugates
from pymc_decide._families.gaussian.structure import flat
from pymc_decide._families.product import Product
from pymc_decide._prediction.scorer import Scorer
from pymc_decide._types import BoolArray, FloatArray, IntArray


@dataclass
class ExactLeftOut(Scorer):
    """For one conjugate block of one member. A row's last column is its label's code."""

    posterior: Product
    block: ConjugateBlock
    prior: Prevalence
    learned_prevalence: bool

    @property
    def n_parameter_draws(self) -> int:
        return self.block.size

    @property
    def floats_per_row(self) -> int:
        return self.block.floats_per_row

    @cached_property
    def _family(self) -> NormalInverseWishart:
        return self.block.members[0]

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        seen, own, q, kappa, nu, log_det = self._downdated(rows)
        with np.errstate(invalid="ignore"):
            terms = log_student(q, kappa, nu, log_det, self._family.size)
        result = np.where(seen[:, None], terms, 0.0).sum(axis=-1)
        if self.learned_prevalence and self.prior.counts is not None:
            result += np.log1p(-own / self.prior.counts)
        return result, np.full(len(rows), float(self.n_draws))

    def typicality(self, rows: FloatArray) -> FloatArray:
        seen, _, q, kappa, nu, _ = self._downdated(rows)
        p, result = self._family.size, np.empty(len(rows))
        for i, blocks in enumerate(seen):
            own = q[[i]][..., blocks], kappa[[i]][..., blocks], nu[[i]][..., blocks]
            result[i] = predictive_tail(*own, p)[0]
        return result

    def case_draws(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        result = np.empty((len(rows), len(self.prior.mean), self.n_draws))
        for i, (row, label) in enumerate(zip(*self._split(rows), strict=True)):
            family, prior = self._family, self.prior
            if label != MISSING:
                family = family.without(row, label)
                if self.learned_prevalence:
                    prior = Prevalence.from_counts(prior.counts - np.eye(len(prior.mean))[label])
            block = replace(self.block, members=Conjugates.single(family))
            scorer = replace(self.posterior, blocks=(block,)).scorer(prior)
            result[i] = scorer.case_draws(rows[[i], :-1])[0][0]
        return result, np.full((1, self.n_draws), 1 / self.n_draws)

    def undefined(self, rows: FloatArray) -> BoolArray:
        """The rows without which the posterior is improper."""
        seen, _, q, kappa, nu, _ = self._downdated(rows)
        proper = np.isfinite(q) & (kappa > 0) & (nu > self._family.size - 1)
        return (seen[:, None] & ~proper).any(axis=(1, 2))

    def _split(self, rows: FloatArray) -> tuple[FloatArray, IntArray]:
        return self.block.coordinates.standard(rows[:, :-1]), rows[:, -1].astype(int)

    @cached_property
    def _between_means(self) -> FloatArray:
        family = self._family
        return family.distances(np.ascontiguousarray(flat(family.mean)))

    def _downdated(self, rows: FloatArray) -> tuple[Any, ...]:
        """The blocks seen (obs, B), the own label (obs, K), and q, kappa, nu and log det psi."""
        family, (values, codes) = self._family, self._split(rows)
        seen = ~np.isnan(values).reshape(len(values), *family.mean.shape[1:]).any(axis=-1)
        own = (codes[:, None] == np.arange(len(family.mean))).astype(float)
        q, mine = family.distances(np.nan_to_num(values)), own[..., None] > 0
        changed = mine | (len(family.nu) == 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            r = (family.kappa / (family.kappa - 1))[codes][:, None]
            own_q = q[np.arange(len(q)), codes][:, None]
            t = np.where(r * own_q < 1 - 1e-9, 1 - r * own_q, np.nan)
            others = q
            if len(family.nu) == 1:
                others = q + r * ((q + own_q - self._between_means[codes]) / 2) ** 2 / t
            q = np.where(mine, r**2 * q / t, others)
            log_det = family.log_det + np.where(changed, np.log(t), 0.0)
        return seen, own, q, family.kappa - mine, family.nu - changed, log_det
