"""The draws that stand for the unknown truth."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._inputs.prevalence import Prevalence
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.posterior import Posterior
from pymc_decide._results import spread_out
from pymc_decide._types import FloatArray

DRAWS = 1000
#: A rule that averages over NUTS draws is applied to millions of points, so it keeps this many.
MOST_RULE_DRAWS = 400


@dataclass(frozen=True)
class Truth:
    classes: Gaussians
    prevalence: FloatArray  #: (draw, label)

    @classmethod
    def of(cls, posterior: Posterior, stated: Prevalence | None, size: int) -> "Truth":
        draws, prevalence = posterior.draws, stated or posterior.prevalence
        if len(draws) == 1 and prevalence.counts is not None:
            shares = prevalence.draws(size, np.random.default_rng(posterior.seed))
            return cls(draws.take(np.zeros(size, int)), shares)
        kept = spread_out(min(size, len(draws)), len(draws))
        return cls(draws.take(kept), posterior.prevalence_draws(stated)[kept])
