"""The Dirichlet prior on class probabilities, as a stick that is broken label by label.

The breaks are independent beta variables, before and after the data, so the graph stays
elementwise and a rare class does not slow the sampler.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._families.gaussian.graph.parameters import Tensor, data
from pymc_decide._types import FloatArray


def break_stick(concentration: FloatArray, rows: FloatArray) -> Tensor:
    own, later = data("concentration", concentration[:-1]), _later(concentration)
    breaks = pm.Beta("class_breaks", own, data("later_concentration", later))
    terms = data("class_rows", rows[:-1]) * pt.log(breaks)
    terms += data("later_rows", _later(rows)) * pt.log1p(-breaks)
    pm.Potential("label_likelihood", terms.sum())
    return breaks


def class_probabilities(breaks: Tensor, n_labels: int, xp: Any) -> Tensor:
    """(..., K - 1) -> (..., K), in the namespace `xp`: NumPy or PyTensor."""
    own, earlier = np.eye(n_labels, n_labels - 1), np.tri(n_labels, n_labels - 1, k=-1)
    return xp.exp(xp.log(breaks) @ own.T + xp.log1p(-breaks) @ earlier.T)


def _later(values: FloatArray) -> FloatArray:
    return np.cumsum(values[::-1])[::-1][1:]
