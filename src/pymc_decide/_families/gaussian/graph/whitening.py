"""The inverse Cholesky factor of many small matrices, as one operation.

PyTensor's batched LAPACK calls take longer to compile than all the rest of a graph.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_decide._families.gaussian.graph.parameters import Tensor, multiply
from pymc_decide._types import FloatArray

Whiten = Callable[[Tensor], Tensor]


def portable_whitening(matrices: Tensor) -> Tensor:
    """The same from PyTensor's own operations, which every backend has."""
    identity = np.eye(matrices.type.shape[-1])
    return pt.linalg.solve_triangular(pt.linalg.cholesky(matrices), identity, lower=True)


def _whiten(matrices: FloatArray) -> FloatArray:
    """Gram-Schmidt on the unit vectors. A matrix that is not positive definite gives NaN."""
    n, p = matrices.shape[:2]
    result = np.zeros((n, p, p))
    for b in range(n):
        for i in range(p):
            rest = matrices[b, i, i]
            for j in range(i):
                along = 0.0
                for k in range(j + 1):
                    along += result[b, j, k] * matrices[b, i, k]
                rest -= along * along
                for k in range(j + 1):
                    result[b, i, k] -= along * result[b, j, k]
            result[b, i, i] = 1.0
            scale = 1 / np.sqrt(rest) if rest > 0 else np.nan
            for k in range(i + 1):
                result[b, i, k] *= scale
    return result


class Whitening(Op):
    """(n, p, p) -> the lower triangular W with W M W' = I, for each symmetric M."""

    __props__ = ()

    def make_node(self, matrices: Tensor) -> Apply:
        return Apply(self, [matrices], [matrices.type()])

    def perform(self, node: Apply, inputs: list[FloatArray], outputs: list[Any]) -> None:
        outputs[0][0] = _whiten(inputs[0])

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], slopes: list[Tensor]) -> Any:
        """dW = -Φ(W dM W') W, where Φ keeps the lower triangle and halves its diagonal."""
        whiten, p = outputs[0], outputs[0].type.shape[-1]
        inner = multiply(slopes[0], whiten) * (np.eye(p) / 2 - np.tri(p))
        return [multiply(whiten.mT, multiply(whiten.mT, inner))]

    L_op = pullback  # its name before PyTensor 3


@register_funcify_default_op_cache_key(Whitening)
def _compiled(op: Whitening, **kwargs: Any) -> Any:
    return numba_njit(_whiten)
