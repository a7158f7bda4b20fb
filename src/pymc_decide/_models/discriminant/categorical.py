"""The categorical columns: a Dirichlet posterior for each, and the links between them.

The strength of that prior is integrated out, so a useless column of many levels does no harm.
A level that no training row has, as may happen in a fold, counts as missing.

Taken as independent, such columns would count twice. So a column may depend on one other, its
parent, as in the tree-augmented naive Bayes of Friedman, Geiger and Goldszmidt (1997). Only links
that the counts clearly support are made, so the columns form a forest.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import xarray as xr
from scipy.special import digamma, gammaln, log_softmax, logsumexp, polygamma, softmax

from pymc_decide import _kernels
from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import log_gamma
from pymc_decide._data.repeats import same_rows
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.mixtures import add_resampled
from pymc_decide._fitting.posterior import Degenerate, level_names, link_names
from pymc_decide._prediction.draws import group_positions
from pymc_decide._runtime import require_memory
from pymc_decide._statistics.normal_scores import FEWEST_ROWS
from pymc_decide._types import BoolArray, FloatArray, IntArray

_GRID = 24  #: strengths, evenly spaced in their logarithm: a trade of precision for time
#: Rows. With no floor, a level that a class never had could be all but impossible in it.
_LEAST_STRENGTH = 0.5
_MOST_STRENGTH = 30  #: times the rows, at which the classes no longer differ
_ROUNDS = 8  #: of the fixed-point iteration for the centre's mode, which starts near it
#: The Bayes factor that a link needs, times the number of pairs that could show one by chance.
#: 3 is the customary start of positive evidence.
_LEAST_FACTOR = 3.0
#: Dirichlet priors on each level, beside one that is worth a row in all. The best of them counts,
#: so that neither side of a Bayes factor loses by expecting too few or too many levels.
_LEVEL_PRIORS = (1.0, 10.0)
#: Stands for a probability of 0, so that a row which is impossible in every class has an answer.
_IMPOSSIBLE = 1e-100
_FLOATS_KEPT = 2**23


@dataclass(frozen=True)
class LevelPosterior:
    counts: FloatArray  #: (label, level)

    @cached_property
    def seen(self) -> BoolArray:
        return self.counts.sum(axis=0) > 0

    @cached_property
    def strengths(self) -> FloatArray:
        return np.geomspace(_LEAST_STRENGTH, _MOST_STRENGTH * self.counts.sum(), _GRID)

    @cached_property
    def pooled(self) -> FloatArray:
        """(strength, level): a Dirichlet distribution for the centre, under a uniform prior.

        Under a strong prior every row tells of the centre, and under a weak one little more than
        a class's first row of each level does. The expected numbers of such rows give the mode.
        Those numbers are uncertain too, so the width comes from the second derivative there.
        """
        counts, pooled = self.counts[:, self.seen], np.zeros((_GRID, len(self.seen)))
        telling = np.tile(counts.sum(axis=0) + 1, (_GRID, 1))
        for _ in range(_ROUNDS):
            prior = (self.strengths / telling.sum(axis=1))[:, None, None] * telling[:, None]
            telling = 1 + (prior * (digamma(prior + counts) - digamma(prior))).sum(axis=1)
        bends = prior**2 * (polygamma(1, prior) - polygamma(1, prior + counts))
        curvature = 1 + bends.sum(axis=1)
        pooled[:, self.seen] = telling * (curvature.sum(axis=1) / telling.sum(axis=1))[:, None]
        return pooled

    @cached_property
    def centers(self) -> FloatArray:
        return self.pooled / self.pooled.sum(axis=1, keepdims=True)

    @cached_property
    def weights(self) -> FloatArray:
        """The posterior of the strength. The evidence is the likelihood at the centre's mean,
        over the centre's posterior density there.

        The prior is uniform on 1 / √(1 + strength), by which the classes spread around the centre.
        One that is uniform on the log strength would hold that they hardly differ, and be too sure.
        """
        counts, pooled, center = (a[:, self.seen] for a in (self.counts, self.pooled, self.centers))
        strength = self.strengths[:, None]
        prior = (strength * center)[:, None]
        evidence = (gammaln(prior + counts) - gammaln(prior)).sum(axis=(1, 2))
        evidence += (gammaln(strength) - gammaln(strength + counts.sum(axis=1))).sum(axis=1)
        density = ((pooled - 1) * np.log(center) - gammaln(pooled)).sum(axis=1)
        belief = np.log(self.strengths) - 1.5 * np.log1p(self.strengths)
        belief[[0, -1]] -= np.log(2)  # the trapezoid rule
        return softmax(belief + evidence - density - gammaln(pooled.sum(axis=1)))

    @cached_property
    def mean(self) -> FloatArray:
        """(label, level), which is also the predictive."""
        shares = self.weights / (self.strengths + self.counts.sum(axis=1, keepdims=True))
        own = shares.sum(axis=1, keepdims=True) * self.counts
        return (shares * self.strengths) @ self.centers + own

    @property
    def typical_strength(self) -> float:
        """The one strength that shrinks a class of average size as the whole grid does."""
        rows = self.counts.sum() / len(self.counts)
        return float(rows / (self.weights @ (rows / (rows + self.strengths))) - rows)

    def draw(self, size: int, rng: np.random.Generator, *, prior: bool = False) -> FloatArray:
        """(size, label, level). Draws of the `prior` keep what it learned: centre and strength."""
        place = rng.choice(_GRID, (size, 1), p=self.weights)
        strength, center = self.strengths[place, None], rng.gamma(self.pooled[:, self.seen][place])
        center /= center.sum(axis=-1, keepdims=True)
        counts = np.zeros((len(self.counts), 1)) if prior else self.counts[:, self.seen]
        shape, result = strength * center + counts, np.zeros((size, *self.counts.shape))
        result[..., self.seen] = softmax(log_gamma(shape, shape.shape, rng), axis=-1)
        return result

    def draw_given(self, level: int, label: int, size: int, rng: np.random.Generator) -> FloatArray:
        """(label, size): the log probability of a level, given one more row of it in `label`.

        That row came either from the centre or from the class's own rows, which tilts the strength
        and, in the first case, the centre.
        """
        own, rows = self.counts[:, [level]], self.counts.sum(axis=1, keepdims=True)
        sources = np.array([self.strengths * self.centers[:, level], np.full(_GRID, own[label, 0])])
        chances = (sources * self.weights / (self.strengths + rows[label])).ravel()
        from_rows, place = np.divmod(rng.choice(2 * _GRID, size, p=chances / chances.sum()), _GRID)
        pooled = self.pooled[place, level]
        center = rng.beta(pooled + 1 - from_rows, self.pooled.sum(axis=1)[place] - pooled)
        strength, joined = self.strengths[place], np.eye(len(own))[:, [label]]
        shape = np.array([strength * center + own + joined, strength * (1 - center) + rows - own])
        return log_softmax(log_gamma(shape + 1e-12, shape.shape, rng), axis=0)[0]


@dataclass(frozen=True)
class Link:
    """Columns are numbered among the categorical ones."""

    child: int
    parent: int
    counts: FloatArray  #: (label, parent's level, level)


def find_links(levels: tuple[FloatArray, ...], pairs: FloatArray | None) -> tuple[Link, ...]:
    """The forest of the strongest links. A parent's own link comes before those of its children."""
    if pairs is None:
        return ()
    sizes, n_pairs = np.array([one.shape[1] for one in levels]), scipy.special.comb(len(levels), 2)
    strength = np.maximum(_log_bayes_factors(pairs, sizes) - np.log(_LEAST_FACTOR * n_pairs), 0)
    if not strength.any():
        return ()
    graphs, blocks = scipy.sparse.csgraph, _blocks(sizes)
    forest, links, reached = graphs.minimum_spanning_tree(-strength), [], set()
    # A child learns only from rows that have its parent, so the most complete column is the root.
    # The counts settle a tie, so that the order of the columns does not.
    totals, squares = (np.array([(one**power).sum() for one in levels]) for power in (1, 2))
    for root in np.lexsort([squares, sizes, -totals]).tolist():
        if root not in reached:
            order, parents = graphs.breadth_first_order(forest, root, directed=False)
            reached |= set(order.tolist())
            for child, parent in zip(order[1:].tolist(), parents[order[1:]].tolist(), strict=True):
                links.append(Link(child, parent, pairs[:, blocks[parent], blocks[child]].copy()))
    return tuple(links)


def without_lone_lines(links: tuple[Link, ...]) -> tuple[Link, ...]:
    """Keep the links of a column from spelling out a row that is alone in its level and class.

    That level's line in each of the column's tables would show one more of the row's cells. So,
    where the column has several links, the row counts in the line of its class's commonest level.
    """
    n_links = Counter(column for link in links for column in (link.parent, link.child))
    safe_links = []
    for link in links:
        counts = link.counts.copy()
        if n_links[link.parent] > 1:
            for table in counts:
                line_totals = table.sum(axis=1)
                is_rare = line_totals < FEWEST_ROWS
                moved = table[is_rare].sum(axis=0)
                table[is_rare] = 0
                table[line_totals.argmax()] += moved
        safe_links.append(replace(link, counts=counts))
    return tuple(safe_links)


def linked_pairs(levels: tuple[FloatArray, ...], links: tuple[Link, ...]) -> FloatArray | None:
    """The counts of pairs, as far as a saved model has them: all would show a rare level's row."""
    if len(levels) < 2:
        return None
    blocks = _blocks(np.array([one.shape[1] for one in levels]))
    pairs = np.zeros((len(levels[0]), blocks[-1].stop, blocks[-1].stop))
    for link in links:
        pairs[:, blocks[link.parent], blocks[link.child]] = link.counts
    return pairs + pairs.mT


def _blocks(sizes: IntArray) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def _log_bayes_factors(pairs: FloatArray, sizes: IntArray) -> FloatArray:
    """(column, column), above the diagonal: that one depends on the other, against neither.

    The child may follow its parent alike in all classes, or in each class in its own way.
    """
    starts = np.cumsum(sizes) - sizes

    def evidence(counts: FloatArray, rows: IntArray) -> FloatArray:
        """Of each child column (last axis), where each row of `counts` is multinomial."""
        totals, found = np.add.reduceat(counts, starts, axis=2), []
        for prior in (1 / sizes, *(np.full(len(sizes), one) for one in _LEVEL_PRIORS)):
            each = np.repeat(prior, sizes)
            logs = np.add.reduceat(gammaln(each + counts) - gammaln(each), starts, axis=2)
            logs += gammaln(prior * sizes) - gammaln(prior * sizes + totals)
            found.append(np.add.reduceat(logs.sum(axis=0), rows))
        return np.max(found, axis=0)

    linked = np.maximum(evidence(pairs, starts), evidence(pairs.sum(axis=0)[None], starts))
    factors = linked - evidence(np.add.reduceat(pairs, starts, axis=1), np.arange(len(sizes)))
    return np.triu(np.maximum(factors, factors.T), 1)


@dataclass(frozen=True)
class LevelDraws:
    columns: IntArray
    #: For each column (draw, label, level); with a parent (draw, label, parent's level, level)
    probabilities: tuple[FloatArray, ...]
    parents: dict[int, int] = field(default_factory=dict)  #: by child; a parent's entry comes first
    closed_form = None

    def __len__(self) -> int:
        return len(self.probabilities[0])

    @property
    def draws(self) -> "LevelDraws":
        return self

    @property
    def floats_per_row(self) -> int:
        widest = max((self.probabilities[j][0, 0].size for j in self.parents), default=1)
        return len(self) * self.probabilities[0].shape[1] * widest

    @property
    def n_uniforms(self) -> int:
        return len(self.columns)

    def take(self, draws: Any) -> "LevelDraws":
        return replace(self, probabilities=tuple(one[draws] for one in self.probabilities))

    def leaving_out(self, features: BoolArray) -> "LevelDraws":
        return self

    def added_to(self, features: FeatureModel) -> FeatureModel:
        return replace(features, levels=tuple(one.mean(axis=0) for one in self._marginals))

    def average(self) -> "LevelDraws":
        means = tuple(one.mean(axis=0, keepdims=True) for one in self.probabilities)
        return replace(self, probabilities=means)

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        codes, total = self.codes(rows), np.zeros((len(rows), *self._tables[0].shape[2:]))
        for table, own, given in zip(self._tables, codes, self.given(codes), strict=True):
            total += table[given, own]
        self.add_hidden(codes, total)
        return total

    def codes(self, rows: FloatArray) -> IntArray:
        """(column, obs), with -1 for a missing value, and for a level that training never had."""
        codes = np.nan_to_num(rows[:, self.columns].T, nan=-1).astype(int)
        return np.array([known[own] for known, own in zip(self._known, codes, strict=True)])

    def given(self, codes: IntArray) -> IntArray:
        """(column, obs): the code of each column's parent, or 0 where it has none."""
        result = np.zeros_like(codes)
        result[list(self.parents)] = codes[list(self.parents.values())]
        return result

    def add_hidden(self, codes: IntArray, out: FloatArray) -> None:
        """Add the terms of the columns whose parent is missing, summed over its levels."""
        given = self.given(codes)
        below: dict[int, Any] = {}
        for j in reversed(self._order):
            table, parent = self._tables[j][:-1, :-1], self.parents.get(j)
            orphans = np.flatnonzero(given[j] < 0)
            message = self._tables[j][:-1, codes[j, orphans]].swapaxes(0, 1)
            if j in below:  # (row that lacks j, its level, label, draw): what its children say
                hidden = np.flatnonzero(codes[j] < 0)
                summed = logsumexp(table + below[j][:, None], axis=2)
                direct = given[j, hidden] >= 0
                out[hidden[direct]] += summed[direct, given[j, hidden[direct]]]
                message[codes[j, orphans] < 0] = summed[~direct]
            if parent is not None and orphans.size:
                below[parent] = below.get(parent, 0) + message

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.relative_log_density(rows), np.zeros((len(rows), len(self)))

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        return np.zeros(len(rows))

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def from_uniform(self, label: int, uniform: FloatArray, out: FloatArray) -> None:
        for j in self._order:
            edges = np.cumsum(self.probabilities[j][:, label, ..., :-1], axis=-1)
            if (parent := self.parents.get(j)) is None:
                edges = edges[:, None]
            else:
                given = out[..., self.columns[parent], None].astype(int)
                edges = np.take_along_axis(edges, given, axis=1)
            out[..., self.columns[j]] = (uniform[..., j, None] >= edges).sum(axis=-1)

    def dataset(self, schema: Schema) -> xr.Dataset:
        marginals = np.concatenate(self._marginals, axis=-1)
        result = xr.Dataset(
            {"level_prob": (("sample", "label", "level"), marginals)},
            {"level": level_names(schema)},
        )
        if self.parents:
            tables = [self.probabilities[j].reshape(*marginals.shape[:2], -1) for j in self.parents]
            result["linked_prob"] = ("sample", "label", "link"), np.concatenate(tables, axis=-1)
            result.coords["link"] = link_names(schema, self.parents)
        return result

    @property
    def _order(self) -> list[int]:
        """Parents before their children."""
        return [*(j for j in range(len(self.columns)) if j not in self.parents), *self.parents]

    @cached_property
    def _marginals(self) -> list[FloatArray]:
        result = list(self.probabilities)
        for child, parent in self.parents.items():
            result[child] = np.einsum("sku,skuv->skv", result[parent], result[child])
        return result

    @cached_property
    def _known(self) -> list[IntArray]:
        """For each column: each level's own code, or -1 if it is impossible; and last, -1."""
        possible = (one.max(axis=(0, 1)) > 0 for one in self._marginals)
        return [np.append(np.where(one, np.arange(len(one)), -1), -1) for one in possible]

    @cached_property
    def _tables(self) -> list[FloatArray]:
        """(parent's level + 1, level + 1, label, draw). The last of each is for a NaN: 0."""
        tables = []
        for one in self.probabilities:
            logs = np.log(np.maximum(one, _IMPOSSIBLE)).reshape(*one.shape[:2], -1, one.shape[-1])
            tables.append(np.pad(logs.transpose(2, 3, 1, 0), [(0, 1), (0, 1), (0, 0), (0, 0)]))
        return tables


@dataclass(frozen=True)
class CategoricalBlock:
    columns: IntArray
    posteriors: tuple[LevelPosterior, ...]  #: of each column on its own
    size: int
    seed: int
    links: tuple[Link, ...] = ()

    @classmethod
    def of(
        cls,
        schema: Schema,
        counts: tuple[FloatArray, ...],
        links: tuple[Link, ...],
        size: int,
        seed: int,
    ) -> "CategoricalBlock":
        posteriors = tuple(map(LevelPosterior, counts))
        return cls(np.flatnonzero(~schema.numeric), posteriors, size, seed, links)

    @cached_property
    def given_parent(self) -> list[list[LevelPosterior]]:
        """For each column and level of its parent. Where no row has both, it stands alone."""
        result = [[one] for one in self.posteriors]
        for link in self.links:
            alone, tables = self.posteriors[link.child], link.counts.swapaxes(0, 1)
            result[link.child] = [LevelPosterior(one) if one.any() else alone for one in tables]
        return result

    @property
    def parents(self) -> dict[int, int]:
        return {link.child: link.parent for link in self.links}

    @property
    def closed_form(self) -> "CategoricalBlock":
        return self

    @cached_property
    def draws(self) -> LevelDraws:
        return self._drawn(prior=False)

    def prior_draws(self) -> LevelDraws:
        return self._drawn(prior=True)

    @property
    def floats_per_row(self) -> int:
        return self.posterior_mean.floats_per_row

    @cached_property
    def posterior_mean(self) -> LevelDraws:
        return self._each(lambda one: one.mean[None])

    def leaving_out(self, features: BoolArray) -> "CategoricalBlock":
        return self

    def added_to(self, features: FeatureModel) -> FeatureModel:
        return self.posterior_mean.added_to(features)

    def sample_estimate(self, schema: Schema) -> LevelDraws:
        """Each class's own shares, so that a level which it never showed rules it out."""
        totals = [one.counts.sum(axis=1, keepdims=True) for one in self.posteriors]
        if empty := [j for j, total in zip(self.columns, totals, strict=True) if not total.all()]:
            raise Degenerate(
                f"The sample plug-in is undefined: a class has no value in the column "
                f"{quote(schema.features[empty])}.",
                "Use plug_in('posterior_mean').",
            )

        def shares(one: LevelPosterior) -> FloatArray:
            """A class that never had the parent's level is ruled out by that already."""
            counts = np.where(one.counts.any(axis=1, keepdims=True), one.counts, one.counts.sum(0))
            return (counts / counts.sum(axis=1, keepdims=True))[None]

        return self._each(shares)

    def drawing(self, size: int) -> "CategoricalBlock":
        return replace(self, size=size)

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        return self.posterior_mean.relative_log_density(rows)[..., 0]

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def log_density_under(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        return self.draws.take(draws).relative_log_density(rows)

    def case_sampler(self, rng: np.random.Generator) -> "_CaseSampler":
        return _CaseSampler(self)

    def _drawn(self, prior: bool) -> LevelDraws:
        floats = self.size * sum(one.counts.size for own in self.given_parent for one in own)
        require_memory(5 * floats, f"{self.size:,} draws of the levels", "Fit with fewer draws=.")
        rng = np.random.default_rng([self.seed, 5])
        return self._each(lambda one: one.draw(self.size, rng, prior=prior))

    def _each(self, probabilities: Callable[[LevelPosterior], FloatArray]) -> LevelDraws:
        tables = [np.stack([*map(probabilities, own)], axis=2) for own in self.given_parent]
        parents = self.parents
        shaped = tuple(one if j in parents else one[:, :, 0] for j, one in enumerate(tables))
        return LevelDraws(self.columns, shaped, parents)


@dataclass(frozen=True)
class _CaseSampler:
    """A column whose parent is missing has no closed form, and takes whole draws."""

    block: CategoricalBlock
    _kept: dict[tuple[int, ...], FloatArray] = field(default_factory=dict)

    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        codes = self.block.posterior_mean.codes(rows)
        parents = self.block.posterior_mean.given(codes)
        for j, (own, given) in enumerate(zip(codes, parents, strict=True)):
            for places in group_positions(same_rows(np.c_[given, own])):
                parent, level = int(given[places[0]]), int(own[places[0]])
                if min(parent, level) < 0 or not self._varies(j, parent, level):
                    continue
                for label in np.flatnonzero(np.diff(edges[places]).any(axis=0)).tolist():
                    table = self._table(j, parent, level, label)
                    _kernels.normal.add_where_supposed(table, label, edges, places, out)
        if (orphans := np.flatnonzero(((parents < 0) & (codes >= 0)).any(axis=0))).size:
            logs = np.zeros((len(orphans), *out.shape[1:]))
            self.block.draws.add_hidden(codes[:, orphans], logs)
            add_resampled(logs, edges, orphans, out)

    def _varies(self, column: int, parent: int, level: int) -> bool:
        seen = self.block.given_parent[column][parent].seen
        return bool(seen[level] and seen.sum() > 1)

    def _table(self, column: int, parent: int, level: int, label: int) -> FloatArray:
        key = column, level, label, parent
        if (table := self._kept.get(key)) is None:
            rng = np.random.default_rng([self.block.seed, 6, *(key if parent else key[:3])])
            posterior = self.block.given_parent[column][parent]
            table = posterior.draw_given(level, label, self.block.size, rng)
            if len(self._kept) * table.size > _FLOATS_KEPT:
                self._kept.clear()
            self._kept[key] = table
        return table
