"""The Wishart priors on means and covariances as parts of a PyMC graph, and their linear algebra.

Each prior gives `Parameters`, which is all that a likelihood needs. The LKJ prior is in
`graph_lkj.py`. The shapes K, G, B and p are those of `_statistics/moments.py`.

The linear algebra is written out, because PyTensor's batched LAPACK calls take longer to compile
than all the rest of a graph.

The precision is T' A A' T, with A lower triangular. The basis T whitens the expected posterior
scatter and makes the prior's diagonal, so the entries of A are independent before and after the
data, and NUTS sees nearly a standard normal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_decide._models.discriminant.beliefs import Beliefs
from pymc_decide._models.discriminant.conjugate import NormalInverseWishart
from pymc_decide._statistics.moments import Moments
from pymc_decide._types import Array, BoolArray, FloatArray

Tensor = Any  #: a PyTensor variable, or an array in its place
Whiten = Callable[[Tensor], Tensor]  #: `portable_whitening`, or a `Whitening`
_LEAST_EIGENVALUE = 1e-300  #: stands for one that rounding has taken to 0 or below


@dataclass(frozen=True)
class Parameters:
    """The classes' means and covariances, in the form in which a graph holds them.

    With W = factor @ basis, the precision is W'W and the mean is anchor + W⁻¹ shift. A density
    needs only W (x - mean), so no inverse is taken while sampling.
    """

    anchor: FloatArray  #: (K, B, p)
    basis: FloatArray  #: (G, B, p, p)
    factor: Tensor  #: (G, B, p, p)
    log_det: Tensor  #: (G, B), of the factor
    shift: Tensor  #: (K, B, p)

    @property
    def n_covariances(self) -> int:
        return len(self.basis)

    def basis_of(self, labels: Array) -> FloatArray:
        """Give the basis of each of these labels: (n, B, p, p)."""
        return self.basis[labels % self.n_covariances]

    def offsets(self, points: FloatArray, labels: Array) -> FloatArray:
        """Give basis (point - anchor), for points (n, B, p) of these labels."""
        from_anchor = points - self.anchor[labels]
        return (self.basis_of(labels) @ from_anchor[..., None])[..., 0]

    def recover(
        self, factor: Tensor, shift: Tensor, inverse: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Give the mean and the covariance: of tensors, or of arrays of their draws."""
        root = inverse(factor @ self.basis)
        mean = self.anchor + matvec(root, shift)
        return mean, root @ root.swapaxes(-1, -2)


def data(name: str, values: Array) -> Tensor:
    """Add values of a fixed shape to the model, which once compiled can swap them for others."""
    return pm.Data(name, np.array(values, order="C"), shape=values.shape)


def matvec(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Multiply (..., m, p) by (..., p). At these sizes a fused loop beats a call to BLAS."""
    return (matrices * vectors[..., None, :]).sum(axis=-1)


def times_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Give left @ right' over the last two axes."""
    return (left[..., :, None, :] * right[..., None, :, :]).sum(axis=-1)


def triangular_log_det(matrices: Tensor, p: int) -> Tensor:
    """Give the log determinant of triangular matrices (..., p, p)."""
    diagonals = (matrices * np.eye(p)).sum(axis=-1)
    return pt.log(diagonals).sum(axis=-1)


def strictly_lower(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Fill matrices (*shape, p), where shape ends in p, row by row below their diagonal."""
    p = shape[-1]
    if p == 1:
        return np.zeros((*shape, p))
    is_below = np.broadcast_to(np.tri(p, k=-1), (*shape, p))
    places = np.maximum(np.cumsum(is_below).astype(int) - 1, 0)
    return values[places].reshape(is_below.shape) * is_below


def portable_whitening(matrices: Tensor) -> Tensor:
    """Give the lower triangular W with W M W' = I, for each M in (n, p, p), on any backend.

    It uses PyTensor's own operations, which every backend has. So it serves the graphs whose
    backend is not ours to choose: those that the user gets, and those that go to ``pm.sample``.
    It is slower to compile than `Whitening`.
    """
    identity = np.eye(matrices.type.shape[-1])
    return pt.linalg.solve_triangular(pt.linalg.cholesky(matrices), identity, lower=True)


def _whiten(matrices: FloatArray) -> FloatArray:
    """Compute `Whitening` by Gram-Schmidt on the unit vectors, with M as the inner product.

    A matrix that is not positive definite gives NaN.
    """
    n_matrices, p = matrices.shape[:2]
    result = np.zeros((n_matrices, p, p))
    for n in range(n_matrices):
        for i in range(p):
            squared_length = matrices[n, i, i]
            for j in range(i):
                projection = 0.0
                for k in range(j + 1):
                    projection += result[n, j, k] * matrices[n, i, k]
                squared_length -= projection * projection
                for k in range(j + 1):
                    result[n, i, k] -= projection * result[n, j, k]
            result[n, i, i] = 1.0
            scale = 1 / np.sqrt(squared_length) if squared_length > 0 else np.nan
            for k in range(i + 1):
                result[n, i, k] *= scale
    return result


class Whitening(Op):
    """Gives the lower triangular W with W M W' = I, for each symmetric M in (n, p, p), by Numba.

    It exists to save compiling: it is one plain loop, and its gradient needs no LAPACK either. Only
    the Numba backend compiles it, so it serves the graphs that go straight to nutpie, and
    `portable_whitening` serves the rest.

    `whitening` in `_statistics/moments.py` gives the same W for arrays. It cannot stand in a graph:
    it has no gradient, and it raises where a sampler needs NaN, so as to reject the step.
    """

    __props__ = ()

    def make_node(self, matrices: Tensor) -> Apply:
        return Apply(self, [matrices], [matrices.type()])

    def perform(self, node: Apply, inputs: list[FloatArray], outputs: list[Any]) -> None:
        outputs[0][0] = _whiten(inputs[0])

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], slopes: list[Tensor]) -> Any:
        """Give the gradient with respect to M, from the `slopes` with respect to W.

        dW = -Φ(W dM W') W, where Φ keeps the lower triangle and halves its diagonal.
        """
        whitener = outputs[0]
        p = whitener.type.shape[-1]
        minus_phi = np.eye(p) / 2 - np.tri(p)
        inner = times_transposed(slopes[0], whitener) * minus_phi
        return [times_transposed(whitener.mT, times_transposed(whitener.mT, inner))]

    L_op = pullback  # its name before PyTensor 3


@register_funcify_default_op_cache_key(Whitening)
def _compiled(op: Whitening, **kwargs: Any) -> Any:
    """Tell PyTensor's Numba backend how to compile `Whitening`."""
    return numba_njit(_whiten)


def conjugate_parameters(prior: NormalInverseWishart, expected: Moments) -> Parameters:
    """Add a normal-inverse-Wishart prior to the model.

    The `expected` moments of the rows give a rough posterior, which sets the sampler's coordinates.
    """
    rough_posterior = prior.updated(expected)
    basis, factor, log_det = _wishart(prior, rough_posterior)

    # The sampler moves the shift times `pace`, whose posterior is about standard normal.
    pace = np.sqrt(rough_posterior.kappa)[..., None]
    anchor = rough_posterior.mean
    prior_offset = data("mean_lead", pace * matvec(basis, prior.mean - anchor))
    prior_spread = data("mean_spread", pace / np.sqrt(prior.kappa)[..., None])
    offset = pm.Normal(
        "mean_offset", matvec(factor, prior_offset), prior_spread, shape=anchor.shape
    )
    shift = offset / data("mean_pace", pace)
    return Parameters(anchor=anchor, basis=basis, factor=factor, log_det=log_det, shift=shift)


def believed_parameters(
    prior: NormalInverseWishart, beliefs: Beliefs, expected: Moments, whiten: Whiten
) -> Parameters:
    """Add a normal-inverse-Wishart prior to the model, with `beliefs` in place of parts of it.

    The means are flat, with both their priors as densities. The density of the stated variances is
    swapped for their own.
    """
    p = prior.size
    basis, factor, log_det = _wishart(prior, prior.updated(expected))
    precision_root = times_transposed(factor, data("basis", basis.mT)).mT
    precision = times_transposed(precision_root, precision_root)
    cov_root = whiten(precision.reshape((-1, p, p))).reshape(basis.shape).mT
    cov = times_transposed(cov_root, cov_root)

    is_stated = beliefs.of_means
    center = np.where(is_stated, beliefs.mean, prior.mean)
    strength = np.where(is_stated, beliefs.mean_strength[:, None, None], prior.kappa[..., None])
    rows = strength + expected.count[..., None]
    anchor = center + expected.count[..., None] / rows * (expected.mean - center)
    from_anchor = pm.Flat("mean_offset", shape=anchor.shape) / data("mean_pace", np.sqrt(rows))
    from_center = from_anchor + data("mean_lead", anchor - center)
    for name, known in (("believed_means", is_stated), ("other_means", ~is_stated)):
        whitener, block_log_det = _whiten_block(name, cov=cov, known=known, whiten=whiten)
        weight = data(f"{name}_weight", np.sqrt(strength) * known)
        residual = matvec(whitener, from_center * weight)
        pm.Potential(f"{name}_prior", block_log_det.sum() - (residual**2).sum() / 2)

    if beliefs.of_variances.any():
        _swap_prior_of_variances(prior, beliefs=beliefs, cov=cov, whiten=whiten)
    shift = matvec(precision_root.mT, from_anchor)
    return Parameters(anchor=anchor, basis=basis, factor=factor, log_det=log_det, shift=shift)


def _swap_prior_of_variances(
    prior: NormalInverseWishart, beliefs: Beliefs, cov: Tensor, whiten: Whiten
) -> None:
    """Add the log ratio of the stated variances' own density to that which `prior` gives them."""
    known = beliefs.of_variances
    whitener, block_log_det = _whiten_block(
        "believed_variances", cov=cov, known=known, whiten=whiten
    )
    believed = beliefs.on_variances(prior)
    in_block = known[..., :, None] & known[..., None, :]
    psi_change = (believed.psi - prior.psi) * in_block
    block_precision = times_transposed(whitener.mT, whitener.mT)
    trace = (block_precision * data("believed_scatter", psi_change)).sum()
    nu_change = data("believed_rows", believed.nu - prior.nu)
    pm.Potential("variances_prior", (nu_change * block_log_det).sum() - trace / 2)


def _whiten_block(
    name: str, cov: Tensor, known: BoolArray, whiten: Whiten
) -> tuple[Tensor, Tensor]:
    """Give what whitens the block of the `known` components of `cov`, and its log determinant.

    That is minus half the block's own. The identity stands in for the other components.
    """
    p = known.shape[-1]
    in_block = known[..., :, None] & known[..., None, :]
    block = cov * data(f"{name}_block", 1.0 * in_block)
    padded = block + data(f"{name}_rest", ~in_block * np.eye(p))
    whitener = whiten(padded.reshape((-1, p, p))).reshape(in_block.shape)
    return whitener, triangular_log_det(whitener, p)


def reference_parameters(expected: Moments) -> Parameters:
    """Add the reference prior to the model.

    It is a Wishart with no degrees of freedom, and the Jacobian of each class's flat mean.
    """
    rough_posterior = NormalInverseWishart.from_reference(expected)
    steps = np.arange(rough_posterior.size)
    typical = rough_posterior.nu[..., None] - steps
    squares = pm.HalfFlat("bartlett_diagonal", shape=typical.shape)
    n_below = rough_posterior.nu.size * int(steps.sum())
    below = pm.Flat("bartlett_below", shape=n_below) if n_below else np.zeros(0)
    factor, log_det = _factor(squares, below, typical)

    labels_per_covariance = len(rough_posterior.mean) // len(rough_posterior.nu)
    powers = np.broadcast_to(-(steps + labels_per_covariance) / 2 - 1, typical.shape)
    pm.Potential("reference_prior", (powers * pt.log(squares)).sum())

    offset = pm.Flat("mean_offset", shape=rough_posterior.mean.shape)
    return Parameters(
        anchor=rough_posterior.mean,
        basis=rough_posterior.whiten,
        factor=factor,
        log_det=log_det,
        shift=offset / data("mean_pace", np.sqrt(rough_posterior.kappa)[..., None]),
    )


def _wishart(
    prior: NormalInverseWishart, rough_posterior: NormalInverseWishart
) -> tuple[FloatArray, Tensor, Tensor]:
    """Add the Wishart prior on the precisions to the model, by Bartlett's decomposition.

    Give the basis, the factor and its log determinant.
    """
    p = prior.size
    whitener = rough_posterior.whiten
    eigenvalues, axes = np.linalg.eigh(whitener @ prior.psi @ whitener.mT)
    eigenvalues = np.maximum(eigenvalues, _LEAST_EIGENVALUE)
    basis = axes.mT @ whitener

    typical = rough_posterior.nu[..., None] - np.arange(p)
    squares = pm.Gamma(
        "bartlett_diagonal",
        alpha=data("diagonal_shape", (prior.nu[..., None] - np.arange(p)) / 2),
        beta=data("diagonal_rate", typical * eigenvalues / 2),
    )
    below = np.zeros(0)
    if p > 1:
        row_of_entry = np.tril_indices(p, -1)[0]
        spread = eigenvalues[..., row_of_entry].ravel() ** -0.5
        below = pm.Normal("bartlett_below", 0, data("below_spread", spread))
    factor, log_det = _factor(squares, below, typical)
    return basis, factor, log_det


def _factor(squares: Tensor, below: Tensor, typical: FloatArray) -> tuple[Tensor, Tensor]:
    """Give A', and its log determinant less a constant, from the entries that are sampled.

    The squared diagonal of A is squares * typical. `typical` (G, B, p) is about its posterior mean,
    so that `squares` are near 1.
    """
    diagonal = pt.sqrt(squares * data("diagonal_scale", typical))[..., None]
    triangle = strictly_lower(below, typical.shape) + diagonal * np.eye(typical.shape[-1])
    return triangle.mT, pt.log(squares).sum(axis=-1) / 2
