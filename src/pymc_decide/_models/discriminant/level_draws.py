"""The categorical columns under draws of their level probabilities: densities and simulation.

A column may depend on one other, its parent. A missing parent is summed over its levels. A level
that no training row has, as may happen in a fold, counts as missing.

`Block` and `Draws` in `product` say what the methods are for.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_decide._data.rows import Schema
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.level_names import level_names, link_names
from pymc_decide._types import BoolArray, FloatArray, IntArray

#: Stands for a probability of 0, so that a row which is impossible in every class has an answer.
_IMPOSSIBLE = 1e-100


@dataclass(frozen=True)
class LevelDraws:
    """Draws of the level probabilities of all categorical columns.

    Except in `columns`, a column is numbered among the categorical ones.
    """

    columns: IntArray  #: their places among all features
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
        n_labels = self.probabilities[0].shape[1]
        link_sizes = [self.probabilities[child][0, 0].size for child in self.parents]
        return len(self) * n_labels * max(link_sizes, default=1)

    @property
    def n_uniforms(self) -> int:
        return len(self.columns)

    def take(self, draws: IntArray | list[int] | slice) -> "LevelDraws":
        return replace(self, probabilities=tuple(table[draws] for table in self.probabilities))

    def leaving_out(self, features: BoolArray) -> "LevelDraws":
        return self

    def added_to(self, features: FeatureModel) -> FeatureModel:
        return replace(features, levels=tuple(table.mean(axis=0) for table in self._marginals))

    def average(self) -> "LevelDraws":
        means = tuple(table.mean(axis=0, keepdims=True) for table in self.probabilities)
        return replace(self, probabilities=means)

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        codes = self.codes(rows)
        parent_codes = self.parent_codes(codes)
        total = np.zeros((len(rows), *self._log_tables[0].shape[2:]))
        for column, log_table in enumerate(self._log_tables):
            total += log_table[parent_codes[column], codes[column]]
        self.add_orphans(codes, total)
        return total

    def codes(self, rows: FloatArray) -> IntArray:
        """(column, obs): the codes, with -1 for a NaN and for a level that training never had."""
        raw_codes = np.nan_to_num(rows[:, self.columns].T, nan=-1).astype(int)
        return np.array(
            [recoding[raw] for recoding, raw in zip(self._recodings, raw_codes, strict=True)]
        )

    def parent_codes(self, codes: IntArray) -> IntArray:
        """(column, obs): the code of each column's parent, or 0 where it has none."""
        parent_codes = np.zeros_like(codes)
        parent_codes[list(self.parents)] = codes[list(self.parents.values())]
        return parent_codes

    def add_orphans(self, codes: IntArray, out: FloatArray) -> None:
        """Add the terms of the columns whose parent is missing, summed over its levels.

        Each such column passes its log likelihood of the parent's levels up the tree. A missing
        column sums its levels out. The sum joins `out` (obs, label, draw) if that column has a
        known parent or none, and is passed on up otherwise.
        """
        parent_codes = self.parent_codes(codes)
        # For a column: (row that lacks it, its level, label, draw), what its children say.
        from_children: dict[int, FloatArray] = {}
        for column in reversed(self._parents_first):
            log_table = self._log_tables[column]
            orphans = np.flatnonzero(parent_codes[column] < 0)
            # (orphan, parent's level, label, draw)
            message = log_table[:-1, codes[column, orphans]].swapaxes(0, 1)

            if column in from_children:
                lacking = np.flatnonzero(codes[column] < 0)
                # (row that lacks the column, parent's level, label, draw)
                summed = logsumexp(log_table[:-1, :-1] + from_children[column][:, None], axis=2)
                ends_here = parent_codes[column, lacking] >= 0
                finished = lacking[ends_here]
                out[finished] += summed[ends_here, parent_codes[column, finished]]
                message[codes[column, orphans] < 0] = summed[~ends_here]

            parent = self.parents.get(column)
            if parent is not None and orphans.size:
                from_children[parent] = from_children.get(parent, 0) + message

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.relative_log_density(rows), np.zeros((len(rows), len(self)))

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        return np.zeros(len(rows))

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def from_uniform(self, label: int, uniform: FloatArray, out: FloatArray) -> None:
        """Fill its columns of `out` with codes, by inverting their cumulative probabilities."""
        for column in self._parents_first:
            cumulative = np.cumsum(self.probabilities[column][:, label, ..., :-1], axis=-1)
            parent = self.parents.get(column)
            if parent is None:
                cumulative = cumulative[:, None]
            else:
                parent_codes = out[..., self.columns[parent], None].astype(int)
                cumulative = np.take_along_axis(cumulative, parent_codes, axis=1)
            out[..., self.columns[column]] = (uniform[..., column, None] >= cumulative).sum(axis=-1)

    def dataset(self, schema: Schema) -> xr.Dataset:
        """Give ``level_prob``, and for columns with a parent the conditional ``linked_prob``."""
        marginals = np.concatenate(self._marginals, axis=-1)
        dataset = xr.Dataset(
            {"level_prob": (("sample", "label", "level"), marginals)},
            {"level": level_names(schema)},
        )
        if self.parents:
            n_draws, n_labels, _ = marginals.shape
            tables = [
                self.probabilities[child].reshape(n_draws, n_labels, -1) for child in self.parents
            ]
            dataset["linked_prob"] = (("sample", "label", "link"), np.concatenate(tables, axis=-1))
            dataset.coords["link"] = link_names(schema, self.parents)
        return dataset

    @property
    def _parents_first(self) -> list[int]:
        """The columns, with every parent before its children."""
        roots = [column for column in range(len(self.columns)) if column not in self.parents]
        return [*roots, *self.parents]

    @cached_property
    def _marginals(self) -> list[FloatArray]:
        """For each column (draw, label, level): its probabilities, with its parent summed out."""
        marginals = list(self.probabilities)
        for child, parent in self.parents.items():
            marginals[child] = np.einsum("sku,skuv->skv", marginals[parent], marginals[child])
        return marginals

    @cached_property
    def _recodings(self) -> list[IntArray]:
        """For each column: each level's code, or -1 if it is impossible; and last, -1 for a NaN."""
        recodings = []
        for marginal in self._marginals:
            is_possible = marginal.max(axis=(0, 1)) > 0
            codes = np.where(is_possible, np.arange(len(is_possible)), -1)
            recodings.append(np.append(codes, -1))
        return recodings

    @cached_property
    def _log_tables(self) -> list[FloatArray]:
        """For each column: its log probabilities (parent's level + 1, level + 1, label, draw).

        The last place on the first two axes holds 0, and is where the code -1 of a NaN leads. A
        column with no parent has, as it were, a parent of a single level.
        """
        log_tables = []
        for table in self.probabilities:
            log_table = np.log(np.maximum(table, _IMPOSSIBLE))
            log_table = log_table.reshape(*table.shape[:2], -1, table.shape[-1])
            log_table = log_table.transpose(2, 3, 1, 0)
            log_tables.append(np.pad(log_table, [(0, 1), (0, 1), (0, 0), (0, 0)]))
        return log_tables
