"""Student-t log densities, and their mixtures. Rows run along the last axis, which vectorises."""

import numpy as np

from pymc_decide._kernels.jit import exponentiate, kernel, log_one_plus
from pymc_decide._types import FloatArray


@kernel
def log_densities(
    q: FloatArray, rho: FloatArray, power: FloatArray, log_peak: FloatArray
) -> FloatArray:
    """(M, K, obs): log_peak (M, K), less the sum over blocks of power * log(1 + rho * q).

    q is (M, K, B, obs), and rho and power are (M, K, B).
    """
    n_members, n_labels, n_blocks, n = q.shape
    result, logs = np.empty((n_members, n_labels, n)), np.empty(n)
    for m, k in np.ndindex(n_members, n_labels):
        line = result[m, k]
        line[:] = log_peak[m, k]
        for b in range(n_blocks):
            squares, scale, weight = q[m, k, b], rho[m, k, b], power[m, k, b]
            for i in range(n):
                logs[i] = scale * squares[i]
            log_one_plus(logs)
            for i in range(n):
                line[i] -= weight * logs[i]
    return result


@kernel
def log_sum(logs: FloatArray) -> FloatArray:
    """(M, K, obs) -> (K, obs): the logarithm of the sum of exponentials, over the members."""
    n_members, n_labels, n = logs.shape
    result, line, rest = logs[0].copy(), np.empty(n), np.empty(n)
    for k in range(n_labels):
        top = result[k]
        for m in range(1, n_members):
            for i in range(n):
                top[i] = logs[m, k, i] if logs[m, k, i] > top[i] else top[i]
        rest[:] = -1.0  # the largest term is 1
        for m in range(n_members):
            for i in range(n):
                line[i] = logs[m, k, i] - top[i]
            exponentiate(line)
            for i in range(n):
                rest[i] += line[i]
        log_one_plus(rest)
        for i in range(n):
            top[i] += rest[i]
    return result
