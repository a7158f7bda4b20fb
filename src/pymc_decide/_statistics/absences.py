"""Find the columns whose absence depends on the label, and how.

A test that is ordered mostly for the ill says something by being absent. One that is ordered by age
does not, once the age is known. So each column's absence is a logistic regression on the label and
on the few other facts that explain it, the absence of earlier columns among them. It counts as
evidence only if the label earns its place there.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln, expit, log_expit

from pymc_decide import _kernels
from pymc_decide._data.faults import ColumnFault
from pymc_decide._data.names import plain
from pymc_decide._data.rows import Schema
from pymc_decide._data.training import Training
from pymc_decide._types import BoolArray, FloatArray, IntArray

NEEDS_A_COLUMN = (
    "Whether {} is missing depends on the label, which the PyMC graph of a discriminant leaves "
    "out. Give X a categorical column that says whether it was measured."
)
#: Of each coefficient, in log odds for a class or for a standard deviation. It is a customary weak
#: prior, and keeps the fit finite where a column is missing in just one class.
_PRIOR_SD = 2.5
_MOST_COVARIATES = 8  #: it bounds the time: each one is a further fit, for each column
_REACH = 4.0  #: standard deviations, at which a covariate is cut off so that no wild value leads
_MOST_STEPS = 50  #: of Newton's method, which stops sooner once it has converged
_BEYOND_CHANCE = np.log(1000)  #: a log Bayes factor on which to refuse a table
_VALUE, _ABSENCE = -2, -3  #: what a covariate takes from its column, if not the code of a level


@dataclass(frozen=True)
class Covariates:
    """Each is a number, whether a column has a level, or whether it is missing."""

    column: IntArray
    kind: IntArray
    center: FloatArray
    scale: FloatArray

    @classmethod
    def of(
        cls,
        values: FloatArray,
        counts: FloatArray,
        schema: Schema,
        known: BoolArray,
        absent: list[int],
    ) -> "Covariates":
        """All that the `known` columns offer, and the absence of some."""
        pairs = [(j, _ABSENCE) for j in absent]
        for j in np.flatnonzero(known).tolist():
            levels = schema.feature_levels[j]
            pairs += [(j, _VALUE)] if levels is None else [(j, code) for code in range(len(levels))]
        column, kind = np.array(pairs, dtype=int).reshape(-1, 2).T
        raw = np.ma.masked_invalid(_facts(values, column, kind))
        center = np.ma.filled(np.ma.average(raw, 0, counts), 0)
        scale = np.sqrt(np.ma.filled(np.ma.average((raw - center) ** 2, 0, counts), 0))
        varies = np.ma.ptp(raw, axis=0).filled(0) > 0
        return cls(column, kind, center, scale).take(np.flatnonzero(varies & (scale > 0)))

    def take(self, kept: IntArray) -> "Covariates":
        return Covariates(self.column[kept], self.kind[kept], self.center[kept], self.scale[kept])

    def design(self, rows: FloatArray, left_out: BoolArray | None = None) -> FloatArray:
        """(obs, covariate), standardised, with what is not known at its mean."""
        facts = _facts(rows, self.column, self.kind)
        if left_out is not None:
            facts[np.isnan(rows[:, self.column]) & left_out[self.column]] = np.nan
        with np.errstate(over="ignore"):
            standard = np.nan_to_num((facts - self.center) / self.scale)
        return np.where(self.kind == _VALUE, np.clip(standard, -_REACH, _REACH), standard)


@dataclass(frozen=True)
class Absence:
    """Laplace's approximation for one column. An intercept for each label precedes the slopes."""

    column: int
    covariates: Covariates
    mean: FloatArray
    cov: FloatArray


def find_absences(training: Training) -> tuple[Absence, ...]:
    """The prior odds against the label are one more than the columns that have missing values."""
    if training.rows.complete:
        return ()
    values, schema = training.rows.values, training.rows.schema
    missing, by_label = np.isnan(values), np.eye(len(training.labels))[training.codes]
    counts = training.counts
    factors = _log_bayes_factors((by_label.T * counts) @ missing, counts @ by_label)
    suspects = [j for j in np.argsort(counts @ missing, kind="stable").tolist() if factors[j] > 0]
    bar, known, found = np.log1p(missing.any(axis=0).sum()), factors <= 0, []
    for i, j in enumerate(suspects):
        offered = Covariates.of(values, counts, schema, known, suspects[:i])
        candidates, known[j] = offered.design(values), True
        alone, _ = _forward(
            _Regression.start(np.ones((len(values), 1)), missing[:, j], counts), candidates
        )
        fit, chosen = _forward(_Regression.start(by_label, missing[:, j], counts), candidates)
        if fit.evidence - alone.evidence > bar:
            found.append(Absence(j, offered.take(chosen), fit.mean, fit.cov))
    return tuple(found)


def absences_from_counts(missing: FloatArray, rows: FloatArray) -> tuple[Absence, ...]:
    """For batches, which keep only (label, column) counts. Those cannot show what else explains an
    absence, so only the most telling column counts, and `needs_all_rows` refuses the rest."""
    factors = _log_bayes_factors(missing, rows)
    if factors[j := int(factors.argmax())] <= 0:
        return ()
    absent, by_label = np.repeat([True, False], len(rows)), np.tile(np.eye(len(rows)), (2, 1))
    counts = np.r_[missing[:, j], rows - missing[:, j]]
    fit, alone = (
        _Regression.start(one, absent, counts) for one in (by_label, by_label.sum(1, keepdims=True))
    )
    if fit.evidence - alone.evidence <= np.log1p(missing.any(axis=0).sum()):
        return ()
    none = Covariates(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))
    return (Absence(j, none, fit.mean, fit.cov),)


def needs_all_rows(
    missing: FloatArray, rows: FloatArray, absences: tuple[Absence, ...] | None
) -> bool:
    """Whether the counts alone would mislead: several absences clearly differ between the classes,
    or one does for which the rows, where their `absences` are known, show other reasons."""
    clear = np.flatnonzero(_log_bayes_factors(missing, rows) > _BEYOND_CHANCE).tolist()
    if absences is None or len(clear) != 1:
        return len(clear) > 1
    return not any(one.column in clear and not len(one.covariates.column) for one in absences)


def require_no_telling_blanks(training: Training) -> None:
    """A column of ticks and blanks is constant, and would be left out with all that it says."""
    if training.rows.complete:
        return
    values, by_label = training.rows.values, np.eye(len(training.labels))[training.codes]
    by_label *= training.counts[:, None]
    factors = _log_bayes_factors(by_label.T @ np.isnan(values), by_label.sum(axis=0))
    if (
        ticked := np.equal(*_kernels.tables.extremes(values)[:2]) & (factors > _BEYOND_CHANCE)
    ).any():
        name = plain(training.rows.schema.features[ticked][0])
        raise ColumnFault(
            f"The column {name!r} has only one value, and whether it is blank depends on the "
            "label. If a blank means no, say so, as with fillna(0) or fillna('no').",
            name,
        )


def _facts(rows: FloatArray, column: IntArray, kind: IntArray) -> FloatArray:
    cells = rows[:, column]
    levels = np.where(cells >= 0, cells == kind, np.nan)
    return np.select([kind == _VALUE, kind == _ABSENCE], [cells, np.isnan(cells)], levels)


def _log_bayes_factors(missing: FloatArray, rows: FloatArray) -> FloatArray:
    """(label, column) -> (column,): a uniform share for each class, against one for all.

    It looks at no covariate, and serves to pass over most columns cheaply.
    """
    present = (rows[:, None] - missing).round(9)
    apart = betaln(missing + 1, present + 1).sum(axis=0)
    factors = apart - betaln(missing.sum(axis=0) + 1, present.sum(axis=0) + 1)
    return np.where(missing.any(axis=0) & present.any(axis=0), factors, -np.inf)


@dataclass(frozen=True)
class _Regression:
    design: FloatArray
    absent: BoolArray
    counts: FloatArray
    precision: FloatArray  #: of the prior
    mean: FloatArray
    cov: FloatArray
    evidence: float = 0.0  #: the log marginal likelihood, less the price of choosing the covariates

    @classmethod
    def start(cls, intercepts: FloatArray, absent: BoolArray, counts: FloatArray) -> "_Regression":
        """Several intercepts vary around a common one."""
        width = intercepts.shape[1]
        cov = _PRIOR_SD**2 * (1 + np.eye(width) * (width > 1))
        return cls(intercepts, absent, counts, np.linalg.inv(cov), np.zeros(width), cov).fitted()

    def extended(self, covariate: FloatArray) -> "_Regression":
        precision = np.pad(self.precision, (0, 1))
        precision[-1, -1] = _PRIOR_SD**-2
        design, mean = np.c_[self.design, covariate], np.append(self.mean, 0)
        return replace(self, design=design, precision=precision, mean=mean).fitted()

    def fitted(self) -> "_Regression":
        """By Newton's method with halved steps."""
        design, mean = self.design, self.mean
        for _ in range(_MOST_STEPS):
            chance = expit(design @ mean)
            hessian = (design.T * self.counts * chance * (1 - chance)) @ design + self.precision
            gradient = design.T @ (self.counts * (self.absent - chance)) - self.precision @ mean
            step = np.linalg.solve(hessian, gradient)
            if step @ gradient < 1e-9:
                break
            while self._log_posterior(mean + step) < self._log_posterior(mean) - 1e-9:
                step /= 2
            mean = mean + step
        volume = np.linalg.slogdet(self.precision)[1] - np.linalg.slogdet(hessian)[1]
        evidence = self._log_posterior(mean) + volume / 2
        return replace(self, mean=mean, cov=np.linalg.inv(hessian), evidence=evidence)

    def most_promising(self, candidates: FloatArray) -> int:
        """By the score test."""
        chance = expit(self.design @ self.mean)
        weighted = candidates.T * (self.counts * chance * (1 - chance))
        shared = weighted @ self.design
        variance = (weighted * candidates.T).sum(axis=1) - (shared @ self.cov * shared).sum(axis=1)
        return int(
            np.argmax(
                ((self.counts * (self.absent - chance)) @ candidates) ** 2
                / (variance + _PRIOR_SD**-2)
            )
        )

    def _log_posterior(self, at: FloatArray) -> float:
        logs = log_expit(np.where(self.absent, 1, -1) * (self.design @ at))
        return float(self.counts @ logs - at @ self.precision @ at / 2)


def _forward(fit: _Regression, candidates: FloatArray) -> tuple[_Regression, IntArray]:
    """Add covariates while the evidence grows by more than the price of choosing among them."""
    left = list(range(candidates.shape[1]))
    chosen: list[int] = []
    price = np.log(max(len(left), 1))
    while left and len(chosen) < _MOST_COVARIATES:
        best = left.pop(fit.most_promising(candidates[:, left]))
        trial = fit.extended(candidates[:, best])
        if (evidence := trial.evidence - price * (len(chosen) + 1)) <= fit.evidence:
            break
        fit, chosen = replace(trial, evidence=evidence), [*chosen, best]
    return fit, np.array(chosen, dtype=int)
