"""A model of p(label | x) on terms: its settings, its posterior and its classifier."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from pymc_decide._data.names import flag, one_of
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._data.training import SAMPLED_ROWS, Training
from pymc_decide._fitting.diagnostics import worst_of
from pymc_decide._fitting.effort import FULL_EFFORT, Effort
from pymc_decide._fitting.inference_data import inference_data, likelihood_dataset
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.run import Run
from pymc_decide._fitting.sufficient import warn_of_single_rows
from pymc_decide._models.base import Classifier
from pymc_decide._models.regression.likelihood import Pattern, Regression
from pymc_decide._models.regression.terms import Terms
from pymc_decide._prediction.draws import Scorer, WeightedDraws
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray, Seed

INTERCEPT_SD = 10.0  #: of a contrast at the features' mean: wide enough for any prevalence
#: The log-normal prior on what all terms together add to a contrast: its median, and its log's sd.
#: Its middle 95% runs from next to no signal to classes that are all but separated.
SIGNAL, SIGNAL_SPREAD = 1.5, 1.25
MOST_COEFFICIENTS = 5000  #: that are solved for together, which costs their number cubed


@dataclass(frozen=True)
class Settings:
    gaussianize: bool
    sampler: str
    prior: Any
    run: Run

    @classmethod
    def read(cls, params: Mapping[str, Any], effort: Effort = FULL_EFFORT) -> "Settings":
        sampler = one_of(params["sampler"], ("auto", "nuts"), "sampler")
        prior = dict(given) if isinstance(given := params.get("prior"), Mapping) else given
        return cls(
            flag(params["gaussianize"], "gaussianize"), sampler, prior, Run.read(params, effort)
        )

    def arguments(self) -> dict[str, Any]:
        own = {"gaussianize": self.gaussianize, "sampler": self.sampler, "prior": self.prior}
        return own | self.run.arguments()


def least_terms(training: Training) -> int:
    """What the number of terms is known to reach, before anything is computed."""
    values = training.rows.values
    return 1 + int((np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)).sum())


@dataclass(frozen=True)
class TermRows:
    """Training rows as terms, which the logistic model and the process share."""

    terms: Terms
    training: Training  #: in the columns that the terms use

    @classmethod
    def of(cls, prepared: Prepared, gaussianize: bool, *, keep_order: bool = False) -> "TermRows":
        """Learn the terms, once for all regressions on these rows.

        Unless they are to `keep_order`, the rows are condensed. A seed then gives the same draws
        for any order of the rows, and for weights as for repeated rows. With many rows, the draws
        matter too little for that to be worth a sort.
        """

        def learn() -> "TermRows":
            prepared.screen()
            training = prepared.training
            warn_of_single_rows(training)
            if not keep_order and len(training.rows) <= SAMPLED_ROWS:
                training = prepared.condensed
            training = prepared.in_useful_columns(training)
            informative = [absence.column for absence in prepared.absences]
            return cls(Terms.learn(training, gaussianize, informative), training)

        return prepared.once(("terms", gaussianize, keep_order), learn)

    @cached_property
    def regression(self) -> Regression:
        """The likelihood, which takes memory, and so is made only once a model has room for it."""
        return _regression_on(self.terms, self.training)


def _regression_on(terms: Terms, training: Training) -> Regression:
    rows = training.rows.values
    pattern, patterns = np.full(len(rows), -1), list[Pattern]()
    for places, hidden, values in terms.imputations(rows):
        pattern[places] = len(patterns)
        patterns.append(Pattern(hidden, values))
    by_row = terms.design(rows), training.codes, training.counts
    return Regression(*by_row, len(training.labels), pattern, tuple(patterns))


@dataclass(frozen=True)
class LogOdds(Posterior):
    """p(label | x) over the training rows' mix of classes is p(x | label) / p(x), and so stands
    in for the class densities. One draw means known values."""

    labels: Array
    schema: Schema
    terms: Terms
    prevalence: Prevalence
    odds: FloatArray  #: (draw, K - 1, coefficient): of each further label against the first
    seed: int
    n_rows: float  #: in training
    #: The labels' places from first to last, where y was an ordered categorical.
    label_order: IntArray | None = field(default=None, kw_only=True)

    @abstractmethod
    def log_probability(self, rows: FloatArray, draws: IntArray | None, fill: bool) -> FloatArray:
        """(obs, label, draw). With `fill`, each draw has missing values of its own. Without it,
        and where an absence is itself the finding, each draw averages over them."""

    @property
    def ordered_labels(self) -> IntArray:
        """The labels' places from first to last. Odds are stated against the first."""
        return np.arange(len(self.labels)) if self.label_order is None else self.label_order

    @property
    def n_draws(self) -> int:
        return len(self.odds)

    @property
    def floats_per_row(self) -> int:
        return max(len(self.labels) * self.n_draws, self.odds.shape[2])

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        return _LogOddsScorer(self, prevalence or self.prevalence, self.seed)

    def leaving_out(self, features: BoolArray) -> Self:
        if not features.any():
            return self
        return replace(self, terms=replace(self.terms, left_out=features))

    def informative_absences(self) -> BoolArray:
        return np.isin(np.arange(len(self.schema.features)), self.terms.telling)

    def typicality(self, rows: FloatArray) -> FloatArray:
        return self.terms.typicality(rows, self.n_rows)

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Chosen `draws` serve many rows at once, whose missing values must not move together."""
        logs = self.log_probability(rows, draws, fill=draws is None)
        logs -= np.log(self.prevalence.mean)[:, None]
        return logs, np.zeros(logs.shape[::2])


@dataclass
class _LogOddsScorer(WeightedDraws):
    densities: LogOdds

    def _case_densities(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Average each draw over what a row lacks, since knowing the parameters would not show it.

        The row's probability comes from other imputations, one for each draw, which is far quicker.
        The draws are centred on that probability, so that the two errors cannot part them.
        """
        posterior = self.densities
        logs, common = posterior.log_density(rows)
        incomplete = np.flatnonzero(posterior.schema.unknown(rows).any(axis=1))
        if incomplete.size and posterior.n_draws > 1:
            log_shares = np.log(posterior.prevalence.mean)[:, None]
            averaged = posterior.log_probability(rows[incomplete], None, fill=False)
            averaged += _log_mean(logs[incomplete] + log_shares) - _log_mean(averaged)
            logs[incomplete] = normalised(averaged) - log_shares
        return logs, common


def _log_mean(logs: FloatArray) -> FloatArray:
    """(obs, label, draw) -> (obs, label, 1), but for a constant."""
    return logsumexp(logs, axis=2, keepdims=True)


def normalised(logs: FloatArray) -> FloatArray:
    """Turn logits (obs, label, draw) into log probabilities, in place."""
    logs -= logs.max(axis=1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    return logs


class RegressionClassifier(Classifier):
    """Its fit has `settings`, `groups()` and the `order` of their draws, `parameters` and
    `sample_stats`."""

    _may_be_left_out = True
    _uses_every_column = True

    def __init__(
        self,
        *,
        prior: Any = None,
        categorical: Any = None,
        gaussianize: bool = False,
        sampler: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        random_state: Seed = None,
        progressbar: bool = True,
        sample_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.prior = prior
        self.categorical = categorical
        self.gaussianize = gaussianize
        self.sampler = sampler
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sample_kwargs = sample_kwargs

    def with_log_likelihood(self, X: Any, y: Any) -> Any:
        """A copy of ``idata_`` with the training rows' log p(label | x), for ``az.loo``."""
        fit, training = self._fit, self._training_again(X, y)
        rows, run = training.rows, fit.settings.run
        floats = 3 * len(rows) * len(self.classes_) * run.size
        require_memory(floats, f"The log likelihood of {len(rows):,} rows", "Use validate.")
        logs = fit.posterior.log_probability(rows.values, None, fill=False)
        values = logs[np.arange(len(rows)), training.codes][:, fit.order]
        pointwise = likelihood_dataset(values, run, rows.index)
        return inference_data(fit.groups() | {"log_likelihood": pointwise})

    def _convergence(self) -> dict[str, float]:
        (r_hat, ess), stats = worst_of(self._fit.parameters), self._fit.sample_stats
        nuts = {} if stats is None else {"divergences": int(np.sum(stats.get("diverging", 0)))}
        return {"r_hat": r_hat, "ess": ess} | nuts

    def _takes_wild_cells(self) -> bool:
        return bool(self.gaussianize)

    def _arguments_under(self, prior: Any) -> dict[str, Any]:
        settings = self._fit.settings
        for_nuts = {"sample_kwargs": None} if settings.sampler == "auto" else {}  # of another prior
        return settings.arguments() | {"prior": prior} | for_nuts
