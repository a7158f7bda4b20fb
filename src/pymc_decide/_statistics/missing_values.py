"""The sufficient statistics of rows with missing values, and their imputation by EM.

Incomplete rows are summed in *groups*: the rows of one class that lack the same features. Other
arrays are in the block layout of `moments.py`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_decide import _kernels
from pymc_decide._data.labels import MISSING
from pymc_decide._data.repeats import same_rows
from pymc_decide._prediction.draws import group_positions
from pymc_decide._runtime import require_memory
from pymc_decide._statistics.moments import (
    NO_ROWS,
    Moments,
    Structure,
    pool,
    pooled_outer,
    variances,
    whitening,
)
from pymc_decide._statistics.normal_scores import Units
from pymc_decide._types import BoolArray, FloatArray, IntArray

# EM's most steps, and the change at which it stops. The maximum likelihood is shown to the user,
# and so is found to many digits.
_MOST_STEPS = 5000
_TOLERANCE = 1e-10
# With a ridge, EM only shapes a prior, a choice or a chain's start.
_MOST_STEPS_WITH_RIDGE = 300
_ROUGH_TOLERANCE = 1e-6

#: An entry of a whitening, in standard units, beyond which its covariance counts as singular.
_LARGEST_WHITENING = 1e5
_ROUNDING = 1e-13  #: of a scatter matrix's largest eigenvalue
_COUNT_DECIMALS = 9  #: kept in a count that was summed from squared roots, to drop rounding error
_COPIES = 8  #: of the groups' scatter matrices, for which there must be memory

#: The groups or the sums of `_kernels/gibbs.py`, which lists the arrays of each.
Arrays = tuple[Any, ...]


@dataclass(frozen=True)
class MissingPatterns:
    """The moments of each group of incomplete rows, with zeros for the features that it lacks."""

    label: IntArray  #: (group,)
    observed: BoolArray  #: (group, d)
    count: FloatArray  #: (group,)
    mean: FloatArray  #: (group, d)
    scatter: FloatArray  #: (group, d, d)

    @classmethod
    def of(cls, rows: FloatArray, codes: IntArray, counts: FloatArray) -> "MissingPatterns":
        """Sum rows by their class and their pattern of missing values."""
        return _merge_equal_groups(
            label=codes,
            observed=~np.isnan(rows),
            count=counts,
            mean=np.nan_to_num(rows),
            scatter=None,
        )

    def __len__(self) -> int:
        return len(self.label)

    def expose_a_row(self, fewest: int) -> bool:
        """Say whether a row follows from the observed moments and those that EM expects.

        Where under `fewest` rows of a class lack a feature, the two differ by their imputed values,
        each one linear equation in the observed cells of its row. A lone cell is no row.
        """
        is_missing = ~self.observed
        n_lacking = np.zeros((self.label.max() + 1, self.observed.shape[1]))  # (label, d)
        np.add.at(n_lacking, self.label, self.count[:, None] * is_missing)
        n_equations = (is_missing & (n_lacking[self.label] < fewest)).sum(axis=1)
        n_cells = self.observed.sum(axis=1)
        is_exposed = (n_equations >= n_cells) & (n_cells > 1)
        return bool(is_exposed.any())

    def join(self, other: "MissingPatterns") -> "MissingPatterns":
        """Give the groups of the rows of both."""
        return _merge_equal_groups(
            label=np.concatenate([self.label, other.label]),
            observed=np.concatenate([self.observed, other.observed]),
            count=np.concatenate([self.count, other.count]),
            mean=np.concatenate([self.mean, other.mean]),
            scatter=np.concatenate([self.scatter, other.scatter]),
        )

    def take(self, groups: IntArray) -> "MissingPatterns":
        """Keep some of the groups."""
        return MissingPatterns(
            label=self.label[groups],
            observed=self.observed[groups],
            count=self.count[groups],
            mean=self.mean[groups],
            scatter=self.scatter[groups],
        )

    def select(self, kept: BoolArray) -> "MissingPatterns":
        """Keep some of the features. Groups that differed only in the others become one."""
        return _merge_equal_groups(
            label=self.label,
            observed=self.observed[:, kept],
            count=self.count,
            mean=self.mean[:, kept],
            scatter=self.scatter[:, kept][:, :, kept],
        )

    def standardised(self, units: Units) -> "MissingPatterns":
        """Convert to standard units."""
        # `Units` takes the block layout, and here all features are one block.
        mean = units.mean(self.mean[:, None])[:, 0] * self.observed
        scatter = units.cov(self.scatter[:, None])[:, 0]
        return replace(self, mean=mean, scatter=scatter)


def _merge_equal_groups(
    label: IntArray,
    observed: BoolArray,
    count: FloatArray,
    mean: FloatArray,
    scatter: FloatArray | None,
) -> MissingPatterns:
    """Merge the groups that have the same class and pattern. Single rows have no `scatter`."""
    group_of = same_rows(np.c_[label, np.packbits(observed, axis=1)])
    _, first_members = np.unique(group_of, return_index=True)
    n_groups = len(first_members)
    n_features = observed.shape[1]
    require_memory(
        _COPIES * n_groups * n_features**2,
        f"{n_groups:,} patterns of missing values among {n_features:,} features",
        "Use fewer features, or covariance='diagonal'.",
    )
    merged = MissingPatterns(
        label=label[first_members],
        observed=observed[first_members],
        count=np.bincount(group_of, weights=count, minlength=n_groups).astype(float),
        mean=mean[first_members],
        scatter=np.zeros((n_groups, n_features, n_features)),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        if scatter is not None:
            np.add.at(merged.scatter, group_of, scatter)

        # A group of several members moves from the first one's mean to that of all, and gains the
        # scatter between their means.
        in_company = np.flatnonzero(np.bincount(group_of)[group_of] > 1)
        for places in group_positions(group_of[in_company]):
            members = in_company[places]
            group = group_of[members[0]]
            offsets = mean[members] - merged.mean[group]
            shift = count[members] @ offsets / merged.count[group]
            deviations = (offsets - shift) * np.sqrt(count[members])[:, None]
            merged.mean[group] += shift
            merged.scatter[group] += deviations.T @ deviations
    return merged


@dataclass(frozen=True)
class Statistics:
    """The sufficient statistics of normal classes, for rows that may have missing values."""

    structure: Structure
    moments: Moments  #: of the complete rows; of all values, where features are independent
    incomplete: MissingPatterns | None = None

    @classmethod
    def of(
        cls,
        structure: Structure,
        n_labels: int,
        values: FloatArray,
        codes: IntArray,
        complete: bool,
        weights: FloatArray | None = None,
    ) -> "Statistics":
        """Sum the rows `values` (obs, d). `complete` says that none of them has a NaN."""
        incomplete = None
        if not complete and not structure.independent:
            is_missing = np.isnan(values)
            lacks_any = is_missing.any(axis=1)
            is_partial = lacks_any & ~is_missing.all(axis=1)
            if is_partial.any():
                counts = np.ones(is_partial.sum()) if weights is None else weights[is_partial]
                incomplete = MissingPatterns.of(values[is_partial], codes[is_partial], counts)
            codes = np.where(lacks_any, MISSING, codes)  # so that the moments pass over them
        moments = Moments.of(
            structure=structure,
            n_labels=max(n_labels, 1),
            values=values,
            codes=codes,
            weights=weights,
        )
        return cls(structure, moments, incomplete)

    @classmethod
    def merged(cls, parts: list[tuple["Statistics", IntArray]], n_labels: int) -> "Statistics":
        """Merge the statistics of several batches, each with the places of its labels among all."""
        first_batch, _ = parts[0]
        moments = Moments.zeros(first_batch.structure, n_labels, first_batch.width)
        incomplete = None
        for batch, label_places in parts:
            moments.absorb(batch.moments, label_places)
            if batch.incomplete is None:
                continue
            relabelled = replace(batch.incomplete, label=label_places[batch.incomplete.label])
            incomplete = relabelled if incomplete is None else incomplete.join(relabelled)
        return cls(first_batch.structure, moments, incomplete)

    @property
    def width(self) -> int:
        """The number of features."""
        return self.moments.mean[0].size

    def with_structure(self, structure: Structure) -> "Statistics":
        """Reduce the statistics of full covariances to those of any structure."""
        if structure.independent:
            return Statistics(structure, self.by_feature)
        scatter = self.moments.scatter
        if structure.pooled:
            scatter = pool(scatter, 1)
        return Statistics(structure, replace(self.moments, scatter=scatter), self.incomplete)

    def select(self, kept: BoolArray) -> "Statistics":
        """Keep some of the features. Rows that lacked only others become complete."""
        if kept.all():
            return self
        moments = self.moments.select(kept)
        if self.incomplete is None:
            return replace(self, moments=moments)

        groups = self.incomplete.select(kept)
        is_complete = groups.observed.all(axis=1)
        for group in np.flatnonzero(is_complete):
            moments.add(
                label=groups.label[group],
                count=groups.count[[group]],
                mean=groups.mean[[group]],
                scatter=groups.scatter[[group]],
            )
        is_partial = ~is_complete & groups.observed.any(axis=1)
        if not is_partial.any():
            return replace(self, moments=moments, incomplete=None)
        return replace(self, moments=moments, incomplete=groups.take(np.flatnonzero(is_partial)))

    @cached_property
    def by_feature(self) -> Moments:
        """The moments of each feature on its own, from all its values."""
        moments = self.moments.by_feature()
        groups = self.incomplete
        if groups is None:
            return moments
        group_counts = groups.count[:, None] * groups.observed
        group_squares = variances(groups.scatter[:, None])
        for label in np.unique(groups.label):
            in_class = groups.label == label
            count, mean, squares = _pool_groups(
                group_counts[in_class], groups.mean[in_class], group_squares[in_class]
            )
            moments.add(
                label=label, count=count, mean=mean[:, None], scatter=squares[:, None, None]
            )
        return moments


def _pool_groups(
    count: FloatArray, mean: FloatArray, squares: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Pool the counts, means and sums of squares (group, d) of several groups, into (d,) each.

    Measuring from one of the means keeps a constant's scatter at 0.
    """
    total_count = count.sum(axis=0)
    is_observed = count > 0
    origin = mean[is_observed.argmax(axis=0), np.arange(mean.shape[1])]
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = (mean - origin) * is_observed
        shift = (count * offsets).sum(axis=0) / np.maximum(total_count, NO_ROWS)
        total_squares = (squares + count * (offsets - shift) ** 2).sum(axis=0)
        return total_count, origin + shift, total_squares


@dataclass(frozen=True)
class Imputation:
    """The rows in the form in which `_kernels/gibbs.py` fills their missing values.

    All is measured from `anchor`, a point near each class's mean, so that second moments do not
    cancel.
    """

    anchor: FloatArray  #: (K, B, p)
    pattern_groups: Arrays  #: the kernel's groups
    whole: Arrays  #: the kernel's sums, of the rows that are in no group

    @classmethod
    def of_patterns(
        cls, complete: Moments, incomplete: MissingPatterns | None, anchor: FloatArray
    ) -> "Imputation":
        """Prepare the sufficient statistics, which are all that normal classes need."""
        complete_sums = _sums_from_anchor(complete, anchor)
        if incomplete is None:
            groups = _groups_of_single_rows(
                rows=np.empty((0, anchor[0].size)),
                codes=np.empty(0, np.int64),
                counts=np.empty(0),
                anchor=anchor,
            )
        else:
            groups = _groups_of_patterns(incomplete, anchor)
        return cls(anchor=anchor, pattern_groups=groups, whole=complete_sums)

    @classmethod
    def of_rows(
        cls,
        rows: FloatArray,
        codes: IntArray,
        counts: FloatArray,
        like: Moments,
        anchor: FloatArray,
    ) -> "Imputation":
        """Prepare every row on its own, as the Student-t likelihood needs them.

        `like` only gives the shapes of the moments.
        """
        no_rows = Moments(count=0 * like.count, mean=anchor, scatter=0 * like.scatter)
        groups = _groups_of_single_rows(rows=rows, codes=codes, counts=counts, anchor=anchor)
        return cls(anchor=anchor, pattern_groups=groups, whole=_sums_from_anchor(no_rows, anchor))

    def sums_for(self, n_covariances: int) -> Arrays:
        """Copy the sums of the complete rows for the kernel, pooled into so many covariances."""
        weight, first_moment, second_moment, n_rows = self.whole
        return (
            np.array(weight, order="C"),
            np.array(first_moment, order="C"),
            np.array(pool(second_moment, n_covariances), order="C"),
            np.array(pool(n_rows, n_covariances), order="C"),
        )

    def drawn(self, mean: FloatArray, precision: FloatArray, rng: np.random.Generator) -> Moments:
        """Give the moments of one imputed data set. `mean` is measured from the anchor."""
        imputed, _ = self._impute(mean, precision, rng, is_drawn=True)
        return Moments(imputed.count, imputed.mean + self.anchor, imputed.scatter)

    def expected_moments(self, ridge: float) -> Moments | None:
        """Give the moments that whole rows are expected to have, by EM.

        With no `ridge` (in rows of unit variance) they give the maximum-likelihood estimate, and
        None says that there is none.
        """
        most_steps = _MOST_STEPS_WITH_RIDGE if ridge else _MOST_STEPS
        tolerance = _ROUGH_TOLERANCE if ridge else _TOLERANCE
        unused_rng = np.random.default_rng(0)  # the kernel takes one even if it draws nothing

        _, _, second_moment, _ = self.whole
        identity = np.eye(self.anchor.shape[-1])
        ridge_scatter = ridge * identity
        mean = np.zeros_like(self.anchor)
        cov = np.broadcast_to(identity, second_moment.shape)
        for _ in range(most_steps):
            try:
                whiten = whitening(cov)
            except np.linalg.LinAlgError:
                return None
            if not ridge and abs(whiten).max() > _LARGEST_WHITENING:
                return None
            expected, n_rows = self._impute(mean, whiten.mT @ whiten, unused_rng, is_drawn=False)

            divisor = np.maximum(n_rows + ridge, 1)[..., None, None]
            new_cov = (expected.scatter + ridge_scatter) / divisor
            change = max(abs(expected.mean - mean).max(), abs(new_cov - cov).max())
            mean = expected.mean
            cov = new_cov
            if change < tolerance:
                break

        has_converged = change < _ROUGH_TOLERANCE
        if not ridge and not has_converged:
            return None
        return Moments(
            count=expected.count.round(_COUNT_DECIMALS),
            mean=mean + self.anchor,
            scatter=(expected.scatter + expected.scatter.mT) / 2,
        )

    def _impute(
        self, mean: FloatArray, precision: FloatArray, rng: np.random.Generator, is_drawn: bool
    ) -> tuple[Moments, FloatArray]:
        """Fill the missing values by a draw, or else in expectation.

        It gives the moments of all rows, and the number of rows (G, B) behind each scatter matrix.
        Both `mean` and the mean that it gives are measured from the anchor.
        """
        n_covariances = len(precision)
        _, _, _, group_labels, _, _ = self.pattern_groups
        sums = self.sums_for(n_covariances)
        _kernels.gibbs.add_imputed(
            groups=self.pattern_groups,
            root_weight=np.ones(len(group_labels)),
            mean=mean,
            precision=precision,
            sums=sums,
            rng=rng,
            is_drawn=is_drawn,
        )
        count, first_moment, second_moment, n_rows = sums
        new_mean = first_moment / np.maximum(count, NO_ROWS)[..., None]
        scatter = second_moment - pooled_outer(np.sqrt(count)[..., None] * new_mean, n_covariances)
        return Moments(count, new_mean, scatter), n_rows


def _sums_from_anchor(moments: Moments, anchor: FloatArray) -> Arrays:
    """Turn moments around the classes' means into the kernel's sums, around the anchor."""
    count = moments.count
    n_covariances = len(moments.scatter)
    offset = moments.mean - anchor
    first_moment = count[..., None] * offset
    offset_scatter = pooled_outer(np.sqrt(count)[..., None] * offset, n_covariances)
    second_moment = moments.scatter + offset_scatter
    return count, first_moment, second_moment, pool(count, n_covariances)


def _groups_of_patterns(patterns: MissingPatterns, anchor: FloatArray) -> Arrays:
    """Give the kernel's groups, one for each pattern.

    A group's vectors are its mean, and the principal axes of its scatter, longest first.
    """
    scattered_groups = np.flatnonzero(patterns.scatter.any(axis=(1, 2)))
    eigenvalues, axes = np.linalg.eigh(patterns.scatter[scattered_groups])
    n_vectors = np.ones(len(patterns), np.int64)
    n_vectors[scattered_groups] += (eigenvalues > _ROUNDING * eigenvalues[:, -1:]).sum(axis=1)
    start = np.r_[0, np.cumsum(n_vectors)]
    vectors = np.zeros((start[-1], *anchor.shape[1:]))
    lead = np.zeros(start[-1])

    mean_places = start[:-1]
    lead[mean_places] = np.sqrt(patterns.count)
    offsets = patterns.mean - anchor[patterns.label, 0]
    vectors[mean_places, 0] = lead[mean_places, None] * offsets

    scaled_axes = (axes * np.sqrt(np.maximum(eigenvalues, 0))[:, None]).mT
    for group, shortest_first in zip(scattered_groups, scaled_axes, strict=True):
        rank = n_vectors[group] - 1
        vectors[start[group] + 1 : start[group + 1], 0] = shortest_first[::-1][:rank]

    observed = np.ascontiguousarray(patterns.observed[:, None])
    return vectors, lead, start, patterns.label.astype(np.int64), observed, patterns.count


def _groups_of_single_rows(
    rows: FloatArray, codes: IntArray, counts: FloatArray, anchor: FloatArray
) -> Arrays:
    """Give the kernel's groups, one for each row."""
    n_rows = len(rows)
    offsets = np.ascontiguousarray(rows.reshape(n_rows, *anchor.shape[1:]) - anchor[codes])
    vectors = np.nan_to_num(offsets)
    lead = np.ones(n_rows)
    start = np.arange(n_rows + 1)
    observed = ~np.isnan(offsets)
    return vectors, lead, start, codes.astype(np.int64), observed, np.array(counts)


def completed_moments(statistics: Statistics, units: Units, ridge: float) -> Moments | None:
    """Give the moments in standard units, with what missing values hide at its expectation.

    `ridge` is in rows of unit variance. With 0 the result gives the maximum-likelihood estimate,
    and None says that EM finds none.
    """
    moments = statistics.moments.standardised(units)
    if statistics.incomplete is None:
        return moments
    observed_means = statistics.by_feature.standardised(units).mean
    imputation = Imputation.of_patterns(
        complete=moments,
        incomplete=statistics.incomplete.standardised(units),
        anchor=observed_means.reshape(moments.mean.shape),
    )
    return imputation.expected_moments(ridge)
