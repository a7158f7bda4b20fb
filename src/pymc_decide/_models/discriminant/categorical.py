"""The categorical columns, as a block of a discriminant.

The block has a `LevelPosterior` for each column, or for each level of its parent if a `Link` gives
it one. Its draws are `LevelDraws`. `Block` and `ClosedForm` in `product` say what the methods are
for.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_decide import _kernels
from pymc_decide._data.names import quote
from pymc_decide._data.repeats import same_rows
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.mixtures import add_resampled
from pymc_decide._fitting.posterior import Degenerate
from pymc_decide._models.discriminant.level_draws import LevelDraws
from pymc_decide._models.discriminant.level_posterior import LevelPosterior
from pymc_decide._models.discriminant.links import Link
from pymc_decide._prediction.draws import group_positions
from pymc_decide._runtime import require_memory
from pymc_decide._types import BoolArray, FloatArray, IntArray

_FLOATS_KEPT = 2**23  #: of per-case draws, beyond which their cache is emptied

# Each of these follows the fit's seed, to give a random stream for one purpose.
_DRAW_STREAM = 5
_CASE_STREAM = 6


@dataclass(frozen=True)
class CategoricalBlock:
    """The posterior of all categorical columns, in closed form."""

    columns: IntArray  #: their places among all features
    posteriors: tuple[LevelPosterior, ...]  #: of each column on its own
    size: int  #: the number of draws that it makes on request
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
        """Make the block from each column's `counts` (label, level)."""
        return cls(
            columns=np.flatnonzero(~schema.numeric),
            posteriors=tuple(LevelPosterior(column_counts) for column_counts in counts),
            size=size,
            seed=seed,
            links=links,
        )

    @cached_property
    def given_parent(self) -> list[list[LevelPosterior]]:
        """For each column, its posterior given each level of its parent.

        The column's posterior on its own stands in where no row has both that level and the column.
        It is the only entry of a column that has no parent.
        """
        conditionals = [[posterior] for posterior in self.posteriors]
        for link in self.links:
            unconditional = self.posteriors[link.child]
            conditionals[link.child] = [
                LevelPosterior(counts) if counts.any() else unconditional
                for counts in link.counts.swapaxes(0, 1)
            ]
        return conditionals

    @property
    def parents(self) -> dict[int, int]:
        """The parent of each column that has one."""
        return {link.child: link.parent for link in self.links}

    @property
    def closed_form(self) -> "CategoricalBlock":
        return self

    @cached_property
    def draws(self) -> LevelDraws:
        return self._draw(prior=False)

    def prior_draws(self) -> LevelDraws:
        """Draw from the prior, with the centres and strengths that it learned."""
        return self._draw(prior=True)

    @property
    def floats_per_row(self) -> int:
        return self.posterior_mean.floats_per_row

    @cached_property
    def posterior_mean(self) -> LevelDraws:
        """The mean of every level's probability, as a single draw."""
        return self._tabulate(lambda posterior: posterior.mean[None])

    def leaving_out(self, features: BoolArray) -> "CategoricalBlock":
        return self

    def added_to(self, features: FeatureModel) -> FeatureModel:
        return self.posterior_mean.added_to(features)

    def sample_estimate(self, schema: Schema) -> LevelDraws:
        """Give each class's observed shares, so that a level which it never showed rules it out."""
        empty_columns = [
            column
            for column, posterior in zip(self.columns, self.posteriors, strict=True)
            if not posterior.counts.sum(axis=1).all()
        ]
        if empty_columns:
            raise Degenerate(
                f"The sample plug-in is undefined: a class has no value in the column "
                f"{quote(schema.features[empty_columns])}.",
                "Use plug_in('posterior_mean').",
            )
        return self._tabulate(_observed_shares)

    def drawing(self, size: int) -> "CategoricalBlock":
        return replace(self, size=size)

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        return self.posterior_mean.relative_log_density(rows)[..., 0]

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def log_density_under(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        return self.draws.take(draws).relative_log_density(rows)

    def case_sampler(self, rng: np.random.Generator) -> "_LevelCaseSampler":
        return _LevelCaseSampler(self)

    def _draw(self, prior: bool) -> LevelDraws:
        floats_per_draw = sum(
            posterior.counts.size for posteriors in self.given_parent for posterior in posteriors
        )
        require_memory(
            5 * self.size * floats_per_draw,
            f"{self.size:,} draws of the levels",
            "Fit with fewer draws=.",
        )
        rng = np.random.default_rng([self.seed, _DRAW_STREAM])
        return self._tabulate(lambda posterior: posterior.draw(self.size, rng, prior=prior))

    def _tabulate(self, probabilities_of: Callable[[LevelPosterior], FloatArray]) -> LevelDraws:
        """Gather the probabilities (draw, label, level) that a function takes of each posterior."""
        parents = self.parents
        tables = []
        for column, posteriors in enumerate(self.given_parent):
            table = np.stack([probabilities_of(posterior) for posterior in posteriors], axis=2)
            if column not in parents:
                table = table[:, :, 0]
            tables.append(table)
        return LevelDraws(self.columns, tuple(tables), parents)


def _observed_shares(posterior: LevelPosterior) -> FloatArray:
    """(1, label, level): the share of each level among the rows of each class.

    A class that never had the parent's level takes the shares of all classes together. It is ruled
    out by that level already.
    """
    has_rows = posterior.counts.any(axis=1, keepdims=True)
    counts = np.where(has_rows, posterior.counts, posterior.counts.sum(axis=0))
    return (counts / counts.sum(axis=1, keepdims=True))[None]


@dataclass(frozen=True)
class _LevelCaseSampler:
    """The `CaseSampler` of the categorical columns. Rows with the same levels share their draws."""

    block: CategoricalBlock
    _cache: dict[tuple[int, ...], FloatArray] = field(default_factory=dict)

    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        codes = self.block.posterior_mean.codes(rows)
        parent_codes = self.block.posterior_mean.parent_codes(codes)
        for column in range(len(codes)):
            for places in group_positions(same_rows(np.c_[parent_codes[column], codes[column]])):
                parent_level = int(parent_codes[column, places[0]])
                level = int(codes[column, places[0]])
                if parent_level < 0 or level < 0 or not self._varies(column, parent_level, level):
                    continue
                is_supposed = np.diff(edges[places]).any(axis=0)
                for label in np.flatnonzero(is_supposed).tolist():
                    draws = self._log_probabilities(column, parent_level, level, label)
                    _kernels.normal.add_where_supposed(draws, label, edges, places, out)

        # A column whose parent is missing has no closed form, and takes whole draws.
        is_orphan = (parent_codes < 0) & (codes >= 0)
        orphan_rows = np.flatnonzero(is_orphan.any(axis=0))
        if orphan_rows.size:
            log_densities = np.zeros((len(orphan_rows), *out.shape[1:]))
            self.block.draws.add_orphans(codes[:, orphan_rows], log_densities)
            add_resampled(log_densities, edges, orphan_rows, out)

    def _varies(self, column: int, parent_level: int, level: int) -> bool:
        """Say whether a level's probability is uncertain, and not just 0 or 1 in every class."""
        seen = self.block.given_parent[column][parent_level].seen
        return bool(seen[level] and seen.sum() > 1)

    def _log_probabilities(
        self, column: int, parent_level: int, level: int, label: int
    ) -> FloatArray:
        """(label, draw): draws of a level's log probability, given one more row of it in `label`.

        The arguments fix the seed, so the draws do not depend on which rows came before.
        """
        key = (column, level, label, parent_level)
        draws = self._cache.get(key)
        if draws is not None:
            return draws

        seed = [self.block.seed, _CASE_STREAM, column, level, label]
        if parent_level > 0:
            seed.append(parent_level)
        posterior = self.block.given_parent[column][parent_level]
        draws = posterior.draw_given(level, label, self.block.size, np.random.default_rng(seed))
        if len(self._cache) * draws.size > _FLOATS_KEPT:
            self._cache.clear()
        self._cache[key] = draws
        return draws
