"""Fit a stack's members, and weigh them by their held-out scores."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.training import Training
from pymc_decide._estimators.base import Classifier, from_record
from pymc_decide._estimators.refit import OwnRefit, deal, run_refits
from pymc_decide._families.pool import Pool, stacking_weights
from pymc_decide._families.protocols import Fit
from pymc_decide._families.record import Record
from pymc_decide._families.tally import screened
from pymc_decide._runtime.memory import TooLarge
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import (
    ModelWarning,
    SamplingWarning,
    each_warning_once,
    holding_warnings,
    warn,
)

FOLDS = 5
_FOLD_DRAWS = 200
_LEAST_LOG = np.log(np.finfo(float).eps)


@dataclass(frozen=True)
class Stacked:
    members: dict[Any, Classifier]
    scores: FloatArray  #: each one's held-out log loss
    class_rows: FloatArray
    posterior: Pool

    @classmethod
    def of(
        cls, plan: "Plan", training: Training, seed: int, n_jobs: int | None, brief: int
    ) -> "Stacked":
        with each_warning_once():
            training = screened(training, part=bool(brief))
            folds = _folds(training.codes, seed)
            work = partial(_try_member, training, folds, brief)
            tried = run_refits(work, list(plan.models.values()), "Fitting the members", n_jobs)
            outcomes = dict(zip(plan.models, tried, strict=True))
            fitted = _survivors(outcomes, plan.stated)
        logs = np.array([one.logs for one in fitted.values()])
        members = {
            name: clone(plan.models[name])._keep(one.fit, None if brief else training)
            for name, one in fitted.items()
        }
        rows = 1.0 * np.bincount(training.codes, minlength=len(training.labels))
        pool = _pool(members, training.rows.schema, rows, stacking_weights(logs), seed)
        return cls(members, -logs.mean(axis=1), rows, pool)

    def plug_in(self, estimate: str) -> Pool:
        members = tuple(one._fit.plug_in(estimate) for one in self.members.values())
        return replace(self.posterior, members=members)

    def record(self) -> Record:
        record, pool = Record(), self.posterior
        record.values.update(members=list(self.members), fitted_with={"random_state": pool.seed})
        record.arrays.update(weights=pool.weights, scores=self.scores, rows=self.class_rows)
        record.put_schema(pool.schema)
        for m, member in enumerate(self.members.values()):
            record.include(f"member_{m}", member._record())
        return record

    @classmethod
    def read(cls, record: Record) -> "Stacked":
        values, arrays = record.values, record.arrays
        members = {
            name: from_record(record.part(f"member_{m}"))
            for m, name in enumerate(values["members"])
        }
        seed, rows = values["fitted_with"]["random_state"], arrays["rows"]
        pool = _pool(members, record.get_schema(), rows, arrays["weights"], seed)
        return cls(members, arrays["scores"], rows, pool)


@dataclass(frozen=True)
class Plan:
    models: dict[Any, Classifier]
    stated: bool  #: the user chose them, and so can act on what each one warns of


@dataclass(frozen=True)
class _Fitted:
    fit: Fit
    logs: FloatArray  #: of the held-out probability of each row's own label
    warnings: list[Warning]


def _folds(codes: IntArray, seed: int) -> IntArray:
    """The only row of a class is never held out, and has -1."""
    fold = deal(codes, FOLDS, np.random.default_rng([seed, 4]))
    return np.where(np.bincount(codes)[codes] > 1, fold, -1)


def _try_member(
    training: Training, folds: IntArray, brief: int, model: Classifier
) -> _Fitted | ValueError:
    refit, logs = OwnRefit(model._refitter(_FOLD_DRAWS), training, None), []
    try:
        with holding_warnings() as held:
            fit = model._solve(training, brief)
        with holding_warnings():
            for fold in np.unique(folds[folds >= 0]):
                own = np.flatnonzero(folds == fold)
                found = refit(np.flatnonzero(folds != fold), own)[1]
                logs.append(found[np.arange(len(own)), training.codes[own]])
    except TooLarge:  # to leave the member out would make the result depend on the machine
        raise
    except ValueError as error:
        return error
    return _Fitted(fit, np.maximum(np.concatenate(logs), _LEAST_LOG), held)


def _survivors(outcomes: dict[Any, _Fitted | ValueError], stated: bool) -> dict[Any, _Fitted]:
    fitted = {name: one for name, one in outcomes.items() if isinstance(one, _Fitted)}
    if not fitted:
        name, error = next(iter(outcomes.items()))
        raise ValueError(f"No member of the stack can be fitted. For {name!r}: {error}")
    causes: dict[str, list[str]] = {}
    for name in [name for name in outcomes if name not in fitted]:
        causes.setdefault(str(outcomes[name]), []).append(repr(name))
    for cause, names in causes.items():
        warn(f"The member {', '.join(names)} is left out of the stack. {cause}", ModelWarning)
    held = [(name, warning) for name, one in fitted.items() for warning in one.warnings]
    for name, warning in [pair for pair in held if isinstance(pair[1], SamplingWarning)][:1]:
        warn(f"In the member {name!r}: {warning}", SamplingWarning)
    for _, warning in held if stated else ():
        if not isinstance(warning, SamplingWarning):
            warn(str(warning), type(warning))
    return fitted


def _pool(
    members: dict[Any, Classifier], schema: Any, rows: FloatArray, weights: FloatArray, seed: int
) -> Pool:
    posteriors = tuple(member._posterior for member in members.values())
    shares = weights @ np.array([one.prevalence.mean for one in posteriors])
    labels: Array = posteriors[0].labels
    return Pool(labels, schema, Prevalence(shares), posteriors, weights, seed)
