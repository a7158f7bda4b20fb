"""Mean losses over test rows, with a Bayesian bootstrap that all models share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_decide._decision.costs import Costs
from pymc_decide._evaluation.sample import Sample
from pymc_decide._prediction.jobs import same_rows
from pymc_decide._types import BoolArray, FloatArray, IntArray

_OWN_WEIGHTS = 256
_CLIP = np.finfo(float).eps
Estimate = tuple[FloatArray, FloatArray]  #: (model,) and (draw, model)


@dataclass
class MeanSampler:
    """In each class and draw, the prior adds a little weight on the best or on the worst outcome.

    For a rate this gives the mid-p interval, which covers better than a weight on both.
    """

    sample: Sample
    mix_draws: FloatArray
    rng: np.random.Generator

    def risk(self, costs: Costs, actions: IntArray, fixed: int = 0) -> Estimate:
        """The mean cost of each column of `actions` (obs, model).

        The last `fixed` columns ignore x, so they hold no surprise and need no prior. The others
        may each fail where the rest do not: without that, models that agree on a few rows would
        be called equal for certain.
        """
        n_free = actions.shape[1] - fixed
        alone = np.eye(n_free, dtype=bool)
        fails = np.vstack([np.zeros(n_free, bool), np.ones(n_free, bool), alone, ~alone])
        shares = np.r_[1, 1, np.full(2 * n_free, 1 / n_free)] / 4
        tables = costs.tables(len(self.mix_draws)) if costs.draws is not None else None

        def class_draws(label: int, rows: IntArray) -> FloatArray:
            table = costs.at(rows).expected[:, :, label]
            if tables is None:
                values = np.take_along_axis(table, actions[rows], axis=1)[..., None]
                best, worst = table.min(axis=1).mean(), table.max(axis=1).mean()
            else:  # how often each action is taken, to be priced by each draw of the costs
                taken = np.eye(table.shape[1])
                values, best, worst = taken[actions[rows]], *taken[[table.argmin(), table.argmax()]]
            prior = np.repeat(values.mean(axis=0, keepdims=True), len(fails), axis=0)
            prior[:, :n_free] = np.where(fails[..., None], worst, best)
            means = self._bootstrap(values, prior, shares)
            return means[..., 0] if tables is None else (means * tables[:, None, :, label]).sum(2)

        incurred = [costs.incurred(column, self.sample.codes) for column in actions.T]
        return self._estimate(np.column_stack(incurred)), self._mixed(class_draws)

    def log_loss(self, log_probabilities: list[FloatArray]) -> Estimate:
        losses = np.column_stack([log_losses(one, self.sample.codes) for one in log_probabilities])
        return self._mean(losses, np.maximum(losses.max(axis=0), np.log(len(self.sample.labels))))

    def brier(self, probability: FloatArray) -> Estimate:
        """As scikit-learn's: summed over labels, and halved for two."""
        errors = probability.copy()
        errors[np.arange(len(errors)), self.sample.codes] -= 1
        scale = 0.5 if errors.shape[1] == 2 else 1.0
        return self._mean(scale * (errors**2).sum(axis=1, keepdims=True), np.array([2 * scale]))

    def error_rate(self, wrong: BoolArray) -> Estimate:
        return self._mean(wrong[:, None].astype(float), np.ones(1))

    def _mean(self, losses: FloatArray, worst: FloatArray) -> Estimate:
        prior, shares = np.stack([0 * worst, worst]), np.full(2, 0.5)
        draws = self._mixed(lambda _, rows: self._bootstrap(losses[rows], prior, shares))
        return self._estimate(losses), draws

    def _estimate(self, losses: FloatArray) -> FloatArray:
        weights = None if self.sample.stated is None else self.sample.row_weights
        return np.array([np.average(column, weights=weights) for column in losses.T])

    def _mixed(self, class_draws: Callable[[int, IntArray], FloatArray]) -> FloatArray:
        members = self.sample.members.items()
        return np.asarray(sum(self.mix_draws[:, [k]] * class_draws(k, rows) for k, rows in members))

    def _bootstrap(self, values: FloatArray, prior: FloatArray, shares: FloatArray) -> FloatArray:
        """Draws of one class's mean: (obs, ...) -> (draw, ...)."""
        flat, size = values.reshape(len(values), -1), len(self.mix_draws)
        _, first, counts = np.unique(same_rows(flat), return_index=True, return_counts=True)
        order = np.lexsort(flat[first].T)  # so that the order of the rows changes nothing
        cells, counts = flat[first[order]], counts[order]
        total: Any = 0.0
        bulk: Any = 0.0
        if len(cells) > 2 * _OWN_WEIGHTS:
            extreme = _most_extreme(cells)
            total, bulk = self._normal_part(cells[~extreme], counts[~extreme], size)
            cells, counts = cells[extreme], counts[extreme]
        prior_rows = self.sample.prior_rows * self.rng.multinomial(1, shares, size)
        weights = np.asarray(self.rng.standard_gamma(np.c_[np.tile(counts, (size, 1)), prior_rows]))
        sums = weights @ np.vstack([cells, prior.reshape(len(prior), -1)]) + total * bulk
        means = sums / (weights.sum(axis=1, keepdims=True) + total)
        return means.reshape(size, *values.shape[1:])

    def _normal_part(self, cells: FloatArray, counts: IntArray, size: int) -> tuple[Any, Any]:
        """The weight and the mean of many unremarkable rows, by the bootstrap's own moments."""
        mean = np.average(cells, axis=0, weights=counts)
        cov = np.atleast_2d(np.cov(cells.T, fweights=counts, ddof=0)) / (counts.sum() + 1)
        draws = self.rng.multivariate_normal(mean, cov, size, check_valid="ignore", method="eigh")
        return self.rng.standard_gamma(counts.sum(), (size, 1)), draws


def log_losses(log_probability: FloatArray, codes: IntArray) -> FloatArray:
    """(obs,), as scikit-learn's, which clips probabilities at machine precision."""
    true = log_probability[np.arange(len(codes)), codes]
    return -np.clip(true, np.log(_CLIP), np.log1p(-_CLIP))


def _most_extreme(cells: FloatArray) -> BoolArray:
    """The rows that would skew a mean, or a difference from the first column."""
    contrasts = np.hstack([cells, cells[:, 1:] - cells[:, :1]])
    distance = np.abs(contrasts - contrasts.mean(axis=0)) / (contrasts.std(axis=0) + 1e-300)
    extreme = np.zeros(len(cells), dtype=bool)
    extreme[np.argpartition(-distance.max(axis=1), _OWN_WEIGHTS)[:_OWN_WEIGHTS]] = True
    return extreme
