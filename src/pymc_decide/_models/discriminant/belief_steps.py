"""Gibbs steps that draw the means and the covariances in turn, under a prior stated in part.

A prior N(m, C / kappa) on some components of a mean is one row of weight kappa that lacks the
others. The means are drawn with those missing values integrated out, since a firm prior would pin
them.

Means are (K, B, p) and covariances (G, B, p, p), as in `_statistics/moments.py`.
"""

from dataclasses import dataclass, replace

import numpy as np

from pymc_decide._models.discriminant.beliefs import Beliefs
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._statistics.moments import Moments, pool, pooled_outer
from pymc_decide._types import BoolArray, FloatArray


@dataclass(frozen=True)
class _PriorRow:
    """A prior on some components of each class's mean, seen as a row that lacks the others."""

    center: FloatArray  #: (K, B, p)
    strength: FloatArray  #: (K, B)
    known: BoolArray  #: (K, B, p): the components that it has

    def precision(self, cov: FloatArray) -> FloatArray:
        """Give what the row adds to the precision of each mean: (K, B, p, p)."""
        return self.strength[..., None, None] * _marginal_precision(cov, self.known)

    def residual(self, mean: FloatArray, cov: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Give sqrt(strength) (center - mean), with its other components drawn given the known."""
        noise = _matvec(np.linalg.cholesky(cov), rng.standard_normal(mean.shape))
        known_residual = np.sqrt(self.strength)[..., None] * (self.center - mean)
        slopes = cov @ _marginal_precision(cov, self.known)
        return noise + _matvec(slopes, known_residual - noise)

    def completed(self, mean: FloatArray, residual: FloatArray) -> FloatArray:
        """Give the whole row that has this `residual`."""
        return mean + residual / np.sqrt(self.strength)[..., None]


@dataclass(frozen=True)
class BeliefSteps:
    """The two steps, for one member of the default prior. `data` are moments of completed rows."""

    member: NormalInverseWishart
    beliefs: Beliefs

    def mean(self, cov: FloatArray, data: Moments, rng: np.random.Generator) -> FloatArray:
        """Draw the means given the covariances."""
        precision = data.count[..., None, None] * np.linalg.inv(cov)
        pull = _matvec(precision, data.mean)  # the precision times the posterior mean
        for row in self._prior_rows():
            row_precision = row.precision(cov)
            precision = precision + row_precision
            pull = pull + _matvec(row_precision, row.center)

        inverse_root = np.linalg.inv(np.linalg.cholesky(precision))
        whitened_draw = _matvec(inverse_root, pull) + rng.standard_normal(pull.shape)
        return _matvec(inverse_root.mT, whitened_draw)

    def cov(
        self, mean: FloatArray, cov: FloatArray, data: Moments, rng: np.random.Generator
    ) -> tuple[FloatArray, NormalInverseWishart]:
        """Draw the covariances given the means, once the prior rows are imputed under `cov`.

        The second result is the conjugate posterior given those imputed rows. It ignores stated
        variances.
        """
        n_covariances = len(cov)
        n_belief_rows = np.minimum(self.beliefs.of_means.sum(axis=-1), 1)  # (K, B): 0 or 1
        default_row, belief_row = self._prior_rows()
        default_residual = default_row.residual(mean, cov, rng)
        belief_residual = belief_row.residual(mean, cov, rng) * n_belief_rows[..., None]
        data_residual = np.sqrt(data.count)[..., None] * (data.mean - mean)

        residuals = (data_residual, default_residual, belief_residual)
        residual_scatter = sum(pooled_outer(residual, n_covariances) for residual in residuals)
        scatter = pool(data.scatter, n_covariances) + residual_scatter
        rows = pool(data.count + 1 + n_belief_rows, n_covariances)

        imputed_prior = replace(self.member, mean=default_row.completed(mean, default_residual))
        belief_moments = Moments(
            count=belief_row.strength * n_belief_rows,
            mean=belief_row.completed(mean, belief_residual),
            scatter=0 * cov,
        )
        given_data = imputed_prior.updated(data)
        # Whatever its strength, a belief adds one degree of freedom.
        nu = given_data.nu + pool(n_belief_rows, n_covariances)
        posterior = replace(given_data.updated(belief_moments), nu=nu)
        return self.given_scatter(scatter, rows, rng), posterior

    def given_scatter(
        self, scatter: FloatArray, rows: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Draw the covariances given the `scatter` of so many `rows` (G, B) around the means.

        Under an inverse Wishart, a block is independent of the regression on it. So the block of
        the stated variances can be drawn under their own prior, and put in its place.
        """

        def draw_under(prior: NormalInverseWishart) -> FloatArray:
            posterior = replace(prior, nu=prior.nu + rows, psi=prior.psi + scatter)
            return posterior.draw(1, rng).cov[0]

        cov = draw_under(self.member)
        known = self.beliefs.of_variances
        if not known.any():
            return cov
        slopes = cov @ _marginal_precision(cov, known)
        believed_cov = draw_under(self.beliefs.on_variances(self.member))
        cov = cov + slopes @ (believed_cov - cov) @ slopes.mT
        return (cov + cov.mT) / 2

    def _prior_rows(self) -> tuple[_PriorRow, _PriorRow]:
        """Give the default prior on the means that are not stated, and the beliefs on the rest."""
        is_stated = self.beliefs.of_means
        default_row = _PriorRow(
            center=self.member.mean, strength=self.member.kappa, known=~is_stated
        )
        belief_row = _PriorRow(
            center=np.nan_to_num(self.beliefs.mean),
            strength=self.beliefs.mean_strength[:, None] + 0 * self.member.kappa,
            known=is_stated,
        )
        return default_row, belief_row


def prior_draws(
    members: Conjugates, beliefs: Beliefs, size: int, rng: np.random.Generator
) -> Gaussians:
    """Draw means and covariances from the prior, by taking the two steps with no data."""
    members.stack.require_room_for(size, len(members))
    draws = []
    for place in rng.choice(len(members), size, p=members.weights):
        member = members[place]
        steps = BeliefSteps(member, beliefs)
        no_data = Moments(count=0 * member.kappa, mean=0 * member.mean, scatter=0 * member.psi)
        cov = steps.given_scatter(no_data.scatter, 0 * member.nu, rng)
        mean = steps.mean(cov, no_data, rng)
        draws.append(Gaussians(mean[None], cov[None]))
    return Gaussians.join(draws, members.n_covariances)


def _matvec(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return (matrices @ vectors[..., None])[..., 0]


def _marginal_precision(cov: FloatArray, known: BoolArray) -> FloatArray:
    """Give the inverse of the block of the `known` components, with zeros around it."""
    in_block = known[..., :, None] & known[..., None, :]
    padded = np.where(in_block, cov, np.eye(cov.shape[-1]))
    return np.linalg.inv(padded) * in_block
