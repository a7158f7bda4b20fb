"""Which fit scored which row, where every row was scored by fits that never saw it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._prediction.draws import Scorer, group_positions, log_odds
from pymc_decide._types import Array, FloatArray, IntArray


@dataclass(frozen=True)
class Folds:
    """Scores from two fits are on two scales, and each fit saw the other's rows. So rows are
    ranked only against those of the same fit."""

    fit: IntArray  #: (repeat, obs), numbered across all repeats
    log_probability: FloatArray  #: (repeat, obs, label)
    reference: FloatArray  #: (fit, row, label): what each fit says of the same few rows
    codes: IntArray  #: the labels that the fits were trained on
    groups: IntArray | None

    @property
    def n_folds(self) -> int:
        return len(self.reference) // len(self.fit)

    def take(self, rows: IntArray) -> "Folds":
        return replace(
            self,
            fit=self.fit[:, rows],
            log_probability=self.log_probability[:, rows],
            codes=self.codes[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def log_odds(self, label: int) -> FloatArray:
        """(repeat, obs)."""
        return _odds(self.log_probability, label)

    def standing(self, label: int) -> FloatArray:
        """(repeat, obs): each score's mid-rank among its own fit's scores for the reference rows,
        between 0 and 1. That scale is common to all fits, and owes nothing to the labels."""
        scores, result = self.log_odds(label), np.empty(self.fit.shape)
        for fit, reference in enumerate(np.sort(_odds(self.reference, label))):
            own = self.fit == fit
            below, up_to = (
                np.searchsorted(reference, scores[own], side) for side in ("left", "right")
            )
            result[own] = (below + up_to + 1) / (2 * len(reference) + 2)
        return result

    def split(self, groups: IntArray) -> bool:
        """Whether any of these groups has rows in several folds."""
        return len(np.unique(np.c_[groups, self.fit[0]], axis=0)) > len(np.unique(groups))

    def describe(self) -> str:
        repeats = f", repeated {len(self.fit)} times" if len(self.fit) > 1 else ""
        return f"{self.n_folds} folds{repeats}"


def _odds(log_probability: FloatArray, label: int) -> FloatArray:
    return log_odds(log_probability.swapaxes(1, 2), label)


@dataclass
class HeldOutScorer(Scorer):
    """For rows that are given by position: the mean over the fits that left each one out."""

    log_probability: FloatArray  #: (repeat, obs, label)
    fit: IntArray  #: (repeat, obs)
    prior: Prevalence
    #: Gives a fit's scorer, and the rows at some positions as it takes them. None without draws.
    behind: Callable[[int, IntArray], tuple[Scorer, Array]] | None = None

    @cached_property
    def _first(self) -> Scorer | None:
        return None if self.behind is None else self.behind(0, np.arange(1))[0]

    @property
    def n_parameter_draws(self) -> int:
        return 1 if self._first is None else self._first.n_draws * len(self.fit)

    @property
    def n_draws(self) -> int:
        return self.n_parameter_draws

    @property
    def covers(self) -> str:
        return super().covers if self._first is None else self._first.covers

    @property
    def floats_per_row(self) -> int:
        return self.log_probability[:, 0].size

    def integrate(self, at: Array) -> tuple[FloatArray, FloatArray]:
        mean = logsumexp(self.log_probability[:, at], axis=0)
        shares = np.where(self.prior.mean > 0, self.prior.mean, 1)
        return mean - log(shares), np.full(len(at), float(self.n_draws))

    def case_draws(self, at: Array) -> tuple[FloatArray, FloatArray]:
        if self._first is None:
            return np.exp(self.log_probability[:, at]).mean(axis=0)[..., None], np.ones((1, 1))
        shape = (len(at), len(self.prior.mean), len(self.fit), self._first.n_draws)
        draws, weights = np.empty(shape), np.empty((shape[0], *shape[2:]))
        for repeat, own, scorer, values in self._each_fit(at):
            draws[own, :, repeat], weights[own, repeat] = scorer.case_draws(values)
        return draws.reshape(*shape[:2], -1), weights.reshape(len(at), -1) / len(self.fit)

    @property
    def knows_typicality(self) -> bool:
        return self._first is not None and self._first.knows_typicality

    def typicality(self, at: Array) -> FloatArray:
        result = np.zeros(len(at))
        for _, own, scorer, values in self._each_fit(at):
            result[own] += scorer.typicality(values) / len(self.fit)
        return result

    def _each_fit(self, at: IntArray) -> Iterator[tuple[int, IntArray, Scorer, Array]]:
        assert self.behind is not None
        for repeat, fits in enumerate(self.fit[:, at]):
            for own in group_positions(fits):
                yield repeat, own, *self.behind(int(fits[own[0]]), at[own])
