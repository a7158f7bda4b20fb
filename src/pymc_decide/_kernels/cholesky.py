"""Triangular factors of many small matrices, where a call to LAPACK costs more than the work."""

import numpy as np

from pymc_decide._kernels.jit import kernel
from pymc_decide._types import FloatArray


@kernel
def factor(matrix: FloatArray, size: int) -> None:
    """Overwrite the leading lower triangle with its Cholesky factor; with NaN if there is none."""
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            if i > j:
                matrix[i, j] = rest / matrix[j, j]
            else:
                matrix[i, i] = np.sqrt(rest) if rest > 0 else np.nan


@kernel
def invert(lower: FloatArray, size: int, out: FloatArray) -> None:
    """The inverse of the leading lower triangle, with zeros above its diagonal."""
    for i in range(size):
        for j in range(size):
            out[i, j] = 0.0
        for k in range(i):
            for j in range(k + 1):
                out[i, j] -= lower[i, k] * out[k, j]
        out[i, i] = 1.0
        for j in range(i + 1):
            out[i, j] /= lower[i, i]


@kernel
def whiten(matrices: FloatArray) -> FloatArray:
    """(n, p, p) -> the lower triangular W with W M W' = I, for each M."""
    result, p = np.empty(matrices.shape), matrices.shape[1]
    work = np.empty((p, p))
    for n in range(len(matrices)):
        for i in range(p):
            for j in range(i + 1):
                work[i, j] = matrices[n, i, j]
        factor(work, p)
        invert(work, p, result[n])
    return result
