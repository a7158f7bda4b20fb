"""The Bayesian bootstrap behind every score.

A paired difference rests on the few rows on which two models differ. A sample may have none of
them, and its estimate of their spread is rough.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import gammaincinv

from pymc_decide._data.repeats import same_rows
from pymc_decide._results import MonteCarlo
from pymc_decide._runtime import slices
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._types import BoolArray, FloatArray

_OWN_WEIGHTS = 256
_QUANTILES = 2048
_LEAST_WEIGHT = 1e-4  #: of a group, so that its pairs with others are not lost to rounding
_FEW_UNITS = 6  #: widens the variance by this over the number of units, as Student's t would
_DISCORD_STREAM, _STEP_STREAM, _GROUP_STREAM, _MIX_STREAM = 6, 7, 8, 9
_PARTS = 2**20  #: between the streams of two views of one subgroup
PRIOR_ROWS = 2  #: of a mean loss or the class mix, in all: for two classes, a mid-p interval
DISCORD = 0.35  #: the prior's rows in favour of either model
_ROUGHNESS = 1.5  #: adds this share to the variance, over the root of the number of units


@dataclass(frozen=True)
class Bootstrap:
    """Each independent unit gets a gamma weight of mean 1.

    Subgroups have a `stream` each, but a group has the same weights in all of them. So their
    differences are paired where they share groups, and independent otherwise.
    """

    sample: ScoredRows
    sampling: MonteCarlo
    n_groups: int = 0  #: of all subgroups together; 0 where the rows are the units
    stream: int = 0
    n_rows: int = 0  #: of all subgroups together
    inflation: float = 1.0  #: of the variance: a unit counts for its inverse
    own_groups: int = 0  #: of this subgroup
    validated: bool = False  #: the rows were scored by fits to each other

    @classmethod
    def of(
        cls, part: ScoredRows, whole: ScoredRows, sampling: MonteCarlo, validated: bool
    ) -> "Bootstrap":
        n_groups = whole.everyone.n_groups if part.n_groups else 0
        return cls(part, sampling, n_groups, 0, len(whole), 1.0, part.n_groups, validated)

    @property
    def size(self) -> int:
        return self.sampling.size

    @cached_property
    def rng(self) -> np.random.Generator:
        return self.sampling.rng(0, self.stream)

    def on(self, sample: ScoredRows, part: int = 0) -> "Bootstrap":
        """For another view of the rows. Views that are to be independent differ in `part`."""
        return replace(self, sample=sample, stream=self.stream + _PARTS * part)

    def inflated(self, inflation: float) -> "Bootstrap":
        return replace(self, inflation=inflation)

    @cached_property
    def variance(self) -> float:
        """Of a unit's weight."""
        sample = self.sample
        if sample.plain:
            return self.inflation
        units = (
            self.own_groups or (sample.class_mass / sample.unit_mass)[list(sample.members)].min()
        )
        return self.inflation * (1 + _FEW_UNITS / units)

    def prior(
        self, rows: float, shape: tuple[int, ...] = (), rng: np.random.Generator | None = None
    ) -> FloatArray:
        """(draw, label, ...): the weight of a prior that is worth so many units in each class."""
        unit = (self.variance * self.sample.unit_mass).reshape(-1, *(1,) * len(shape))
        return unit * (rng or self.rng).standard_gamma(rows, (self.size, len(unit), *shape))

    def blocks(self, floats: int = 0) -> list[slice]:
        """Of draws. Those of grouped rows are cut alike in every subgroup."""
        return slices(self.size, self.n_rows if self.n_groups else max(len(self.sample), floats))

    def row_weights(self, block: slice) -> FloatArray:
        """(draw, obs)."""
        sample, size = self.sample, block.stop - block.start
        if sample.groups is not None:
            return self._group_weights(block)[:, sample.groups] * sample.mass
        rng, shapes = self.sampling.rng(2, self.stream, block.start), sample.counts / self.variance
        drawn = _standard_gamma(shapes, size, rng)
        return drawn * (self.variance * sample.mass / sample.counts)

    def totals(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """(obs, m) -> each class's weighted sums (draw, label, m), and weight (draw, label, 1)."""
        sample, n_labels = self.sample, len(self.sample.labels)
        rows = np.c_[values, np.ones(len(values))] * (sample.mass / sample.counts)[:, None]
        if sample.groups is None:
            result = np.zeros((self.size, n_labels, rows.shape[1]))
            for label, own in sample.members.items():
                result[:, label] = self._sums(rows[own], sample.counts[own])
        else:
            units = np.zeros((self.n_groups, n_labels, rows.shape[1]))
            np.add.at(units, (sample.groups, sample.codes), rows * sample.counts[:, None])
            result = np.concatenate(
                [np.tensordot(self._group_weights(b), units, 1) for b in self.blocks()]
            )
        return result[..., :-1], result[..., -1:]

    def mix(self, mass: FloatArray) -> FloatArray:
        """(draw, label, 1), from the classes' weights. The rows' own mix is a sample too."""
        sample = self.sample
        if sample.stated is not None:
            rng = self.sampling.rng(_MIX_STREAM, self.stream % _PARTS)
            return sample.stated.draws(self.size, rng)[..., None]
        # Unstable fits make the rates within classes less certain, but not the count of each.
        counted, damping = sample.class_mass[:, None], np.sqrt(self.inflation)
        prior = (
            self.prior(PRIOR_ROWS / len(sample.members))[..., None] * (counted > 0) / self.inflation
        )
        steadiness = 1 if sample.censoring is None else sample.censoring.steadiness
        weights = np.maximum(counted + (mass - counted) * steadiness / damping, 0) + prior
        return weights / weights.sum(axis=1, keepdims=True)

    def means(self, values: FloatArray) -> FloatArray:
        """(obs, m) -> (draw, m): the population's means, with no prior on the values."""
        sums, mass = self.totals(values)
        return (self.mix(mass) * sums / np.maximum(mass, 1e-300)).sum(axis=1)

    def _group_weights(self, block: slice) -> FloatArray:
        """By their quantiles, so that subgroups of other variances still draw them together."""
        rng = self.sampling.rng(_GROUP_STREAM, block.start)
        shape = (block.stop - block.start, self.n_groups)
        return _gamma_quantiles(self.variance)[rng.integers(_QUANTILES, size=shape)]

    def _sums(self, rows: FloatArray, counts: FloatArray) -> FloatArray:
        """(obs, m) -> (draw, m).

        For large samples, the sum over rows of little influence is drawn from its normal
        approximation.
        """
        cells = same_rows(rows)
        rows = rows[np.unique(cells, return_index=True)[1]]
        counts = np.bincount(cells, counts) * 1.0
        total = np.zeros((self.size, rows.shape[1]))
        if len(rows) > 2 * _OWN_WEIGHTS:
            extreme = _most_extreme(rows, counts)
            bulk, times = rows[~extreme], counts[~extreme]
            cov = self.variance * (bulk.T * times) @ bulk
            total += self.rng.multivariate_normal(
                times @ bulk, cov, self.size, check_valid="ignore", method="eigh"
            )
            rows, counts = rows[extreme], counts[extreme]
        order = np.lexsort(rows.T)  # so that the order of the rows changes nothing
        weights = _standard_gamma(counts[order] / self.variance, self.size, self.rng)
        return total + weights @ (self.variance * rows[order])


@lru_cache(64)
def _gamma_quantiles(variance: float) -> FloatArray:
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return np.maximum(variance * gammaincinv(1 / variance, levels), _LEAST_WEIGHT)


def _standard_gamma(shapes: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
    """(size, shape). NumPy is far quicker for the shape 1, and a table for many of another."""
    if (shapes == 1).all():
        return rng.standard_exponential((size, len(shapes)))
    if len(shapes) >= _OWN_WEIGHTS and not np.ptp(shapes):
        places = rng.integers(_QUANTILES, size=(size, len(shapes)), dtype=np.int16)
        return (shapes[0] * _gamma_quantiles(1 / shapes[0]))[places]
    return rng.standard_gamma(shapes, (size, len(shapes)))


def _most_extreme(rows: FloatArray, counts: FloatArray) -> BoolArray:
    """The rows that would skew a mean, or a difference from the first column."""
    contrasts = np.hstack([rows, rows[:, 1:-1] - rows[:, :1]])
    contrasts -= np.average(contrasts, axis=0, weights=counts)
    spread = np.sqrt(np.average(contrasts**2, axis=0, weights=counts))
    distance = (abs(contrasts) / (spread + 1e-12 * abs(rows).max() + 1e-300)).max(axis=1)
    extreme = np.zeros(len(rows), dtype=bool)
    extreme[np.argpartition(-distance, _OWN_WEIGHTS)[:_OWN_WEIGHTS]] = True
    return extreme


def discord(boot: Bootstrap, n_models: int) -> FloatArray:
    """(draw, label, model): the population's share, with its sign, of unseen rows on which a model
    does worse or better than the first."""
    sample, rng = boot.sample, boot.sampling.rng(_DISCORD_STREAM, boot.stream)
    rows = boot.prior(DISCORD / len(sample.members), (n_models, 2), rng)
    share = sample.mix / np.maximum(sample.class_mass, 1e-300)
    return (rows[..., 0] - rows[..., 1]) * share[:, None] * (np.arange(n_models) > 0)


def within_a_step(boot: Bootstrap, step: float, n_models: int) -> FloatArray:
    """(draw, model). A score that counts rows or pairs cannot tell closer values apart."""
    rng = boot.sampling.rng(_STEP_STREAM, boot.stream, n_models)
    return rng.uniform(-step, step, (boot.size, n_models))


def widened(boot: Bootstrap, estimate: FloatArray, draws: FloatArray) -> FloatArray:
    """The draws of differences, further from their estimates."""
    sample = boot.sample
    units = boot.own_groups or (sample.class_mass / sample.unit_mass).sum()
    return estimate + (draws - estimate) * np.sqrt(1 + _ROUGHNESS / np.sqrt(units))
