"""A Markov chain for a multinomial regression whose columns each have a scale.

A point is the D coefficients, term by term, each term with its C contrasts. The log scales are
those of the J columns and, last, the common one.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_decide._kernels.jit import exponentiate, kernel, log_one_plus, reduction
from pymc_decide._types import FloatArray, IntArray

#: The shares of accepted moves that tuning aims at: of trajectories, and of the others.
_ACCEPTED, _ACCEPTED_ALONE = 0.8, 0.45
#: The length of a trajectory, and of one step, in standard deviations. 1.6 would take a normal
#: target to an independent point, and separated classes have longer tails.
_PATH, _LONGEST_STEP = 2.2, 0.8
_MOST_LEAPFROGS = 24
_SCALE_STEPS = 3
_COLUMNS_A_STEP = 4
#: The share of a column's moves that are as wide as its prior, and that width. A width that was
#: tuned where the rows hold the column is too small where they do not.
_BOLD, _BOLD_WIDTH = 0.3, 1.5
COMMON, STRETCH, TRAJECTORY, FIRST_COLUMN = 0, 1, 2, 3  #: places among the widths of the moves


class RegressionTarget(NamedTuple):
    design: FloatArray  #: (term, obs). A chain writes its imputed values into it
    counted: FloatArray  #: (label, obs): what each row counts for, at its label
    counts: FloatArray  #: (obs,)
    codes: IntArray
    to_logits: FloatArray  #: (label, C)
    links: FloatArray  #: (m, D). Normal factors: links @ point - observed is standard normal
    observed: FloatArray  #: (m,)
    column: IntArray  #: (D,): whose scale each coefficient has; -1 for none
    spread: FloatArray  #: (D,): the prior's standard deviation is that scale over this
    #: The common log scale's mean and standard deviation, and a column's degrees of freedom.
    hyper: FloatArray
    curvature: FloatArray  #: (D, D): about the negative Hessian of all but the scales' prior
    edges: IntArray  #: of the diagonal blocks of `curvature` that are used


class Missing(NamedTuple):
    """Each incomplete row stands at one of the M imputations of its pattern."""

    rows: IntArray
    start: IntArray  #: (row,): where its pattern's cells start
    stop: IntArray
    term: IntArray  #: (cell,)
    values: FloatArray  #: (cell, M): each one's distance from its expectation
    at: IntArray  #: (row,)


@reduction
def _dot(a: FloatArray, b: FloatArray) -> float:
    result = 0.0
    for i in range(a.size):
        result += a[i] * b[i]
    return result


@kernel
def _add(factor: float, values: FloatArray, out: FloatArray) -> None:
    for i in range(values.size):
        out[i] += factor * values[i]


@kernel
def _slopes(target: RegressionTarget, point: FloatArray) -> FloatArray:
    """(term, label): the coefficients of the logits."""
    n_labels, width = target.to_logits.shape
    slopes = np.zeros((len(target.design), n_labels))
    for j in range(len(slopes)):
        for k in range(1, n_labels):
            for c in range(width):
                slopes[j, k] += target.to_logits[k, c] * point[j * width + c]
    return slopes


@kernel
def _logits(target: RegressionTarget, slopes: FloatArray) -> FloatArray:
    """(label, obs), of which the first is 0."""
    logits = np.zeros(target.counted.shape)
    for j in range(len(slopes)):
        for k in range(1, len(logits)):
            _add(slopes[j, k], target.design[j], logits[k])
    return logits


@kernel
def log_likelihood(
    target: RegressionTarget, point: FloatArray, gradient: FloatArray, value: bool
) -> float:
    """With the normal factors. It fills `gradient` unless that is empty, and is right only if the
    `value` is asked for."""
    logits, total = _logits(target, _slopes(target, point)), 0.0
    (n_labels, n_rows), width = logits.shape, target.to_logits.shape[1]
    top, norm = np.zeros(n_rows), np.zeros(n_rows)
    for k in range(1, n_labels):
        own = logits[k]
        for i in range(n_rows):
            top[i] = own[i] if own[i] > top[i] else top[i]
    for k in range(n_labels):
        _add(-1.0, top, logits[k])
        total += _dot(logits[k], target.counted[k])
        exponentiate(logits[k])
        _add(1.0, logits[k], norm)
    if gradient.size:
        gradient[:] = 0
        for k in range(1, n_labels):
            residual, counted = logits[k], target.counted[k]
            for i in range(n_rows):
                residual[i] = counted[i] - target.counts[i] * residual[i] / norm[i]
            for j in range(len(target.design)):
                score = _dot(residual, target.design[j])
                for c in range(width):
                    gradient[j * width + c] += target.to_logits[k, c] * score
    if value:
        for i in range(n_rows):
            norm[i] -= 1
        log_one_plus(norm)
        total -= _dot(norm, target.counts)
    for m in range(len(target.links)):
        gap = _dot(target.links[m], point) - target.observed[m]
        total -= gap * gap / 2
        if gradient.size:
            _add(-gap, target.links[m], gradient)
    return total


@kernel
def _precision(target: RegressionTarget, scales: FloatArray) -> FloatArray:
    """(D,), of the coefficients' prior."""
    own, result = np.empty(len(scales)), np.zeros(len(target.column))
    for j in range(len(scales)):
        own[j] = np.exp(-2 * scales[j])
    for d in range(len(result)):
        if target.column[d] >= 0:
            result[d] = own[target.column[d]] * target.spread[d] ** 2
    return result


@kernel
def _log_half_t(log_ratio: float, dof: float) -> float:
    """The log density of the logarithm of a half-t variable."""
    return log_ratio - (dof + 1) / 2 * np.log1p(np.exp(2 * log_ratio) / dof)


@kernel
def _log_prior_of_scales(target: RegressionTarget, scales: FloatArray) -> float:
    total = -(((scales[-1] - target.hyper[0]) / target.hyper[1]) ** 2) / 2
    for j in range(len(scales) - 1):
        total += _log_half_t(scales[j] - scales[-1], target.hyper[2])
    return total


@kernel
def _log_prior(target: RegressionTarget, point: FloatArray, scales: FloatArray) -> float:
    total, precision = _log_prior_of_scales(target, scales), _precision(target, scales)
    for d in range(len(point)):
        if target.column[d] >= 0:
            total -= scales[target.column[d]] + precision[d] * point[d] ** 2 / 2
    return total


@kernel
def _cholesky(target: RegressionTarget, precision: FloatArray) -> FloatArray:
    """(D, widest block): the rows of each block's lower factor L, of curvature plus precision."""
    edges = target.edges
    lower = np.empty((len(precision), edges[1]))
    for b in range(len(edges) - 1):
        first = edges[b]
        for i in range(first, edges[b + 1]):
            row, own = lower[i], target.curvature[i]
            for j in range(i - first):
                other = lower[first + j]
                row[j] = (own[first + j] - _dot(row[:j], other[:j])) / other[j]
            whole, j = own[i] + precision[i], i - first
            row[j] = np.sqrt(max(whole - _dot(row[:j], row[:j]), 1e-12 * whole))
    return lower


@kernel
def _solve_lower(edges: IntArray, lower: FloatArray, values: FloatArray) -> None:
    """Replace the values by L⁻¹ values."""
    for b in range(len(edges) - 1):
        first = edges[b]
        for i in range(first, edges[b + 1]):
            j = i - first
            values[i] = (values[i] - _dot(lower[i, :j], values[first:i])) / lower[i, j]


@kernel
def _solve_upper(edges: IntArray, lower: FloatArray, values: FloatArray) -> None:
    """Replace the values by L'⁻¹ values."""
    for b in range(len(edges) - 1):
        first = edges[b]
        for i in range(edges[b + 1] - 1, first - 1, -1):
            values[i] /= lower[i, i - first]
            _add(-values[i], lower[i, : i - first], values[first:i])


@kernel
def _trajectory(
    target: RegressionTarget,
    point: FloatArray,
    scales: FloatArray,
    lower: FloatArray,
    width: float,
    rng: Any,
) -> tuple[FloatArray, float, bool]:
    """A Hamiltonian step with the mass L L'. Gives the point, its log likelihood, and if it
    moved."""
    precision, size = _precision(target, scales), len(point)
    moved, gradient, momentum = point.copy(), np.empty(size), np.empty(size)
    before = after = log_likelihood(target, point, gradient, True)
    for d in range(size):
        momentum[d] = rng.standard_normal()
    gain = _dot(momentum, momentum) / 2 - before
    n_steps = min(int(np.ceil(_PATH / width)), _MOST_LEAPFROGS)
    step = min(_PATH / n_steps, width) * (0.6 + 0.8 * rng.random())
    for turn in range(n_steps + 1):
        for d in range(size):
            gradient[d] -= precision[d] * moved[d]
        _solve_lower(target.edges, lower, gradient)
        _add(step if 0 < turn < n_steps else step / 2, gradient, momentum)
        if turn < n_steps:
            velocity = momentum.copy()
            _solve_upper(target.edges, lower, velocity)
            _add(step, velocity, moved)
            after = log_likelihood(target, moved, gradient, turn == n_steps - 1)
    gain += after - _dot(momentum, momentum) / 2
    for d in range(size):
        gain += precision[d] * (point[d] ** 2 - moved[d] ** 2) / 2
    return (moved, after, True) if gain > -rng.standard_exponential() else (point, before, False)


@kernel
def _update_scales(
    target: RegressionTarget, point: FloatArray, scales: FloatArray, rng: Any
) -> None:
    """Metropolis steps for each column's scale given its coefficients, and then the common one."""
    n_columns, dof = len(scales) - 1, target.hyper[2]
    squares, sizes = np.zeros(n_columns), np.zeros(n_columns)
    for d in range(len(point)):
        if target.column[d] >= 0:
            squares[target.column[d]] += (point[d] * target.spread[d]) ** 2
            sizes[target.column[d]] += 1
    for j in range(n_columns):
        value, trial = -np.inf, scales[j]
        for _ in range(_SCALE_STEPS + 1):
            found = _log_half_t(trial - scales[-1], dof)
            found -= sizes[j] * trial + squares[j] * np.exp(-2 * trial) / 2
            if found - value > -rng.standard_exponential():
                scales[j], value = trial, found
            trial = scales[j] + 1.6 * rng.standard_normal() / np.sqrt(sizes[j])
    value = _log_prior_of_scales(target, scales)
    for _ in range(_SCALE_STEPS - 1):
        before = scales[-1]
        scales[-1] += 2.4 * rng.standard_normal() / np.sqrt(n_columns + 1)
        found = _log_prior_of_scales(target, scales)
        if found - value > -rng.standard_exponential():
            value = found
        else:
            scales[-1] = before


@kernel
def _carried(
    target: RegressionTarget, point: FloatArray, lower: FloatArray, other: FloatArray
) -> tuple[FloatArray, float]:
    """The point that has the same L' point under the `other` factor, and the log Jacobian.

    So coefficients that the prior holds follow their scale, and those that the rows hold stay.
    """
    edges, moved, volume = target.edges, np.zeros(len(point)), 0.0
    for b in range(len(edges) - 1):
        first = edges[b]
        for i in range(first, edges[b + 1]):
            _add(point[i], lower[i, : i - first + 1], moved[first : i + 1])
            volume += np.log(lower[i, i - first] / other[i, i - first])
    _solve_upper(edges, other, moved)
    return moved, volume


@kernel
def _impute(target: RegressionTarget, missing: Missing, point: FloatArray, rng: Any) -> None:
    """Propose another imputation for each incomplete row, and accept it by the row's label."""
    slopes = _slopes(target, point)
    logits, n_labels = _logits(target, slopes), slopes.shape[1]
    change = np.zeros(n_labels)
    for r in range(len(missing.rows)):
        i, old, new = missing.rows[r], missing.at[r], int(rng.random() * missing.values.shape[1])
        change[:] = 0
        for cell in range(missing.start[r], missing.stop[r]):
            step = missing.values[cell, new] - missing.values[cell, old]
            _add(step, slopes[missing.term[cell]], change)
        top, before, after = 0.0, 0.0, 0.0
        for k in range(n_labels):
            top = max(top, logits[k, i])
        for k in range(n_labels):
            before += np.exp(logits[k, i] - top)
            after += np.exp(logits[k, i] + change[k] - top)
        if change[target.codes[i]] - np.log(after / before) > -rng.standard_exponential():
            missing.at[r] = new
            for cell in range(missing.start[r], missing.stop[r]):
                step = missing.values[cell, new] - missing.values[cell, old]
                target.design[missing.term[cell], i] += step


@kernel
def advance(
    target: RegressionTarget,
    missing: Missing,
    state: FloatArray,
    widths: FloatArray,
    tune: bool,
    rng: Any,
    out: FloatArray,
) -> None:
    """Make a step for each row of `out` (step, D + J + 1). `state` is the point and the log scales.

    A step imputes, moves the scales given the point, and the point given the scales. Those two
    alone would crawl wherever the prior holds a coefficient. So three moves change both: all scales
    with the point carried along; a stretch of everything, as separated classes allow; and a stretch
    of some single columns. Alternating so is interweaving (Yu and Meng 2011).
    """
    size, n_columns, none = len(target.column), len(widths) - FIRST_COLUMN, np.empty(0)
    point, scales = state[:size].copy(), state[size:].copy()
    for step in range(len(out)):
        rate = 1 / np.sqrt(step + 2) if tune else 0.0
        if len(missing.rows):
            _impute(target, missing, point, rng)
        _update_scales(target, point, scales, rng)
        lower = _cholesky(target, _precision(target, scales))
        point, value, taken = _trajectory(target, point, scales, lower, widths[TRAJECTORY], rng)
        widths[TRAJECTORY] = min(
            widths[TRAJECTORY] * np.exp(rate * (taken - _ACCEPTED)), _LONGEST_STEP
        )
        value += _log_prior(target, point, scales)
        for turn in range(2 + min(n_columns, _COLUMNS_A_STEP)):
            move = turn if turn < 2 else FIRST_COLUMN + int(rng.random() * n_columns)
            change, trial = widths[move] * rng.standard_normal(), scales.copy()
            if move >= FIRST_COLUMN and rng.random() < _BOLD:
                change = _BOLD_WIDTH * rng.standard_normal()
            for j in range(len(trial)):
                if move < FIRST_COLUMN or j == move - FIRST_COLUMN:
                    trial[j] += change
            if move == COMMON:
                other = _cholesky(target, _precision(target, trial))
                moved, volume = _carried(target, point, lower, other)
            else:
                moved, volume, factor = point.copy(), 0.0, np.exp(change)
                for d in range(size):
                    if move == STRETCH or target.column[d] == move - FIRST_COLUMN:
                        moved[d] *= factor
                        volume += change
            found = log_likelihood(target, moved, none, True) + _log_prior(target, moved, trial)
            taken = found - value + volume > -rng.standard_exponential()
            if taken:
                point, scales, value = moved, trial, found
            widths[move] *= np.exp(rate * (taken - _ACCEPTED_ALONE))
        for d in range(len(state)):
            out[step, d] = state[d] = point[d] if d < size else scales[d - size]
