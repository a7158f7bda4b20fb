"""From each draw's log joint density to probabilities, weights and the contest between actions."""

import numpy as np

from pymc_decide._kernels.jit import exponentiate, kernel, largest, reduction, total
from pymc_decide._types import FloatArray, IntArray


@kernel
def _softmax(log_joint: FloatArray, top: FloatArray, norm: FloatArray) -> None:
    """Normalise (label, draw) over labels in place; the normaliser is norm * exp(top)."""
    n_labels, n_draws = log_joint.shape
    for s in range(n_draws):
        top[s], norm[s] = -1e308, 0.0
    for k in range(n_labels):
        line = log_joint[k]
        for s in range(n_draws):
            top[s] = line[s] if line[s] > top[s] else top[s]
    for k in range(n_labels):
        line = log_joint[k]
        for s in range(n_draws):
            line[s] -= top[s]
        exponentiate(line)
        for s in range(n_draws):
            norm[s] += line[s]
    for k in range(n_labels):
        line = log_joint[k]
        for s in range(n_draws):
            line[s] /= norm[s] if norm[s] > 0 else 1.0


@kernel
def normalise(log_joint: FloatArray) -> None:
    """Turn (obs, label, draw) into each draw's class probabilities, in place."""
    top, norm = np.empty(log_joint.shape[2]), np.empty(log_joint.shape[2])
    for i in range(log_joint.shape[0]):
        _softmax(log_joint[i], top, norm)


@kernel
def normalise_and_weigh(log_joint: FloatArray, common: FloatArray) -> FloatArray:
    """As `normalise`, and return (obs, draw) weights that follow p(x | draw) and sum to 1.

    `common` (obs, draw) is the part of the log density that all labels share.
    """
    n, _, n_draws = log_joint.shape
    weights, norm = np.empty((n, n_draws)), np.empty(n_draws)
    for i in range(n):
        weight = weights[i]
        _softmax(log_joint[i], weight, norm)
        for s in range(n_draws):
            weight[s] += common[i, s]
        top = largest(weight)
        for s in range(n_draws):
            weight[s] -= top
        exponentiate(weight)
        for s in range(n_draws):
            weight[s] *= norm[s]
        share = 1 / total(weight)
        for s in range(n_draws):
            weight[s] *= share
    return weights


@kernel
def integrate(
    log_density: FloatArray, common: FloatArray, log_prior: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """log Σ_draws exp(log_density + common) (obs, label), and the weights' effective number (obs).

    Densities are summed before normalising, because x is itself evidence about the draw.
    `log_prior` (label) only mixes the labels into each draw's weight.
    """
    n, n_labels, n_draws = log_density.shape
    result, ess, top = np.empty((n, n_labels)), np.empty(n), np.empty(n_labels)
    terms, weight = np.empty((n_labels, n_draws)), np.empty(n_draws)
    for i in range(n):
        shift, best = largest(common[i]), -np.inf
        for k in range(n_labels):
            line = terms[k]
            for s in range(n_draws):
                line[s] = log_density[i, k, s] + (common[i, s] - shift)
            top[k] = max(largest(line), -1e308)
            for s in range(n_draws):
                line[s] -= top[k]
            exponentiate(line)
            result[i, k] = top[k] + np.log(total(line))
            best = max(best, top[k] + log_prior[k])
        for s in range(n_draws):
            weight[s] = 0.0
        for k in range(n_labels):
            factor = np.exp(top[k] + log_prior[k] - best)
            for s in range(n_draws):
                weight[s] += factor * terms[k, s]
        ess[i] = total(weight) ** 2
        for s in range(n_draws):
            weight[s] *= weight[s]
        ess[i] /= total(weight)
    return result, ess


@reduction
def contest(
    regret: FloatArray, weights: FloatArray, chosen: IntArray, tolerance: float
) -> tuple[FloatArray, FloatArray]:
    """How often each action wins (obs, action), and the chosen one's mean shortfall (obs).

    `regret` (obs, action, draw) is not negative; `weights` is (obs or 1, draw). Actions within
    the relative `tolerance` of the least share that draw.
    """
    n, n_actions, n_draws = regret.shape
    wins, shortfall = np.empty((n, n_actions)), np.empty(n)
    bar, share = np.empty(n_draws), np.empty(n_draws)
    for i in range(n):
        weight, mine = weights[i % weights.shape[0]], regret[i, chosen[i]]
        for s in range(n_draws):
            bar[s], share[s] = mine[s], 0.0
        for a in range(n_actions):
            line = regret[i, a]
            for s in range(n_draws):
                bar[s] = line[s] if line[s] < bar[s] else bar[s]
        lost = 0.0
        for s in range(n_draws):
            lost += weight[s] * (mine[s] - bar[s])
            bar[s] *= 1 + tolerance
        shortfall[i] = max(lost, 0.0)
        for a in range(n_actions):
            line = regret[i, a]
            for s in range(n_draws):
                share[s] += 1.0 if line[s] <= bar[s] else 0.0
        for s in range(n_draws):
            share[s] = weight[s] / share[s]
        for a in range(n_actions):
            line, won = regret[i, a], 0.0
            for s in range(n_draws):
                won += share[s] * (1.0 if line[s] <= bar[s] else 0.0)
            wins[i, a] = min(won, 1.0)
    return wins, shortfall
