"""The warnings and refusals of a discriminant's numeric columns, and the check for singularity.

Shapes are in the block layout of `_statistics.moments`: K labels, G covariances, and d features in
B blocks of p.
"""

from typing import NoReturn

import numpy as np

from pymc_decide._data.names import counted, plain, quote
from pymc_decide._models.discriminant.beliefs import Beliefs
from pymc_decide._models.discriminant.posterior import GaussianBlock
from pymc_decide._models.discriminant.settings import DiscriminantPrior
from pymc_decide._models.discriminant.stated_prior import Completed
from pymc_decide._runtime import BeyondTheRows
from pymc_decide._statistics.missing_values import MissingPatterns, Statistics
from pymc_decide._statistics.moments import Moments, Structure, flat, pool, variances
from pymc_decide._types import Array, BoolArray, FloatArray
from pymc_decide._warnings import DataWarning, ModelWarning, warn

_FIRST_ROWS = 32  #: that are searched for a third value before the whole table is

_SINGULAR = 1e-12  #: an eigenvalue of a correlation matrix that only rounding keeps from 0
_CONSTANT_VARIANCE = 1e-20  #: in standard units. A column with no more than this is constant
#: Where few rows are allowed, the degrees of freedom from which a column counts as constant.
_LEAST_DOF_OF_CONSTANT = 3
_LEAST_LOADING = 1e-5  #: on a singular direction, for a column to be named as collinear

_MOST_PARAMETERS = 10_000  #: of a graph for NUTS
_MOST_OPERATIONS = 2e7  #: in one evaluation of the likelihood

_STANDARD_ERRORS = 4.0  #: for a prior to conflict with the data: many means are tested at once
_SD_RATIO = 1.5  #: between two standard deviations, beyond what chance explains
_LEAST_SD = 1e-9  #: in standard units. It keeps a ratio to a constant's deviation finite
_FEWEST_ROWS_FOR_CONFLICT = 3

#: How many things a message lists.
_MOST_CLASS_SIZES = 12
_MOST_FAULTS = 6
_MOST_CONFLICTS = 4


def warn_of_two_values(values: FloatArray, names: Array, suspects: BoolArray) -> None:
    """Warn if any of the `suspects` among the columns has only two values.

    With a variance for each class, a normal density on two points can grow without bound.
    """
    is_binary = suspects.copy()
    for rows in (values[:_FIRST_ROWS], values):
        columns = rows[:, is_binary]
        least = np.fmin.reduce(columns, axis=0)
        greatest = np.fmax.reduce(columns, axis=0)
        has_third_value = ((columns > least) & (columns < greatest)).any(axis=0)
        is_binary[np.flatnonzero(is_binary)[has_third_value]] = False
        if not is_binary.any():
            return
    warn(
        f"The column {quote(names[is_binary])} has only two values, on which a normal density for "
        "each class is overconfident. Name it in categorical=, or use covariance='shared'.",
        DataWarning,
    )


def warn_of_small_classes(statistics: Statistics, labels: Array) -> None:
    """Warn if a class has too few rows to give its mean and covariance without the prior."""
    count = statistics.by_feature.count  # (K, d)
    # Screening names the columns of which a class has no value at all.
    count = np.where(count > 0, count, count.max(axis=1, keepdims=True))
    block_size = statistics.moments.mean.shape[-1]
    n_covariances = len(statistics.moments.scatter)
    dof = pool(np.maximum(count - 1, 0), n_covariances)
    is_small = ((count < 2) | (dof < block_size)).any(axis=1)
    if not is_small.any():
        return
    class_sizes = count.min(axis=1)[is_small]
    sizes = ", ".join(f"{size:.0f}" for size in class_sizes[:_MOST_CLASS_SIZES])
    warn(
        f"The class {quote(labels[is_small])} has too few rows ({sizes}) for "
        f"{counted(statistics.width, 'feature')}, so it rests on the prior in part.",
        ModelWarning,
    )


def singularity(
    moments: Moments, labels: Array, features: Array, *, few_rows_allowed: bool = False
) -> str | None:
    """Say why the sample covariances, in standard units, cannot be inverted; None if they can."""
    n_covariances, n_blocks, block_size = moments.scatter.shape[:3]
    names = features.reshape(n_blocks, block_size)
    faults = []
    for place, (scatter, dof) in enumerate(zip(moments.scatter, moments.dof, strict=True)):
        fault = _why_singular(scatter, dof, names, few_rows_allowed=few_rows_allowed)
        if fault is None:
            continue
        if n_covariances > 1:
            faults.append(f"in class {plain(labels[place])!r}, {fault}")
        else:
            faults.append(f"in the pooled classes, {fault}")

    is_empty = (moments.count == 0).any(axis=1)
    if is_empty.any() and not few_rows_allowed:
        faults.append(f"the class {quote(labels[is_empty])} has no complete row")
    if not faults:
        return None
    return _list_first(faults[:_MOST_FAULTS], len(faults))


def _why_singular(
    scatter: FloatArray, dof: FloatArray, names: Array, *, few_rows_allowed: bool
) -> str | None:
    """Say why one covariance is singular, from its `scatter` (B, p, p) and its `dof` (B,)."""
    block_size = scatter.shape[-1]
    squares = np.diagonal(scatter, axis1=-2, axis2=-1)  # (B, p), as the names are

    least_dof = _LEAST_DOF_OF_CONSTANT if few_rows_allowed else 1
    is_constant = (squares <= _CONSTANT_VARIANCE * dof[:, None]) & (dof[:, None] >= least_dof)
    if is_constant.any():
        return f"the column {quote(names[is_constant])} is constant"

    has_few_rows = dof < block_size
    if has_few_rows.any():
        if few_rows_allowed:
            return None
        return f"there are too few rows for the columns {quote(names[has_few_rows].ravel())}"

    if block_size == 1 or (squares <= 0).any():
        return None
    correlation = scatter[0] / np.sqrt(np.outer(squares, squares))
    if np.linalg.eigvalsh(correlation)[0] > _SINGULAR:
        return None
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    singular_directions = eigenvectors[:, eigenvalues <= 2 * _SINGULAR]
    is_involved = (abs(singular_directions) > _LEAST_LOADING).any(axis=1)
    return f"the columns {quote(names[0, is_involved])} are collinear"


def require_small_graph(
    structure: Structure, *, n_labels: int, n_features: int, n_patterns: int = 0, n_rows: int = 0
) -> None:
    """Refuse a graph that NUTS would not finish.

    `n_patterns` counts the patterns of missing values, and `n_rows` the rows that the likelihood
    takes singly and not through their sums.
    """
    n_covariances, n_blocks, block_size = structure.shape(n_labels, n_features)
    n_means_and_probabilities = n_labels * (n_features + 1)
    n_covariance_entries = n_covariances * n_blocks * block_size * (block_size + 1) // 2
    n_parameters = n_means_and_probabilities + n_covariance_entries
    n_vectors = (n_covariances + n_patterns) * block_size + n_rows
    n_operations = n_vectors * n_blocks * block_size**2
    if n_parameters <= _MOST_PARAMETERS and n_operations <= _MOST_OPERATIONS:
        return
    patterns = f", {n_patterns:,} patterns of missing values" if n_patterns else ""
    raise BeyondTheRows(
        f"This graph is too large for NUTS: {n_features:,} features, {n_labels:,} classes"
        f"{patterns} and {n_parameters:,} parameters take {n_operations:,} operations a step (the "
        f"limits are {_MOST_PARAMETERS:,} and {_MOST_OPERATIONS:,.0f}). Use fewer features, or a "
        "conjugate prior with sampler='auto'."
    )


def refuse_missing(
    incomplete: MissingPatterns, features: Array, *, method: str, remedy: str
) -> NoReturn:
    """Raise the error of a `method` that needs complete rows, naming the columns with gaps."""
    n_rows = int(incomplete.count.sum())
    has_gaps = ~incomplete.observed.all(axis=0)
    raise ValueError(
        f"{method} cannot take missing values (NaN) with a full or shared covariance. X has them "
        f"in {counted(n_rows, 'row')}, in column {quote(features[has_gaps])}. {remedy}"
    )


def warn_of_conflict(
    posterior: GaussianBlock,
    *,
    prior: DiscriminantPrior,
    beliefs: Beliefs | None,
    moments: Moments,
    labels: Array,
    features: Array,
) -> None:
    """Warn if a stated prior holds the posterior far from the `moments` of the training rows.

    It looks at the posterior, and so serves every kind of prior.
    """
    stated = {name for name in ("mean", "cov", "sd") if getattr(prior, name, None) is not None}
    if not stated or isinstance(prior, Completed):
        return
    sample = moments.by_feature()
    is_far_mean, is_far_spread = _far_from_sample(posterior, sample, stated)

    if beliefs is not None:  # only the cells that the user stated can be to blame
        has_stated_mean, has_stated_variance = beliefs.cells
        if has_stated_mean.any():
            is_far_mean &= has_stated_mean
        if has_stated_variance.any():
            is_far_spread &= has_stated_variance
        elif len(stated) == 1:
            is_far_spread &= has_stated_mean

    has_rows = sample.count >= _FEWEST_ROWS_FOR_CONFLICT
    cells = np.argwhere((is_far_mean | is_far_spread) & has_rows)  # (conflict, 2)
    if not cells.size:
        return
    means_first = np.argsort(~is_far_mean[*cells.T], kind="stable")
    conflicts = []
    for label, feature in cells[means_first][:_MOST_CONFLICTS]:
        quantity = "mean" if is_far_mean[label, feature] else "spread"
        conflicts.append(
            f"the {quantity} of {plain(features[feature])!r} for the label {plain(labels[label])!r}"
        )
    warn(
        "The prior conflicts with the data, and holds the posterior far from them: "
        f"{_list_first(conflicts, len(cells))}. Check its values and units, or make it weaker.",
        ModelWarning,
    )


def _far_from_sample(
    posterior: GaussianBlock, sample: Moments, stated: set[str]
) -> tuple[BoolArray, BoolArray]:
    """Mark the posterior means, and the standard deviations, that are far from the sample's.

    Both results are (K, d). `stated` names the arguments that the prior was given.
    """
    posterior_mean, posterior_sd = posterior.outline()
    dof = np.maximum(sample.dof, 1)
    sample_sd = np.maximum(np.sqrt(variances(sample.scatter) / dof), _LEAST_SD)

    standard_error = np.maximum(sample_sd, 1) / np.sqrt(np.maximum(sample.count, 1))
    is_far_mean = abs(posterior_mean - flat(sample.mean)) > _STANDARD_ERRORS * standard_error
    if "mean" not in stated:
        is_far_mean[:] = False

    largest_ratio = _SD_RATIO * np.exp(_STANDARD_ERRORS / np.sqrt(2 * dof))
    posterior_sd = np.broadcast_to(posterior_sd, is_far_mean.shape)
    if stated == {"mean"}:  # a far mean widens the covariance, which is otherwise pooled
        is_far_spread = posterior_sd > largest_ratio * sample_sd.max(axis=0)
    else:
        is_far_spread = abs(np.log(posterior_sd / sample_sd)) > np.log(largest_ratio)
    return is_far_mean, is_far_spread


def _list_first(findings: list[str], n_in_all: int) -> str:
    """Join the first findings, and say how many more there are."""
    text = "; ".join(findings)
    if n_in_all > len(findings):
        text += f"; and {n_in_all - len(findings):,} more"
    return text
