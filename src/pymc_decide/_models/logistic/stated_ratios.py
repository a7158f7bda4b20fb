"""The posteriors of the log odds ratios for which the user has stated a prior.

Each is its profile likelihood times that prior. In the profiles of all other ratios, a prior that
is not normal is stood in for by the normal one that leaves the same mean and variance, as in
expectation propagation.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pymc_decide._models.logistic.jeffreys import PenalisedLikelihood
from pymc_decide._models.logistic.prior import NormalFactors, StatedPrior, joined, normal_parameters
from pymc_decide._models.logistic.profiles import Profile, find_maximum, profiles
from pymc_decide._types import FloatArray

_ROUNDS = 4  #: in which the stand-ins are matched. Further ones move no bound by a hundredth
_REACH = 10.0  #: roots of a profile, within which a posterior is summed
_POINTS = 4001
#: Of the posterior's precision. A prior with heavy tails may ask for a stand-in of less than none.
_LEAST_PRECISION = 0.01

LogDensity = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class StatedRatio:
    """A log odds ratio with a stated prior, and the normal prior that stands in for that."""

    link: FloatArray  #: (D,)
    mean: float
    sd: float
    log_density: LogDensity | None  #: None for a normal prior, which is its own stand-in


def stated_ratios(stated: StatedPrior, links: FloatArray, draws: FloatArray) -> list[StatedRatio]:
    """List a prior's ratios, one for each of its `links`.

    Their `draws` (draw, link) under the shrinking prior give the first stand-ins.
    """
    parameters = normal_parameters(stated.distribution)
    if parameters is not None:
        return [StatedRatio(link, *parameters, log_density=None) for link in links]
    log_density = _compile_log_density(stated)
    return [
        StatedRatio(link, mean=of_link.mean(), sd=of_link.std(), log_density=log_density)
        for link, of_link in zip(links, draws.T, strict=True)
    ]


def _compile_log_density(stated: StatedPrior) -> LogDensity:
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    values = pt.vector()
    return pytensor.function([values], pm.logp(stated.distribution, values), mode="FAST_COMPILE")


def with_stated_priors(
    likelihood: PenalisedLikelihood,
    ratios: list[StatedRatio],
    start: FloatArray,
    levels: FloatArray,
) -> tuple[PenalisedLikelihood, FloatArray, FloatArray]:
    """Give the likelihood with the stand-ins, its maximum, and the quantiles (ratio, level)."""
    links = np.array([ratio.link for ratio in ratios])
    are_normal = all(ratio.log_density is None for ratio in ratios)
    maximum = start
    for _ in range(1 if are_normal else _ROUNDS):
        means = np.array([ratio.mean for ratio in ratios])
        sds = np.array([ratio.sd for ratio in ratios])
        stand_ins = NormalFactors(links / sds[:, None], means / sds)
        with_priors = likelihood.with_prior(joined(likelihood.prior, stand_ins))
        maximum = find_maximum(with_priors, maximum)
        posteriors = [
            _Posterior.of(ratio, profile)
            for ratio, profile in zip(ratios, profiles(with_priors, maximum, links), strict=True)
        ]
        ratios = [posterior.matched() for posterior in posteriors]
    return with_priors, maximum, np.array([posterior.quantiles(levels) for posterior in posteriors])


@dataclass(frozen=True)
class _Posterior:
    """One ratio's posterior on a grid: under its stand-in, and under its own prior."""

    ratio: StatedRatio
    values: FloatArray
    under_stand_in: FloatArray
    under_prior: FloatArray

    @classmethod
    def of(cls, ratio: StatedRatio, profile: Profile) -> "_Posterior":
        least, most = profile.value_at(np.array([-_REACH, _REACH]))
        values = np.linspace(least, most, _POINTS)
        log_posterior = -(profile.root_at(values) ** 2) / 2
        under_stand_in = softmax(log_posterior)
        if ratio.log_density is not None:
            log_posterior += ((values - ratio.mean) / ratio.sd) ** 2 / 2
            with np.errstate(all="ignore"):  # beyond the prior's bounds
                log_posterior += ratio.log_density(values)
        return cls(ratio, values, under_stand_in, under_prior=softmax(log_posterior))

    def quantiles(self, levels: FloatArray) -> FloatArray:
        """Give quantiles, none of which lies beyond a bound of the prior."""
        is_possible = self.under_prior > 0
        masses = self.under_prior[is_possible]
        return np.interp(levels, np.cumsum(masses) - masses / 2, self.values[is_possible])

    def matched(self) -> StatedRatio:
        """Give the ratio with the stand-in that would leave this posterior's mean and variance."""
        ratio = self.ratio
        present_mean, present_precision = self._moments(self.under_stand_in)
        wanted_mean, wanted_precision = self._moments(self.under_prior)
        of_the_rest = max(present_precision - ratio.sd**-2, 0)
        pull_of_the_rest = present_mean * present_precision - ratio.mean / ratio.sd**2
        precision = max(wanted_precision - of_the_rest, _LEAST_PRECISION * wanted_precision)
        mean = (wanted_mean * (of_the_rest + precision) - pull_of_the_rest) / precision
        if ratio.log_density is None:
            return ratio
        return StatedRatio(ratio.link, mean, precision**-0.5, ratio.log_density)

    def _moments(self, masses: FloatArray) -> tuple[float, float]:
        """Give the mean and the precision."""
        mean = masses @ self.values
        step = self.values[1] - self.values[0]
        return float(mean), float(1 / (masses @ (self.values - mean) ** 2 + step**2))
