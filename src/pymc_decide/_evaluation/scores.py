"""What one model or marker says of the rows: probabilities, a ranking, and how stable they are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from pymc_decide._data.names import quote
from pymc_decide._data.row_values import read_marker
from pymc_decide._decision.costs import Costs, own_actions
from pymc_decide._evaluation.sample import Sample
from pymc_decide._prediction.folds import Folds
from pymc_decide._prediction.prediction import Cases, Prediction, cases_of
from pymc_decide._prediction.scorer import log_odds
from pymc_decide._types import BoolArray, FloatArray, IntArray

_ROUNDING = 1e-13
_MARKER_ROUNDING = 4 * float(
    np.finfo(float).eps
)  #: a marker has no scale, and may be a tiny p-value
_SURE = 6.0  #: log odds beyond which a change alters no score much


@dataclass(frozen=True)
class Scores:
    """Arrays lead with the repeat. A prediction for test rows, or a marker, has one."""

    source: Cases | FloatArray
    index: pd.Index | None

    @classmethod
    def read(cls, given: Any, name: str, markers: bool) -> "Scores":
        if isinstance(given, Prediction) or not markers:
            cases = cases_of(given, name)
            return cls(cases, cases.rows.index)
        return cls(*read_marker(given, name))

    def __len__(self) -> int:
        return len(self.source)

    @property
    def cases(self) -> Cases | None:
        return self.source if isinstance(self.source, Cases) else None

    @property
    def folds(self) -> Folds | None:
        return None if self.cases is None else self.cases.folds

    @property
    def scale(self) -> str:
        return "score" if self.cases is None else "log odds"

    @cached_property
    def log_probability(self) -> FloatArray:
        """(repeat, obs, label), for scores that concern one row at a time."""
        assert self.cases is not None
        if self.folds is None or self.cases.left_out:
            return self.cases.log_probability[None]
        return self.folds.log_probability

    def probability(self, sample: Sample) -> FloatArray:
        """(repeat, obs, label)."""
        if self.cases is not None and self.cases.given is not None:
            return self.cases.given[None, sample.rows]
        return np.exp(self.log_probability[:, sample.rows])

    def actions(self, costs: Costs, sample: Sample) -> IntArray:
        """(repeat, obs). `costs` are those of the sample's rows."""
        assert self.cases is not None
        own = own_actions(self.cases, costs)
        return costs.choose_each(self.probability(sample)) if own is None else own[:, sample.rows]

    def ranks(self, label: int) -> bool:
        return self.cases is None or 0 < self.cases.scorer.prior.mean[label] < 1

    def of(self, label: int, sample: Sample) -> FloatArray:
        """(repeat, obs): high where it favours `label`. Across fits they may only meet a cut."""
        cases = self.source
        if not isinstance(cases, Cases):
            return _without_rounding(cases[None, sample.rows], _MARKER_ROUNDING, 0)
        if cases.left_out and cases.folds is None:
            raise ValueError(
                "These rows were each scored by another fit, so they cannot be ranked together. "
                "A class has too few rows for folds: merge or drop it, or use the default prior."
            )
        if not self.ranks(label):
            raise ValueError(
                f"The prevalence settles the label {quote(cases.labels[[label]])} for every "
                "row, so there is nothing to rank. Classify with a prevalence between 0 and 1."
            )
        if cases.folds is not None:
            return _without_rounding(cases.folds.log_odds(label)[:, sample.rows])
        odds = log_odds(cases.log_probability[sample.rows], label)
        if cases.given is None:
            return _without_rounding(odds[None])
        own = cases.given[sample.rows, label]
        return np.where(own < 1, logit(own), np.maximum(odds, 37))[None]

    def profile(self, sample: Sample) -> FloatArray:
        """(repeat, obs, m): the log odds of each label, in the range where they matter."""
        if self.cases is None:
            return np.zeros((1, len(sample), 1))
        logs = self.log_probability if self.folds is None else self.folds.log_probability
        with np.errstate(divide="ignore"):
            odds = logs[:, sample.rows] - np.log(-np.expm1(np.minimum(logs[:, sample.rows], 0)))
        return _SURE * np.tanh(odds / _SURE)


def at_least(scores: FloatArray, cut: float) -> BoolArray:
    """A score that differs from the cut by rounding, also to single precision, reaches it."""
    with np.errstate(over="ignore"):
        return (scores >= cut - _MARKER_ROUNDING * abs(cut)) | (scores == np.float32(cut))


def _without_rounding(scores: FloatArray, share: float = _ROUNDING, floor: float = 1) -> FloatArray:
    """Scores that differ by so small a `share` of their size, plus a `floor`, become equal."""
    order = np.argsort(scores, axis=None)
    ordered, result = scores.ravel()[order], np.empty(scores.size)
    with np.errstate(invalid="ignore"):
        tied = np.diff(ordered) < share * (floor + np.minimum(abs(ordered[1:]), 1e3))
    starts = np.where(np.r_[False, tied], 0, np.arange(scores.size))
    result[order] = ordered[np.maximum.accumulate(starts)]
    return result.reshape(scores.shape)


def instability(sample: Sample, one: Scores, other: Scores | None = None) -> float:
    """How much of the spread of the scores within a class, or of the difference between two
    models' scores, is owed to the chance of the training rows: from 0 to 1.

    A row's score moves between repeats because each fit lacks another fold, so that movement is
    one fold's part of what a whole new training set would do.
    """
    models = [one] if other is None else [one, other]
    held = [model.folds for model in models if model.folds is not None]
    if not held:
        return 0.0
    if min(len(folds.fit) for folds in held) < 2:
        return 1.0
    profiles = [model.profile(sample) for model in models]
    repeats = min(len(folds.fit) for folds in held)
    scores = profiles[0][:repeats] - (0 if other is None else profiles[1][:repeats])
    moving = scores.var(axis=0, ddof=1).mean()
    centres = {k: scores[:, own].mean(axis=(0, 1)) for k, own in sample.members.items()}
    within = sum(((scores[:, own] - centres[k]) ** 2).sum() for k, own in sample.members.items())
    n_folds = max(folds.n_folds for folds in held)
    return float(min(n_folds * moving * scores.size / within, 1.0)) if within > 0 else 1.0


#: What full instability adds to the variance of each kind of score, as a multiple of that on test
#: rows. Each held-out row trains the others' fits, and the model's own true score varies too.
#: The second is for paired differences. tests/benchmarks/validation.py measures the result.
EXCESS = {"auc": (1.25, 1.7), "risk": (1.0, 0.6), "log_loss": (2.0, 1.8)}


def inflation(kind: str, sample: Sample, one: Scores, other: Scores | None = None) -> float:
    return 1 + EXCESS[kind][other is not None] * instability(sample, one, other)
