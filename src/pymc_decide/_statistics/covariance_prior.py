"""What the data say about the prior on the covariances: a few candidates, and their weights.

Each candidate is an inverse Wishart distribution, given by its mean, the *centre*, and by its
*strength* in rows. Arrays are in the block layout of `moments.py`.

All is in standard units, where each feature's pooled variance is 1. Within a candidate, a learned
value is the mean over a grid, weighted by the marginal likelihood. docs/mathematics.md states the
model and the bounds.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from pymc_decide._runtime import slices
from pymc_decide._statistics.moments import Moments, pool, whitening
from pymc_decide._types import FloatArray

# The grids are a trade of precision for time. Only a mean over each is kept, so they can be coarse.
_STRENGTH_STEPS = np.linspace(0, 1, 32)  #: along a log strength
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
_SHARES = (0.6, 0.2, 0.2)  #: of separate covariances: hedged, as the data say, and apart
_APART_STRENGTH = 0.5  #: rows: next to none, and yet every covariance has an inverse
#: Times 1 / rows, the variance of a log variance. Normal rows have 2; real ones have heavier tails.
_LOG_VARIANCE_NOISE = 6.0
#: Of the smallest class's rows. Priors that are worth less give nearly one posterior, so one
#: member stands for the three. That saves time: each member scores every row.
_SLIGHT_STRENGTH = 0.05


@dataclass(frozen=True)
class Candidate:
    """An inverse Wishart prior on the covariances, with its weight in a mixture."""

    weight: float
    center: FloatArray  #: (G, B, p, p); G is 1 if the classes share their covariance
    strength: FloatArray  #: (G,)
    apart: bool = False  #: the classes borrow next to nothing from each other


@dataclass(frozen=True)
class Candidates:
    """A mixture of priors on the covariances."""

    members: list[Candidate]
    average: Candidate  #: one prior that acts much as they do together
    learned: dict[str, float]  #: the values that were taken from the data, by name

    @classmethod
    def only(cls, center: FloatArray, strength: FloatArray, **learned: float) -> "Candidates":
        """Make a mixture of one member."""
        member = Candidate(weight=1.0, center=center, strength=strength)
        return cls(members=[member], average=member, learned=learned)


class _RelativeSpectrum(NamedTuple):
    """All that the marginal likelihood needs of a centre and of the scatter matrices."""

    eigenvalues: FloatArray  #: (..., G, B, p), of center⁻¹ scatter
    log_det: FloatArray  #: (..., G, B), of the centre


def learn_covariances(
    center: FloatArray | None, strength: FloatArray | None, moments: Moments
) -> Candidates:
    """Complete what was stated of the centre and the strength. None is learned from the data."""
    scatter = moments.scatter
    if center is None:
        if len(scatter) > 1:
            return _learn_for_each_class(scatter, moments.dof, stated_strength=strength)
        center = _identity_like(scatter)
    if strength is not None:
        return Candidates.only(center, strength)
    cov_strength = learn_strength(center, scatter, moments.dof)
    return Candidates.only(center, np.full(len(scatter), cov_strength), cov_strength=cov_strength)


def _learn_for_each_class(
    scatter: FloatArray, dof: FloatArray, stated_strength: FloatArray | None
) -> Candidates:
    """Learn a centre for each class, and weigh separate covariances against a shared one.

    Each class's centre blends the diagonal with the other classes' covariance, since its own rows
    would count twice. With the whole strength of those rows, that is one shared covariance.
    """
    n_labels = len(scatter)
    p = scatter.shape[-1]
    identity = _identity_like(scatter)

    # Shrink the covariance of all classes toward the diagonal, and so that of all but each one.
    total_scatter = pool(scatter, 1)
    total_dof = pool(dof, 1)
    pooled_strength = learn_strength(identity[:1], total_scatter, total_dof)
    pooled_scatter = pooled_strength * identity + total_scatter
    pooled_rows = pooled_strength + total_dof
    pooled_cov = pooled_scatter / pooled_rows[..., None, None]
    others_rows = pooled_rows - dof
    others_cov = (pooled_scatter - scatter) / others_rows[..., None, None]

    grid = _strength_grid(_LEAST_CLASS_STRENGTH, scatter, dof)
    strengths = grid[:, None, None]
    if stated_strength is not None:
        strengths = stated_strength[None, :, None]

    blend = 0.0
    learned = {}
    if p > 1:
        blend_spectra = _spectra_of_blends(others_cov, scatter)
        _, log_evidence_of_blends = _rescale_centers(blend_spectra, dof, strengths)
        blend = float(_softmax(log_evidence_of_blends).sum(axis=1) @ _BLENDS)
        learned = {"pooled_strength": pooled_strength, "blend": blend}

    # The blended centre and the pooled one are both brought to each class's overall spread.
    centers = np.array([identity + blend * (others_cov - identity), pooled_cov])
    sizes, log_evidences = _rescale_centers(_spectrum(centers, scatter), dof, strengths)
    blended_center, pooled_center = centers * sizes[..., None, None]
    if stated_strength is not None:
        return Candidates.only(blended_center, stated_strength, **learned)
    separate_log_evidence = log_evidences[0]  # (grid,), around the blended centre

    if p > 1:  # the last blend is the other classes' covariance
        others_spectrum = _RelativeSpectrum(
            eigenvalues=blend_spectra.eigenvalues[-1], log_det=blend_spectra.log_det[-1]
        )
    else:
        others_spectrum = _spectrum(others_cov, scatter)
    shared_log_evidence = _log_evidence(others_spectrum, dof, others_rows[None])[0]
    log_ratio = shared_log_evidence - _log_mean_exp(separate_log_evidence)
    # Each pair of classes was compared from both sides, so the ratio is tempered: by half for two.
    shared_weight = float(expit((1 - 1 / n_labels) * log_ratio))

    shared = Candidate(
        weight=shared_weight, center=identity[:1], strength=np.array([pooled_strength])
    )
    separate = _separate_candidates(
        weight=1 - shared_weight,
        strength=_geometric_mean(grid, separate_log_evidence),
        blended_center=blended_center,
        pooled_center=pooled_center,
        diagonal_center=identity * sizes[0][..., None, None],
        dof=dof,
    )
    # To enter the average, the shared covariance is written as a prior for each class.
    shared_by_class = Candidate(
        weight=shared_weight, center=others_cov, strength=np.full(n_labels, others_rows.mean())
    )
    average = _average_candidate([shared_by_class, *separate])
    learned["cov_strength"] = float(average.strength[0])
    learned["shared_covariance"] = shared_weight
    return Candidates(members=[shared, *separate], average=average, learned=learned)


def _separate_candidates(
    weight: float,
    strength: float,
    blended_center: FloatArray,
    pooled_center: FloatArray,
    diagonal_center: FloatArray,
    dof: FloatArray,
) -> list[Candidate]:
    """Divide the `weight` of separate covariances among priors that pool more and less.

    The data ask for `strength` rows on the blended centre. But a normal likelihood reads skew and
    heavy tails as differences between classes, and cannot tell that it does. So fixed shares go to
    more pooling than it asks for, and to none.
    """
    n_labels = len(blended_center)
    p = blended_center.shape[-1]
    hedge = _HEDGE * (p - 1)
    hedged_strength = strength + hedge
    hedged_center = (strength * blended_center + hedge * pooled_center) / hedged_strength

    def candidate(share: float, center: FloatArray, rows: float, apart: bool = False) -> Candidate:
        return Candidate(
            weight=weight * share, center=center, strength=np.full(n_labels, rows), apart=apart
        )

    if hedged_strength > _SLIGHT_STRENGTH * dof.min():
        hedged_share, learned_share, apart_share = _SHARES
        return [
            candidate(hedged_share, hedged_center, hedged_strength),
            candidate(learned_share, blended_center, strength),
            candidate(apart_share, diagonal_center, _APART_STRENGTH, apart=True),
        ]
    return [candidate(1.0, hedged_center, hedged_strength)]


def _average_candidate(members: list[Candidate]) -> Candidate:
    """Take the weighted mean of the centres, and the weighted geometric mean of the strengths."""
    center = np.sum([member.weight * member.center for member in members], axis=0)
    strength = np.prod([member.strength**member.weight for member in members], axis=0)
    return Candidate(weight=1.0, center=center, strength=strength)


def learn_strength(
    center: FloatArray, scatter: FloatArray, dof: FloatArray, least: float = _LEAST_POOLED_STRENGTH
) -> float:
    """Learn the one strength that all covariances have around a given centre."""
    grid = _strength_grid(least, scatter, dof)
    log_evidence = _log_evidence(_spectrum(center, scatter), dof, grid[:, None, None])
    return _geometric_mean(grid, log_evidence)


def _strength_grid(least: float, scatter: FloatArray, dof: FloatArray) -> FloatArray:
    """Space strengths evenly in the logarithm, from `least` up.

    The grid ends no further above a class's least strength than the data have values.
    """
    _, n_blocks, p, _ = scatter.shape
    n_features = n_blocks * p
    n_values = dof.sum() * p
    most = _LEAST_CLASS_STRENGTH + min(_MOST_STRENGTH_A_FEATURE * (n_features - 1), n_values)
    return least * (most / least) ** _STRENGTH_STEPS


def _identity_like(scatter: FloatArray) -> FloatArray:
    return np.zeros_like(scatter) + np.eye(scatter.shape[-1])


def _spectrum(center: FloatArray, scatter: FloatArray) -> _RelativeSpectrum:
    """Set the scatter matrices (G, B, p, p) against one or more centres (..., G, B, p, p)."""
    whiten = whitening(center)
    eigenvalues = np.maximum(np.linalg.eigvalsh(whiten @ scatter @ whiten.mT), 0)
    log_det = -2 * np.log(np.diagonal(whiten, axis1=-2, axis2=-1)).sum(axis=-1)
    return _RelativeSpectrum(eigenvalues, log_det)


def _spectra_of_blends(others_cov: FloatArray, scatter: FloatArray) -> _RelativeSpectrum:
    """Give the spectrum at each blend, along a first axis. A few at a time bound the memory."""
    identity = _identity_like(scatter)
    spectra = []
    for batch in slices(len(_BLENDS), scatter.size):
        blends = _BLENDS[batch, None, None, None, None]
        spectra.append(_spectrum(identity + blends * (others_cov - identity), scatter))
    return _RelativeSpectrum(
        eigenvalues=np.concatenate([spectrum.eigenvalues for spectrum in spectra]),
        log_det=np.concatenate([spectrum.log_det for spectrum in spectra]),
    )


def _log_evidence(
    spectrum: _RelativeSpectrum, dof: FloatArray, strengths: FloatArray
) -> FloatArray:
    """Give the log marginal likelihood of the scatter matrices (..., grid), up to a constant.

    `strengths` is (grid, G or 1, B or 1). A strength s has s + p + 1 degrees of freedom.
    """
    p = spectrum.eigenvalues.shape[-1]
    strength = strengths[..., None]
    n = dof[..., None]
    prior_dof = strength + p + 1
    block_axes = (-3, -2, -1)  # G, B and p

    half_dofs = (prior_dof - np.arange(p)) / 2
    log_gamma_ratio = gammaln(half_dofs + n / 2) - gammaln(half_dofs)
    log_normaliser = (log_gamma_ratio - n / 2 * np.log(strength)).sum(axis=block_axes)

    eigenvalues = spectrum.eigenvalues[..., None, :, :, :]
    misfit = ((prior_dof + n) / 2 * np.log1p(eigenvalues / strength)).sum(axis=block_axes)
    log_volume = (dof * spectrum.log_det).sum(axis=(-2, -1))[..., None] / 2
    return log_normaliser - misfit - log_volume


def _rescale_centers(
    spectrum: _RelativeSpectrum, dof: FloatArray, strengths: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Give each class's size beside its centre, and the log evidence with the centres at that size.

    They are (..., G, 1) and (..., grid). A ratio between a class's size and the common one that is
    within noise fades to none.
    """
    eigenvalues, log_det = spectrum
    p = eigenvalues.shape[-1]
    n_rows = dof.sum(axis=1) / dof.shape[1] + 1
    log_sizes = np.log((eigenvalues.mean(axis=(-2, -1)) + 1) / n_rows)
    common_log_size = (log_sizes @ n_rows / n_rows.sum())[..., None]
    log_ratios = log_sizes - common_log_size
    faded_log_ratios = log_ratios**3 / (log_ratios**2 + _LOG_VARIANCE_NOISE / n_rows)
    sizes = np.exp(common_log_size + faded_log_ratios)[..., None]

    rescaled = _RelativeSpectrum(
        eigenvalues=eigenvalues / sizes[..., None], log_det=log_det + p * np.log(sizes)
    )
    return sizes, _log_evidence(rescaled, dof, strengths)


def _softmax(log_weights: FloatArray) -> FloatArray:
    """Give weights that sum to 1 over all axes together."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def _geometric_mean(grid: FloatArray, log_evidence: FloatArray) -> float:
    """Average the strengths in the logarithm, each weighted by its marginal likelihood."""
    return float(np.exp(_softmax(log_evidence) @ np.log(grid)))


def _log_mean_exp(logs: FloatArray) -> float:
    return float(np.logaddexp.reduce(logs) - np.log(len(logs)))
