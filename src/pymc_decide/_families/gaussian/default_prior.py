"""Complete a conjugate prior: what the user leaves open is learned by marginal likelihood.

All is in standard units, where each feature's pooled variance is 1. A learned value is the mean
over a grid, weighted by the marginal likelihood, so that it moves smoothly with the data.
docs/mathematics.md states the model and the bounds.
"""

import numpy as np
from scipy.special import gammaln, softmax

from pymc_decide._families.gaussian.conjugate import NormalInverseWishart
from pymc_decide._families.gaussian.members import Conjugates
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.stated_prior import Stated
from pymc_decide._families.gaussian.structure import pool, whitening
from pymc_decide._types import FloatArray

_GRID = 32
_BLENDS = np.linspace(0, 1, 5)
_LEAST_POOLED_STRENGTH = 0.1
_LEAST_CLASS_STRENGTH = 2.0
_LEAST_MEAN_STRENGTH = 0.01
_HEDGE = 2  #: rows for each feature beyond the first
_LOG_VARIANCE_NOISE = 6.0  #: times 1 / rows. Normal rows have 2; real ones have heavier tails.


def complete_prior(stated: Stated, moments: Moments) -> tuple[Conjugates, dict[str, float]]:
    """The prior, and the numbers in it that were learned."""
    learned: dict[str, float] = {}
    n_blocks, p = moments.mean.shape[1:]
    cov, strength = stated.cov, stated.cov_strength
    if cov is None and len(moments.scatter) > 1:
        cov, best = _class_centers(moments, strength, learned)
    elif strength is None:
        cov = _identity(moments) if cov is None else cov
        best = _strength(cov, moments.scatter, moments.dof)
    cov = _identity(moments) if cov is None else cov
    if strength is None:
        learned["cov_strength"] = best
        strength = np.full(len(moments.scatter), best)
    nu = np.repeat(strength[:, None] + p + 1, n_blocks, axis=1)
    psi = strength[:, None, None, None] * cov
    seen = (moments.count > 0)[..., None]
    center = (moments.mean * seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    mean = np.zeros_like(moments.mean) + center if stated.mean is None else stated.mean
    if (kappa := stated.mean_strength) is None:
        learned["mean_strength"] = _mean_strength(mean, nu, psi, moments, stated.mean is None)
        kappa = np.full(len(mean), learned["mean_strength"])
    prior = NormalInverseWishart(mean, np.repeat(kappa[:, None], n_blocks, axis=1), nu, psi)
    return Conjugates.single(prior), learned


def _identity(moments: Moments) -> FloatArray:
    return np.broadcast_to(np.eye(moments.mean.shape[-1]), moments.scatter.shape)


def _strengths(least: float, scatter: FloatArray, dof: FloatArray) -> FloatArray:
    """The grid. A centre that was fitted to the data would win any strength, hence the cap."""
    width = scatter.shape[1] * scatter.shape[2]
    return np.geomspace(least, 2 + min(10 * (width - 1), dof.sum() * scatter.shape[2]), _GRID)


def _spectrum(center: FloatArray, scatter: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The eigenvalues of center⁻¹ scatter (G, B, p), and log det center (G, B)."""
    whiten = whitening(center)
    values = np.maximum(np.linalg.eigvalsh(whiten @ scatter @ whiten.mT), 0)
    return values, -2 * np.log(np.diagonal(whiten, axis1=-2, axis2=-1)).sum(axis=-1)


def _evidence(
    values: FloatArray, log_det: FloatArray, dof: FloatArray, strengths: FloatArray
) -> FloatArray:
    """log p(scatter) for each row of `strengths` (grid, G or 1), up to a constant."""
    p, strength, n = values.shape[-1], strengths[..., None, None], dof[..., None]
    nu = strength + p + 1
    halves = (nu - np.arange(p)) / 2
    terms = gammaln(halves + n / 2) - gammaln(halves) - n / 2 * np.log(strength)
    terms -= (nu + n) / 2 * np.log1p(values / strength)
    return terms.sum(axis=(1, 2, 3)) - (dof * log_det).sum() / 2


def _strength(center: FloatArray, scatter: FloatArray, dof: FloatArray) -> float:
    grid = _strengths(_LEAST_POOLED_STRENGTH, scatter, dof)
    return _average(grid, _evidence(*_spectrum(center, scatter), dof, grid[:, None]))


def _average(grid: FloatArray, evidence: FloatArray) -> float:
    return float(np.exp(softmax(evidence) @ np.log(grid)))


def _class_centers(
    moments: Moments, stated: FloatArray | None, learned: dict[str, float]
) -> tuple[FloatArray, float]:
    """Each class's centre, and the strength that goes with it.

    It blends the diagonal with the other classes' covariance, since its own rows would count twice.
    A normal likelihood reads skew and heavy tails as differences between classes, so a learned
    strength gets some more rows on the covariance of all classes together.
    """
    scatter, dof, identity = moments.scatter, moments.dof, _identity(moments)
    p, total, total_dof = scatter.shape[-1], pool(scatter, 1), pool(dof, 1)
    grid = _strengths(_LEAST_CLASS_STRENGTH, scatter, dof)
    strengths = grid[:, None] if stated is None else stated[None]

    def fit(center: FloatArray) -> tuple[FloatArray, FloatArray]:
        values, log_det = _spectrum(center, scatter)
        spread = _overall_spread(values, dof)
        evidence = _evidence(
            values / spread[..., None], log_det + p * np.log(spread), dof, strengths
        )
        return center * spread[..., None, None], evidence

    if p == 1:
        center, evidence = fit(identity)
        return center, _average(grid, evidence) if stated is None else np.nan
    learned["pooled_strength"] = ridge = _strength(identity[:1], total, total_dof)
    others = (ridge * identity + total - scatter) / (ridge + total_dof - dof)[..., None, None]
    weights = softmax(np.array([fit(identity + b * (others - identity))[1] for b in _BLENDS]))
    learned["blend"] = blend = float(weights.sum(axis=1) @ _BLENDS)
    center, evidence = fit(identity + blend * (others - identity))
    if stated is not None:
        return center, np.nan
    strength, hedge = _average(grid, evidence), _HEDGE * (p - 1)
    pooled = fit((ridge * identity + total) / (ridge + total_dof)[..., None, None])[0]
    return (strength * center + hedge * pooled) / (strength + hedge), strength + hedge


def _overall_spread(values: FloatArray, dof: FloatArray) -> FloatArray:
    """(G, 1): each class's size beside its centre. A ratio that is within noise fades to none."""
    rows = dof.mean(axis=1) + 1
    logs = np.log((values.mean(axis=(1, 2)) + 1) / rows)
    gaps = logs - (common := np.average(logs, weights=rows))
    return np.exp(common + gaps**3 / (gaps**2 + _LOG_VARIANCE_NOISE / rows))[:, None]


def _mean_strength(
    mean: FloatArray, nu: FloatArray, psi: FloatArray, moments: Moments, centred: bool
) -> float:
    """If the means are shrunk to their own centre, one of them is spent on finding it."""
    count, (n_labels, n_blocks, p), n_covariances = moments.count, mean.shape, len(nu)
    free = n_labels - centred
    most = max(count.mean() * np.sqrt(n_blocks * p * free / 2), 1)
    grid = np.geomspace(_LEAST_MEAN_STRENGTH, most, _GRID)
    gaps = (whitening(psi + moments.scatter) @ (moments.mean - mean)[..., None])[..., 0]
    gaps = gaps.reshape(n_covariances, -1, n_blocks, p).swapaxes(1, 2)
    gaps = np.asarray(
        np.linalg.qr(gaps.mT, mode="r")
    ).mT  # the same inner products, in the fewest dimensions
    kappa = grid[:, None, None]
    share = kappa / (kappa + count)
    weights = (share * count).reshape(_GRID, n_covariances, -1, n_blocks).mT
    identity, rows = np.eye(gaps.shape[-1]), nu + pool(count, n_covariances)
    widening = [
        np.linalg.slogdet(identity + (gaps.mT * w[..., None, :]) @ gaps)[1] for w in weights
    ]
    evidence = p * free / n_labels * np.log(share).sum(axis=(1, 2)) - (rows * widening).sum(
        axis=(1, 2)
    )
    return _average(grid, evidence / 2)
