"""Labelled rows, and what each one weighs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_decide._data.follow_up import FollowUp
from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.repeats import same_rows
from pymc_decide._prediction.draws import group_positions
from pymc_decide._types import Array, FloatArray, IntArray, Side


class LacksClass(ValueError):
    """A score needs rows of a class that has none."""


@dataclass(frozen=True)
class Censoring:
    """What a sample of the rows of known outcome remembers of all rows."""

    everyone: "ScoredRows"  #: in which a censored row's code stands for nothing
    follow_up: FollowUp
    influence: FloatArray  #: (obs,): of each of those rows, on the share of events
    #: The standard error of that share, over the one that fixed weights would give it. It is under
    #: 1, since the weights of a resample make up for its own censored rows.
    steadiness: float

    def attrs(self) -> dict[str, Any]:
        own, counts = self.follow_up, self.everyone.counts
        kinds = {"n_events": own.happened, "n_censored": own.unknown, "n_at_risk": own.at_risk}
        return {"horizon": own.at} | {name: int(counts @ rows) for name, rows in kinds.items()}


@dataclass(frozen=True)
class ScoredRows:
    labels: Array
    codes: IntArray
    rows: IntArray  #: their positions in the prediction
    counts: FloatArray  #: how often each occurred
    weights: FloatArray | None = None  #: sampling weights, whose scale means nothing
    groups: IntArray | None = None  #: the independent units, where those are not the rows
    stated: Prevalence | None = None
    pieces: IntArray | None = None  #: their places in the folds, where validation cut rows up
    alike: float = 1.0  #: the intraclass correlation of the labels, where there are groups
    censoring: Censoring | None = None

    def __post_init__(self) -> None:
        if self.stated is not None:
            self.require_rows(self.stated.mean > 0, "so it cannot be reweighted to the prevalence")

    @classmethod
    def of(cls, labels: Array, codes: IntArray, stated: Prevalence | None = None) -> "ScoredRows":
        return cls(labels, codes, np.arange(len(codes)), np.ones(len(codes)), stated=stated)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def places(self) -> IntArray:
        """In the folds of a validated prediction."""
        return self.rows if self.pieces is None else self.pieces

    @property
    def n_groups(self) -> int:
        return 0 if self.groups is None else len(np.unique(self.groups))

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
        """(label,): what a typical independent unit weighs in each class (Kish's measure).

        That is a patient whose rows share their label, but far less than a site of mixed ones.
        """
        n_labels = len(self.labels)
        squares = np.bincount(self.codes, self.mass**2 / self.counts, n_labels)
        if self.groups is not None:
            cells, place = np.unique(self.groups * n_labels + self.codes, return_inverse=True)
            whole = np.bincount(cells % n_labels, np.bincount(place, self.mass) ** 2, n_labels)
            squares = squares + self.alike * (whole - squares)
        return np.where(self.class_mass > 0, squares / np.maximum(self.class_mass, 1e-300), 1.0)

    @property
    def unit_share(self) -> FloatArray:
        """(label,): such a unit's share of its class."""
        return self.unit_mass / np.maximum(self.class_mass, 1e-300)

    def take(self, positions: IntArray) -> "ScoredRows":
        weights = None if self.weights is None else self.weights[positions]
        groups = None if self.groups is None else self.groups[positions]
        parts = self.codes[positions], self.rows[positions], self.counts[positions]
        pieces = None if self.pieces is None else self.pieces[positions]
        return ScoredRows(
            self.labels, *parts, weights, groups, self.stated, pieces, self.alike, self.censoring
        )

    @property
    def everyone(self) -> "ScoredRows":
        """With any censored rows, and without the weights that make up for them."""
        return self if self.censoring is None else self.censoring.everyone

    def of_known_outcome(self, follow_up: FollowUp | None) -> "ScoredRows":
        """Those rows, weighted to stand for the censored ones. `follow_up` is of these rows."""
        if follow_up is None or (inverse := follow_up.weights(self.mass)).all():
            return self
        influence, share = follow_up.influence(self.mass), self.mean(inverse * self.codes)
        anew, fixed = map(self._spread_of_sum, (influence - share, inverse * (self.codes - share)))
        censoring = Censoring(self, follow_up, influence, anew / fixed if fixed else 1.0)
        weights = inverse if self.weights is None else inverse * self.weights
        return replace(self, weights=weights, censoring=censoring).take(np.flatnonzero(inverse))

    def _spread_of_sum(self, centred: FloatArray) -> float:
        if self.groups is None:
            return float(np.sqrt(((self.mass * centred) ** 2 / self.counts).sum()))
        return float(np.linalg.norm(np.bincount(self.groups, self.mass * centred)))

    def subgroup(self, positions: IntArray) -> "ScoredRows":
        """The `positions` are among `everyone`. Each subgroup has its own censoring, and within one
        group the rows are the units."""
        whole, part = self, replace(self.everyone, stated=None).take(positions)
        if part.groups is not None and not np.ptp(part.groups):
            whole, part = replace(self, groups=None), replace(part, groups=None)
        if self.censoring is not None:
            if (follow_up := self.censoring.follow_up.take(positions)).falls_short(part.mass):
                raise LacksClass("No row of the subgroup was followed to the horizon.")
            part = part.of_known_outcome(follow_up)
        return whole._with_own_mix(part)

    def _with_own_mix(self, part: "ScoredRows") -> "ScoredRows":
        """A stated prevalence is the whole population's. A subgroup's own mix follows from its
        share of each class, and is as uncertain as those shares are."""
        stated = self.stated
        if stated is None:
            return part
        mix = stated.mean * part.class_mass / np.maximum(self.class_mass, 1e-300)
        if not (present := mix > 0).any():
            raise LacksClass("The subgroup has no row of a class with any prevalence.")
        mix /= mix.sum()
        # Each class adds its relative variance to that of the log odds.
        noise = [one.unit_share[present] for one in (part, self)]
        variance = np.maximum(noise[0] - noise[1], 1e-9).sum()
        if stated.counts is not None:
            variance += (1 / stated.counts[present]).sum()
        counts = np.maximum(mix * (1 / mix[present]).sum() / variance, 1e-12)
        return replace(part, stated=Prevalence(mix, counts))

    def condensed(self, keys: Array) -> tuple["ScoredRows", IntArray]:
        """Rows with equal `keys` (obs, m) merged into counts, and the positions of those kept."""
        others = [one for one in (self.weights, self.groups) if one is not None]
        cells = same_rows(np.column_stack([self.codes, keys, *others]))
        first = np.unique(cells, return_index=True)[1]
        return replace(self.take(first), counts=np.bincount(cells, self.counts) * 1.0), first

    def against_rest(self, label: Side) -> "ScoredRows":
        """Two classes, of which the second is `label`. The rest are mixed as in the population."""
        own, stated, weights = np.isin(self.codes, label), self.stated, self.weights
        if stated is not None:
            if len(self.labels) > 2 and self.shares[~own].any():
                factor = self.shares / self.mass
                factor /= np.where(own, factor[own].max(initial=0) or 1, factor[~own].max())
                factor[own] = factor[own] if isinstance(label, tuple) else 1.0
                weights = factor if weights is None else factor * weights
            sides = np.eye(2)[np.isin(np.arange(len(self.labels)), label).astype(int)]
            stated = Prevalence(
                stated.mean @ sides, None if stated.counts is None else stated.counts @ sides
            )
        return replace(
            self, labels=np.arange(2), codes=own.astype(int), weights=weights, stated=stated
        )

    def require_rows(self, needed: Any, consequence: str) -> None:
        absent = self.labels[needed][self.class_mass[needed] == 0]
        if absent.size:
            raise LacksClass(f"y has no row with the label {quote(absent)}, {consequence}.")

    def require_both_sides(self, label: Side) -> None:
        own = np.atleast_1d(label)
        if not self.class_mass[own].any():
            self.require_rows(own, "so that label has no curve")
        if not np.delete(self.class_mass, own).any():
            raise LacksClass(f"y has only one class, {quote(self.labels[own])}.")

    def attrs(self) -> dict[str, Any]:
        mix = "the test rows' own" if self.stated is None else self.stated.describe(self.labels)
        if self.stated is None and self.weights is not None:
            mix = f"{Prevalence(self.mix).describe(self.labels)} (by the weights)"
        found = {"n_rows": int(self.everyone.counts.sum()), "prevalence": mix}
        found |= {} if self.censoring is None else self.censoring.attrs()
        return found if self.groups is None else found | {"n_groups": self.everyone.n_groups}
