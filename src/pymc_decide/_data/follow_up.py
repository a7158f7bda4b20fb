"""Follow-up that may end before a horizon, and the weights that make up for it.

These are inverse probability of censoring weights. G is the Kaplan-Meier probability of not yet
being censored, among rows that each count for their `mass`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_decide._types import BoolArray, FloatArray


@dataclass(frozen=True)
class _Censorings:
    """The steps of the Kaplan-Meier curve G."""

    is_lost: BoolArray  #: (obs,): the rows that are lost to follow-up
    times: FloatArray  #: (time,): the distinct times at which they are, sorted
    mass_before: FloatArray  #: (time,): what is still followed just before each
    mass_after: FloatArray  #: (time,): and just after it


@dataclass(frozen=True)
class FollowUp:
    """When and how each row's follow-up ended, and the horizon by which its outcome is judged."""

    time: FloatArray
    ended: BoolArray  #: by an event of any kind; otherwise it was censored
    happened: BoolArray  #: the event of interest, by the horizon
    at: float  #: the horizon

    def take(self, positions: Any) -> "FollowUp":
        return replace(
            self,
            time=self.time[positions],
            ended=self.ended[positions],
            happened=self.happened[positions],
        )

    @property
    def unknown(self) -> BoolArray:
        """The rows that were censored before the horizon."""
        return ~self.ended & (self.time < self.at)

    @property
    def at_risk(self) -> BoolArray:
        """The rows that reached the horizon with no event."""
        return (self.time > self.at) | ((self.time == self.at) & ~self.ended)

    def falls_short(self, mass: FloatArray) -> bool:
        """Say whether rows were censored, and none with any `mass` was followed to the horizon."""
        if mass @ self.unknown == 0:
            return False
        reaches_horizon = self.time >= self.at
        return bool(mass @ reaches_horizon == 0)

    def require_reach(self, mass: FloatArray, whose: str = "these rows") -> None:
        """Raise if no row reaches the horizon to stand for the censored ones."""
        if self.falls_short(mass):
            raise ValueError(
                f"The horizon at={self.at:g} is past all follow-up of {whose}, which ends at "
                f"{self.time[mass > 0].max():g}. Choose an earlier one."
            )

    def weights(self, mass: FloatArray) -> FloatArray:
        """Give 1 / G for a row whose outcome is known, and 0 for the others."""
        censorings = self._censorings(mass)
        inverse_g = np.r_[1, np.cumprod(censorings.mass_before / censorings.mass_after)]
        n_times_passed = np.searchsorted(censorings.times, self.time)
        return inverse_g[n_times_passed] * ~censorings.is_lost

    def weights_for_a_fit(self, mass: FloatArray) -> FloatArray:
        """Give the weights times `mass`, scaled down to their effective sample size (Kish 1965)."""
        weights = self.weights(mass)
        total = mass @ weights
        total_of_squares = mass @ weights**2
        return mass * weights * total / total_of_squares

    def influence(self, mass: FloatArray) -> FloatArray:
        """Give what each row adds to the weighted number of events, also by what it does to G.

        These vary as that number would if G were estimated anew in each resample.
        """
        censorings = self._censorings(mass)
        direct = self.weights(mass) * self.happened
        later_events = self._sums_beyond(censorings.times, mass * direct)
        rate_before = later_events / censorings.mass_before
        rate_after = later_events / censorings.mass_after

        n_times_passed = np.searchsorted(censorings.times, self.time)
        by_outlasting = np.r_[0, np.cumsum(rate_before - rate_after)][n_times_passed]
        by_being_lost = censorings.is_lost * np.r_[rate_before, 0][n_times_passed]
        return direct + by_outlasting + by_being_lost

    def _censorings(self, mass: FloatArray) -> _Censorings:
        """Find the steps of G. At a tie, events come first.

        Where a small fold falls short of the horizon, its last rows stand for those that reach it.
        """
        last_time = self.time[mass > 0].max(initial=0)
        is_lost = self.unknown & (self.time < last_time)
        times, place = np.unique(self.time[is_lost], return_inverse=True)
        mass_after = self._sums_beyond(times, mass)
        mass_lost = np.bincount(place, mass[is_lost], len(times))
        return _Censorings(
            is_lost=is_lost, times=times, mass_before=mass_after + mass_lost, mass_after=mass_after
        )

    def _sums_beyond(self, times: FloatArray, values: FloatArray) -> FloatArray:
        """Sum the `values` of the rows that outlast each of these sorted times."""
        n_times_passed = np.searchsorted(times, self.time)
        by_interval: Any = np.bincount(n_times_passed, values, len(times) + 1)
        from_interval_on = np.cumsum(by_interval[::-1])[::-1]
        return from_interval_on[1:]


class Followed:
    """The base of `Horizon`, by which the readers that it is built on can recognise it as y."""

    _follow_up: FollowUp
    _index: Any
