"""The action rates and the ROC curve of a linear rule for two classes, in closed form.

If the features are normal under each class, or Student-t, then so are the rule's log odds.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy.special import expit

from pymc_decide._data.prevalence import log
from pymc_decide._decision.costs import Costs
from pymc_decide._models.discriminant.posterior import GaussianDraws
from pymc_decide._results import ratio
from pymc_decide._scores.areas import FPR, Band, Curves
from pymc_decide._statistics.moments import flat
from pymc_decide._tools.integration import masses_between
from pymc_decide._types import FloatArray

_AREA_TOLERANCE = 1e-9  #: for the quadrature of an area that has no closed form


@dataclass(frozen=True)
class LogOddsDistribution:
    """How a linear rule's log odds of the second label are distributed in each true class."""

    location: FloatArray  #: (draw, label, 1)
    scale: FloatArray  #: (draw, label, 1)
    standard: Any  #: SciPy's normal or Student-t distribution, with location 0 and scale 1

    @classmethod
    def of(
        cls, truth: GaussianDraws | None, plane: tuple[FloatArray, FloatArray] | None
    ) -> "LogOddsDistribution | None":
        """Project the true classes on a `plane` of slopes (draw or 1, d) and intercepts.

        The result is None where there is no plane, or the rule ignores x.
        """
        if truth is None or plane is None:
            return None
        slope, intercept = plane
        if not slope.any(axis=1).all() or not np.isfinite(intercept).all():
            return None

        classes = truth.classes
        slope = slope.reshape(-1, 1, *classes.mean.shape[2:])  # in the classes' block layout
        location = flat(slope * classes.mean).sum(axis=-1) + intercept[:, None]
        cov_times_slope = (classes.cov @ slope[..., None])[..., 0]
        variance = flat(slope * cov_times_slope).sum(axis=-1)
        scale = np.broadcast_to(np.sqrt(variance), location.shape)
        standard = scipy.stats.norm if classes.dof is None else scipy.stats.t(classes.dof[:, None])
        return cls(location[..., None], scale[..., None], standard)

    @classmethod
    def optimal(
        cls, truth: GaussianDraws | None, prevalence: FloatArray
    ) -> "LogOddsDistribution | None":
        """Give the distribution for each draw's best rule, or None if that is not linear."""
        if truth is None or not truth.classes.linear or truth.classes.n_labels != 2:
            return None
        slopes, intercepts = truth.classes.planes
        prior_log_odds = np.diff(log(prevalence))[:, 0]
        slope = slopes[1] - slopes[0]
        intercept = intercepts[1] - intercepts[0] + prior_log_odds
        return cls.of(truth, (slope, intercept))

    def action_rates(self, costs: Costs) -> FloatArray:
        """Give the probability of each action in each true class (draw, label, action)."""
        # The action can change only at odds where two actions have the same risk.
        regret_gaps = costs.regret[0][:, None] - costs.regret[0]  # (action, action, label)
        odds = ratio(-regret_gaps[..., 0], regret_gaps[..., 1])
        odds = odds[np.isfinite(odds) & (odds > 0)]
        cuts = np.log(np.unique(np.r_[1, odds]))  # with even odds, there is at least one

        midpoints = np.r_[cuts[0] - 1, (cuts[1:] + cuts[:-1]) / 2, cuts[-1] + 1]
        actions = costs.choose(expit(np.c_[-midpoints, midpoints]))
        edges = (np.r_[-np.inf, cuts, np.inf] - self.location) / self.scale
        masses = [masses_between(self.standard, edges[:, label]) for label in (0, 1)]
        return np.stack(masses, axis=1) @ np.eye(len(costs.actions))[actions]

    def curves(self, positive: int, request: Band) -> tuple[Curves, FloatArray]:
        """Give the ROC curves for the label `positive`, and their thresholds (draw, fpr)."""
        negative = 1 - positive
        location = self.location if positive == 1 else -self.location

        def threshold(fpr: float | FloatArray) -> FloatArray:
            return location[:, negative] + self.scale[:, negative] * self.standard.isf(fpr)

        def tpr(fpr: float | FloatArray) -> FloatArray:
            z = (threshold(fpr) - location[:, positive]) / self.scale[:, positive]
            return self.standard.sf(z)

        def area(low: float, high: float) -> FloatArray:
            areas, _ = scipy.integrate.quad_vec(tpr, low, high, epsabs=_AREA_TOLERANCE, norm="max")
            return areas[:, 0]

        if self.standard is scipy.stats.norm:
            distance = location[:, positive] - location[:, negative]
            separation = distance / np.linalg.norm(self.scale, axis=1)
            auc = self.standard.cdf(separation[:, 0])
        else:
            auc = area(0, 1)
        partial_auc = auc if request.fpr_range is None else area(*request.limits)
        return Curves(tpr(FPR), auc, partial_auc), threshold(FPR)
