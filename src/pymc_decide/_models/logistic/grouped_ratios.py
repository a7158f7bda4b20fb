"""Allow for groups in the interval of each odds ratio.

A fit discounts all rows of a group alike. But a patient's visits tell less than that of what is the
same at each, and more of what changes between them. So each ratio's variance is estimated anew from
the groups' gradients, by a sandwich with a correction for their leverage.
"""

import numpy as np
import scipy

from pymc_decide._models.logistic.jeffreys import PenalisedLikelihood
from pymc_decide._types import FloatArray, IntArray

#: The degrees of freedom for which the fit's own discount counts. A sandwich that rests on few
#: groups or few events is rough, and under separation it is near 0.
_PRIOR_DOF = 4.0
_MOST_LEVERAGE = 0.75  #: as in Fay and Graubard (2001)
_TINY = 1e-300


def widened_roots(
    likelihood: PenalisedLikelihood,
    maximum: FloatArray,
    *,
    links: FloatArray,
    groups: IntArray,
    levels: FloatArray,
) -> FloatArray:
    """Give the roots (link, level) at which each link's profile has these quantile `levels`."""
    regression = likelihood.regression
    counts = regression.counts
    design = likelihood.design
    rows = np.arange(regression.n_rows)
    sum_by_group = scipy.sparse.csr_array((counts, (groups, rows)))
    probability, deviations = (part[0] for part in likelihood.fitted(maximum[None]))
    covariance = np.linalg.inv(likelihood.information(maximum))

    roots = []
    for link in links:
        pull = covariance @ link
        variance = pull @ link
        # How far each row would move the estimate under each label, as (label, obs).
        influence = np.einsum("kcn,nc->kn", deviations, design @ likelihood.by_direction(pull))
        observed = sum_by_group @ influence[regression.codes, rows]
        expected_squares = sum_by_group @ (probability * influence**2).sum(axis=0)

        # A group's own pull on the fit hides this share of its squared influence.
        pull_on_fit = np.einsum("kn,kcn->cn", probability * influence, deviations)
        by_group = np.stack([sum_by_group @ (design * line[:, None]) for line in pull_on_fit], -1)
        by_group = by_group.reshape(len(by_group), -1)
        leverage = (by_group @ covariance * by_group).sum(axis=1) / (expected_squares + _TINY)
        of_prior = variance - expected_squares.sum()
        sandwich = (observed**2 / (1 - np.minimum(leverage, _MOST_LEVERAGE))).sum() + of_prior

        # Satterthwaite's degrees of freedom, which rare outcomes lower by their fourth moments.
        fourth_moments = counts @ (probability * influence**4).sum(axis=0)
        dof = variance**2 / (expected_squares @ expected_squares + fourth_moments / 2 + _TINY)
        inflation = (dof * sandwich / variance + _PRIOR_DOF) / (dof + _PRIOR_DOF)
        roots.append(np.sqrt(inflation) * scipy.special.stdtrit(dof + _PRIOR_DOF, levels))
    return np.array(roots).reshape(len(links), len(levels))
