"""The statistics of rows with missing values, and their imputation by EM."""

from dataclasses import dataclass, fields, replace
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

#: Of EM, with the step at which it stops. The maximum likelihood is shown to the user, and so is
#: found to many digits. With a ridge, EM only shapes a prior, a choice or a chain's start.
_MOST_STEPS, _LAST_STEP = 5000, 1e-10
_MOST_RIDGE_STEPS, _LAST_RIDGE_STEP = 300, 1e-6
_ROUNDING = 1e-13  #: of a scatter matrix's largest eigenvalue
Arrays = tuple[Any, ...]


@dataclass(frozen=True)
class MissingPatterns:
    """Each group's moments, with zeros for the features that it lacks."""

    label: IntArray  #: (group,)
    observed: BoolArray  #: (group, d)
    count: FloatArray
    mean: FloatArray
    scatter: FloatArray

    @classmethod
    def of(cls, rows: FloatArray, codes: IntArray, counts: FloatArray) -> "MissingPatterns":
        return _regroup(codes, ~np.isnan(rows), counts, np.nan_to_num(rows), None)

    def __len__(self) -> int:
        return len(self.label)

    def expose_a_row(self, fewest: int) -> bool:
        """Whether a row follows from the observed moments and those that EM expects.

        Where under `fewest` rows of a class lack a feature, the two differ by their imputed values,
        each one linear equation in the observed cells of its row. A lone cell is no row.
        """
        lacking = np.zeros((self.label.max() + 1, self.observed.shape[1]))
        np.add.at(lacking, self.label, self.count[:, None] * ~self.observed)
        equations = (~self.observed & (lacking[self.label] < fewest)).sum(axis=1)
        cells = self.observed.sum(axis=1)
        return bool(((equations >= cells) & (cells > 1)).any())

    def join(self, other: "MissingPatterns") -> "MissingPatterns":
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return _regroup(*(np.concatenate(pair) for pair in pairs))

    def take(self, groups: IntArray) -> "MissingPatterns":
        return MissingPatterns(*(getattr(self, field.name)[groups] for field in fields(self)))

    def select(self, kept: BoolArray) -> "MissingPatterns":
        observed, scatter = self.observed[:, kept], self.scatter[:, kept][:, :, kept]
        return _regroup(self.label, observed, self.count, self.mean[:, kept], scatter)

    def standardised(self, units: Units) -> "MissingPatterns":
        mean = units.mean(self.mean[:, None])[:, 0] * self.observed
        return replace(self, mean=mean, scatter=units.cov(self.scatter[:, None])[:, 0])


def _regroup(
    label: IntArray,
    observed: BoolArray,
    count: FloatArray,
    mean: FloatArray,
    scatter: FloatArray | None,
) -> MissingPatterns:
    codes, width = same_rows(np.c_[label, np.packbits(observed, axis=1)]), observed.shape[1]
    first = np.unique(codes, return_index=True)[1]
    require_memory(
        8 * len(first) * width**2,
        f"{len(first):,} patterns of missing values among {width:,} features",
        "Use fewer features, or covariance='diagonal'.",
    )
    total = np.bincount(codes, count, len(first)).astype(float)
    merged = MissingPatterns(
        label[first], observed[first], total, mean[first], np.zeros((len(first), width, width))
    )
    with np.errstate(over="ignore", invalid="ignore"):
        if scatter is not None:
            np.add.at(merged.scatter, codes, scatter)
        shared = np.flatnonzero(np.bincount(codes)[codes] > 1)
        for members in (shared[places] for places in group_positions(codes[shared])):
            group = codes[members[0]]
            offsets = mean[members] - merged.mean[group]
            shift = count[members] @ offsets / total[group]
            spread = (offsets - shift) * np.sqrt(count[members])[:, None]
            merged.mean[group] += shift
            merged.scatter[group] += spread.T @ spread
    return merged


@dataclass(frozen=True)
class Statistics:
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
        incomplete = None
        if not complete and not structure.independent:
            missing = np.isnan(values)
            holed = missing.any(axis=1)
            if (partial := holed & ~missing.all(axis=1)).any():
                counts = np.ones(partial.sum()) if weights is None else weights[partial]
                incomplete = MissingPatterns.of(values[partial], codes[partial], counts)
            codes = np.where(holed, MISSING, codes)
        return cls(
            structure, Moments.of(structure, max(n_labels, 1), values, codes, weights), incomplete
        )

    @classmethod
    def merged(cls, parts: list[tuple["Statistics", IntArray]], n_labels: int) -> "Statistics":
        """From each part, and the places of its labels among all."""
        first, incomplete = parts[0][0], None
        moments = Moments.zeros(first.structure, n_labels, first.width)
        for part, places in parts:
            moments.absorb(part.moments, places)
            if part.incomplete is not None:
                moved = replace(part.incomplete, label=places[part.incomplete.label])
                incomplete = moved if incomplete is None else incomplete.join(moved)
        return cls(first.structure, moments, incomplete)

    @property
    def width(self) -> int:
        return self.moments.mean[0].size

    def with_structure(self, structure: Structure) -> "Statistics":
        """From full covariances to any."""
        if structure.independent:
            return Statistics(structure, self.by_feature)
        scatter = pool(self.moments.scatter, 1) if structure.pooled else self.moments.scatter
        return Statistics(structure, replace(self.moments, scatter=scatter), self.incomplete)

    def select(self, kept: BoolArray) -> "Statistics":
        """With some of the features. Rows that lacked only others become complete."""
        if kept.all():
            return self
        moments = self.moments.select(kept)
        if self.incomplete is None:
            return replace(self, moments=moments)
        incomplete = self.incomplete.select(kept)
        whole = incomplete.observed.all(axis=1)
        for g in np.flatnonzero(whole):
            moments.add(
                incomplete.label[g],
                incomplete.count[[g]],
                incomplete.mean[[g]],
                incomplete.scatter[[g]],
            )
        incomplete = incomplete.take(np.flatnonzero(~whole & incomplete.observed.any(axis=1)))
        return replace(self, moments=moments, incomplete=incomplete if len(incomplete) else None)

    @cached_property
    def by_feature(self) -> Moments:
        """The moments of each feature on its own, from all its values."""
        result = self.moments.by_feature()
        if (incomplete := self.incomplete) is not None:
            counts, squares = (
                incomplete.count[:, None] * incomplete.observed,
                variances(incomplete.scatter[:, None]),
            )
            for label in np.unique(incomplete.label):
                own = incomplete.label == label
                parts = _pool_groups(counts[own], incomplete.mean[own], squares[own])
                result.add(label, parts[0], parts[1][:, None], parts[2][:, None, None])
        return result


def _pool_groups(
    count: FloatArray, mean: FloatArray, squares: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """(group, d) -> (d,). Measuring from one of the means keeps a constant's scatter at 0."""
    total, origin = count.sum(axis=0), mean[(count > 0).argmax(axis=0), np.arange(mean.shape[1])]
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = (mean - origin) * (count > 0)
        shift = (count * offsets).sum(axis=0) / np.maximum(total, NO_ROWS)
        return total, origin + shift, (squares + count * (offsets - shift) ** 2).sum(axis=0)


@dataclass(frozen=True)
class Imputation:
    """The kernel's `pieces`, and the sums of the other rows. All is measured from `anchor`, a
    point near each class's mean, so that second moments do not cancel."""

    anchor: FloatArray
    pieces: Arrays
    whole: Arrays

    @classmethod
    def of_patterns(
        cls, complete: Moments, incomplete: MissingPatterns | None, anchor: FloatArray
    ) -> "Imputation":
        """A group's vectors are its mean, and the principal axes of its scatter, longest first."""
        whole = _sums(complete, anchor)
        if incomplete is None:
            none = np.empty((0, anchor[0].size))
            return cls(
                anchor, _single_rows(none, np.empty(0, np.int64), np.empty(0), anchor), whole
            )
        several = np.flatnonzero(incomplete.scatter.any(axis=(1, 2)))
        values, axes = np.linalg.eigh(incomplete.scatter[several])
        sizes = np.ones(len(incomplete), np.int64)
        sizes[several] += (values > _ROUNDING * values[:, -1:]).sum(axis=1)
        start = np.r_[0, np.cumsum(sizes)]
        vectors, lead = np.zeros((start[-1], *anchor.shape[1:])), np.zeros(start[-1])
        lead[start[:-1]] = np.sqrt(incomplete.count)
        vectors[start[:-1], 0] = lead[start[:-1], None] * (
            incomplete.mean - anchor[incomplete.label, 0]
        )
        roots = (axes * np.sqrt(np.maximum(values, 0))[:, None]).mT
        for group, root in zip(several, roots, strict=True):
            vectors[start[group] + 1 : start[group + 1], 0] = root[::-1][: sizes[group] - 1]
        observed = np.ascontiguousarray(incomplete.observed[:, None])
        return cls(
            anchor,
            (vectors, lead, start, incomplete.label.astype(np.int64), observed, incomplete.count),
            whole,
        )

    @classmethod
    def of_rows(
        cls,
        rows: FloatArray,
        codes: IntArray,
        counts: FloatArray,
        like: Moments,
        anchor: FloatArray,
    ) -> "Imputation":
        """Every row on its own, as the Student-t likelihood needs them."""
        nothing = Moments(0 * like.count, anchor, 0 * like.scatter)
        return cls(anchor, _single_rows(rows, codes, counts, anchor), _sums(nothing, anchor))

    def sums_for(self, n_covariances: int) -> Arrays:
        weight, first, second, rows = self.whole
        parts = weight, first, pool(second, n_covariances), pool(rows, n_covariances)
        return tuple(np.array(part, order="C") for part in parts)

    def drawn(self, mean: FloatArray, precision: FloatArray, rng: np.random.Generator) -> Moments:
        """The moments of one imputed data set. `mean` is measured from the anchor."""
        count, first, second, _ = sums = self.sums_for(len(precision))
        _kernels.gibbs.complete(
            self.pieces, np.ones(len(self.pieces[3])), mean, precision, sums, rng, True
        )
        own = first / np.maximum(count, NO_ROWS)[..., None]
        scatter = second - pooled_outer(np.sqrt(count)[..., None] * own, len(precision))
        return Moments(count, own + self.anchor, scatter)

    def expected_moments(self, ridge: float) -> Moments | None:
        """The moments that whole rows are expected to have.

        With no `ridge` (in rows of unit variance) they give the maximum-likelihood estimate, and
        None says that there is none.
        """
        n_covariances, identity = len(self.whole[2]), np.eye(self.anchor.shape[-1])
        mean, cov = np.zeros_like(self.anchor), np.broadcast_to(identity, self.whole[2].shape)
        scale, unused = np.ones(len(self.pieces[3])), np.random.default_rng(0)
        for _ in range(_MOST_RIDGE_STEPS if ridge else _MOST_STEPS):
            try:
                whiten = whitening(cov)
            except np.linalg.LinAlgError:
                return None
            if not ridge and abs(whiten).max() > 1e5:
                return None
            count, first, second, rows = sums = self.sums_for(n_covariances)
            _kernels.gibbs.complete(
                self.pieces, scale, mean, whiten.mT @ whiten, sums, unused, False
            )
            new_mean = first / np.maximum(count, NO_ROWS)[..., None]
            scatter = second - pooled_outer(np.sqrt(count)[..., None] * new_mean, n_covariances)
            new_cov = (scatter + ridge * identity) / np.maximum(rows + ridge, 1)[..., None, None]
            step = max(abs(new_mean - mean).max(), abs(new_cov - cov).max())
            mean, cov = new_mean, new_cov
            if step < (_LAST_RIDGE_STEP if ridge else _LAST_STEP):
                break
        moments = Moments(count.round(9), mean + self.anchor, (scatter + scatter.mT) / 2)
        return moments if ridge or step < _LAST_RIDGE_STEP else None


def _sums(moments: Moments, anchor: FloatArray) -> Arrays:
    count, lead, n_covariances = moments.count, moments.mean - anchor, len(moments.scatter)
    second = moments.scatter + pooled_outer(np.sqrt(count)[..., None] * lead, n_covariances)
    return count, count[..., None] * lead, second, pool(count, n_covariances)


def _single_rows(
    rows: FloatArray, codes: IntArray, counts: FloatArray, anchor: FloatArray
) -> Arrays:
    offsets = np.ascontiguousarray(rows.reshape(len(rows), *anchor.shape[1:]) - anchor[codes])
    ones, start = np.ones(len(rows)), np.arange(len(rows) + 1)
    return (
        np.nan_to_num(offsets),
        ones,
        start,
        codes.astype(np.int64),
        ~np.isnan(offsets),
        np.array(counts),
    )


def whole_moments(statistics: Statistics, units: Units, ridge: float) -> Moments | None:
    """The moments in standard units, with what missing values hide filled in by its expectation."""
    moments = statistics.moments.standardised(units)
    if statistics.incomplete is None:
        return moments
    start = statistics.by_feature.standardised(units).mean.reshape(moments.mean.shape)
    imputation = Imputation.of_patterns(moments, statistics.incomplete.standardised(units), start)
    return imputation.expected_moments(ridge)
