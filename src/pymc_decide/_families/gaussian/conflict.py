"""Whether a stated prior holds the posterior far from what the rows say."""

import numpy as np

from pymc_decide._data.names import plain
from pymc_decide._families.gaussian.blocks import GaussianBlock
from pymc_decide._families.gaussian.problem import Problem
from pymc_decide._families.gaussian.stated_prior import Completed
from pymc_decide._families.gaussian.structure import flat, variances
from pymc_decide._warnings import ModelWarning, warn

_STANDARD_ERRORS = 4.0
_FACTOR = 1.5  #: between two deviations, beyond what chance explains
_FEWEST_ROWS = 3
_MOST_NAMED = 4


def warn_of_conflict(problem: Problem, block: GaussianBlock) -> None:
    """It looks at the posterior, and so serves every kind of prior."""
    prior = problem.settings.prior
    stated = {name for name in ("mean", "cov", "sd") if getattr(prior, name, None) is not None}
    if not stated or isinstance(prior, Completed):
        return
    rows, (mean, spread) = problem.expected.by_feature(), block.outline()
    dof = np.maximum(rows.dof, 1)
    own = np.maximum(np.sqrt(variances(rows.scatter) / dof), 1e-9)
    error = np.maximum(own, 1) / np.sqrt(np.maximum(rows.count, 1))
    found = (abs(mean - flat(rows.mean)) > _STANDARD_ERRORS * error) & ("mean" in stated)
    slack = _FACTOR * np.exp(_STANDARD_ERRORS / np.sqrt(2 * dof))
    if stated == {"mean"}:  # a far mean widens the covariance, which is otherwise pooled
        far = np.zeros(found.shape) + spread > slack * own.max(axis=0)
    else:
        far = np.zeros(found.shape) + abs(np.log(spread / own)) > np.log(slack)
    cells = np.argwhere((found | far) & (rows.count >= _FEWEST_ROWS))
    if not cells.size:
        return
    cells = cells[np.argsort(~found[*cells.T], kind="stable")]
    places = "; ".join(
        f"the {'mean' if found[k, j] else 'spread'} of {plain(problem.schema.features[j])!r} for "
        f"the label {plain(problem.labels[k])!r}"
        for k, j in cells[:_MOST_NAMED]
    )
    more = f"; and {len(cells) - _MOST_NAMED:,} more" if len(cells) > _MOST_NAMED else ""
    warn(
        f"The prior conflicts with the data, and holds the posterior far from them: "
        f"{places}{more}. Check its values and units, or make it weaker.",
        ModelWarning,
    )
