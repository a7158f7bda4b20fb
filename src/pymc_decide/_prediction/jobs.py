"""Apply a function to a prediction's rows, block by block, in memory or lazily on Dask."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data.rows import Rows, Schema
from pymc_decide._runtime.blocks import for_each, slices
from pymc_decide._types import Array, FloatArray, IntArray


@dataclass(frozen=True)
class RowJob:
    """`work(rows, positions)` gives one float array for each of `shapes`, with rows first."""

    work: Callable[[FloatArray, IntArray], tuple[FloatArray, ...]]
    shapes: tuple[tuple[int, ...], ...]
    floats_per_row: int
    description: str

    def on(self, rows: Rows) -> list[Any]:
        return self._lazily(rows) if rows.lazy else self._in_memory(rows, 0)

    def _in_memory(self, rows: Rows, offset: int) -> list[FloatArray]:
        values = rows.values
        results: list[FloatArray] = [np.empty((len(values), *shape)) for shape in self.shapes]
        # Rows with the same gaps share a marginal model, so they go together.
        order = None if rows.complete else np.argsort(patterns(np.isnan(values)), kind="stable")

        def fill(block: slice) -> None:
            positions = np.arange(block.start, block.stop) if order is None else order[block]
            where = block if order is None else positions
            parts = self.work(values[where], positions + offset)
            for result, part in zip(results, parts, strict=True):
                result[where] = part

        if len(values):
            for_each(fill, slices(len(values), self.floats_per_row), self.description)
        return results

    def _lazily(self, rows: Rows) -> list[Any]:
        ends = list(accumulate((prod(shape) for shape in self.shapes), initial=0))
        packed = rows.values.map_blocks(
            partial(self._on_chunk, rows.schema),
            chunks=(rows.values.chunks[0], ends[-1:]),
            meta=np.empty((0, 0)),
            dtype=float,
        )
        return [
            packed[:, start:stop].reshape(-1, *shape)
            for start, stop, shape in zip(ends, ends[1:], self.shapes, strict=False)
        ]

    def _on_chunk(self, schema: Schema, chunk: Array, block_info: Any = None) -> FloatArray:
        start, stop = block_info[0]["array-location"][0]
        parts = self._in_memory(schema.encode(chunk, range(start, stop)), start)
        return np.hstack([part.reshape(len(chunk), prod(part.shape[1:])) for part in parts])


def patterns(missing: Any) -> IntArray:
    """A code for each row's pattern of missing features."""
    return same_rows(np.packbits(missing, axis=1))


def same_rows(values: Array) -> IntArray:
    """Codes from 0 up, in order of first appearance, that are equal where the rows are."""
    codes = np.zeros(len(values), dtype=np.int64)
    for column in values.T:
        levels, distinct = pd.factorize(column, use_na_sentinel=False)
        codes, seen = pd.factorize(codes * len(distinct) + levels)
        if len(seen) == len(values):
            break
    return codes


def group_positions(codes: IntArray) -> list[IntArray]:
    """The positions of each code that occurs, by ascending code."""
    if not len(codes):
        return []
    small = codes.astype(np.int16) if codes.max() < 2**15 else codes  # a radix sort
    order = np.argsort(small, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(small[order])) + 1)
