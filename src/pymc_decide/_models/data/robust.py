"""Set wild values aside, so that they do not set the prior of a heavy-tailed model."""

import numpy as np
import pandas as pd

from pymc_decide._types import FloatArray, IntArray

_WILD = 4 * 1.4826  #: median absolute deviations that make four standard ones


def without_wild_values(values: FloatArray, codes: IntArray) -> FloatArray:
    """A copy with NaN for each value that lies far from its class's median."""
    frame = pd.DataFrame(values)
    distance = (frame - frame.groupby(codes).transform("median")).abs()
    usual = np.fmax(distance.groupby(codes).transform("median").values, distance.median().values)
    return np.where((usual > 0) & (distance.to_numpy() > _WILD * usual), np.nan, values)
