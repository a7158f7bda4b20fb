"""Rates of one label against the rest, and calibration."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_decide._evaluation.sample import Sample
from pymc_decide._results import Intervals, Variables, ratio, with_bounds
from pymc_decide._types import FloatArray, IntArray

JEFFREYS = 0.5
BIN_EDGES = np.arange(11) / 10


@dataclass(frozen=True)
class Rates:
    """A label's share of the population, and how often its rows and the others' are called by it.

    Each is one estimate, or draws. Every other rate follows from these three.
    """

    share: Any
    sensitivity: Any
    false_positive_rate: Any

    @property
    def specificity(self) -> Any:
        return 1 - self.false_positive_rate

    @property
    def false_negative_rate(self) -> Any:
        return 1 - self.sensitivity

    @property
    def hits(self) -> Any:
        return self.share * self.sensitivity

    @property
    def misses(self) -> Any:
        return self.share * self.false_negative_rate

    @property
    def alarms(self) -> Any:
        return (1 - self.share) * self.false_positive_rate

    @property
    def precision(self) -> Any:
        return ratio(self.hits, self.hits + self.alarms)

    @property
    def npv(self) -> Any:
        cleared = (1 - self.share) * self.specificity
        return ratio(cleared, cleared + self.misses)

    @property
    def f1(self) -> Any:
        return ratio(2 * self.hits, 2 * self.hits + self.alarms + self.misses)


@dataclass
class RateSampler:
    """Estimates and draws of rates on one test sample."""

    sample: Sample
    intervals: Intervals
    size: int
    rng: np.random.Generator

    @cached_property
    def mix_draws(self) -> FloatArray:
        return self.sample.mix_draws(self.size, self.rng)

    def proportion(self, count: Any, total: Any) -> FloatArray:
        """Draws under Jeffreys' prior, by which no errors in ten cases is not a rate of 0."""
        return self.rng.beta(count + JEFFREYS, np.maximum(total - count, 0) + JEFFREYS, self.size)

    def rates(self, label: int, called: IntArray) -> tuple[Rates, Rates]:
        """The estimate and the draws, where `called` counts each class's rows called `label`."""
        sample = self.sample
        rest = (np.arange(len(called)) != label) & (sample.counts > 0)
        counts, each = sample.counts[rest], called[rest] / sample.counts[rest]
        weights = sample.mix[rest] if sample.mix[rest].any() else counts
        weights = weights / weights.sum()
        rate = centre = min(float(weights @ each), 1.0)
        # The rest is one binomial, of the size that its unequal weights are worth.
        size = 1 / (weights**2 / counts).sum()
        if (variance := (weights**2 * each * (1 - each) / counts).sum()) > 0:
            size = min(size, rate * (1 - rate) / variance)
        if sample.stated is not None and sample.stated.counts is not None:
            mixes = self.mix_draws[:, rest] + 1e-300
            centre = mixes @ each / mixes.sum(axis=1)
        own = sample.counts[label]
        estimate = Rates(sample.mix[label], ratio(called[label], own) if own else 0.0, rate)
        drawn = self.proportion(called[label], own), self.proportion(centre * size, size)
        return estimate, Rates(self.mix_draws[:, label], *drawn)

    def summarise(self, pairs: Iterable[tuple[Any, FloatArray]]) -> tuple[FloatArray, FloatArray]:
        """Stack estimates, and the intervals of their draws."""
        estimates, bounds = zip(*((one, self.intervals.of(s)) for one, s in pairs), strict=True)
        return np.array(estimates), np.array(bounds)

    def action_rates(self, confusion: IntArray) -> Variables:
        """The share of each class's rows that get each action."""
        totals = np.broadcast_to(confusion.sum(axis=1, keepdims=True), confusion.shape)
        cells = np.column_stack([confusion.ravel(), totals.ravel()])
        distinct, place = np.unique(cells, axis=0, return_inverse=True)
        rates, bounds = self.summarise((ratio(*c), self.proportion(*c)) for c in distinct)
        place = place.reshape(confusion.shape)
        return with_bounds("action_rate", rates[place], bounds[place], ("label", "action"))

    def calibration(self, probability: FloatArray) -> Variables:
        """In ten bins of each label's probability: its mean, and how often the label was true."""
        each = [self._calibrate(label, column) for label, column in enumerate(probability.T)]
        count, predicted, observed, bounds = (np.stack(part) for part in zip(*each, strict=True))
        dims = ("label", "bin")
        return {
            "calibration_count": (dims, count),
            "calibration_predicted": (dims, predicted),
            **with_bounds("calibration_observed", observed, bounds, dims),
        }

    def _calibrate(self, label: int, probability: FloatArray) -> tuple[Any, ...]:
        sample, n_bins = self.sample, len(BIN_EDGES) - 1
        bins, weights = np.searchsorted(BIN_EDGES[1:-1], probability), sample.row_weights
        own, count = sample.codes == label, np.bincount(bins, minlength=n_bins)
        total, filled = np.bincount(bins, weights, n_bins), count > 0
        mass = []
        for side in (own, ~own):
            # A side's weight in a bin is Gamma, matched in mean and variance, plus half a row.
            first, second = (np.bincount(bins[side], weights[side] ** p, n_bins) for p in (1, 2))
            typical = (weights[side] ** 2).sum() / max(weights[side].sum(), 1e-300)
            scale = np.where(first > 0, ratio(second, first), typical)[filled]
            shape = np.nan_to_num(ratio(first[filled], scale)) + JEFFREYS
            mass.append(scale * self.rng.standard_gamma(shape, (self.size, filled.sum())))
        if sample.stated is not None and sample.stated.counts is not None:
            drawn, mean = self.mix_draws[:, [label]], sample.mix[label]
            mass = [mass[0] * drawn / mean, mass[1] * (1 - drawn) / (1 - mean)]
        bounds = np.full((n_bins, 2), np.nan)
        bounds[filled] = self.intervals.of(ratio(mass[0], mass[0] + mass[1]))
        sums = (np.bincount(bins, weights * values, n_bins) for values in (probability, own))
        return count, *(ratio(part, total) for part in sums), bounds
