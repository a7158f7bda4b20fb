"""How a model turns blocks of rows into class probabilities, and into draws of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from math import prod
from typing import Any, Protocol

import numpy as np

from pymc_decide import _kernels
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.repeats import same_rows
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._results import DRAWS
from pymc_decide._runtime import for_each, slices
from pymc_decide._types import Array, FloatArray, IntArray, Side

_ENOUGH_DRAWS = 100  #: they give a probability to within 0.05


class Scorer(ABC):
    """A posterior and a prevalence, applied to blocks of rows. Each row is treated on its own."""

    prior: Prevalence

    @property
    @abstractmethod
    def n_parameter_draws(self) -> int:
        """The number of draws of the model's parameters: 1 if they are taken as known."""

    @property
    def n_draws(self) -> int:
        """The number of draws for each case, which an uncertain prevalence alone can call for."""
        alone = self.n_parameter_draws == 1 and self.prior.counts is not None
        return DRAWS if alone else self.n_parameter_draws

    @property
    def weighted(self) -> bool:
        """Whether `integrate` is a weighted sum over draws, and so slow and inexact."""
        return False

    @property
    def least_ess(self) -> float:
        """The effective number of draws below which a row's probabilities are rough."""
        return min(_ENOUGH_DRAWS, self.n_draws / 2)

    @property
    def block_factor(self) -> int:
        """By how much its blocks of draws should outgrow the usual ones."""
        return 1

    @property
    def covers(self) -> str:
        """What an interval from `case_draws` is about."""
        return "uncertainty about the parameters, for each case on its own"

    @property
    @abstractmethod
    def floats_per_row(self) -> int:
        """The working memory of `integrate`."""

    @abstractmethod
    def integrate(self, rows: Array, /) -> tuple[FloatArray, FloatArray]:
        """log p(x | label) up to a constant for each row (obs, label), and the weights' ESS."""

    @abstractmethod
    def case_draws(self, rows: Array, /) -> tuple[FloatArray, FloatArray]:
        """Class probabilities given each row (obs, label, draw), and weights (obs or 1, draw)."""

    def log_joint(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        """(obs, label, draw) under whole parameter draws, up to a term that labels share."""
        raise NotImplementedError("Rows that were left out share no draws.")

    @property
    def knows_typicality(self) -> bool:
        """Whether the model knows the distribution of x."""
        return True

    def typicality(self, rows: Array, /) -> FloatArray:
        """(obs,)."""
        raise NotImplementedError


class Densities(Protocol):
    """log p(x | label) under each of some parameter draws."""

    @property
    def n_draws(self) -> int: ...

    @property
    def floats_per_row(self) -> int: ...

    def log_density(
        self, rows: Array, /, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """New arrays (obs, label, draw) and (obs, draw), whose sum it is.

        The second is what labels share. Kept apart, it cannot swamp their differences.
        """

    @property
    def typicality(self) -> Callable[[FloatArray], FloatArray] | None:
        """None for a model that does not know the distribution of x."""


@dataclass
class WeightedDraws(Scorer):
    """Integrates over parameter draws, each weighted by the density that it gives the row."""

    densities: Densities
    prior: Prevalence
    seed: int = 0

    @property
    def n_parameter_draws(self) -> int:
        return self.densities.n_draws

    @property
    def weighted(self) -> bool:
        return self.densities.n_draws > 1

    @property
    def floats_per_row(self) -> int:
        return self.densities.floats_per_row

    @property
    def block_factor(self) -> int:
        return getattr(self.densities, "block_factor", 1)

    @cached_property
    def _log_prior(self) -> FloatArray:
        rng = np.random.default_rng([self.seed, 1])
        return np.ascontiguousarray(self.prior.log_draws(self.n_draws, rng).T)

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        specific, common = self.densities.log_density(rows)
        if not self.weighted:
            return specific[..., 0], np.full(len(rows), float(self.n_draws))
        if self.prior.samples is not None:
            # These draws may go with the densities', so the product is what is averaged.
            mean = self.prior.mean
            specific += self._log_prior - np.log(np.where(mean > 0, mean, 1))[:, None]
        return _kernels.draws.integrate(specific, common, log(self.prior.mean))

    def case_draws(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        specific, common = self._case_densities(rows)
        if self.weighted:
            specific += self._log_prior
        else:
            possible = np.where(self.prior.mean[:, None] > 0, specific, -np.inf)
            relative = possible - possible.max(axis=1, keepdims=True)
            specific = np.add(relative, self._log_prior, order="C")
            common = np.zeros((len(rows), self.n_draws))
        return specific, _kernels.draws.normalise_and_weigh(specific, common)

    def _case_densities(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give the densities whose spread over the draws is that of the parameters."""
        return self.densities.log_density(rows)

    def log_joint(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        return self.densities.log_density(rows, draws)[0] + self._log_prior[:, draws]

    @property
    def knows_typicality(self) -> bool:
        return self.densities.typicality is not None

    def typicality(self, rows: FloatArray) -> FloatArray:
        assert self.densities.typicality is not None
        return self.densities.typicality(rows)


def log_posterior(log_likelihood: FloatArray, prior: FloatArray) -> FloatArray:
    """Bayes' rule on (obs, label), exact also where one probability rounds to 1."""
    joint = np.array(log_likelihood.T, order="C")
    joint[prior == 0] = -np.inf
    joint -= joint.max(axis=0)
    joint += log(prior)[:, None]
    joint -= joint.max(axis=0)
    leads = joint == 0
    others = np.where(leads, 0.0, np.exp(joint)).sum(axis=0) + (leads.sum(axis=0) - 1)
    return (joint - np.log1p(others)).T


def log_probability(scorer: Scorer, rows: Array) -> FloatArray:
    """(obs, label), in blocks."""
    parts = [scorer.integrate(rows[block])[0] for block in slices(len(rows), scorer.floats_per_row)]
    return log_posterior(np.concatenate(parts), scorer.prior.mean)


def log_odds(log_joint: FloatArray, side: Side) -> FloatArray:
    """The log odds of one side against the rest: (obs, label, ...) -> (obs, ...)."""
    rest = np.logaddexp.reduce(np.delete(log_joint, side, axis=1), axis=1)
    if isinstance(side, tuple):
        return np.logaddexp.reduce(log_joint[:, side], axis=1) - rest
    return log_joint[:, side] - rest


def of_side(probability: FloatArray, side: Side) -> FloatArray:
    """(..., label) -> (...)."""
    return np.minimum(probability[..., np.atleast_1d(side)].sum(axis=-1), 1)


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
        # Rows with the same missing values share a marginal model, so they go together.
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
    if (missing == missing[:1]).all():
        return np.zeros(len(missing), np.int64)
    return same_rows(np.packbits(missing, axis=1))


def group_positions(codes: IntArray) -> list[IntArray]:
    """The positions of each code that occurs, by ascending code."""
    if not len(codes):
        return []
    small = codes.astype(np.int16) if codes.max() < 2**15 else codes  # a radix sort
    order = np.argsort(small, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(small[order])) + 1)
