"""Draw the means and the covariances in turn, under a prior that is stated in part.

A prior N(m, C / kappa) on some components of a mean is one row of weight kappa that lacks the
others. The means are drawn with those missing values integrated out, since a firm prior would pin
them.
"""

from dataclasses import dataclass, replace

import numpy as np

from pymc_decide._models.discriminant.beliefs import Beliefs
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._statistics.moments import Moments, pool, pooled_outer
from pymc_decide._types import BoolArray, FloatArray


@dataclass(frozen=True)
class Steps:
    """For one member of the default prior. The data are the moments of completed rows."""

    member: NormalInverseWishart
    beliefs: Beliefs

    def mean(self, cov: FloatArray, data: Moments, rng: np.random.Generator) -> FloatArray:
        precision = data.count[..., None, None] * np.linalg.inv(cov)
        pull = _apply(precision, data.mean)
        for center, strength, known in self._rows:
            own = strength[..., None, None] * _marginal_precision(cov, known)
            precision, pull = precision + own, pull + _apply(own, center)
        inverse_root = np.linalg.inv(np.linalg.cholesky(precision))
        return _apply(inverse_root.mT, _apply(inverse_root, pull) + rng.standard_normal(pull.shape))

    def cov(
        self, mean: FloatArray, cov: FloatArray, data: Moments, rng: np.random.Generator
    ) -> tuple[FloatArray, NormalInverseWishart]:
        """With the conjugate posterior given the imputed priors, which ignores stated variances."""
        n_covariances, stated = len(cov), np.minimum(self.beliefs.of_means.sum(axis=-1), 1)
        (_, kappa, _), (_, strength, _) = self._rows
        default, own = (_residual(mean, cov, *row, rng) for row in self._rows)
        own, lead = own * stated[..., None], np.sqrt(data.count)[..., None] * (data.mean - mean)
        scatter = pool(data.scatter, n_covariances) + sum(
            pooled_outer(one, n_covariances) for one in (lead, default, own)
        )
        rows = pool(data.count + 1 + stated, n_covariances)
        table = replace(self.member, mean=mean + default / np.sqrt(kappa)[..., None]).updated(data)
        believed = mean + own / np.sqrt(strength)[..., None]
        table = replace(
            table.updated(Moments(strength * stated, believed, 0 * cov)),
            nu=table.nu + pool(stated, n_covariances),
        )
        return self.given_scatter(scatter, rows, rng), table

    def given_scatter(
        self, scatter: FloatArray, rows: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Under an inverse Wishart, a block is independent of the regression on it. So the block of
        the stated variances can be drawn under their own prior, and put in its place."""

        def drawn(prior: NormalInverseWishart) -> FloatArray:
            return replace(prior, nu=prior.nu + rows, psi=prior.psi + scatter).draw(1, rng).cov[0]

        cov = drawn(self.member)
        if not (known := self.beliefs.of_variances).any():
            return cov
        slopes = cov @ _marginal_precision(cov, known)
        cov = cov + slopes @ (drawn(self.beliefs.on_variances(self.member)) - cov) @ slopes.mT
        return (cov + cov.mT) / 2

    @property
    def _rows(self) -> list[tuple[FloatArray, FloatArray, BoolArray]]:
        """The two priors on the means: each one's centre, strength and components."""
        member, beliefs = self.member, self.beliefs
        strength = beliefs.mean_strength[:, None] + 0 * member.kappa
        return [
            (member.mean, member.kappa, ~beliefs.of_means),
            (np.nan_to_num(beliefs.mean), strength, beliefs.of_means),
        ]


def prior_draws(
    members: Conjugates, beliefs: Beliefs, size: int, rng: np.random.Generator
) -> Gaussians:
    members.stack.require_room_for(size, len(members))
    draws = []
    for m in rng.choice(len(members), size, p=members.weights):
        steps, like = Steps(members[m], beliefs), members[m]
        nothing = Moments(0 * like.kappa, 0 * like.mean, 0 * like.psi)
        cov = steps.given_scatter(nothing.scatter, 0 * like.nu, rng)
        draws.append(Gaussians(steps.mean(cov, nothing, rng)[None], cov[None]))
    return Gaussians.join(draws, members.n_covariances)


def _apply(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return (matrices @ vectors[..., None])[..., 0]


def _marginal_precision(cov: FloatArray, known: BoolArray) -> FloatArray:
    """The inverse of the block of the `known` components, with zeros around it."""
    block = known[..., :, None] & known[..., None, :]
    return np.linalg.inv(np.where(block, cov, np.eye(cov.shape[-1]))) * block


def _residual(
    mean: FloatArray,
    cov: FloatArray,
    center: FloatArray,
    strength: FloatArray,
    known: BoolArray,
    rng: np.random.Generator,
) -> FloatArray:
    """sqrt(strength) (center - mean), with its other components drawn given the `known` ones."""
    noise = _apply(np.linalg.cholesky(cov), rng.standard_normal(mean.shape))
    seen = np.sqrt(strength)[..., None] * (center - mean)
    return noise + _apply(cov @ _marginal_precision(cov, known), seen - noise)
