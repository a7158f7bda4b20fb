"""Complete a conjugate prior: learn what the user left open, as a mixture over its likely values.

Its members pair each candidate for the covariances with a few strengths on the means. One of
them says that the classes do not differ at all.

What the user did state is read in `stated_prior.py` and `prior_values.py`. The shapes K, G, B and
p are those of `_statistics/moments.py`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.stated_prior import PriorMember, StatedConjugate
from pymc_decide._statistics.covariance_prior import Candidate, learn_covariances
from pymc_decide._statistics.moments import NO_ROWS, Moments, pool, whitening
from pymc_decide._types import FloatArray

_STEPS = np.linspace(0, 1, 32)  #: along the log strength. A few nodes then stand for them all
_LEAST_MEAN_STRENGTH = 0.01  #: rows: it lets means lie some ten standard deviations apart
#: The prior probability of equal means. It is a judgement: with none, noise would seem a signal.
_NO_DIFFERENCE = 0.2
_BEYOND_DOUBT = 1e6  #: times the largest strength of the grid: it stands for infinity
#: Quantiles that cut the posterior of the strength into two tails and a middle: the fewest nodes
#: that keep its spread on both sides.
_BINS = np.array([0, 0.15, 0.85, 1])
#: Of a mean's posterior variance. Where uncertain shrinkage would add less, one node is enough.
_NEGLIGIBLE = 0.2
_APART_STRENGTH = 0.5  #: rows, at most: classes that pool no covariance hardly pool their means
_LEAST_WEIGHT = 0.01  #: a lighter member takes as long to score as any other, and is dropped
_WEIGHT_DECIMALS = 9  #: by which members are ranked: rounding error must not part a tie
_MOST_FLOATS = 2**23  #: in the members' scale matrices


@dataclass(frozen=True)
class MixturePrior:
    """A conjugate prior with nothing left open, in standard units."""

    members: Conjugates
    average: NormalInverseWishart  #: one prior that acts much as the members do together
    learned: dict[str, float]  #: what the training rows decided, by name


def complete_prior(stated: StatedConjugate, moments: Moments, observed: FloatArray) -> MixturePrior:
    """Learn from the training rows' `moments` whatever the user has not stated.

    `observed` (B, p) is the share of each feature's values that are observed.
    """
    covariances = learn_covariances(stated.cov, stated.cov_strength, moments)
    learned = dict(covariances.learned)

    strengths = None
    average_strength = stated.mean_strength
    if average_strength is None:
        strengths = _MeanStrengths.learn(stated.mean, _leading(covariances.members), moments)
        average_strength = np.full(len(moments.mean), strengths.average)
        learned["mean_strength"] = strengths.average
        learned["equal_means"] = float(strengths.weights[-1])

    members = list(stated.members)
    if not members:
        for candidate in covariances.members:
            nodes = [(1.0, average_strength)] if strengths is None else strengths.nodes(candidate)
            for weight, strength in nodes:
                member = PriorMember(
                    weight=candidate.weight * weight,
                    mean=stated.mean,
                    mean_strength=strength,
                    covariance=candidate,
                )
                members.append(member)

    mixture = _mixture_of_heaviest(members, moments)
    if stated.centred:
        mixture = replace(mixture, drift=_drift(mixture.stack.kappa, moments.count, observed))
    average = PriorMember(
        weight=1.0, mean=stated.mean, mean_strength=average_strength, covariance=covariances.average
    )
    return MixturePrior(members=mixture, average=_distribution(average, moments), learned=learned)


def _leading(candidates: list[Candidate]) -> Candidate:
    """Choose the candidate for the covariances under which the means' strength is learned.

    Of several, the first is a shared covariance, and the second is the heaviest of the rest.
    """
    if candidates[0].weight > 0.5:
        return candidates[0]
    return candidates[1]


def _mixture_of_heaviest(members: list[PriorMember], moments: Moments) -> Conjugates:
    """Mix the members that are heavy enough to matter and fit in memory, the heaviest first."""
    ranked = sorted(members, key=lambda member: -round(member.weight, _WEIGHT_DECIMALS))
    most_members = max(_MOST_FLOATS // moments.scatter.size, 1)
    kept = [member for member in ranked[:most_members] if member.weight >= _LEAST_WEIGHT]
    weights = np.array([member.weight for member in kept])
    distributions = [_distribution(member, moments) for member in kept]
    return Conjugates.of(distributions, weights / weights.sum(), len(moments.scatter))


def _distribution(member: PriorMember, moments: Moments) -> NormalInverseWishart:
    """Give a member's normal-inverse-Wishart parameters, in the shapes of the `moments`."""
    _, n_blocks, p = moments.mean.shape
    kappa = np.reshape(member.mean_strength, (-1, 1)) + 0 * moments.count
    mean = member.mean
    if mean is None:
        mean = _center(kappa, moments) + 0 * moments.mean
    cov = member.covariance
    return NormalInverseWishart(
        mean=mean,
        kappa=kappa,
        nu=np.outer(cov.strength + p + 1, np.ones(n_blocks)),
        psi=_scale_matrices(cov),
    )


def _scale_matrices(cov: Candidate) -> FloatArray:
    """Give psi (G, B, p, p), for an inverse Wishart whose mean is the candidate's centre."""
    return cov.strength[:, None, None, None] * cov.center


def _center(kappa: FloatArray, moments: Moments) -> FloatArray:
    """Average the class means, each weighted by what it tells of the centre: (..., 1, B, p)."""
    weights = (moments.count * kappa / (moments.count + kappa))[..., None]
    total = np.maximum(weights.sum(axis=-3, keepdims=True), NO_ROWS)
    return (weights * moments.mean).sum(axis=-3, keepdims=True) / total


def _drift(kappa: FloatArray, count: FloatArray, observed: FloatArray) -> FloatArray:
    """Give how far each mean follows the error of the centre: (member, K, B, p).

    A learned centre is itself uncertain, and moves each mean as far as that is shrunk to it.
    """
    shrinkage = kappa / (kappa + count)
    center_rows = (shrinkage * count).sum(axis=1, keepdims=True)
    return shrinkage[..., None] / np.sqrt(center_rows[..., None] * observed)


@dataclass(frozen=True)
class _MeanStrengths:
    """The posterior of the means' strength kappa on a grid, whose last value means equal means."""

    grid: FloatArray
    weights: FloatArray
    rows: float  #: of a class, on average
    dimensions: int  #: in which the means may differ

    @classmethod
    def learn(cls, mean: FloatArray | None, cov: Candidate, moments: Moments) -> "_MeanStrengths":
        """Weigh each strength of the grid by its prior probability and its marginal likelihood."""
        n_labels, n_blocks, p = moments.mean.shape
        rows = moments.count.sum() / moments.count.size
        # If the means are shrunk to their own centre, one of them is spent on finding it.
        n_free_means = n_labels - 1 if mean is None else n_labels
        dimensions = n_blocks * p * n_free_means

        # Beyond it, the means' variance 1 / strength is under a standard error of the noise's.
        most_strength = max(rows * np.sqrt(dimensions / 2), 1)
        finite_strengths = _LEAST_MEAN_STRENGTH * (most_strength / _LEAST_MEAN_STRENGTH) ** _STEPS
        grid = np.append(finite_strengths, _BEYOND_DOUBT * most_strength)

        log_evidence = _log_evidence(grid, mean=mean, cov=cov, moments=moments)
        weights = np.exp(log_evidence - log_evidence.max())
        weights[-1] *= len(_STEPS) * _NO_DIFFERENCE / (1 - _NO_DIFFERENCE)
        return cls(grid=grid, weights=weights / weights.sum(), rows=rows, dimensions=dimensions)

    @property
    def average(self) -> float:
        """The strength that shrinks as much as they all do on average, within the grid."""
        mean_retention = self.weights @ self._retention(self.grid)
        return float(min(self._strength(mean_retention), self.grid[-2]))

    def nodes(self, candidate: Candidate) -> list[tuple[float, float]]:
        """Give a few weights and strengths that stand for the grid: its two tails and its middle.

        Equal means go with a shared covariance alone. Under separate ones the uncertainty of a
        common mean would reach the probabilities, so there the largest strength stands in.
        """
        if candidate.apart:
            return [(1.0, min(self.average, _APART_STRENGTH))]

        nodes = []
        weights = self.weights[:-1].copy()
        is_shared = len(candidate.center) == 1
        if is_shared:
            nodes.append((self.weights[-1], self.grid[-1]))
        else:
            weights[-1] += self.weights[-1]

        retention = self._retention(self.grid[:-1])
        total = weights.sum()
        cumulative_weight = np.append(0, np.cumsum(weights)) / total
        cumulative_retention = np.append(0, np.cumsum(weights * retention)) / total
        mean = cumulative_retention[-1]
        variance = weights @ (retention - mean) ** 2 / total
        is_uncertain = variance * self.dimensions > _NEGLIGIBLE * mean * (1 - mean)
        edges = _BINS if is_uncertain else _BINS[[0, -1]]

        shares = np.diff(edges)
        bin_retention = np.diff(np.interp(edges, cumulative_weight, cumulative_retention)) / shares
        return nodes + list(zip(total * shares, self._strength(bin_retention), strict=True))

    def _retention(self, strength: FloatArray) -> FloatArray:
        """Give the share of its distance from the prior mean that an average class's mean keeps."""
        return self.rows / (self.rows + strength)

    def _strength(self, retention: Any) -> Any:
        """Give the strength that has this retention, for a number or an array."""
        return self.rows / retention - self.rows


def _log_evidence(
    grid: FloatArray, mean: FloatArray | None, cov: Candidate, moments: Moments
) -> FloatArray:
    """Give the log marginal likelihood of each strength on the means, up to a constant.

    The gaps between the class means and the prior `mean` widen the posterior's scale matrices.
    Without a prior mean, the gaps are from a common centre, which is integrated out.
    """
    count = moments.count
    _, n_blocks, p = moments.mean.shape
    n_covariances = len(cov.center)
    kappa = grid[:, None, None]
    shrinkage = kappa / (kappa + count)  # (grid, K, B)

    log_volume = p * np.log(shrinkage).sum(axis=(1, 2))
    if mean is None:
        mean = _center(kappa, moments)
        log_volume -= p * np.log((shrinkage * count).sum(axis=1)).sum(axis=1)

    whiten = whitening(_scale_matrices(cov) + pool(moments.scatter, n_covariances))
    gaps = (whiten @ (moments.mean - mean)[..., None])[..., 0]
    gaps = gaps * np.sqrt(shrinkage * count)[..., None]
    # (grid, G, B, the labels of that covariance, p)
    gaps = gaps.reshape(len(grid), n_covariances, -1, n_blocks, p).swapaxes(2, 3)
    # det(I + X X') = det(I + X' X), so the smaller product will do.
    products = gaps @ gaps.mT if gaps.shape[-2] < p else gaps.mT @ gaps
    log_widening = np.linalg.slogdet(products + np.eye(products.shape[-1]))[1]

    posterior_dof = cov.strength[:, None] + p + 1 + pool(count, n_covariances)
    return (log_volume - (posterior_dof * log_widening).sum(axis=(1, 2))) / 2
