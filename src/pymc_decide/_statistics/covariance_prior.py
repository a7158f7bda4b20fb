"""What the data say about the prior on the covariances: a few candidates, and their weights.

All is in standard units, where each feature's pooled variance is 1. Within a candidate, a learned
value is the mean over a grid, weighted by the marginal likelihood. docs/mathematics.md states the
model and the bounds.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, gammaln

from pymc_decide._runtime import slices
from pymc_decide._statistics.moments import Moments, pool, whitening
from pymc_decide._types import FloatArray

# The grids are a trade of precision for time. Only a mean over each is kept, so they can be coarse.
_STEPS = np.linspace(0, 1, 32)  #: along a log strength
_BLENDS = np.linspace(0, 1, 5)  #: each one costs an eigendecomposition for each class
# The bounds on the strengths are in rows. They are judgements, and follow from no theory.
_LEAST_POOLED_STRENGTH = 0.1  #: with no floor, a duplicated column would drive it to 0
_LEAST_CLASS_STRENGTH = 2.0  #: a class of very few rows still borrows from the others
#: For each feature beyond the first. A centre that was fitted to the data would win any strength.
_MOST_STRENGTH_A_FEATURE = 10
# _HEDGE, _SHARES and _LOG_VARIANCE_NOISE were chosen with the benchmark tables in view.
# tests/benchmarks/ablation.py measures what each is worth.
#: Rows on the pooled covariance, for each feature beyond the first: a guard against skew.
_HEDGE = 5
_SHARES = 0.6, 0.2, 0.2  #: of separate covariances: hedged, as the data say, and apart
_APART_STRENGTH = 0.5  #: rows: next to none, and yet every covariance has an inverse
#: Times 1 / rows, the variance of a log variance. Normal rows have 2; real ones have heavier tails.
_LOG_VARIANCE_NOISE = 6.0
#: Of the smallest class's rows. Priors that are worth less give nearly one posterior, so one
#: member stands for the three. That saves time: each member scores every row.
_SLIGHT = 0.05


@dataclass(frozen=True)
class Candidate:
    weight: float
    center: FloatArray  #: (G, B, p, p); G is 1 if the classes share their covariance
    strength: FloatArray  #: (G,)
    apart: bool = False  #: the classes borrow next to nothing from each other


@dataclass(frozen=True)
class Candidates:
    members: list[Candidate]
    average: Candidate  #: one prior that acts much as they do together
    learned: dict[str, float]

    @classmethod
    def only(cls, center: FloatArray, strength: FloatArray, **learned: float) -> "Candidates":
        return cls([one := Candidate(1.0, center, strength)], one, learned)


def learn_covariances(
    center: FloatArray | None, strength: FloatArray | None, moments: Moments
) -> Candidates:
    """Complete what was stated of the centre and the strength."""
    scatter, dof = moments.scatter, moments.dof
    if center is None and len(scatter) > 1:
        return _for_each_class(scatter, dof, strength)
    center = _identity(scatter) if center is None else center
    if strength is not None:
        return Candidates.only(center, strength)
    best = _strength(center, scatter, dof)
    return Candidates.only(center, np.full(len(scatter), best), cov_strength=best)


def _for_each_class(scatter: FloatArray, dof: FloatArray, stated: FloatArray | None) -> Candidates:
    """Each class's centre blends the diagonal with the other classes' covariance, since its own
    rows would count twice. With the whole strength of those rows, that is one shared covariance."""
    n_labels, p, identity = len(scatter), scatter.shape[-1], _identity(scatter)
    total, total_dof = pool(scatter, 1), pool(dof, 1)
    ridge = _strength(identity[:1], total, total_dof)
    others_rows = ridge + total_dof - dof
    others = (ridge * identity + total - scatter) / others_rows[..., None, None]
    grid = _strengths(_LEAST_CLASS_STRENGTH, scatter, dof)
    strengths = grid[:, None, None] if stated is None else stated[None, :, None]
    blends = _BLENDS if p > 1 else np.zeros(1)
    parts = [
        _spectrum(identity + blends[some, None, None, None, None] * (others - identity), scatter)
        for some in slices(len(blends), scatter.size)
    ]
    values, log_det = (np.concatenate(part) for part in zip(*parts, strict=True))
    blend = 0.0
    if p > 1:
        weights = _normalised(_rescaled(values, log_det, dof, strengths)[1])
        blend = float(weights.sum(axis=1) @ blends)
    pooled = (ridge * identity + total) / (ridge + total_dof)[..., None, None]
    centers = np.array([identity + blend * (others - identity), pooled])
    spread, evidence = _rescaled(*_spectrum(centers, scatter), dof, strengths)
    center, pooled = centers * spread[..., None, None]
    learned = {"pooled_strength": ridge, "blend": blend} if p > 1 else {}
    if stated is not None:
        return Candidates.only(center, stated, **learned)

    own, own_log_det = (values[-1], log_det[-1]) if p > 1 else _spectrum(others, scatter)
    lead = _evidence(own, own_log_det, dof, others_rows[None])[0] - _log_mean_exp(evidence[0])
    # Each pair of classes was compared from both sides, so the lead is tempered: by half for two.
    shared = float(expit((1 - 1 / n_labels) * lead))
    # A normal likelihood reads skew and heavy tails as differences between classes, and cannot
    # tell that it does. So fixed shares go to more pooling than it asks for, and to none.
    strength, hedge, ones = _average(grid, evidence[0]), _HEDGE * (p - 1), np.ones(n_labels)
    hedged = (strength * center + hedge * pooled) / (strength + hedge)
    members = [
        Candidate(shared, identity[:1], np.array([ridge])),
        Candidate(1 - shared, hedged, (strength + hedge) * ones),
    ]
    if strength + hedge > _SLIGHT * dof.min():
        diagonal = identity * spread[0][..., None, None]
        members[1:] = [
            replace(members[1], weight=(1 - shared) * _SHARES[0]),
            Candidate((1 - shared) * _SHARES[1], center, strength * ones),
            Candidate((1 - shared) * _SHARES[2], diagonal, _APART_STRENGTH * ones, apart=True),
        ]
    alike = [Candidate(shared, others, np.full(n_labels, others_rows.mean())), *members[1:]]
    average = Candidate(
        1.0,
        np.sum([one.weight * one.center for one in alike], axis=0),
        np.prod([one.strength**one.weight for one in alike], axis=0),
    )
    learned |= {"cov_strength": float(average.strength[0]), "shared_covariance": shared}
    return Candidates(members, average, learned)


def _identity(scatter: FloatArray) -> FloatArray:
    return np.zeros_like(scatter) + np.eye(scatter.shape[-1])


def _strengths(least: float, scatter: FloatArray, dof: FloatArray) -> FloatArray:
    """The grid. It ends no further above a class's least strength than the data have values."""
    width, n_values = scatter.shape[1] * scatter.shape[2], dof.sum() * scatter.shape[2]
    most = _LEAST_CLASS_STRENGTH + min(_MOST_STRENGTH_A_FEATURE * (width - 1), n_values)
    return least * (most / least) ** _STEPS


def _spectrum(center: FloatArray, scatter: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The eigenvalues of center⁻¹ scatter (..., G, B, p), and log det center (..., G, B)."""
    whiten = whitening(center)
    values = np.maximum(np.linalg.eigvalsh(whiten @ scatter @ whiten.mT), 0)
    return values, -2 * np.log(np.diagonal(whiten, axis1=-2, axis2=-1)).sum(axis=-1)


def _evidence(
    values: FloatArray, log_det: FloatArray, dof: FloatArray, strengths: FloatArray
) -> FloatArray:
    """(..., grid): log p(scatter) up to a constant, for strengths (grid, G or 1, B or 1)."""
    p, strength, n = values.shape[-1], strengths[..., None], dof[..., None]
    halves, blocks = (strength + p + 1 - np.arange(p)) / 2, (-3, -2, -1)
    terms = (gammaln(halves + n / 2) - gammaln(halves) - n / 2 * np.log(strength)).sum(axis=blocks)
    misfit = (strength + p + 1 + n) / 2 * np.log1p(values[..., None, :, :, :] / strength)
    return terms - misfit.sum(axis=blocks) - (dof * log_det).sum(axis=(-2, -1))[..., None] / 2


def _rescaled(
    values: FloatArray, log_det: FloatArray, dof: FloatArray, strengths: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Each class's size beside its centre (..., G, 1), and the evidence with the centres at that
    size. A ratio that is within noise fades to none."""
    rows = dof.sum(axis=1) / dof.shape[1] + 1
    logs = np.log((values.mean(axis=(-2, -1)) + 1) / rows)
    gaps = logs - (common := (logs @ rows / rows.sum())[..., None])
    spread = np.exp(common + gaps**3 / (gaps**2 + _LOG_VARIANCE_NOISE / rows))[..., None]
    scaled = values / spread[..., None], log_det + values.shape[-1] * np.log(spread)
    return spread, _evidence(*scaled, dof, strengths)


def _strength(center: FloatArray, scatter: FloatArray, dof: FloatArray) -> float:
    grid = _strengths(_LEAST_POOLED_STRENGTH, scatter, dof)
    return _average(grid, _evidence(*_spectrum(center, scatter), dof, grid[:, None, None]))


def _normalised(logs: FloatArray) -> FloatArray:
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def _average(grid: FloatArray, evidence: FloatArray) -> float:
    return float(np.exp(_normalised(evidence) @ np.log(grid)))


def _log_mean_exp(logs: FloatArray) -> float:
    return float(np.logaddexp.reduce(logs) - np.log(len(logs)))
