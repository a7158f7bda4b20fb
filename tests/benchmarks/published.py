"""Published 95% intervals for a cross-validated mean loss, as peers for ours.

`losses(train, test)` fits to some rows and gives the others' losses, as (row, quantity). Each
method returns (3, quantity): its estimate, and the ends of its interval.
"""

from itertools import combinations

import numpy as np
from scipy import stats

from pymc_decide._fitting.folds import in_turn

Z = stats.norm.ppf(0.975)


def around(estimate, half):
    return np.array([estimate, estimate - half, estimate + half])


def corrected_t(fold_means, n_folds):
    """Nadeau and Bengio (2003), on the folds of a repeated cross-validation."""
    size = len(fold_means)
    variance = (1 / size + 1 / (n_folds - 1)) * fold_means.var(axis=0, ddof=1)
    return around(fold_means.mean(axis=0), stats.t.ppf(0.975, size - 1) * np.sqrt(variance))


def shuffled_folds(y, n_folds, rng):
    """Not stratified: the methods must see that the classes' shares vary from sample to sample.
    Each fold takes under half of each class, so that every fit has both."""
    for _ in range(100):
        fold = rng.permutation(len(y)) % n_folds
        if all(np.bincount(fold[y == k]).max() <= (y == k).sum() / 2 - 1 for k in np.unique(y)):
            return fold
    return in_turn(y, rng.random(len(y)), n_folds)


def halves(y, rng):
    while True:
        first = rng.permutation(len(y)) < len(y) // 2
        if min(np.bincount(y[side], minlength=y.max() + 1).min() for side in (first, ~first)) > 1:
            return np.flatnonzero(first), np.flatnonzero(~first)


def conservative_z(losses, y, estimate, rng, splits=10, n_folds=5):
    """Nadeau and Bengio (2003): the variance is that between estimates on disjoint halves."""

    def cross_validated(rows):
        fold = in_turn(y[rows], rng.random(len(rows)), n_folds)
        parts = [losses(rows[fold != f], rows[fold == f]) for f in range(n_folds)]
        return np.concatenate(parts).mean(axis=0)

    gaps = [np.subtract(*map(cross_validated, halves(y, rng))) for _ in range(splits)]
    return around(estimate, Z * np.sqrt(np.mean(np.square(gaps), axis=0) / 2))


def nested(losses, y, rng, repeats=8, n_folds=5):
    """Bates, Hastie and Tibshirani (2023), with their bounds on the error and their bias term."""
    rows, outer_losses, inner_losses, squares = np.arange(len(y)), [], [], []
    for _ in range(repeats):
        fold, inner = shuffled_folds(y, n_folds, rng), {f: [] for f in range(n_folds)}
        for a, b in combinations(range(n_folds), 2):
            held = (fold == a) | (fold == b)
            found = losses(rows[~held], rows[held])
            inner[a].append(found[fold[held] == b])
            inner[b].append(found[fold[held] == a])
        for f in range(n_folds):
            outer, within = losses(rows[fold != f], rows[fold == f]), np.concatenate(inner[f])
            noise = outer.var(axis=0, ddof=1) / len(outer)
            squares.append((within.mean(axis=0) - outer.mean(axis=0)) ** 2 - noise)
            outer_losses.append(outer)
            inner_losses.append(within)
    outer, inner = np.concatenate(outer_losses), np.concatenate(inner_losses)
    naive = inner.std(axis=0) / np.sqrt(len(y))
    error = np.sqrt(np.maximum(np.mean(squares, axis=0), 0) * (n_folds - 1) / n_folds)
    bias = (1 + (n_folds - 2) / n_folds) * (inner.mean(axis=0) - outer.mean(axis=0))
    return around(inner.mean(axis=0) - bias, Z * np.clip(error, naive, np.sqrt(n_folds) * naive))
