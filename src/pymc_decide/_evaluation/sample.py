"""Labelled rows: their true classes, what each one weighs, and the population they stand for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._prediction.jobs import group_positions, same_rows
from pymc_decide._types import Array, FloatArray, IntArray


class LacksClass(ValueError):
    """A score needs rows of a class that has none."""


@dataclass(frozen=True)
class Sample:
    labels: Array
    codes: IntArray
    rows: IntArray  #: their positions in the prediction
    counts: FloatArray  #: how often each occurred
    weights: FloatArray | None = None  #: sampling weights, whose scale means nothing
    groups: IntArray | None = None  #: the independent units, where those are not the rows
    stated: Prevalence | None = None

    def __post_init__(self) -> None:
        if self.stated is not None:
            self.require_rows(self.stated.mean > 0, "so it cannot be reweighted to the prevalence")

    @classmethod
    def of(cls, labels: Array, codes: IntArray, stated: Prevalence | None = None) -> "Sample":
        return cls(labels, codes, np.arange(len(codes)), np.ones(len(codes)), stated=stated)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def plain(self) -> bool:
        """Whether its rows are independent and of equal weight."""
        return self.weights is None and self.groups is None

    @cached_property
    def mass(self) -> FloatArray:
        return self.counts if self.weights is None else self.counts * self.weights

    @cached_property
    def class_mass(self) -> FloatArray:
        return np.bincount(self.codes, self.mass, len(self.labels)).astype(float)

    @cached_property
    def members(self) -> dict[int, IntArray]:
        """The rows of each class that has any."""
        present = np.flatnonzero(self.class_mass).tolist()
        return dict(zip(present, group_positions(self.codes), strict=True))

    @property
    def mix(self) -> FloatArray:
        return self.class_mass / self.class_mass.sum() if self.stated is None else self.stated.mean

    @cached_property
    def shares(self) -> FloatArray:
        """Each row's share of the population."""
        return self.mix[self.codes] * self.mass / self.class_mass[self.codes]

    def mean(self, values: FloatArray) -> Any:
        """(obs, ...) -> (...)."""
        return np.average(values, axis=0, weights=self.mass if self.stated is None else self.shares)

    @cached_property
    def unit_mass(self) -> FloatArray:
        """(label,): what a typical independent unit weighs in each class (Kish's measure)."""
        n_labels = len(self.labels)
        if self.groups is None:
            squares = np.bincount(self.codes, self.mass**2 / self.counts, n_labels)
        else:
            cells, place = np.unique(self.groups * n_labels + self.codes, return_inverse=True)
            squares = np.bincount(cells % n_labels, np.bincount(place, self.mass) ** 2, n_labels)
        return np.where(self.class_mass > 0, squares / np.maximum(self.class_mass, 1e-300), 1.0)

    def take(self, positions: IntArray) -> "Sample":
        weights = None if self.weights is None else self.weights[positions]
        groups = None if self.groups is None else self.groups[positions]
        parts = self.codes[positions], self.rows[positions], self.counts[positions]
        return Sample(self.labels, *parts, weights, groups, self.stated)

    def subgroup(self, positions: IntArray) -> "Sample":
        """A stated prevalence is the whole population's. A subgroup's own mix follows from its
        share of each class, and is as uncertain as those shares are."""
        part, stated = replace(self, stated=None).take(positions), self.stated
        if stated is None:
            return part
        mix = stated.mean * part.class_mass / np.maximum(self.class_mass, 1e-300)
        if not (present := mix > 0).any():
            raise LacksClass("The subgroup has no row of a class with any prevalence.")
        mix /= mix.sum()
        # Each class adds its relative variance to that of the log odds.
        noise = [
            (one.unit_mass / np.maximum(one.class_mass, 1e-300))[present] for one in (part, self)
        ]
        variance = np.maximum(noise[0] - noise[1], 1e-9).sum()
        if stated.counts is not None:
            variance += (1 / stated.counts[present]).sum()
        counts = np.maximum(mix * (1 / mix[present]).sum() / variance, 1e-12)
        return replace(part, stated=Prevalence(mix, counts))

    def condensed(self, keys: Array) -> tuple["Sample", IntArray]:
        """Rows with equal `keys` (obs, m) merged into counts, and the positions of those kept."""
        others = [one for one in (self.weights, self.groups) if one is not None]
        cells = same_rows(np.column_stack([self.codes, keys, *others]))
        first = np.unique(cells, return_index=True)[1]
        return replace(self.take(first), counts=np.bincount(cells, self.counts) * 1.0), first

    def against_rest(self, label: int) -> "Sample":
        """Two classes, of which the second is `label`. The rest are mixed as in the population."""
        own, stated, weights = self.codes == label, self.stated, self.weights
        if stated is not None:
            if len(self.labels) > 2 and self.shares[~own].any():
                factor = self.shares / self.mass
                factor = np.where(own, 1.0, factor / factor[~own].max())
                weights = factor if weights is None else factor * weights
            sides = np.eye(2)[(np.arange(len(self.labels)) == label).astype(int)]
            stated = Prevalence(
                stated.mean @ sides, None if stated.counts is None else stated.counts @ sides
            )
        return Sample(
            np.arange(2), own.astype(int), self.rows, self.counts, weights, self.groups, stated
        )

    def require_rows(self, needed: Any, consequence: str) -> None:
        absent = self.labels[needed][self.class_mass[needed] == 0]
        if absent.size:
            raise LacksClass(f"y has no row with the label {quote(absent)}, {consequence}.")

    def require_both_sides(self, label: int) -> None:
        self.require_rows([label], "so that label has no curve")
        if len(self.members) < 2:
            raise LacksClass(f"y has only one class, {quote(self.labels[[label]])}.")

    def attrs(self) -> dict[str, Any]:
        mix = "the test rows' own" if self.stated is None else self.stated.describe(self.labels)
        if self.stated is None and self.weights is not None:
            mix = f"{Prevalence(self.mix).describe(self.labels)} (by the weights)"
        found = {"n_rows": int(self.counts.sum()), "prevalence": mix}
        return found if self.groups is None else found | {"n_groups": len(np.unique(self.groups))}
