"""Log likelihoods, less their constants. No missing value becomes a parameter.

The marginal quadratic form of a row is the least that its whitened residual y can be over the
missing values: |y|² - |U y|², where the rows of U are orthonormal and span W's missing columns.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._families.gaussian.gaps import Gaps
from pymc_decide._families.gaussian.graph.parameters import (
    Parameters,
    Tensor,
    apply,
    data,
    multiply,
)
from pymc_decide._families.gaussian.graph.whitening import Whiten
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.structure import pool
from pymc_decide._prediction.jobs import same_rows
from pymc_decide._types import BoolArray, FloatArray, IntArray


def of_moments(parameters: Parameters, moments: Moments) -> Tensor:
    """Normal rows, through their counts, means and scatter matrices."""
    weight = np.sqrt(moments.count)[..., None]
    lead = weight * parameters.offsets(moments.mean, np.arange(len(weight)))
    residual = apply(parameters.factor, data("class_lead", lead))
    residual -= data("class_weight", weight) * parameters.shift
    roots = data("scatter_root", (parameters.basis @ _root(moments.scatter)).mT)
    squares = (multiply(parameters.factor, roots) ** 2).sum() + (residual**2).sum()
    rows = data("covariance_rows", pool(moments.count, len(moments.scatter)))
    return (rows * parameters.log_det).sum() - squares / 2


def of_gaps(parameters: Parameters, gaps: Gaps, whiten: Whiten) -> Tensor:
    """Incomplete normal rows. A group's mean and the root of its scatter are p + 1 vectors."""
    factor, log_det, shift = (part[:, 0] for part in _of_labels(parameters, gaps.label, "gap"))
    weight = np.sqrt(gaps.count)[:, None, None]
    lead = weight * parameters.offsets(gaps.mean[:, None], gaps.label)
    roots = (parameters.basis[gaps.label % len(parameters.basis), 0] @ _root(gaps.scatter)).mT
    residuals = multiply(data("gap_vectors", np.concatenate([lead, roots], axis=1)), factor)
    first = np.eye(roots.shape[1] + 1)[:, :1]
    residuals -= data("gap_weight", weight * first) * shift[:, None]
    span, lost = _missing_span(parameters, factor, gaps.label, gaps.observed, whiten)
    squares = (residuals**2).sum() - (multiply(residuals, span) ** 2).sum()
    return (data("gap_rows", gaps.count) * (log_det - lost)).sum() - squares / 2


def of_student_rows(
    parameters: Parameters, rows: FloatArray, codes: IntArray, whiten: Whiten
) -> Tensor:
    """Multivariate Student-t rows, whose degrees of freedom are above 2 and shared."""
    dof = pm.Deterministic("degrees_of_freedom", 2 + pm.Gamma("excess_freedom", 2, 0.1))
    observed, shape = ~np.isnan(rows), (len(rows), *parameters.anchor.shape[1:])
    factor, log_det, shift = _of_labels(parameters, codes, "row")
    offsets = parameters.offsets(np.nan_to_num(rows).reshape(shape), codes)
    residuals = apply(factor, data("row_offsets", offsets)) - shift
    blocks = data("row_blocks", observed.reshape(shape).any(axis=-1).astype(float))
    squares = (blocks * (residuals**2).sum(axis=-1)).sum(axis=-1)
    total = (blocks * log_det).sum()
    if shape[-1] > 1 and not observed.all():
        groups = same_rows(np.c_[codes, observed])
        first = np.unique(groups, return_index=True)[1]
        own = parameters.factor
        if len(parameters.basis) > 1:
            own = own[data("gap_label", codes[first])]
        span, lost = _missing_span(parameters, own[:, 0], codes[first], observed[first], whiten)
        group = data("row_group", groups)
        squares -= (apply(span[group], residuals[:, 0]) ** 2).sum(axis=-1)
        total -= lost[group].sum()
    widths, counts = np.unique(observed.sum(axis=1).astype(float), return_counts=True)
    width = data("widths", widths)
    peak = pt.gammaln((dof + width) / 2) - pt.gammaln(dof / 2) - width / 2 * pt.log(dof)
    total += (data("width_rows", counts.astype(float)) * peak).sum()
    power = (dof + data("row_width", observed.sum(axis=1, dtype=float))) / 2
    return total - (power * pt.log1p(squares / dof)).sum()


def _root(scatter: FloatArray) -> FloatArray:
    """R with R R' = scatter, which may be singular."""
    values, vectors = np.linalg.eigh(scatter)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


def _of_labels(parameters: Parameters, labels: IntArray, name: str) -> list[Tensor]:
    """The factor, its log determinant and the shift of each of these labels."""
    index, parts = data(f"{name}_label", labels), [parameters.factor, parameters.log_det]
    own = parts if len(parameters.basis) == 1 else [part[index] for part in parts]
    return [*own, parameters.shift[index]]


def _missing_span(
    parameters: Parameters, factor: Tensor, labels: IntArray, observed: BoolArray, whiten: Whiten
) -> tuple[Tensor, Tensor]:
    """U (group, m, p), padded with zeros, and the log determinant that each group loses."""
    lacking = (~observed).sum(axis=1)
    order = np.argsort(observed, axis=1, kind="stable")[:, : lacking.max()]
    real = np.arange(lacking.max()) < lacking[:, None]
    basis = parameters.basis[labels % len(parameters.basis), 0]
    chosen = np.take_along_axis(basis.mT, order[..., None], axis=1) * real[..., None]
    columns, identity = multiply(data("gap_columns", chosen), factor), np.eye(real.shape[1])
    inverse = whiten(multiply(columns, columns) + data("gap_padding", ~real[..., None] * identity))
    return multiply(inverse, columns.mT), -pt.log((inverse * identity).sum(axis=-1)).sum(axis=-1)
