"""A model's answer for some rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from pymc_decide._data.labels import require_same_order
from pymc_decide._data.names import counted, quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.repeats import same_rows
from pymc_decide._data.rows import Rows
from pymc_decide._data.tables import row_index
from pymc_decide._prediction.draws import RowJob, Scorer, log_posterior
from pymc_decide._prediction.external import ForeignDraws
from pymc_decide._prediction.held_out import Folds
from pymc_decide._results import BOUNDS, Intervals
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, warn

_LONG_JOB = 2**23  #: floats


@dataclass(frozen=True)
class Cases:
    """What stands behind a Prediction, for the rest of the package."""

    scorer: Scorer
    rows: Rows
    stated: Prevalence | None
    labels: Array
    knows_prior: bool = True
    pareto_k: FloatArray | None = None
    left_out: bool = False  #: its own probabilities are those of leaving one row out
    folds: Folds | None = None  #: where the rows trained the fits that scored the others
    given: FloatArray | None = None  #: (obs, label), where they are the user's own, digit for digit
    #: Recognises training rows, from their labels and how often each occurred.
    trained_on: Callable[[Rows, IntArray, FloatArray | None], bool] | None = None
    origin: "Origin | None" = None
    own: "OwnActions | None" = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def obs(self) -> pd.Index:
        return self.rows.obs

    @property
    def rule(self) -> "Ruling | None":
        return None if self.own is None else self.own.rule

    @property
    def shares_draws(self) -> bool:
        """Whether one posterior scored all the rows."""
        return self.folds is None and not self.left_out

    @cached_property
    def _integrated(self) -> list[Any]:
        n_labels = len(self.labels)
        if not self.rows.lazy:
            what = f"The probabilities of {n_labels:,} labels for {len(self):,} rows"
            require_memory(2 * len(self) * n_labels, what, "Classify fewer rows at a time.")
        work = partial(_integrate, self.scorer)
        job = RowJob(work, ((n_labels,), ()), self.scorer.floats_per_row, "Integrating")
        return job.on(self.rows)

    @property
    def lazy_log_probability(self) -> Any:
        """(obs, label); a Dask array if the rows are one."""
        return self._integrated[0] if self.rows.lazy else self.log_probability

    @cached_property
    def log_probability(self) -> FloatArray:
        """(obs, label), in memory."""
        values = np.asarray(self._integrated[0])
        if self.scorer.weighted and not self.rows.lazy and self.rows.values.ndim == 2:
            # Sums over draws go through BLAS, which may round equal rows differently.
            codes = same_rows(self.rows.values)
            values = values[np.unique(codes, return_index=True)[1][codes]]
        values.flags.writeable = False
        return values

    def are_training_rows(self, codes: IntArray, counts: FloatArray | None) -> bool:
        if self.trained_on is None or self.rows.lazy:
            return False
        return self.trained_on(self.rows, codes, counts)

    def take(self, positions: IntArray) -> "Cases":
        index = self.obs if self.rows.index is None else self.rows.index
        rows = replace(self.rows, index=index).take(positions)
        return replace(
            self,
            rows=rows,
            pareto_k=None if self.pareto_k is None else self.pareto_k[positions],
            folds=None if self.folds is None else self.folds.take(positions),
            given=None if self.given is None else self.given[positions],
            own=self.own and self.own.take(positions),
        )

    def warn_of_weights(self) -> None:
        if self.scorer.weighted and not self.rows.lazy:
            warn_of_weights(self._integrated[1], self.scorer)

    def draws_job(self, work: Any, shapes: tuple[tuple[int, ...], ...], floats: int) -> list[Any]:
        """Run a job that holds `floats` numbers for each row and draw.

        A block is costly to set up, so blocks outgrow the cache where enough are left to share.
        """
        per_row = max(floats * self.scorer.n_draws, self.scorer.floats_per_row)
        growth = (4 if len(self) * per_row > _LONG_JOB else 2) * self.scorer.block_factor
        return RowJob(work, shapes, per_row // growth, "Drawing").on(self.rows)

    def log_joint(self, draws: IntArray) -> FloatArray:
        """(obs, label, draw) under a few whole parameter draws."""
        shape = (len(self.labels), len(draws))
        work = partial(_log_joint, self.scorer, draws)
        floats = max(shape[0] * shape[1], len(self.rows.schema.features))
        return np.asarray(RowJob(work, (shape,), floats, "Evaluation").on(self.rows)[0])


@dataclass(frozen=True)
class OwnActions:
    """Actions that do not follow from the probabilities."""

    codes: IntArray  #: (repeat, obs)
    #: They were given under the loss in use. Otherwise they are the labels that another library's
    #: model predicts, as by a threshold of its own, and count only where no loss is stated.
    given: bool = False
    rule: "Ruling | None" = None

    def take(self, positions: IntArray) -> "OwnActions":
        rule = self.rule and replace(self.rule, reasons=self.rule.reasons[:, positions])
        return replace(self, codes=self.codes[:, positions], rule=rule)


@dataclass(frozen=True)
class Ruling:
    """What a rule's actions come with. The codes are then places among its `actions`."""

    actions: Array
    loss: Any  #: None for the zero-one loss
    positive: Any
    reasons: Array  #: (repeat, obs)
    words: str  #: the rule, as a report states it
    method: str


@dataclass(frozen=True)
class Origin:
    """The model behind a prediction, for what describes or checks it."""

    describe: Callable[[], Any] | None = None  #: gives its `Description`
    posterior: Any = None  #: after validation, that of all rows
    fit: Any = None  #: where that is known too
    rows: Rows | None = None  #: after validation, where they can be read: a case is its position
    plug_in: Callable[[str], Cases] | None = None  #: an estimate's cases, in the same folds


class Prediction:
    """Class probabilities for some rows, with the posterior that they came from.

    Get one from a model's ``classify``, or from your own model's draws with
    :meth:`from_probability` or :meth:`from_log_joint`. Nothing is computed until it is needed,
    and draws are made in blocks of rows.
    """

    def __init__(self, cases: Cases) -> None:
        self._cases = cases

    @classmethod
    def from_probability(
        cls,
        p: Any,
        *,
        labels: Any = None,
        positive: Any = None,
        prevalence: Any = None,
        training_prevalence: Any = None,
    ) -> "Prediction":
        """Wrap a model of p(label | x), such as a logistic regression.

        Parameters
        ----------
        p
            A DataArray ``([chain, draw,] obs, label)``, as PyMC and Bambi give; a table with a
            column for each label; or a plain array of such a shape. Rounded values are
            renormalised.
        labels
            The labels in the order of `p`, where `p` does not name them.
        positive
            For two labels: `p` has no label dimension, and is the probability of this one.
        prevalence
            The prevalence to predict for, as in ``classify``. Needs `training_prevalence`.
        training_prevalence
            The class proportions of the rows that the model was fitted to, by label.

        Examples
        --------
        >>> from pymc_decide import Prediction
        >>> prediction = Prediction.from_probability([[0.75, 0.25]], labels=["well", "ill"])
        >>> round(prediction.probability.sel(label="ill").item(), 6)
        0.25
        """
        given = ForeignDraws.read(p, labels, "p", positive)
        cases = _foreign_cases(given.as_probabilities(), training_prevalence, prevalence)
        if prevalence is None and given.values.shape[2] == 1:
            own = given.values[..., 0]
            totals = own.sum(axis=1, keepdims=True)
            cases = replace(
                cases, given=np.minimum(np.where(abs(totals - 1) > 1e-5, own / totals, own), 1)
            )
        return cls(cases)

    @classmethod
    def from_log_joint(
        cls,
        log_joint: Any,
        *,
        labels: Any = None,
        prevalence: Any = None,
        training_prevalence: Any = None,
    ) -> "Prediction":
        """Wrap a generative model, from log p(x, label | θ) under each draw.

        The shapes and arguments are those of :meth:`from_probability`. Keep every term that
        depends on θ, since a draw's weight is p(x | θ). `training_prevalence` is the class
        probabilities inside `log_joint`, and may be their draws ``(chain, draw, label)``.
        """
        draws = ForeignDraws.read(log_joint, labels, "log_joint")
        return cls(_foreign_cases(draws, training_prevalence, prevalence))

    @property
    def probability(self) -> xr.DataArray:
        """``(obs, label)``: class probabilities, with the parameters integrated out."""
        cases = self._cases
        cases.warn_of_weights()
        if cases.given is not None and np.allclose(cases.given.sum(axis=1), 1, 0, 1e-14):
            return self._labelled(cases.given.copy(), "probability")
        return self._labelled(np.exp(cases.lazy_log_probability), "probability")

    @property
    def log_probability(self) -> xr.DataArray:
        """``(obs, label)``: their logarithm, which stays exact where they round to 0 or 1."""
        self._cases.warn_of_weights()
        return self._labelled(self._cases.lazy_log_probability.copy(), "log_probability")

    @property
    def gain(self) -> xr.DataArray:
        """``(obs, label)``: p(x | label) / p(x), the factor from prior to posterior probability."""
        cases = self._cases
        if not cases.knows_prior:
            raise ValueError(
                "The gain needs the prior class probabilities: make this prediction with "
                "training_prevalence=."
            )
        cases.warn_of_weights()
        shapes = ((len(cases.labels),),)
        job = RowJob(partial(_gain, cases.scorer), shapes, cases.scorer.floats_per_row, "Gain")
        return self._labelled(job.on(cases.rows)[0], "gain")

    @property
    def pareto_k(self) -> xr.DataArray | None:
        """``(obs,)`` after a smoothed ``leave_one_out``, else None. Distrust rows above 0.7."""
        if self._cases.pareto_k is None:
            return None
        return xr.DataArray(self._cases.pareto_k.copy(), [self._cases.obs], name="pareto_k")

    def interval(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> xr.DataArray:
        """``(obs, label, ci_bound)``: an interval on each case's true class probabilities."""
        cases, intervals = self._cases, Intervals(ci_prob, ci_kind)
        cases.warn_of_weights()
        work, n_labels = partial(_interval, cases.scorer, intervals), len(cases.labels)
        bounds = cases.draws_job(work, ((n_labels, 2),), n_labels)[0]
        coords = {"obs": cases.obs, "label": cases.labels, "ci_bound": BOUNDS}
        return xr.DataArray(
            bounds, coords, list(coords), "probability_ci", intervals.attrs(cases.scorer.covers)
        )

    def isel(self, obs: Any) -> "Prediction":
        """The prediction for some of the rows: by position, by a slice or by a mask.

        The rows keep their index, and a validated prediction keeps their folds and groups.
        """
        cases = self._cases
        if isinstance(obs, pd.Series | xr.DataArray) and obs.dtype.kind == "b":
            require_same_order(cases.rows.index, row_index(obs), "obs")
        chosen = obs if isinstance(obs, slice) else np.atleast_1d(np.asarray(obs))
        if not isinstance(chosen, slice) and not chosen.size:
            chosen = chosen.astype(int)
        if not isinstance(chosen, slice) and (chosen.ndim > 1 or chosen.dtype.kind not in "biu"):
            raise TypeError(
                f"obs must be positions, a slice or a mask with no missing values, not {obs!r:.60}."
            )
        try:
            positions = np.arange(len(cases))[chosen]
        except IndexError as error:
            raise ValueError(f"obs does not fit {counted(len(cases), 'row')}: {error}.") from None
        return Prediction(cases.take(positions))

    def __len__(self) -> int:
        return len(self._cases)

    def __repr__(self) -> str:
        cases = self._cases
        n_draws = cases.scorer.n_draws
        parts = [counted(len(cases), "row"), f"labels {quote(cases.labels, 6)}"]
        parts.append(counted(n_draws, "draw") if n_draws > 1 else "no parameter uncertainty")
        if cases.folds is not None and not cases.left_out:
            parts.append(f"validated in {cases.folds.describe()}")
        if cases.stated is not None and len(cases.labels) <= 6:
            parts.append(f"prevalence {cases.stated.describe(cases.labels)}")
        return f"<Prediction: {'; '.join(parts)}>"

    def _labelled(self, values: Any, name: str) -> xr.DataArray:
        coords = {"obs": self._cases.obs, "label": self._cases.labels}
        return xr.DataArray(values, coords, list(coords), name)


def _foreign_cases(draws: ForeignDraws, training: Any, prevalence: Any) -> Cases:
    scorer, rows, stated = draws.scorer(training, prevalence)
    return Cases(scorer, rows, stated, draws.labels, training is not None)


def cases_of(prediction: Any, name: str = "prediction") -> Cases:
    if not isinstance(prediction, Prediction):
        raise TypeError(
            f"{name} must be a Prediction, not {type(prediction).__name__}. Use model.classify(X), "
            "or Prediction.from_probability(p, labels=...) for another model's probabilities. "
            "For a marker, validate(BayesianLogistic(), marker, y) gives probabilities."
        )
    return prediction._cases


def rough_rows(ess: FloatArray, scorer: Scorer) -> int:
    return int((ess < scorer.least_ess).sum())


def warn_of_weights(ess: FloatArray, scorer: Scorer) -> None:
    if count := rough_rows(ess, scorer):
        warn(
            f"For {count:,} of {counted(len(ess), 'row')}, too few draws carry the "
            "weight (weight_ess), so their probabilities and intervals are rough. Such rows are "
            "outliers, or the features are many: take more draws, or the exact sampler if it "
            "applies.",
            SamplingWarning,
        )


def _integrate(scorer: Scorer, rows: FloatArray, at: IntArray) -> tuple[FloatArray, ...]:
    log_likelihood, ess = scorer.integrate(rows)
    return log_posterior(log_likelihood, scorer.prior.mean), ess


def _gain(scorer: Scorer, rows: FloatArray, at: IntArray) -> tuple[FloatArray]:
    log_likelihood = scorer.integrate(rows)[0]
    log_likelihood -= log_likelihood.max(axis=1, keepdims=True)
    evidence = logsumexp(log_likelihood, b=scorer.prior.mean, axis=1, keepdims=True)
    with np.errstate(over="ignore"):  # unbounded for a label whose prevalence is 0
        return (np.exp(log_likelihood - evidence),)


def _interval(
    scorer: Scorer, intervals: Intervals, rows: FloatArray, at: IntArray
) -> tuple[FloatArray]:
    return (intervals.weighted(*scorer.case_draws(rows)),)


def _log_joint(
    scorer: Scorer, draws: IntArray, rows: FloatArray, at: IntArray
) -> tuple[FloatArray]:
    return (scorer.log_joint(rows, draws),)
