"""Roughly where each class expects a missing feature, given the others."""

import numpy as np

from pymc_decide._families.gaussian.blocks import GaussianBlock
from pymc_decide._families.gaussian.structure import flat, variances
from pymc_decide._types import FloatArray


def conditional_spread(
    block: GaussianBlock, rows: FloatArray, feature: int
) -> tuple[FloatArray, FloatArray]:
    """Means (obs, K) and deviations (G,) in standard units, for rows with one pattern of gaps."""
    means, cov = block.typical
    mean, variance = flat(means), variances(cov)[:, feature]
    points = block.coordinates.standard(rows)
    seen = np.flatnonzero(~np.isnan(points[0]))
    if cov.shape[-1] == 1 or not seen.size:
        return np.tile(mean[:, feature], (len(rows), 1)), np.sqrt(variance)
    across = cov[:, 0, seen, feature]
    slopes = np.linalg.solve(cov[:, 0][:, seen][:, :, seen], across[..., None])[..., 0]
    shift = ((points[:, None, seen] - mean[:, seen]) * slopes).sum(axis=2)
    return mean[:, feature] + shift, np.sqrt(variance - (slopes * across).sum(axis=1))
