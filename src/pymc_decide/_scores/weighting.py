"""How the scored rows stand for the population: by counts, sampling weights and groups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_decide._data.follow_up import FollowUp
from pymc_decide._data.labels import read_amounts, read_groups
from pymc_decide._data.repeats import are_whole, intraclass_correlation, totals
from pymc_decide._prediction.held_out import Folds
from pymc_decide._prediction.prediction import Cases
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Weighting:
    """The arguments, as given."""

    prevalence: Any = None
    counts: Any = None
    weights: Any = None
    groups: Any = None
    by: Any = None

    def amounts(self, n_rows: int, index: Any) -> tuple[FloatArray | None, FloatArray | None]:
        """The counts and the weights."""
        counts, weights = (
            None if one is None else read_amounts(one, name, n_rows, index, whole=name == "counts")
            for name, one in (("counts", self.counts), ("weights", self.weights))
        )
        return counts, weights


def weightless_rows(
    given: Weighting, every: Mapping[Any, Cases], n_rows: int, index: Any
) -> BoolArray:
    """Find the rows that count for nothing, by the arguments or else by a validation's weights."""
    amounts = [amount for amount in given.amounts(n_rows, index) if amount is not None]
    if not amounts:
        validations = [cases.folds for cases in every.values() if cases.folds is not None]
        amounts = [used for folds in validations if (used := folds.sample_weight) is not None]
    return np.prod([np.ones(n_rows), *amounts], axis=0) == 0


def weighted(
    sample: ScoredRows, given: Weighting, every: Mapping[Any, Cases], index: Any
) -> ScoredRows:
    """What a validation was told of the rows holds here too, unless it is given again."""
    n_rows, folds = len(sample), [one.folds for one in every.values() if one.folds is not None]
    counts, weights = _as_validated(*given.amounts(n_rows, index), every)
    sample = replace(sample, counts=sample.counts if counts is None else counts, weights=weights)
    if folds:
        sample = _in_pieces(sample, folds, counts is not None)
    stated = None if given.groups is None else read_groups(given.groups, "groups", n_rows, index)[0]
    sample = replace(sample, groups=_groups(sample, stated, folds))
    if not sample.mass.all():
        sample = sample.take(np.flatnonzero(sample.mass))
    if len(sample.members) < 2:
        raise ValueError("The rows that have any weight are all of one class. Scoring needs two.")
    weights, groups = sample.weights, sample.groups
    if weights is not None:
        weights = weights / np.average(weights, weights=sample.counts) if np.ptp(weights) else None
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        if groups.max() == 0 and stated is not None:
            raise ValueError("groups has only one group, which gives no measure of uncertainty.")
        groups = None if groups.max() + 1 in (1, sample.counts.sum()) else groups
    alike = 1.0 if groups is None else _correlation_of_labels(sample, groups)
    return replace(sample, weights=weights, groups=groups, alike=alike)


def of_known_outcome(sample: ScoredRows, follow_up: FollowUp) -> ScoredRows:
    follow_up.require_reach(sample.mass)
    if sample.groups is not None:  # a censored row's code says nothing of that
        seen = np.flatnonzero(~follow_up.unknown)
        groups = np.unique(sample.groups[seen], return_inverse=True)[1]
        alike = _correlation_of_labels(sample.take(seen), groups) if groups.any() else 1.0
        sample = replace(sample, alike=alike)
    if len((known := sample.of_known_outcome(follow_up)).members) < 2:
        raise ValueError("The rows whose outcome is known are all of one class. Scoring needs two.")
    return known


def _correlation_of_labels(sample: ScoredRows, groups: IntArray) -> float:
    """With a prior of one more group whose rows are all alike. A few groups that agree by chance
    would otherwise give far too narrow an interval."""
    sizes, n_labels = totals(groups, sample.counts), len(sample.labels)
    cells, place = np.unique(groups * n_labels + sample.codes, return_inverse=True)
    explained = (totals(place, sample.counts) ** 2 / sizes[cells // n_labels]).sum()
    grand = (totals(sample.codes, sample.counts) ** 2).sum() / sizes.sum()
    found = intraclass_correlation(sizes, sizes.sum(), explained, grand)
    return (len(sizes) * found + 1) / (len(sizes) + 1)


def _as_validated(
    counts: FloatArray | None, weights: FloatArray | None, every: Mapping[Any, Cases]
) -> tuple[FloatArray | None, FloatArray | None]:
    """A whole `sample_weight` is taken as counts, unless it comes again as `weights`."""
    refitted = [
        None if one.folds is None else one.folds.sample_weight
        for one in every.values()
        if not one.shares_draws
    ]
    used = next((one for one in refitted if one is not None), None)
    if counts is None and used is not None:
        if weights is None and not are_whole(used):
            weights = used
        elif are_whole(used) and not _proportional(used, weights):
            counts = used
    if counts is not None and not all(
        (counts == (1 if one is None else one)).all() for one in refitted
    ):
        raise ValueError(
            "These counts= are not what the fits were trained with, so a fold held out a whole "
            "line of the table where it should hold out a part. Use validate(model, X, y, "
            "sample_weight=counts), or expand the table first: X.loc[X.index.repeat(counts)]."
        )
    return counts, weights


def _proportional(one: FloatArray, other: FloatArray | None) -> bool:
    return other is not None and np.allclose(one / one.mean(), other / other.mean())


def _in_pieces(sample: ScoredRows, folds: list[Folds], counted: bool) -> ScoredRows:
    """A line of a frequency table lies in many folds. Under sampling weights it is one case."""
    first = folds[0]
    if not all(np.array_equal(one.row, first.row) for one in folds):  # type: ignore[arg-type]
        raise ValueError(
            "These predictions were validated with other weights, or on columns that show other "
            "rows to be copies. Validate all with the same sample_weight= and groups=."
        )
    if first.row is None or first.weights is None:
        return sample
    if not counted:
        return replace(sample, pieces=first.first)
    return replace(sample.take(first.row), counts=first.weights, pieces=np.arange(len(first.row)))


def _groups(sample: ScoredRows, stated: IntArray | None, folds: list[Folds]) -> IntArray | None:
    """A model of fewer columns may see no copies where another does, so those bind no folds."""
    grouped = sorted((one for one in folds if one.groups is not None), key=lambda one: one.inferred)
    if stated is None and (not grouped or grouped[0].inferred):
        return grouped[0].at(sample.places).groups if grouped else None
    groups = grouped[0].at(sample.places).groups if stated is None else stated[sample.rows]
    assert groups is not None
    kept = sample.mass > 0
    if any(one.at(sample.places[kept]).split(groups[kept]) for one in folds):
        raise ValueError(
            "The folds of a validated prediction split these groups, so each fit saw other rows "
            "of the groups that it scored, which is optimistic. Pass groups= to validate."
        )
    return groups
