"""How far from its class a new row will lie, as training rows did from a fit without them.

For normal classes the squared distance, over the number of features, has about an F distribution.
Its scale and its tail are learned, so that it holds for real features too, and for more features
than rows.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import fdtr, fdtrc, fdtri, softmax

from pymc_decide._data.repeats import totals
from pymc_decide._data.training import Training
from pymc_decide._fitting.class_fit import ClassFit
from pymc_decide._prediction.draws import group_positions
from pymc_decide._types import FloatArray, IntArray

_MOST_ROWS = 2000  #: that are held out. More would not change the two numbers that they give
_MOST_ROWS_OF_A_GROUP = 100  #: which are held out together
_DOF_STEPS = 24  #: along the logarithm of the degrees of freedom, from 1 to the number of rows
#: The scale is such that no more than these shares of the rows lie beyond their quantiles. Beyond
#: the median a share counts if it has so many rows. Features of few values need the further ones.
_SHARES_BEYOND = np.array([0.5, 0.2, 0.05])
_FEWEST_ROWS_BEYOND = 10
_PRIOR_CLASS_ROWS = 10.0  #: by which a class's size is drawn to the common one
#: Of the median distance. A row that lies nearer counts as this near for a class's size.
_NEAR = 0.1
_LEAST_SPARE = 1e-12  #: of 1 less a leverage
_TINY = 1e-300


@dataclass(frozen=True)
class NewDistances:
    """The distribution of a new row's squared distance from the mean of its class."""

    scale: FloatArray  #: (class,)
    #: (): a further factor, for the error of the covariance. That grows with the features, so a row
    #: that lacks some has only its share of this factor's logarithm.
    inflation: FloatArray
    dof: FloatArray  #: ()

    def chance_beyond(self, distances: FloatArray, n_observed: IntArray, width: int) -> FloatArray:
        """Give the largest chance (obs,), over the classes, of more than these `distances`."""
        nearest = (distances / self.scale).min(axis=1) / self.inflation ** (n_observed / width)
        n_features = np.maximum(n_observed, 1)
        return fdtrc(n_features, self.dof, nearest / n_features)

    @classmethod
    def learn(
        cls, fit: ClassFit, points: FloatArray, classes: IntArray, training: Training
    ) -> "NewDistances":
        """Learn it from the training rows, which are these `points` in the fit's standard units."""
        n_rows = training.counts.sum()
        rows, distances = _held_out_distances(fit, points, classes, training)
        if not len(rows):
            return cls(np.ones(len(fit.class_rows)), np.ones(()), np.array(n_rows))
        weights = training.counts[rows]
        n_observed = (~np.isnan(points[rows])).sum(axis=1)
        ratios = distances / n_observed + _TINY

        logs = np.log(ratios + _NEAR * _quantiles(ratios, weights, 0.5))
        logs -= np.average(logs, weights=weights)
        n_classes = len(fit.class_rows)
        class_weights = totals(classes[rows], weights, n_classes) + _PRIOR_CLASS_ROWS
        scale = np.exp(totals(classes[rows], weights * logs, n_classes) / class_weights)
        inflation, dof = _fit_f(ratios / scale[classes[rows]], weights, n_observed, n_rows)
        mean_share = np.average(n_observed, weights=weights) / points.shape[1]
        return cls(scale, np.array(inflation ** (1 / mean_share)), np.array(dof))


def _held_out_distances(
    fit: ClassFit, points: FloatArray, classes: IntArray, training: Training
) -> tuple[IntArray, FloatArray]:
    """Give some rows' places, and their squared distances from a fit without them or their group.

    They follow from the rows' leverages, by Woodbury's identity.
    """
    rows = np.unique(np.linspace(0, len(points) - 1, _MOST_ROWS).round().astype(int))
    rows = rows[~np.isnan(points[rows]).all(axis=1)]
    normal = fit.classes()
    offsets = points[rows] - fit.means[classes[rows]]
    residuals = normal.centred(normal.precision).completed(offsets)
    pulls = residuals @ normal.precision / fit.divisor
    class_rows = fit.class_rows[classes[rows]]
    weights = training.counts[rows]

    leverage = 1 / class_rows + (pulls * residuals).sum(axis=1)
    held_out = leverage / np.maximum(1 - weights * leverage, _LEAST_SPARE)
    weight_held_out = weights.copy()
    # A row whose cells were set apart, or that is all its class, has not pulled the fit like that.
    is_usable = weights * leverage < 1
    units = training.units
    for group in [] if units is None else group_positions(units[rows]):
        is_usable[group[_MOST_ROWS_OF_A_GROUP:]] = False
        group = group[:_MOST_ROWS_OF_A_GROUP]
        is_same_class = classes[rows[group], None] == classes[rows[group]]
        roots = np.sqrt(weights[group])
        hat = is_same_class / class_rows[group] + pulls[group] @ residuals[group].T
        leverages, axes = np.linalg.eigh(hat * np.outer(roots, roots))
        is_usable[group] &= leverages[-1] < 1 - _LEAST_SPARE
        odds = leverages / np.maximum(1 - leverages, _LEAST_SPARE)
        held_out[group] = axes**2 @ odds / weights[group]
        weight_held_out[group] = is_same_class @ weights[group]

    is_usable &= weight_held_out < class_rows * (1 - _LEAST_SPARE)
    of_the_mean = 1 / (class_rows - weight_held_out)[is_usable]
    return rows[is_usable], np.maximum(held_out[is_usable] - of_the_mean, 0) * fit.divisor


def _fit_f(
    ratios: FloatArray, weights: FloatArray, n_observed: IntArray, n_rows: float
) -> tuple[float, float]:
    """Give the scale and the second degrees of freedom of an F distribution for these ratios.

    Only the upper half is judged, since the rest is typical in any case.
    """
    shares = _SHARES_BEYOND[
        (_SHARES_BEYOND == 0.5) | (_SHARES_BEYOND * weights.sum() >= _FEWEST_ROWS_BEYOND)
    ]
    quantiles = _quantiles(ratios, weights, 1 - shares)
    width = np.average(n_observed, weights=weights)

    def scales_for(dofs: FloatArray) -> FloatArray:
        return (quantiles / fdtri(width, dofs[:, None], 1 - shares)).max(axis=1)

    dofs = np.geomspace(1, max(n_rows, 1), _DOF_STEPS)
    scales = scales_for(dofs)
    is_far = ratios > quantiles[0]
    log_densities = scipy.stats.f.logpdf(
        ratios[is_far], n_observed[is_far], dofs[:, None], scale=scales[:, None]
    )
    share_near = fdtr(width, dofs, quantiles[0] / scales) + _TINY
    log_likelihood = log_densities @ weights[is_far] + weights[~is_far].sum() * np.log(share_near)
    dof = np.exp(softmax(log_likelihood) @ np.log(dofs))
    return float(scales_for(np.array([dof]))[0]), float(dof)


def _quantiles(values: FloatArray, weights: FloatArray, levels: FloatArray | float) -> FloatArray:
    order = np.argsort(values)
    ranks = np.cumsum(weights[order]) - weights[order] / 2
    return np.interp(levels * weights.sum(), ranks, values[order])
