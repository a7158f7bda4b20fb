"""Mean losses over rows, with one bootstrap for all models.

In each class and draw, the prior adds a little weight on the best or on the worst outcome. For a
rate this gives the mid-p interval, which covers better than a weight on both.
"""

import numpy as np

from pymc_decide._decision.costs import Costs
from pymc_decide._evaluation.bootstrap import Bootstrap
from pymc_decide._types import BoolArray, FloatArray, IntArray

_CLIP = np.finfo(float).eps
Estimate = tuple[FloatArray, FloatArray]  #: (model,) and (draw, model)


def mean_losses(boot: Bootstrap, losses: FloatArray, worst: FloatArray | float) -> Estimate:
    """Of `losses` (obs, model), which run from 0 to about `worst` (model,)."""
    sums, mass = boot.totals(losses)
    prior, fails = _prior(boot)
    sums = sums + prior * fails * worst
    return boot.sample.mean(losses), (boot.mix(mass) * sums / (mass + prior)).sum(axis=1)


def risks(boot: Bootstrap, costs: Costs, actions: list[IntArray], fixed: int = 0) -> Estimate:
    """The mean cost of each rule's actions (repeat, obs). `costs` are those of the sample's rows.

    The last `fixed` rules ignore x, so they hold no surprise and need no prior.
    """
    sample, n_rules, n_free = boot.sample, len(actions), len(actions) - fixed
    incurred = np.column_stack([incurred_cost(costs, one, sample.codes) for one in actions])
    if costs.draws is None:
        sums, mass = boot.totals(incurred)
        ends = np.zeros((2, 1, len(sample.labels), 1))
        for label, own in sample.members.items():
            table = costs.at(own).expected[:, :, label]
            ends[:, 0, label, 0] = table.min(axis=1).mean(), table.max(axis=1).mean()
    else:  # how often each action is taken, priced by each draw of the costs
        tables, taken = costs.tables(boot.size).mT, np.eye(len(costs.actions))
        sums, mass = boot.totals(np.hstack([taken[one].mean(axis=0) for one in actions]))
        sums = (sums.reshape(*sums.shape[:2], n_rules, -1) * tables[:, :, None]).sum(axis=3)
        ends = np.array([tables.min(axis=2), tables.max(axis=2)])[..., None]
    (prior, fails), (best, worst) = _prior(boot), ends
    means = sums / np.maximum(mass, 1e-300)
    free = (sums[..., :n_free] + prior * np.where(fails, worst, best)) / (mass + prior)
    means[..., :n_free] = free
    return sample.mean(incurred), (boot.mix(mass) * means).sum(axis=1)


def log_loss(boot: Bootstrap, log_probabilities: list[FloatArray]) -> Estimate:
    """From each model's (repeat, obs, label)."""
    losses = row_log_losses(boot.sample.codes, log_probabilities)
    worst = np.maximum(losses.max(axis=0), np.log(len(boot.sample.labels)))
    return mean_losses(boot, losses, worst)


def row_log_losses(codes: IntArray, log_probabilities: list[FloatArray]) -> FloatArray:
    """(obs, model)."""
    every = [[log_losses(repeat, codes) for repeat in one] for one in log_probabilities]
    return np.column_stack([np.mean(one, axis=0) for one in every])


def brier(boot: Bootstrap, probability: FloatArray) -> Estimate:
    """As scikit-learn's: summed over labels, and halved for two."""
    errors = probability.copy()
    errors[:, np.arange(len(boot.sample)), boot.sample.codes] -= 1
    scale = 0.5 if errors.shape[2] == 2 else 1.0
    return mean_losses(boot, scale * (errors**2).sum(axis=2).mean(axis=0)[:, None], 2 * scale)


def incurred_cost(costs: Costs, actions: IntArray, codes: IntArray) -> FloatArray:
    """(repeat, obs) -> (obs,)."""
    return np.mean([costs.incurred(one, codes) for one in actions], axis=0)


def log_losses(log_probability: FloatArray, codes: IntArray) -> FloatArray:
    """(obs,)."""
    return -_clipped(log_probability[np.arange(len(codes)), codes])


def _clipped(log_probability: FloatArray) -> FloatArray:
    """As scikit-learn clips probabilities, at machine precision."""
    return np.clip(log_probability, np.log(_CLIP), np.log1p(-_CLIP))


def _prior(boot: Bootstrap) -> tuple[FloatArray, BoolArray]:
    """(draw, label, 1): its weight, two rows in all, and whether that is on the worst outcome."""
    weight = boot.prior(2 / len(boot.sample.members), (1,)) + 1e-300
    return weight, boot.rng.random(weight.shape) < 0.5
