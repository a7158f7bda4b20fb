"""What a paired difference needs beyond shared weights.

It rests on the few rows on which two models differ. A sample may have none of them, and its
estimate of their spread is rough.
"""

import numpy as np

from pymc_decide._evaluation.bootstrap import Bootstrap
from pymc_decide._types import FloatArray

DISCORD = 0.35  #: the prior's rows in favour of either model
_ROUGHNESS = 1.5  #: adds this share to the variance, over the root of the number of units


def discord(boot: Bootstrap, n_models: int) -> FloatArray:
    """(draw, label, model): the population's share, with its sign, of unseen rows on which a model
    does worse or better than the first."""
    sample, rng = boot.sample, boot.sampling.rng(6, boot.stream)
    rows = boot.prior(DISCORD / len(sample.members), (n_models, 2), rng)
    share = sample.mix / np.maximum(sample.class_mass, 1e-300)
    return (rows[..., 0] - rows[..., 1]) * share[:, None] * (np.arange(n_models) > 0)


def widened(boot: Bootstrap, estimate: FloatArray, draws: FloatArray) -> FloatArray:
    """The draws of differences, further from their estimates."""
    sample = boot.sample
    units = boot.n_groups or (sample.class_mass / sample.unit_mass).sum()
    return estimate + (draws - estimate) * np.sqrt(1 + _ROUGHNESS / np.sqrt(units))
