"""Closed forms for two labels and a rule that is linear in x.

Under each class the rule's log odds are then normal, or Student-t.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy.special import expit

from pymc_decide._data.prevalence import log
from pymc_decide._decision.costs import Costs
from pymc_decide._evaluation.bands import FPR, Band, Curves
from pymc_decide._families.gaussian.blocks import GaussianDraws
from pymc_decide._families.gaussian.structure import flat
from pymc_decide._results import ratio
from pymc_decide._types import FloatArray


@dataclass(frozen=True)
class LogOdds:
    """Of the second label. Location and scale are (draw, label, 1)."""

    location: FloatArray
    scale: FloatArray
    shape: Any

    @classmethod
    def of(
        cls, block: GaussianDraws | None, plane: tuple[FloatArray, FloatArray] | None
    ) -> "LogOdds | None":
        """None where there is no plane, or the rule ignores x."""
        if block is None or plane is None:
            return None
        if not (plane[0].any(axis=1).all() and np.isfinite(plane[1]).all()):
            return None
        truth = block.classes
        slope = plane[0].reshape(-1, 1, *truth.mean.shape[2:])
        location = flat(slope * truth.mean).sum(axis=-1) + plane[1][:, None]
        variance = flat(slope * (truth.cov @ slope[..., None])[..., 0]).sum(axis=-1)
        scale = np.broadcast_to(np.sqrt(variance), location.shape)
        shape = scipy.stats.norm if truth.dof is None else scipy.stats.t(truth.dof[:, None])
        return cls(location[..., None], scale[..., None], shape)

    @classmethod
    def optimal(cls, block: GaussianDraws | None, prevalence: FloatArray) -> "LogOdds | None":
        if block is None or not block.classes.linear or block.classes.n_labels != 2:
            return None
        slope, intercept = (part[1] - part[0] for part in block.classes.planes)
        return cls.of(block, (slope, intercept + np.diff(log(prevalence))[:, 0]))

    def action_rates(self, costs: Costs) -> FloatArray:
        """(draw, label, action)."""
        gaps = costs.regret[0][:, None] - costs.regret[0]
        odds = ratio(-gaps[..., 0], gaps[..., 1])
        cuts = np.log(np.unique(np.r_[1, odds[np.isfinite(odds) & (odds > 0)]]))
        inside = np.r_[cuts[0] - 1, (cuts[1:] + cuts[:-1]) / 2, cuts[-1] + 1]
        actions = costs.choose(expit(np.c_[-inside, inside]))
        edges = (np.r_[-np.inf, cuts, np.inf] - self.location) / self.scale
        masses = np.stack([masses_between(self.shape, edges[:, k]) for k in (0, 1)], axis=1)
        return masses @ np.eye(len(costs.actions))[actions]

    def curves(self, label: int, request: Band) -> tuple[Curves, FloatArray]:
        """The curves with `label` positive, and their thresholds (draw, fpr)."""
        location, shape = self.location * (1 if label else -1), self.shape

        def threshold(fpr: Any) -> FloatArray:
            return location[:, 1 - label] + self.scale[:, 1 - label] * shape.isf(fpr)

        def tpr(fpr: Any) -> FloatArray:
            return shape.sf((threshold(fpr) - location[:, label]) / self.scale[:, label])

        def area(low: float, high: float) -> FloatArray:
            return scipy.integrate.quad_vec(tpr, low, high, epsabs=1e-9, norm="max")[0][:, 0]

        gap = (location[:, label] - location[:, 1 - label]) / np.linalg.norm(self.scale, axis=1)
        auc = shape.cdf(gap[:, 0]) if shape is scipy.stats.norm else area(0, 1)
        partial = auc if request.fpr_range is None else area(*request.limits)
        return Curves(tpr(FPR), auc, partial), threshold(FPR)


def masses_between(shape: Any, edges: FloatArray) -> FloatArray:
    """Along the last axis, for a symmetric distribution. Exact in both tails."""
    tail, right = shape.cdf(-abs(edges)), edges > 0
    return np.maximum(np.diff(np.where(right, -tail, tail)) + np.diff(right), 0)
