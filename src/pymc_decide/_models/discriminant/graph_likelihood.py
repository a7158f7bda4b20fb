"""The log likelihood of the numeric features as a part of a PyMC graph, less a constant.

With W'W the precision, a row's whitened residual is y = W (x - mean). The marginal quadratic form
of a row is the least that |y|² can be over the missing values: |y|² - |U y|², where the rows of U
are orthonormal and span W's missing columns.

The shapes K, G, B, p and d are those of `_statistics/moments.py`.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._data.repeats import same_rows
from pymc_decide._kernels import DOF_SCALE, DOF_SHAPE, LEAST_DOF
from pymc_decide._models.discriminant.graph_priors import (
    Parameters,
    Tensor,
    Whiten,
    data,
    matvec,
    times_transposed,
    triangular_log_det,
)
from pymc_decide._models.discriminant.problem import Problem
from pymc_decide._statistics.missing_values import MissingPatterns
from pymc_decide._statistics.moments import Moments, pool
from pymc_decide._types import BoolArray, FloatArray, IntArray


def log_likelihood(problem: Problem, parameters: Parameters, whiten: Whiten) -> Tensor:
    """Give the log likelihood of all the problem's rows, adding their data to the model."""
    if problem.rows is not None:
        values, codes, counts = problem.rows
        return _of_student_rows(
            parameters, values=values, codes=codes, counts=counts, whiten=whiten
        )
    moments = Moments(
        count=problem.moments.count,
        mean=problem.moments.mean,
        scatter=pool(problem.moments.scatter, parameters.n_covariances),
    )
    total = _of_moments(parameters, moments)
    if problem.incomplete is None:
        return total
    return total + _of_patterns(parameters, problem.incomplete, whiten)


def _of_moments(parameters: Parameters, moments: Moments) -> Tensor:
    """Give the log likelihood of normal rows, through their counts, means and scatter matrices."""
    root_count = np.sqrt(moments.count)[..., None]
    labels = np.arange(len(root_count))
    mean_offsets = root_count * parameters.offsets(moments.mean, labels)
    mean_residuals = matvec(parameters.factor, data("class_lead", mean_offsets))
    mean_residuals -= data("class_weight", root_count) * parameters.shift

    scatter_roots = data("scatter_root", (parameters.basis @ _root(moments.scatter)).mT)
    within_squares = (times_transposed(parameters.factor, scatter_roots) ** 2).sum()
    squares = within_squares + (mean_residuals**2).sum()
    rows = data("covariance_rows", pool(moments.count, len(moments.scatter)))
    return (rows * parameters.log_det).sum() - squares / 2


def _of_patterns(parameters: Parameters, incomplete: MissingPatterns, whiten: Whiten) -> Tensor:
    """Give the log likelihood of incomplete normal rows, in groups by label and missing features.

    A group's mean and the root of its scatter are p + 1 vectors, which stand for all its rows.
    """
    labels = incomplete.label
    factor, log_det, shift = (tensor[:, 0] for tensor in _of_labels(parameters, labels, "gap"))

    root_count = np.sqrt(incomplete.count)[:, None, None]
    mean_offsets = root_count * parameters.offsets(incomplete.mean[:, None], labels)
    scatter_roots = (parameters.basis_of(labels)[:, 0] @ _root(incomplete.scatter)).mT
    vectors = np.concatenate([mean_offsets, scatter_roots], axis=1)  # (group, p + 1, p)
    is_mean = np.eye(vectors.shape[1])[:, :1]
    residuals = times_transposed(data("gap_vectors", vectors), factor)
    residuals -= data("gap_weight", root_count * is_mean) * shift[:, None]

    span, lost_log_det = _missing_span(
        parameters, factor=factor, labels=labels, observed=incomplete.observed, whiten=whiten
    )
    squares = (residuals**2).sum() - (times_transposed(residuals, span) ** 2).sum()
    rows = data("gap_rows", incomplete.count)
    return (rows * (log_det - lost_log_det)).sum() - squares / 2


def _of_student_rows(
    parameters: Parameters, values: FloatArray, codes: IntArray, counts: FloatArray, whiten: Whiten
) -> Tensor:
    """Give the log likelihood of multivariate Student-t rows (obs, d), which may hold NaN.

    This adds their degrees of freedom to the model, which are above 2 and shared.
    """
    excess = pm.Gamma("excess_freedom", DOF_SHAPE, 1 / DOF_SCALE)
    dof = pm.Deterministic("degrees_of_freedom", LEAST_DOF + excess)

    _, n_blocks, p = parameters.anchor.shape
    shape = (len(values), n_blocks, p)
    observed = ~np.isnan(values)
    factor, log_det, shift = _of_labels(parameters, codes, "row")
    offsets = parameters.offsets(np.nan_to_num(values).reshape(shape), codes)
    residuals = matvec(factor, data("row_offsets", offsets)) - shift

    # A block with no observed value drops out. If p is 1, that covers all missing values.
    has_block = data("row_blocks", observed.reshape(shape).any(axis=-1).astype(float))
    squares = (has_block * (residuals**2).sum(axis=-1)).sum(axis=-1)
    weights = data("row_weights", counts)
    total = (weights[:, None] * has_block * log_det).sum()

    if p > 1 and not observed.all():
        groups = same_rows(np.c_[codes, observed])
        first_rows = np.unique(groups, return_index=True)[1]
        group_labels = codes[first_rows]
        group_factor = parameters.factor
        if parameters.n_covariances > 1:
            group_factor = group_factor[data("gap_label", group_labels)]
        span, lost_log_det = _missing_span(
            parameters,
            factor=group_factor[:, 0],
            labels=group_labels,
            observed=observed[first_rows],
            whiten=whiten,
        )
        group_of_row = data("row_group", groups)
        squares -= (matvec(span[group_of_row], residuals[:, 0]) ** 2).sum(axis=-1)
        total -= (weights * lost_log_det[group_of_row]).sum()

    n_observed = observed.sum(axis=1, dtype=float)
    total += _log_student_constants(dof, n_observed, counts)
    power = (dof + data("row_width", n_observed)) / 2
    return total - (weights * power * pt.log1p(squares / dof)).sum()


def _log_student_constants(dof: Tensor, n_observed: FloatArray, counts: FloatArray) -> Tensor:
    """Sum the rows' log normalising constants, which differ only by the number of values."""
    widths, width_of_row = np.unique(n_observed, return_inverse=True)
    width = data("widths", widths)
    log_peak = pt.gammaln((dof + width) / 2) - pt.gammaln(dof / 2) - width / 2 * pt.log(dof)
    rows = data("width_rows", np.bincount(width_of_row, counts))
    return (rows * log_peak).sum()


def _root(scatter: FloatArray) -> FloatArray:
    """Give R with R R' = scatter, which may be singular."""
    eigenvalues, axes = np.linalg.eigh(scatter)
    return axes * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]


def _of_labels(
    parameters: Parameters, labels: IntArray, name: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Give the factor, its log determinant and the shift of each of these labels.

    A shared factor and its log determinant are not repeated, since they broadcast.
    """
    index = data(f"{name}_label", labels)
    if parameters.n_covariances == 1:
        return parameters.factor, parameters.log_det, parameters.shift[index]
    return parameters.factor[index], parameters.log_det[index], parameters.shift[index]


def _missing_span(
    parameters: Parameters, factor: Tensor, labels: IntArray, observed: BoolArray, whiten: Whiten
) -> tuple[Tensor, Tensor]:
    """Give U (group, m, p), and the log determinant that each group loses by its missing values.

    m is the most values that a group lacks. The U of a group that lacks fewer is padded with zeros.
    """
    n_missing = (~observed).sum(axis=1)
    most_missing = n_missing.max()
    missing_first = np.argsort(observed, axis=1, kind="stable")[:, :most_missing]
    is_real = np.arange(most_missing) < n_missing[:, None]  # (group, m): False for padding

    basis = parameters.basis_of(labels)[:, 0]
    basis_columns = np.take_along_axis(basis.mT, missing_first[..., None], axis=1)
    columns = times_transposed(data("gap_columns", basis_columns * is_real[..., None]), factor)
    gram = times_transposed(columns, columns)
    whitener = whiten(gram + data("gap_padding", ~is_real[..., None] * np.eye(most_missing)))
    span = times_transposed(whitener, columns.mT)
    return span, -triangular_log_det(whitener, most_missing)
