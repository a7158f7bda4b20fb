"""What a regression starts from: its settings, the priors that all share, and its rows as terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from pymc_decide._data.options import flag, one_of
from pymc_decide._data.training import SAMPLED_ROWS, Training
from pymc_decide._fitting.effort import FULL_EFFORT, Effort
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.run import Run
from pymc_decide._fitting.sufficient import warn_of_single_rows
from pymc_decide._models.regression.gaps import Gaps
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._models.regression.terms import Terms

INTERCEPT_SD = 10.0  #: of a contrast at the features' mean: wide enough for any prevalence
#: The median of the log-normal prior on what all terms together add to a contrast.
SIGNAL = 1.5
#: The standard deviation of that prior's logarithm. Its middle 95% runs from next to no signal to
#: classes that are all but separated.
SIGNAL_SPREAD = 1.25

SamplerName: TypeAlias = Literal["auto", "nuts"]


@dataclass(frozen=True)
class RegressionSettings:
    """An estimator's parameters as they were at the fit. Each model checks its `prior` itself."""

    gaussianize: bool
    sampler: str
    prior: Any
    run: Run

    @classmethod
    def read(cls, params: Mapping[str, Any], effort: Effort = FULL_EFFORT) -> "RegressionSettings":
        """Check and gather an estimator's parameters."""
        sampler = one_of(params["sampler"], ("auto", "nuts"), "sampler")
        prior = params.get("prior")
        if isinstance(prior, Mapping):
            prior = dict(prior)  # a copy, since the user may go on to change theirs
        return cls(
            gaussianize=flag(params["gaussianize"], "gaussianize"),
            sampler=sampler,
            prior=prior,
            run=Run.read(params, effort),
        )

    def arguments(self) -> dict[str, Any]:
        """Give the parameters that `read` turns into these settings."""
        return {
            "gaussianize": self.gaussianize,
            "sampler": self.sampler,
            "prior": self.prior,
            **self.run.arguments(),
        }


def least_terms(training: Training) -> int:
    """Bound the number of terms from below, before anything is computed.

    There is the constant, and at least one term for each column that varies.
    """
    values = training.rows.values
    varies = np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)
    return 1 + int(varies.sum())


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
            terms = Terms.learn(
                training,
                prepared.population,
                gaussianize=gaussianize,
                informatively_missing=[absence.column for absence in prepared.absences],
            )
            return cls(terms, training)

        return prepared.once(("terms", gaussianize, keep_order), learn)

    @cached_property
    def regression(self) -> Regression:
        """The likelihood, which takes memory, and so is made only once a model has room for it."""
        design, residuals = self.terms.design(self.training.rows.values)
        return Regression(
            design=design,
            codes=self.training.codes,
            counts=self.training.counts,
            n_labels=len(self.training.labels),
            gaps=Gaps.of(residuals),
        )
