"""Recalibration, from the new rows to its saved form."""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Rows, Schema, read_rows, read_rows_for
from pymc_decide._data.training import Training, sampled_rows
from pymc_decide._fitting.effort import Effort
from pymc_decide._fitting.posterior import Description, Fit, Posterior
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._models.base import Classifier, Model, cases_for, from_record
from pymc_decide._models.outside.adapter import describe_outside, posterior_of, require_classifier
from pymc_decide._models.recalibration.adjustment import (
    ADJUSTMENT,
    CHANGES,
    SHIFT_SD,
    SLOPE_SD,
    Adjustment,
)
from pymc_decide._models.recalibration.posterior import Adjusted
from pymc_decide._prediction.draws import log_probability
from pymc_decide._prediction.prediction import Cases
from pymc_decide._results import Intervals, Variables, percent, quantity, with_bounds
from pymc_decide._saving.record import Record
from pymc_decide._saving.registry import saved_as
from pymc_decide._types import FloatArray, IntArray

_LABELS_SHOWN = 12


@dataclass(frozen=True)
class Recalibration(Fit):
    model: Any  #: the old one, as it was then
    posterior: Adjusted
    class_rows: FloatArray

    @classmethod
    def of(cls, model: Any, training: Training) -> "Recalibration":
        """Of rows that all have a label and a weight."""
        old = posterior_of(model, like=training.rows.schema)
        _require_the_same_columns(old.schema, training.rows.schema)
        rows, counts = training.rows.used_by(old.schema).values, training.counts
        codes = training.target.codes_among(old.labels)
        adjustment = Adjustment.learn(log_probability(old.scorer(), rows), codes, counts)
        even = _adjusted(old, adjustment, np.full(len(old.labels), 1 / len(old.labels)))
        some = sampled_rows(len(rows))
        shares = np.average(np.exp(log_probability(even.scorer(), rows[some])), 0, counts[some])
        class_rows = np.bincount(codes, counts, len(old.labels)) * 1.0
        return cls(model, _adjusted(old, adjustment, shares), class_rows)

    def changes(self) -> xr.Dataset:
        adjustment, intervals = self.posterior.adjustment, Intervals(0.95, "eti")
        variables: Variables = {}
        intercept = (adjustment.intercept[1:] - adjustment.intercept[0]).T
        for name, draws in {"intercept": intercept, "slope": adjustment.slope}.items():
            dims = ("label",)[: draws.ndim - 1]
            variables |= with_bounds(name, draws.mean(axis=0), intervals.of(draws), dims)
        variables["probability"] = "change", adjustment.chances
        coords = {"label": self.posterior.labels[1:], "change": list(CHANGES)}
        return intervals.dataset(variables, coords, "the adjustment that the new rows call for")

    def in_words(self) -> list[str]:
        found, first = self.changes(), quote(self.posterior.labels[:1])
        lines = [
            f"intercept of {quote([label])} against {first}: {quantity(one, 'intercept')}"
            for label in found["label"].values[:_LABELS_SHOWN]
            for one in [found.sel(label=label)]
        ]
        each = zip(CHANGES, found["probability"].values.round(2), strict=True)
        chances = ", ".join(f"{change} {percent(chance)}" for change, chance in each)
        return [*lines, f"slope: {quantity(found, 'slope')}", f"what needed a change: {chances}"]

    def describe(self) -> Description:
        old = _describe(self.model)
        method = (
            f"{old.method} That model was then recalibrated: its log odds were given a new "
            "intercept and slope (Steyerberg et al. 2004), averaged over no change, the intercept "
            f"alone, and both, under normal priors with the standard deviations {SHIFT_SD:g} and "
            f"{SLOPE_SD:g} around no change. {self.fitted_to().replace('The model', 'That step')} "
            f"It found, with 95% intervals: {'; '.join(self.in_words())}."
        )
        return replace(old, kind=f"{old.kind}, recalibrated to new rows", method=method)

    def was_built_on(self, rows: Rows, codes: IntArray, counts: FloatArray | None) -> bool:
        recogniser = self.model._recogniser if isinstance(self.model, Model) else None
        return recogniser is not None and recogniser(rows, codes, counts)

    def disclosure(self) -> str | None:
        return self.model._disclosure() if isinstance(self.model, Classifier) else None

    def record(self) -> Record:
        if not isinstance(self.model, Classifier):
            raise TypeError(
                f"A {type(self.model).__name__} has no saved form, so its recalibration has none. "
                "Use joblib.dump."
            )
        record = Record()
        record.include("old", self.model._record())
        record.put("adjustment", self.posterior.adjustment, ADJUSTMENT)
        record.arrays.update(rows=self.class_rows, shares=self.posterior.prevalence.mean)
        return record

    @classmethod
    def read(cls, record: Record) -> "Recalibration":
        model, adjustment = from_record(record.part("old")), record.get("adjustment", ADJUSTMENT)
        posterior = _adjusted(model._posterior, adjustment, record.arrays["shares"])
        return cls(model, posterior, record.arrays["rows"])


def _adjusted(old: Posterior, adjustment: Adjustment, shares: FloatArray) -> Adjusted:
    return Adjusted(old.labels, old.schema, Prevalence(shares), old.seed, old, adjustment)


def _describe(model: Any) -> Description:
    if not isinstance(model, Model):
        return describe_outside(model)
    if (describe := model._origin.describe) is not None:
        return describe()
    return Description("a model of known parameters", "The parameters were taken as known.")


def _require_the_same_columns(old: Schema, new: Schema) -> None:
    """A stack reads the table itself, by the levels that it finds there."""
    same = old.names.tolist() == new.names.tolist() and all(
        np.array_equal(one, other)  # type: ignore[arg-type]
        for one, other in zip(old.levels, new.levels, strict=True)
    )
    if not same:
        raise ValueError(
            "As a member of a stack, a recalibrated model needs the columns and levels that its "
            "old model was fitted to."
        )


@saved_as("Recalibrated")
class Recalibrated(Classifier):
    """A fitted classifier, adjusted to labelled rows from another place or time.

    The new log odds are an intercept plus a slope times the old ones. The prior gives a third each
    to no change, to the intercept alone, and to both, so a few rows that show no difference change
    little. Printing it shows what changed. A case's interval includes the old model's uncertainty
    too. The order of the cases stays much as it was, and so does the AUC.

    Parameters
    ----------
    model
        Any fitted classifier, with two or more labels. It is left as it is, also by ``clone`` and
        :func:`validate`. The new rows need not have every label. A recalibrated model can be saved
        if this one can.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn. See also ``changes_``.

    References
    ----------
    Steyerberg et al. (2004) for updating; Vergouwe et al. (2017) for choosing among its steps,
    which are averaged here. The manual lists them in full.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, Recalibrated
    >>> old = GaussianClasses(mean={0: 0, 1: 2}, cov=1, prevalence={0: 0.5, 1: 0.5})
    >>> new = GaussianClasses(mean={0: 0, 1: 2}, cov=1, prevalence={0: 0.88, 1: 0.12})
    >>> round(Recalibrated(old).fit(*new.sample(2000)).changes_["intercept"].item())
    -2
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The old model's own are not among them, since it is never fitted again."""
        return {"model": self.model}

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.model)

    @property
    def changes_(self) -> xr.Dataset:
        """``intercept(label)``, of each further label's log odds against the first, and ``slope``,
        each with ``_ci``; and the ``probability(change)`` of each kind of change."""
        return self._fit.changes()

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        name = f"Recalibrated({type(self.model).__name__})"
        if not self.__sklearn_is_fitted__():
            return name
        lines = [
            "new log odds = intercept + slope * old, with 95% intervals",
            *self._fit.in_words(),
        ]
        return "\n  ".join([name, *lines])

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """scikit-learn's diagram would hide what changed."""
        return {"text/plain": repr(self)}

    def _read_rows(self, X: Any) -> Rows:
        if isinstance(X, Rows):
            return X
        if isinstance(self.model, Model):
            return read_rows_for(X, self.model._posterior.schema, type(self.model).__name__)
        require_classifier(self.model)
        rows = read_rows(X, verbatim=True)
        strict = replace(rows.schema, new_levels=("error",) * len(rows.schema.names))
        return replace(rows, schema=strict)

    def _check(self, training: Training) -> None:
        """The features are the old model's business."""

    def _require_rows_for_refits(self, training: Training) -> None:
        labels = posterior_of(self.model, like=training.rows.schema).labels
        if len(lacking := np.delete(labels, training.target.codes_among(labels))):
            raise ValueError(
                f"A validation or a rule needs rows of every label, and none is {quote(lacking)}."
            )

    def _solve(self, prepared: Prepared, effort: Effort) -> Recalibration:
        keep = copy if isinstance(self.model, Model) or effort.is_refit else deepcopy
        known = prepared.training
        fit = Recalibration.of(keep(self.model), known)
        rows, codes = known.rows, known.target.codes_among(fit.posterior.labels)
        if not effort.is_refit and fit.was_built_on(
            rows.used_by(fit.posterior.schema), codes, None
        ):
            raise ValueError(
                "These are, or include, the rows that the old model was fitted to, on which it "
                "looks better than it is. Recalibrate on new rows."
            )
        return fit

    def _cases(self, X: Any, prevalence: Any) -> Cases:
        """Another library's model may know levels that the few new rows lacked."""
        model, posterior = self._fit.model, self._fit.posterior
        if isinstance(model, Model) or posterior.schema.numeric.all():
            return super()._cases(X, prevalence)
        rows = read_rows_for(X, posterior.schema, type(self).__name__, own_levels=True)
        posterior = replace(
            posterior, schema=rows.schema, old=posterior_of(model, like=rows.schema)
        )
        return cases_for(posterior, rows, prevalence, self._recogniser)

    def _saved_params(self) -> dict[str, Any]:
        return {}

    @classmethod
    def _from_params(cls, params: dict[str, Any]) -> Self:
        return cls(None)

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        loaded = super()._from_record(record)
        loaded.model = loaded._fit.model
        return loaded

    @classmethod
    def _read_fit(cls, record: Record) -> Recalibration:
        return Recalibration.read(record)
