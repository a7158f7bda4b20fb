"""Choose the scale and the likelihood by which one score is pooled over subgroups.

An estimate from few cases is not normal, and its standard error moves with it. A subgroup with no
miss would so get a wrong weight, and pull the mean. A share is therefore pooled as a binomial count
and a ratio as a Poisson count, each out of the *size* that gives it the variance of its draws.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import expit, log_expit, logit

from pymc_decide._scores.calibration_likelihood import KNOTS
from pymc_decide._scores.rates import LIKELIHOOD_RATIOS
from pymc_decide._tools.random_effects import SPREAD_SCALE, pool_likelihoods, pool_normal
from pymc_decide._types import FloatArray

#: The quantiles of a normal distribution that lie a standard deviation from its mean.
_SD_BELOW = 0.16
_SD_ABOVE = 0.84
_LEAST_ERROR = 1e-6  #: of the prior's scale, so that no subgroup passes as exact
#: A share of n cases under Jeffreys' prior has the variance m (1 - m) / (n + 2), at its mean m.
_PRIOR_SIZE = 2
_LEAST_SIZE = 0.5  #: of a subgroup whose draws are about as wide as their prior

_UNITLESS_SCORES = {"calibration_slope", "calibration_intercept"}
_POSITIVE_SCORES = {"log_loss", "observed_over_expected"}
_PREDICTIVE_VALUES = ("precision", "npv")
#: These are about the cases that get one result of a test, the positive or the negative.
OF_ONE_RESULT = (*LIKELIHOOD_RATIOS, *_PREDICTIVE_VALUES)
_SIGNED_ENDINGS = ("_diff", "risk_saved")


@dataclass(frozen=True)
class SubgroupScores:
    """One score in each subgroup."""

    name: str
    estimates: FloatArray  #: (subgroup,)
    draws: FloatArray  #: (subgroup, draw)
    #: (subgroup,): numbers to which the sizes are proportional, where those are known. The draws of
    #: a single subgroup give its size only if the score is a plain rate.
    exposure: FloatArray | None = None
    log_likelihood: FloatArray | None = None  #: (subgroup, knot), where the result holds it

    def pooled(self) -> FloatArray:
        """Draw (draw, 3) the typical value, a new subgroup's, and the spread between subgroups."""
        if self.log_likelihood is not None:
            pooled = _pool_curves(self.log_likelihood)
            if self.name in _PREDICTIVE_VALUES:
                return _on_own_scale(expit, pooled)
            return _on_own_scale(np.exp if self.name in LIKELIHOOD_RATIOS else np.positive, pooled)
        if (self.draws == self.estimates[0]).all():  # the score is a constant
            return np.array([[self.estimates[0], self.estimates[0], 0]] * 2)

        if self.name in LIKELIHOOD_RATIOS:
            raise ValueError(
                f"{self.name} is pooled from the sensitivity and the specificity, whose draws this "
                "result lacks. Pass the whole of it."
            )
        if self.name in _POSITIVE_SCORES:
            return _on_own_scale(np.exp, self._pool_poisson())
        if self._is_share:
            return _on_own_scale(expit, self._pool_binomial())
        return _on_own_scale(np.positive, self._pool_normal())

    @property
    def _is_share(self) -> bool:
        if self.name in _UNITLESS_SCORES or self.name.endswith(_SIGNED_ENDINGS):
            return False
        low, high = np.quantile(self.draws, [_SD_BELOW, _SD_ABOVE], axis=1)
        return bool(
            np.r_[low, self.estimates].min() >= 0 and np.r_[high, self.estimates].max() <= 1
        )

    @property
    def binomial_sizes(self) -> FloatArray:
        means = self.draws.mean(axis=1)
        variances = self.draws.var(axis=1)
        return _sizes(means * (1 - means) - _PRIOR_SIZE * variances, variances, self.exposure)

    def _pool_binomial(self) -> FloatArray:
        sizes = self.binomial_sizes
        hits = self.estimates * sizes

        def log_likelihood(logits: FloatArray) -> FloatArray:
            return np.outer(hits, log_expit(logits)) + np.outer(sizes - hits, log_expit(-logits))

        return pool_likelihoods(log_likelihood)

    def _pool_poisson(self) -> FloatArray:
        sizes = _sizes(self.draws.mean(axis=1), self.draws.var(axis=1), self.exposure)
        counts = self.estimates * sizes

        def log_likelihood(logs: FloatArray) -> FloatArray:
            return np.outer(counts, logs) - np.outer(sizes, np.exp(logs))

        return pool_likelihoods(log_likelihood)

    def _pool_normal(self) -> FloatArray:
        low, high = np.quantile(self.draws, [_SD_BELOW, _SD_ABOVE], axis=1)
        variances = ((high - low) / 2) ** 2
        if self.exposure is not None:
            variances = np.mean(variances * self.exposure) / self.exposure
        spread_scale = SPREAD_SCALE
        if self.name not in _UNITLESS_SCORES:  # a score with a unit takes its scale from the data
            spread_scale = np.sqrt(self.estimates.var() + variances.mean())
        variances = variances + (_LEAST_ERROR * spread_scale) ** 2
        return pool_normal(self.estimates, variances, spread_scale)


def curves_of_one_result(
    name: str,
    sensitivity: SubgroupScores,
    specificity: SubgroupScores,
    *,
    positive_share: FloatArray,
) -> FloatArray:
    """Give the log likelihood (subgroup, knot) of a log likelihood ratio, or of a value's logit.

    Among the cases that get one result, the odds of being positive are its likelihood ratio times
    the odds among all cases. So the positive ones are a binomial count.
    """
    n_positive = sensitivity.binomial_sizes
    n_negative = specificity.binomial_sizes
    positives = n_positive * sensitivity.estimates
    negatives = n_negative * (1 - specificity.estimates)
    if name in ("negative_likelihood_ratio", "npv"):
        positives = n_positive - positives
        negatives = n_negative - negatives

    offsets = np.log(n_positive / n_negative)
    if name in _PREDICTIVE_VALUES:
        # They are for the population's odds, which weights or a prevalence part from the cases'. A
        # subgroup of one class has them too, and takes the others' word for that gap.
        offsets -= logit(positive_share)
        is_known = np.isfinite(offsets)
        offsets[~is_known] = np.median(offsets[is_known]) if is_known.any() else 0
        is_scored = ~np.isnan(positive_share)
        positives = np.where(is_scored, np.nan_to_num(positives), np.nan)
        negatives = np.nan_to_num(negatives)
    logits = offsets[:, None] + (-KNOTS if name == "npv" else KNOTS)
    return positives[:, None] * log_expit(logits) + negatives[:, None] * log_expit(-logits)


def _pool_curves(at_knots: FloatArray) -> FloatArray:
    """Pool log likelihoods (subgroup, knot), each of which goes on straight beyond the knots."""
    spline = scipy.interpolate.CubicSpline(KNOTS, at_knots, axis=1)

    def log_likelihood(values: FloatArray) -> FloatArray:
        nearest = np.clip(values, KNOTS[0], KNOTS[-1])
        return spline(nearest) + spline(nearest, nu=1) * (values - nearest)

    return pool_likelihoods(log_likelihood)


def _sizes(
    unit_variances: FloatArray, variances: FloatArray, exposure: FloatArray | None
) -> FloatArray:
    """Give the number of cases that each subgroup's draws are worth.

    `unit_variances` are those that a single case would have. With an `exposure`, all subgroups
    share one dispersion, as in a quasi-likelihood.
    """
    if exposure is None:
        return np.maximum(unit_variances / variances, _LEAST_SIZE)
    sizes = exposure * unit_variances.sum() / (variances @ exposure)
    return sizes if sizes.mean() > 0 else exposure * _LEAST_SIZE / exposure.mean()


def _on_own_scale(back: Callable[[FloatArray], FloatArray], pooled: FloatArray) -> FloatArray:
    """Take draws (3, draw) from the scale of the pooling `back` to the score's, as (draw, 3)."""
    mean, new_value, spread = pooled
    return np.c_[back(mean), back(new_value), (back(mean + spread) - back(mean - spread)) / 2]
