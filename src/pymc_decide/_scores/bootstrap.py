"""The Bayesian bootstrap behind every score, and what a paired difference needs beyond it.

A paired difference rests on the few rows on which two models differ. A sample may have none of
them, and its estimate of their spread is rough. `unseen_discordance` allows for the first, and
`widened` for the second.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import gammaincinv

from pymc_decide._data.repeats import same_rows
from pymc_decide._results import MonteCarlo
from pymc_decide._runtime import slices
from pymc_decide._scores.sample import TINY, ScoredRows
from pymc_decide._types import BoolArray, FloatArray

# Each use of random numbers has a stream to itself, so that none changes the draws of another.
_MAIN_STREAM = 0
POSTERIOR_DRAW_STREAM = 1
_ROW_STREAM = 2
CURVE_STREAM = 3
AVERAGED_AUC_STREAM = 4
OPTIMISM_STREAM = 5
_DISCORDANCE_STREAM = 6
_STEP_STREAM = 7
_GROUP_STREAM = 8
_MIX_STREAM = 9
_VIEW_SPACING = 2**20  #: between the streams of two views of one subgroup

_EXACT_ROWS = 256  #: of a large class: so many rows keep a gamma weight each
_FEWEST_FOR_TABLE = 256  #: from so many weights of one shape on, a table of quantiles is used
_QUANTILES = 2048  #: in that table
_LEAST_WEIGHT = 1e-4  #: of a group, so that its pairs with others are not lost to rounding
_ROUNDING = 1e-12  #: of the largest value: a spread this small is no spread
_FEW_UNITS = 6  #: widens the variance by this over the number of units, as Student's t would
PRIOR_ROWS = 2  #: of a mean loss or the class mix, in all: for two classes, a mid-p interval
_DISCORDANT_ROWS = 0.35  #: the prior's rows in favour of either model
_ROUGHNESS = 1.5  #: adds this share to the variance, over the root of the number of units


@dataclass(frozen=True)
class Bootstrap:
    """Draws of a sample's weights, in which each independent unit has a gamma weight of mean 1.

    Subgroups have a `stream` each, but a group has the same weights in all of them. So their
    differences are paired where they share groups, and independent otherwise.
    """

    sample: ScoredRows
    sampling: MonteCarlo
    n_groups_in_all: int = 0  #: of all subgroups together; 0 where the rows are the units
    stream: int = 0
    n_rows_in_all: int = 0  #: of all subgroups together
    inflation: float = 1.0  #: of the variance: a unit counts for its inverse
    n_groups_in_subgroup: int = 0
    validated: bool = False  #: the rows were scored by fits to each other

    @classmethod
    def of(
        cls,
        subgroup: ScoredRows,
        whole: ScoredRows,
        sampling: MonteCarlo,
        *,
        validated: bool,
        stream: int = 0,
    ) -> "Bootstrap":
        """Make the bootstrap of a subgroup, which may be the whole sample."""
        return cls(
            sample=subgroup,
            sampling=sampling,
            n_groups_in_all=whole.everyone.n_groups if subgroup.n_groups else 0,
            stream=stream,
            n_rows_in_all=len(whole),
            n_groups_in_subgroup=subgroup.n_groups,
            validated=validated,
        )

    @property
    def size(self) -> int:
        """The number of draws."""
        return self.sampling.size

    @cached_property
    def rng(self) -> np.random.Generator:
        """The main generator. A copy made by `on` or `inflated` starts its stream afresh."""
        return self.sampling.rng(_MAIN_STREAM, self.stream)

    def on(self, sample: ScoredRows, view: int = 0) -> "Bootstrap":
        """Move to another view of the rows. Views that are to be independent differ in `view`."""
        return replace(self, sample=sample, stream=self.stream + _VIEW_SPACING * view)

    def inflated(self, inflation: float) -> "Bootstrap":
        return replace(self, inflation=inflation)

    @cached_property
    def variance(self) -> float:
        """The variance of a unit's weight."""
        sample = self.sample
        if sample.plain:
            return self.inflation
        n_units = self.n_groups_in_subgroup
        if n_units == 0:  # the rows are the units, and the smallest class counts
            n_units = sample.effective_sizes[list(sample.members)].min()
        return self.inflation * (1 + _FEW_UNITS / n_units)

    def prior(
        self, n_units: float, shape: tuple[int, ...] = (), rng: np.random.Generator | None = None
    ) -> FloatArray:
        """Draw the weight (draw, label, *shape) of a prior of `n_units` units in each class."""
        if rng is None:
            rng = self.rng
        unit_weight = self.variance * self.sample.unit_mass
        gammas = rng.standard_gamma(n_units, (self.size, len(unit_weight), *shape))
        return unit_weight.reshape(-1, *(1,) * len(shape)) * gammas

    def blocks(self, floats_per_draw: int = 0) -> list[slice]:
        """Cut the draws into blocks. Those of grouped rows are cut alike in every subgroup."""
        if self.n_groups_in_all:
            return slices(self.size, self.n_rows_in_all)
        return slices(self.size, max(len(self.sample), floats_per_draw))

    def row_weights(self, block: slice) -> FloatArray:
        """Draw the weights (draw, obs) of the rows, for one block of draws."""
        sample = self.sample
        if sample.groups is not None:
            return self._group_weights(block)[:, sample.groups] * sample.mass
        rng = self.sampling.rng(_ROW_STREAM, self.stream, block.start)
        gammas = _standard_gamma(sample.counts / self.variance, block.stop - block.start, rng)
        return gammas * (self.variance * sample.mass / sample.counts)

    def totals(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Draw each class's weighted sums of `values` (obs, m), and its weight.

        The sums are (draw, label, m), and the weights (draw, label, 1).
        """
        sample = self.sample
        n_labels = len(sample.labels)
        # The sum of a last column of ones is the class's weight.
        terms = np.c_[values, np.ones(len(values))] * (sample.mass / sample.counts)[:, None]
        if sample.groups is None:
            sums = np.zeros((self.size, n_labels, terms.shape[1]))
            for label, members in sample.members.items():
                sums[:, label] = self._weighted_sums(terms[members], sample.counts[members])
        else:
            group_sums = np.zeros((self.n_groups_in_all, n_labels, terms.shape[1]))
            np.add.at(group_sums, (sample.groups, sample.codes), terms * sample.counts[:, None])
            sums = np.concatenate(
                [np.tensordot(self._group_weights(block), group_sums, 1) for block in self.blocks()]
            )
        return sums[..., :-1], sums[..., -1:]

    def mix(self, class_weights: FloatArray) -> FloatArray:
        """Draw the population's class shares (draw, label, 1).

        Unless a prevalence is stated they follow from the drawn `class_weights`, since the mix in
        the rows is a sample too.
        """
        sample = self.sample
        if sample.stated is not None:
            rng = self.sampling.rng(_MIX_STREAM, self.stream % _VIEW_SPACING)
            return sample.stated.draws(self.size, rng)[..., None]

        observed = sample.class_mass[:, None]
        deviations = class_weights - observed
        if sample.censoring is not None:
            deviations = deviations * sample.censoring.standard_error_ratio
        # Unstable fits make the rates within classes less certain, but not the count of each.
        deviations = deviations / np.sqrt(self.inflation)
        prior = self.prior(PRIOR_ROWS / len(sample.members))[..., None]
        prior = prior * (observed > 0) / self.inflation
        weights = np.maximum(observed + deviations, 0) + prior
        return weights / weights.sum(axis=1, keepdims=True)

    def means(self, values: FloatArray) -> FloatArray:
        """Draw the population's means, with no prior on the values: (obs, m) -> (draw, m)."""
        sums, class_weights = self.totals(values)
        return (self.mix(class_weights) * sums / np.maximum(class_weights, TINY)).sum(axis=1)

    def _group_weights(self, block: slice) -> FloatArray:
        """Draw the weights (draw, group) of the groups.

        They are drawn as quantiles, so that subgroups of other variances still draw them together.
        """
        rng = self.sampling.rng(_GROUP_STREAM, block.start)
        shape = (block.stop - block.start, self.n_groups_in_all)
        return _gamma_quantiles(self.variance)[rng.integers(_QUANTILES, size=shape)]

    def _weighted_sums(self, rows: FloatArray, counts: FloatArray) -> FloatArray:
        """Draw the weighted sums of independent rows: (obs, m) -> (draw, m).

        For large samples, the sum over rows of little influence is drawn from its normal
        approximation.
        """
        cell_of_row = same_rows(rows)
        rows = rows[np.unique(cell_of_row, return_index=True)[1]]
        counts = np.bincount(cell_of_row, counts).astype(float)

        bulk_sums = np.zeros((self.size, rows.shape[1]))
        if len(rows) > 2 * _EXACT_ROWS:
            is_extreme = _most_extreme(rows, counts)
            bulk = rows[~is_extreme]
            bulk_counts = counts[~is_extreme]
            bulk_sums += self.rng.multivariate_normal(
                mean=bulk_counts @ bulk,
                cov=self.variance * (bulk.T * bulk_counts) @ bulk,
                size=self.size,
                check_valid="ignore",
                method="eigh",
            )
            rows = rows[is_extreme]
            counts = counts[is_extreme]

        order = np.lexsort(rows.T)  # so that the order of the rows changes nothing
        gammas = _standard_gamma(counts[order] / self.variance, self.size, self.rng)
        return bulk_sums + gammas @ (self.variance * rows[order])


@lru_cache(64)
def _gamma_quantiles(variance: float) -> FloatArray:
    """Tabulate the gamma distribution of mean 1 and this variance, at evenly spaced levels."""
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return np.maximum(variance * gammaincinv(1 / variance, levels), _LEAST_WEIGHT)


def _standard_gamma(shapes: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
    """Draw gamma variates (size, shape) of scale 1.

    NumPy is far quicker for the shape 1, and a table is for many of another shape.
    """
    if (shapes == 1).all():
        return rng.standard_exponential((size, len(shapes)))
    if len(shapes) >= _FEWEST_FOR_TABLE and np.ptp(shapes) == 0:
        places = rng.integers(_QUANTILES, size=(size, len(shapes)), dtype=np.int16)
        return (shapes[0] * _gamma_quantiles(1 / shapes[0]))[places]
    return rng.standard_gamma(shapes, (size, len(shapes)))


def _most_extreme(rows: FloatArray, counts: FloatArray) -> BoolArray:
    """Find the rows that would skew a mean, or a difference from the first column."""
    contrasts = np.hstack([rows, rows[:, 1:-1] - rows[:, :1]])
    contrasts -= np.average(contrasts, axis=0, weights=counts)
    spread = np.sqrt(np.average(contrasts**2, axis=0, weights=counts))
    scale = spread + _ROUNDING * abs(rows).max() + TINY
    distance = (abs(contrasts) / scale).max(axis=1)
    is_extreme = np.zeros(len(rows), dtype=bool)
    is_extreme[np.argpartition(-distance, _EXACT_ROWS)[:_EXACT_ROWS]] = True
    return is_extreme


def unseen_discordance(boot: Bootstrap, n_models: int) -> FloatArray:
    """Draw the population's share of unseen rows on which a model differs from the first.

    The shares are (draw, label, model), and their sign says whether it does worse or better there.
    """
    sample = boot.sample
    rng = boot.sampling.rng(_DISCORDANCE_STREAM, boot.stream)
    prior = boot.prior(_DISCORDANT_ROWS / len(sample.members), (n_models, 2), rng)
    net_weight = prior[..., 0] - prior[..., 1]
    share_per_mass = sample.mix / np.maximum(sample.class_mass, TINY)
    is_rival = np.arange(n_models) > 0
    return net_weight * share_per_mass[:, None] * is_rival


def within_a_step(boot: Bootstrap, step: float, n_models: int) -> FloatArray:
    """Draw uniform noise (draw, model) of up to one `step` either way.

    A score that counts rows or pairs cannot tell closer values apart.
    """
    rng = boot.sampling.rng(_STEP_STREAM, boot.stream, n_models)
    return rng.uniform(-step, step, (boot.size, n_models))


def widened(boot: Bootstrap, estimate: FloatArray, draws: FloatArray) -> FloatArray:
    """Move the draws of differences away from their estimates, the more so for few units."""
    n_units = boot.n_groups_in_subgroup
    if n_units == 0:  # the rows are the units
        n_units = boot.sample.effective_sizes.sum()
    return estimate + (draws - estimate) * np.sqrt(1 + _ROUGHNESS / np.sqrt(n_units))
