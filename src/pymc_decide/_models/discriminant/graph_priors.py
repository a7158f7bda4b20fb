"""The priors on means and covariances, as parts of a PyMC graph.

PyTensor's batched LAPACK calls take longer to compile than all the rest of a graph.

The precision is T' A A' T, with A lower triangular. The basis T whitens the expected posterior
scatter and makes the prior's diagonal, so the entries of A are independent before and after the
data, and NUTS sees nearly a standard normal.

A correlation's Cholesky factor is a unit lower triangular matrix t with its rows normalised. The
LKJ density is then the product over rows of |t_i|^-(2η + p - 1): each row is a multivariate t.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import Transform
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_decide._data.names import locate
from pymc_decide._fitting.inference_data import default_transform
from pymc_decide._fitting.sufficient import Spread
from pymc_decide._models.discriminant.beliefs import Beliefs, by_some_labels
from pymc_decide._models.discriminant.conjugate import NormalInverseWishart
from pymc_decide._models.discriminant.prior import place_features
from pymc_decide._models.discriminant.problem import Problem
from pymc_decide._statistics.moments import Moments
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide.priors import LKJ

Tensor = Any
Whiten = Callable[[Tensor], Tensor]
#: The default priors beside LKJ are weak on the scale of the data. A mean's width is in total
#: standard deviations; that of a log standard deviation allows a factor of 7 either way.
MEAN_WIDTH, _LOG_SD_WIDTH = 2.5, 1


@dataclass(frozen=True)
class Parameters:
    """With W = factor @ basis, the precision is W'W and the mean is anchor + W⁻¹ shift.

    A density needs only W (x - mean), so no inverse is taken while sampling.
    """

    anchor: FloatArray  #: (K, B, p)
    basis: FloatArray  #: (G, B, p, p)
    factor: Tensor  #: (G, B, p, p)
    log_det: Tensor  #: (G, B), of the factor
    shift: Tensor  #: (K, B, p)

    def offsets(self, points: FloatArray, labels: Array) -> FloatArray:
        """basis (point - anchor), for points (n, B, p) of these labels."""
        basis = self.basis[labels % len(self.basis)]
        return (basis @ (points - self.anchor[labels])[..., None])[..., 0]

    def recover(self, factor: Tensor, shift: Tensor, inverse: Any) -> tuple[Tensor, Tensor]:
        """The mean and the covariance: of tensors, or of arrays of their draws."""
        root = inverse(factor @ self.basis)
        return self.anchor + apply(root, shift), root @ root.swapaxes(-1, -2)


def data(name: str, values: Array) -> Tensor:
    """Values of a fixed shape, which a compiled model can swap for others."""
    return pm.Data(name, np.array(values, order="C"), shape=values.shape)


def apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    """(..., m, p), (..., p) -> (..., m). At these sizes a fused loop beats a call to BLAS."""
    return (matrices * vectors[..., None, :]).sum(axis=-1)


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """left @ right' over the last two axes."""
    return (left[..., :, None, :] * right[..., None, :, :]).sum(axis=-1)


def strictly_lower(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Matrices (*shape, p), where shape ends in p, filled row by row below their diagonal."""
    if (p := shape[-1]) == 1:
        return np.zeros((*shape, p))
    below = np.broadcast_to(np.tri(p, k=-1), (*shape, p))
    places = np.maximum(np.cumsum(below).astype(int) - 1, 0)
    return values[places].reshape(below.shape) * below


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


def _wishart(
    prior: NormalInverseWishart, near: NormalInverseWishart
) -> tuple[FloatArray, Tensor, Tensor]:
    """The basis, the factor and its log determinant. `near` is about the posterior."""
    p = prior.size
    precision, axes = np.linalg.eigh(near.whiten @ prior.psi @ near.whiten.mT)
    precision, basis = np.maximum(precision, 1e-300), axes.mT @ near.whiten
    typical = near.nu[..., None] - np.arange(p)
    squares = pm.Gamma(
        "bartlett_diagonal",
        alpha=data("diagonal_shape", (prior.nu[..., None] - np.arange(p)) / 2),
        beta=data("diagonal_rate", typical * precision / 2),
    )
    below = np.zeros(0)
    if p > 1:
        spread = precision[..., np.tril_indices(p, -1)[0]].ravel() ** -0.5
        below = pm.Normal("bartlett_below", 0, data("below_spread", spread))
    return basis, *_factor(squares, below, typical)


def conjugate_parameters(prior: NormalInverseWishart, expected: Moments) -> Parameters:
    near = prior.updated(expected)
    basis, factor, log_det = _wishart(prior, near)
    pace = np.sqrt(near.kappa)[..., None]
    lead = data("mean_lead", pace * apply(basis, prior.mean - near.mean))
    spread = data("mean_spread", pace / np.sqrt(prior.kappa)[..., None])
    offset = pm.Normal("mean_offset", apply(factor, lead), spread, shape=near.mean.shape)
    return Parameters(near.mean, basis, factor, log_det, offset / data("mean_pace", pace))


def believed_parameters(
    prior: NormalInverseWishart, beliefs: Beliefs, expected: Moments, whiten: Whiten
) -> Parameters:
    """The means are flat, with both their priors as densities. The density of the stated variances
    is swapped for their own."""
    (basis, factor, log_det), p = _wishart(prior, prior.updated(expected)), prior.size
    root = multiply(factor, data("basis", basis.mT)).mT
    inverse = whiten(multiply(root, root).reshape((-1, p, p))).reshape(basis.shape).mT
    cov, stated = multiply(inverse, inverse), beliefs.of_means

    def marginal(name: str, known: BoolArray) -> tuple[Tensor, Tensor]:
        """What whitens the block of the `known` components, and minus half its log determinant."""
        block = known[..., :, None] & known[..., None, :]
        padded = cov * data(f"{name}_block", 1.0 * block) + data(f"{name}_rest", ~block * np.eye(p))
        own = whiten(padded.reshape((-1, p, p))).reshape(block.shape)
        return own, pt.log((own * np.eye(p)).sum(axis=-1)).sum(axis=-1)

    center = np.where(stated, beliefs.mean, prior.mean)
    strength = np.where(stated, beliefs.mean_strength[:, None, None], prior.kappa[..., None])
    rows = strength + expected.count[..., None]
    anchor = center + expected.count[..., None] / rows * (expected.mean - center)
    offset = pm.Flat("mean_offset", shape=anchor.shape) / data("mean_pace", np.sqrt(rows))
    gap = offset + data("mean_lead", anchor - center)
    for name, known in (("believed_means", stated), ("other_means", ~stated)):
        own, half = marginal(name, known)
        residual = apply(own, gap * data(f"{name}_weight", np.sqrt(strength) * known))
        pm.Potential(f"{name}_prior", half.sum() - (residual**2).sum() / 2)
    if (known := beliefs.of_variances).any():
        (own, half), wanted = marginal("believed_variances", known), beliefs.on_variances(prior)
        change = (wanted.psi - prior.psi) * (known[..., :, None] & known[..., None, :])
        trace = (multiply(own.mT, own.mT) * data("believed_scatter", change)).sum()
        pm.Potential(
            "variances_prior",
            (data("believed_rows", wanted.nu - prior.nu) * half).sum() - trace / 2,
        )
    return Parameters(anchor, basis, factor, log_det, apply(root.mT, offset))


def reference_parameters(expected: Moments) -> Parameters:
    """A Wishart with no degrees of freedom, and the Jacobian of each class's flat mean."""
    near = NormalInverseWishart.from_reference(expected)
    steps = np.arange(near.size)
    typical = near.nu[..., None] - steps
    squares = pm.HalfFlat("bartlett_diagonal", shape=typical.shape)
    n_below = near.nu.size * int(steps.sum())
    below = pm.Flat("bartlett_below", shape=n_below) if n_below else np.zeros(0)
    factor, log_det = _factor(squares, below, typical)
    powers = np.broadcast_to(-(steps + len(near.mean) // len(near.nu)) / 2 - 1, typical.shape)
    pm.Potential("reference_prior", (powers * pt.log(squares)).sum())
    offset = pm.Flat("mean_offset", shape=near.mean.shape)
    shift = offset / data("mean_pace", np.sqrt(near.kappa)[..., None])
    return Parameters(near.mean, near.whiten, factor, log_det, shift)


def _factor(squares: Tensor, below: Tensor, typical: FloatArray) -> tuple[Tensor, Tensor]:
    """A', whose squared diagonal is squares * typical, and its log determinant less a constant."""
    diagonal = pt.sqrt(squares * data("diagonal_scale", typical))[..., None]
    factor = strictly_lower(below, typical.shape) + diagonal * np.eye(typical.shape[-1])
    return factor.mT, pt.log(squares).sum(axis=-1) / 2


class _StandardUnits(Transform):
    """Lets the sampler move in standard units, while the variable stays in the user's."""

    name = "standard"

    def __init__(self, center: FloatArray, scale: FloatArray) -> None:
        self.center, self.scale = center, scale

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value - self.center) / self.scale

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * self.scale + self.center

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value) + np.log(self.scale)


def stated_means(stated: Any, problem: Problem, width: FloatArray) -> Tensor:
    """(K, d), in standard units. Features that a dict leaves out are normal with this `width`."""
    center, scale = problem.units.center, problem.units.scale
    values, given = _place(
        stated,
        "mean",
        len(problem.labels),
        problem,
        lambda j: pm.Normal.dist(center[j], width[j] * scale[j]),
    )
    if (transforms := problem.coordinates.transforms) is not None:
        slopes = np.diff(transforms.scores) / np.diff(transforms.knots)
        offsets = values[..., None] - transforms.knots[:, :-1]
        bends = (pt.maximum(offsets[..., 1:], 0) * np.diff(slopes)).sum(axis=-1)
        values = pt.where(
            given, transforms.scores[:, 0] + slopes[:, 0] * offsets[..., 0] + bends, values
        )
    return (values - center) / scale


def stated_standard_deviations(stated: Any, problem: Problem) -> Tensor:
    """(G, d), in standard units."""
    scale, count = problem.units.scale, len(problem.expected.scatter)
    values, _ = _place(
        stated, "sd", count, problem, lambda j: pm.LogNormal.dist(np.log(scale[j]), 1)
    )
    return values / scale


def _place(
    stated: Any, kind: str, count: int, problem: Problem, default: Callable[[int], Tensor]
) -> tuple[Tensor, BoolArray]:
    """(count, d), and which of those are stated."""
    labels, schema, owner = problem.labels, problem.schema, f"The prior's {kind}"

    def for_features(value: Any, name: str, rows: int) -> tuple[Tensor, BoolArray]:
        if value is not None and not isinstance(value, Mapping):
            return _register(value, name, kind, rows, problem, None), np.ones(
                len(schema.features), bool
            )
        locate(value or {}, schema.names, "X", "column", extra=True)
        each = [(value or {}).get(feature) for feature in schema.features.tolist()]
        parts = [
            _register(one, f"{name}_{j}", kind, rows, problem, j)
            if one is not None
            else _register(default(j), f"{name}_{j}", kind, rows, problem, j, as_given=False)
            for j, one in enumerate(each)
        ]
        return pt.concatenate(parts, axis=1), np.array([one is not None for one in each])

    each = by_some_labels(stated, labels, schema.names, owner)
    if all(one is stated for one in each):
        return for_features(stated, f"stated_{kind}", count)
    if count < len(labels):
        raise ValueError(f"With covariance='shared', {owner.lower()} cannot differ by label.")
    values, given = zip(
        *(for_features(v, f"stated_{kind}_{k}", 1) for k, v in enumerate(each)), strict=True
    )
    return pt.concatenate(values), np.array(given)


def _register(
    dist: Any,
    name: str,
    kind: str,
    rows: int,
    problem: Problem,
    feature: int | None,
    as_given: bool = True,
) -> Tensor:
    """A new variable (rows, features) like `dist`: for one feature, or for all."""
    owner, op = f"The prior's {kind}", getattr(getattr(dist, "owner", None), "op", None)
    if getattr(op, "ndim_supp", None) != 0 or not dist.dtype.startswith("float"):
        raise TypeError(
            f"{owner} must be a continuous, univariate PyMC distribution made with .dist(), such "
            f"as pm.LogNormal.dist(3, 1), not {dist!r}."
        )
    if dist.ndim > (feature is None):
        wanted = "one value for each feature" if feature is None else "one value"
        raise ValueError(f"{owner} may have at most {wanted}. For each label its own, pass a dict.")
    units, width = problem.units, len(problem.units.scale)
    used = np.arange(width) if feature is None else np.array([feature])
    size = len(used)
    place: IntArray = np.arange(size)
    if dist.ndim and (length := int(dist.shape.eval(mode="FAST_COMPILE")[0])) > 1:
        size, place = length, place_features(None, length, problem.schema, owner)
    variable = change_dist_size(dist, (rows, size))
    transform = default_transform(variable)
    if transform is None and kind == "sd":
        raise ValueError(
            f"{owner} must be positive: use pm.HalfNormal, pm.TruncatedNormal or such."
        )
    center, scale = np.zeros(size), np.ones(size)
    center[place], scale[place] = units.center[used], units.scale[used]
    if as_given and problem.coordinates.transforms is not None:  # it stays in the user's units
        low, middle, high = problem.coordinates.user(np.outer([-0.5, 0, 0.5], np.ones(width)))
        center[place], scale[place] = middle[used], (high - low)[used]
    transform = transform or _StandardUnits(center, scale)
    return pm.modelcontext(None).register_rv(variable, name, default_transform=transform)[:, place]


def lkj_parameters(prior: LKJ, problem: Problem, whiten: Whiten) -> Parameters:
    anchor, shape = problem.expected.mean, problem.expected.scatter.shape[:3]
    width = MEAN_WIDTH * np.maximum(Spread.of(problem.expected.by_feature()).total, 1)
    if prior.mean is None:
        spread = data("mean_spread", width.reshape(shape[1:]))
        mean = pm.Normal("standard_mean", 0, spread, shape=anchor.shape)
    else:
        mean = stated_means(prior.mean, problem, width).reshape(anchor.shape)
    if prior.sd is None:
        log_sd = pm.Normal("standard_log_sd", 0, _LOG_SD_WIDTH, shape=shape)
    else:
        log_sd = pt.log(stated_standard_deviations(prior.sd, problem)).reshape(shape)
    if shape[-1] == 1:
        factor, log_scale = pt.exp(-log_sd)[..., None], -log_sd
    else:
        triangle = _unit_triangle(_correlation(float(prior.eta), shape), shape)
        log_scale = pt.log((triangle**2).sum(axis=-1)) / 2 - log_sd
        inverse = whiten(multiply(triangle[:, 0], triangle[:, 0]))[:, None]
        factor = inverse * pt.exp(log_scale)[..., None, :]
    basis = np.broadcast_to(np.eye(shape[-1]), (*shape, shape[-1]))
    shift = apply(factor, mean - data("mean_anchor", anchor))
    return Parameters(anchor, basis, factor, log_scale.sum(axis=-1), shift)


def _correlation(eta: float, shape: tuple[int, ...]) -> Tensor:
    length = int(np.prod(shape)) * (shape[-1] - 1) // 2
    return pm.CustomDist(
        "correlation_slopes",
        data("lkj_power", np.array(2 * eta + shape[-1] - 1)),
        np.zeros(length),
        logp=partial(_log_density, shape),
        random=partial(_draw, shape),
        support_point=lambda rv, size, power, zeros: zeros,
        signature="(),(n)->(n)",
    )


def _unit_triangle(slopes: Tensor, shape: tuple[int, ...]) -> Tensor:
    return strictly_lower(slopes, shape) + np.eye(shape[-1])


def _log_density(shape: tuple[int, ...], slopes: Tensor, power: Tensor, zeros: Tensor) -> Tensor:
    return -power / 2 * pt.log((_unit_triangle(slopes, shape) ** 2).sum(axis=-1)).sum()


def _draw(
    shape: tuple[int, ...], power: Any, zeros: Any, rng: np.random.Generator, size: Any
) -> FloatArray:
    lengths = np.sqrt(rng.chisquare(power - np.arange(shape[-1]), shape))
    divisors = lengths[..., np.tril_indices(shape[-1], -1)[0]].ravel()
    return rng.standard_normal(divisors.size) / divisors
