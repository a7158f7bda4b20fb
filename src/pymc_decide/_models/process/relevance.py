"""The posterior of the hyperparameters: its mode, and a normal approximation around that.

Given the sites, the evidence is that of a regression with normal noise (Adam et al. 2021). So each
step moves the sites, and then the hyperparameters by Newton's method with the average information
(Gilmour, Thompson and Cullis 1995). The kernel is the exact one, of which the waves are a sample.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from pymc_decide import _kernels
from pymc_decide._models.process.basis import Expansion, Hyperprior, Scales
from pymc_decide._models.process.sites import MOST_STEPS, RATE, ByRows, Marginals, Sites
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._models.regression.model import INTERCEPT_SD
from pymc_decide._prediction.draws import group_positions
from pymc_decide._types import FloatArray

#: Rows times contrasts from which the hyperparameters are learned. A step costs their cube.
_MOST_SEARCHED = 600
_LONGEST_STEP = 0.8  #: in any log scale
_SETTLED = 0.05  #: twice the log density that a further step would gain


@dataclass(frozen=True)
class Mode:
    """The normal approximation of the hyperparameters' posterior, and the sites at its centre."""

    standard: FloatArray  #: the hyperparameters, on the scale where their prior is standard normal
    precision: FloatArray
    sites: Sites

    def draws(self, n_draws: int, rng: np.random.Generator) -> FloatArray:
        """Draw the hyperparameters (draw, hyperparameter), in mirrored pairs."""
        n_pairs = math.ceil(n_draws / 2)
        noise = rng.standard_normal((len(self.standard), n_pairs))
        root = scipy.linalg.cholesky(self.precision)
        residuals = scipy.linalg.solve_triangular(root, noise).T
        return self.standard + np.r_[residuals, -residuals][:n_draws]


def searched_rows(regression: Regression, rng: np.random.Generator) -> Regression:
    """Choose the rows from which the hyperparameters are learned. Few rows come back as they are.

    Of many, it takes about as many cases from each class: that keeps a rare class's, and moves only
    the intercepts. A row that counts for 8 is 8 cases. If it were taken whole, and its twin of
    another label were not, the labels would seem certain.
    """
    most_rows = max(_MOST_SEARCHED // regression.n_contrasts, 2 * regression.n_labels)
    if regression.n_rows <= most_rows:
        return regression

    cases_of_row = np.maximum(regression.counts.round(), 1).astype(np.int64)
    drawn_by_class = []  # the row of each case that is drawn
    for class_rows in group_positions(regression.codes):
        last_cases = np.cumsum(cases_of_row[class_rows])
        n_cases = last_cases[-1]
        cases = rng.choice(n_cases, min(most_rows, n_cases), replace=False)
        drawn_by_class.append(class_rows[np.searchsorted(last_cases, cases, "right")])

    # The classes take turns, until there are enough cases.
    turns = np.concatenate([np.arange(len(drawn)) for drawn in drawn_by_class])
    taken = np.concatenate(drawn_by_class)[np.argsort(turns, kind="stable")[:most_rows]]
    kept, n_taken = np.unique(taken, return_counts=True)
    weight_of_case = regression.counts / cases_of_row
    return replace(regression.take(kept), counts=n_taken * weight_of_case[kept])


def find_mode(expansion: Expansion, prior: Hyperprior) -> Mode:
    """Move the sites and the hyperparameters in turn, until both have settled."""
    regression = expansion.regression
    to_scales = prior.to_scales @ prior.root  # from the standard hyperparameters to log scales
    standard = np.zeros(len(prior.center))
    marginals = Marginals.first(regression)
    sites = Sites.at(regression, marginals)
    for _ in range(MOST_STEPS):
        evidence = _Evidence(expansion, prior.scales(standard), sites)
        previous_marginals = marginals
        marginals = evidence.given.marginals()
        sites = sites.toward(Sites.at(regression, marginals), RATE)

        gradient = evidence.gradient()
        # The average information lacks the second derivative of a scale that the rows push down.
        lacking_curvature = (to_scales.T * np.maximum(-2 * gradient, 0)) @ to_scales
        precision = evidence.information(to_scales) + lacking_curvature
        precision += np.eye(len(standard))  # the prior's
        step = np.linalg.solve(precision, gradient @ to_scales - standard)
        overshoot = abs(to_scales @ step).max() / _LONGEST_STEP
        standard = standard + step / max(1, overshoot)

        if step @ precision @ step < _SETTLED and marginals.is_near(previous_marginals):
            break
    return Mode(standard, precision, sites)


class _Evidence:
    """The derivatives of the log evidence by the log scales, in the order of `Scales`.

    In the formulas K is the kernel, dK its derivative, R the inverse of the rows' total covariance,
    and a the dual, which the kernel turns into the posterior mean.
    """

    def __init__(self, expansion: Expansion, scales: Scales, sites: Sites) -> None:
        basis = expansion.basis
        additive_sd = basis.weights_sd(scales)[1 : basis.n_additive]
        #: (obs, additive function but the constant), each times its weight's standard deviation.
        self.additive = expansion.additive[:, 1:] * additive_sd
        #: (obs, term - 1), in units of the length scales.
        self.points = expansion.regression.design[:, 1:] * scales.stretch[basis.owners]
        #: (obs, obs): the joint part's kernel, and -2 times its derivative by the squared distance.
        self.joint, self.joint_slopes = _kernels.process.matern(
            self.points @ self.points.T, scales.joint.item() ** 2
        )

        kernel = self.additive @ self.additive.T
        kernel += self.joint
        kernel += INTERCEPT_SD**2
        #: The posterior given the sites.
        self.given = ByRows(kernel, sites)

        n_columns = len(scales.linear)
        #: These sum the additive functions that share a scale, and the terms that share a column.
        self.by_scale = (basis.scale_places[:, None] == np.arange(2 * n_columns)).astype(float)
        self.by_column = (basis.owners[:, None] == np.arange(n_columns)).astype(float)

    def gradient(self) -> FloatArray:
        """Give tr((a a' - R) dK) / 2 for each log scale."""
        dual = self.given.observed_dual
        products = self.given.sites.products
        inverse = self.given.inverse.reshape(products.shape)
        excess = np.dot(dual, dual.T)  # becomes a a' - R, summed over the contrasts
        excess -= np.einsum("iakb,iakb->ik", inverse, products)

        by_additive = np.einsum("nd,nd->d", excess @ self.additive, self.additive)
        by_joint = np.vdot(excess, self.joint)

        excess *= self.joint_slopes
        cross_products = np.einsum("nd,nd->d", excess @ self.points, self.points)
        by_stretch = cross_products - excess.sum(axis=1) @ self.points**2
        return np.r_[by_additive @ self.by_scale, by_stretch @ self.by_column, by_joint]

    def information(self, to_scales: FloatArray) -> FloatArray:
        """Give a' dK R dK a / 2, by the parameters that `to_scales` turns into log scales."""
        by_contrast = [
            self._kernel_derivative_times(dual) @ to_scales for dual in self.given.observed_dual.T
        ]
        derivatives = np.stack(by_contrast, axis=1)  # (obs, C, parameter)
        observed = (self.given.sites.root.mT @ derivatives).reshape(self.given.size, -1)
        return observed.T @ (self.given.inverse @ observed) / 2

    def _kernel_derivative_times(self, dual: FloatArray) -> FloatArray:
        """Give dK a as (obs, scale), for the dual (obs,) of one contrast."""
        points = self.points
        width = points.shape[1]
        dual_column = dual[:, None]

        # Weighted sums of the squared distances along each term, from those of x, x^2 and 1.
        powers = np.hstack([points * dual_column, points**2 * dual_column, dual_column])
        sums = self.joint_slopes @ powers
        sum_of_points = sums[:, :width]
        sum_of_squares = sums[:, width:-1]
        sum_of_weights = sums[:, -1:]
        distances = points**2 * sum_of_weights - 2 * points * sum_of_points + sum_of_squares

        by_additive = 2 * (self.additive * (dual @ self.additive)) @ self.by_scale
        by_stretch = -distances @ self.by_column
        by_joint = 2 * self.joint @ dual_column
        return np.hstack([by_additive, by_stretch, by_joint])
