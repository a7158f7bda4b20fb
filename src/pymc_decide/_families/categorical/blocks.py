"""All the categorical columns as one block, in closed form or as draws."""

import ast
import keyword
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide import _kernels
from pymc_decide._data.names import plain, quote
from pymc_decide._data.rows import Schema
from pymc_decide._families.categorical.dirichlet import LevelPosterior
from pymc_decide._families.protocols import Degenerate
from pymc_decide._prediction.jobs import group_positions
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import FloatArray, IntArray

#: Stands for a probability of 0, so that a row which is impossible in every class has an answer.
_IMPOSSIBLE = 1e-100
_FLOATS_KEPT = 2**23


@dataclass(frozen=True)
class LevelDraws:
    columns: IntArray
    probabilities: tuple[FloatArray, ...]  #: (draw, label, level) for each column
    closed_form = None

    def __len__(self) -> int:
        return len(self.probabilities[0])

    @property
    def draws(self) -> "LevelDraws":
        return self

    @property
    def floats_per_row(self) -> int:
        return self.probabilities[0][..., 0].size

    @property
    def n_uniforms(self) -> int:
        return len(self.columns)

    def take(self, draws: Any) -> "LevelDraws":
        return replace(self, probabilities=tuple(one[draws] for one in self.probabilities))

    def average(self) -> "LevelDraws":
        means = tuple(one.mean(axis=0, keepdims=True) for one in self.probabilities)
        return replace(self, probabilities=means)

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        total = np.zeros((len(rows), *self._tables[0].shape[1:]))
        for table, codes in zip(self._tables, _codes(rows, self.columns), strict=True):
            total += table[codes]
        return total

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.relative_log_density(rows), np.zeros((len(rows), len(self)))

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        return np.zeros(len(rows))

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def from_uniform(self, label: int, uniform: FloatArray, out: FloatArray) -> None:
        for j, (column, one) in enumerate(zip(self.columns, self.probabilities, strict=True)):
            edges = np.cumsum(one[:, None, label, :-1], axis=-1)
            out[..., column] = (uniform[..., j, None] >= edges).sum(axis=-1)

    def dataset(self, schema: Schema) -> xr.Dataset:
        values = np.concatenate(self.probabilities, axis=-1)
        variables = {"level_prob": (("sample", "label", "level"), values)}
        return xr.Dataset(variables, {"level": level_names(schema)})

    @cached_property
    def _tables(self) -> list[FloatArray]:
        """(level + 1, label, draw). The last layer is for a gap."""
        tables = []
        for one in self.probabilities:
            logs = np.log(np.maximum(one, _IMPOSSIBLE)) * one.any(axis=(0, 1))
            tables.append(np.ascontiguousarray(np.pad(logs, [(0, 0), (0, 0), (0, 1)]).T))
        return tables


@dataclass(frozen=True)
class CategoricalBlock:
    columns: IntArray
    posteriors: tuple[LevelPosterior, ...]
    size: int
    seed: int

    @classmethod
    def of(
        cls, schema: Schema, counts: tuple[FloatArray, ...], size: int, seed: int
    ) -> "CategoricalBlock":
        return cls(np.flatnonzero(~schema.numeric), tuple(map(LevelPosterior, counts)), size, seed)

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
        return len(self.posteriors[0].counts)

    @cached_property
    def posterior_mean(self) -> LevelDraws:
        return LevelDraws(self.columns, tuple(one.mean[None] for one in self.posteriors))

    def sample_estimate(self, schema: Schema) -> LevelDraws:
        """Each class's own shares, so that a level which it never showed rules it out."""
        totals = [one.counts.sum(axis=1, keepdims=True) for one in self.posteriors]
        if empty := [j for j, total in zip(self.columns, totals, strict=True) if not total.all()]:
            raise Degenerate(
                f"The sample plug-in is undefined: a class has no value in the column "
                f"{quote(schema.features[empty])}.",
                "Use plug_in('posterior_mean').",
            )
        pairs = zip(self.posteriors, totals, strict=True)
        return LevelDraws(self.columns, tuple((one.counts / total)[None] for one, total in pairs))

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        return self.posterior_mean.relative_log_density(rows)[..., 0]

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.ones(len(rows))

    def case_sampler(self, rng: np.random.Generator) -> "_CaseSampler":
        return _CaseSampler(self)

    def _drawn(self, prior: bool) -> LevelDraws:
        floats = self.size * sum(one.counts.size for one in self.posteriors)
        require_memory(5 * floats, f"{self.size:,} draws of the levels", "Fit with fewer draws=.")
        rng = np.random.default_rng([self.seed, 5])
        return LevelDraws(
            self.columns, tuple(one.draw(self.size, rng, prior=prior) for one in self.posteriors)
        )


@dataclass(frozen=True)
class _CaseSampler:
    block: CategoricalBlock
    _kept: dict[tuple[int, int, int], FloatArray] = field(default_factory=dict)

    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        for j, codes in enumerate(_codes(rows, self.block.columns)):
            for places in group_positions(codes):
                if (level := int(codes[places[0]])) >= 0 and self.block.posteriors[j].seen[level]:
                    for label in np.flatnonzero(np.diff(edges[places]).any(axis=0)).tolist():
                        table = self._table(j, level, label)
                        _kernels.bartlett.add_where_supposed(table, label, edges, places, out)

    def _table(self, column: int, level: int, label: int) -> FloatArray:
        if (table := self._kept.get((column, level, label))) is None:
            rng = np.random.default_rng([self.block.seed, 6, column, level, label])
            table = self.block.posteriors[column].draw_given(level, label, self.block.size, rng)
            if len(self._kept) * table.size > _FLOATS_KEPT:
                self._kept.clear()
            self._kept[column, level, label] = table
        return table


def _codes(rows: FloatArray, columns: IntArray) -> IntArray:
    """(column, obs), with -1 for a gap."""
    return np.nan_to_num(rows[:, columns].T, nan=-1).astype(int)


def level_names(schema: Schema) -> list[str]:
    """Such as "sex: 'f'": text for a coordinate, from which `read_level_name` gets both back."""
    names = []
    for feature, levels in zip(schema.features.tolist(), schema.feature_levels, strict=True):
        bare = isinstance(feature, str) and feature.isascii() and feature.isidentifier()
        column = feature if bare and not keyword.iskeyword(feature) else repr(feature)
        names += [f"{column}: {plain(level)!r}" for level in (() if levels is None else levels)]
    return names


def read_level_name(text: str) -> tuple[Any, Any]:
    try:
        entry: Any = ast.parse(f"{{{text}}}", mode="eval").body
        key, level = entry.keys[0], ast.literal_eval(entry.values[0])
        return key.id if isinstance(key, ast.Name) else ast.literal_eval(key), level
    except (SyntaxError, ValueError, AttributeError, IndexError):
        raise ValueError(
            f"Each 'level' must name a column and a level, as in \"sex: 'f'\", not {text!r}."
        ) from None
