"""A stack: its members, and their weights from held-out scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data.names import counted, fix_seed, quote, require_distinct
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.training import Training
from pymc_decide._models.base import Classifier, from_record, seeded
from pymc_decide._models.discriminant.estimator import BayesianDiscriminant
from pymc_decide._models.logistic.estimator import BayesianLogistic
from pymc_decide._models.pool import PRIOR_ROWS, Pool, stacking_weights
from pymc_decide._models.posterior import Description, Fit
from pymc_decide._models.refit import Refits, run_refits, stratified_folds
from pymc_decide._models.sampling import describe_convergence, is_refit
from pymc_decide._models.saving import Record, kind_saved_as, saved_as, saved_name
from pymc_decide._models.tally import screened
from pymc_decide._runtime import TooLarge
from pymc_decide._types import Array, FloatArray, IntArray, Seed
from pymc_decide._warnings import (
    ModelWarning,
    SamplingWarning,
    each_warning_once,
    holding_warnings,
    warn,
)

FOLDS = 5
_FOLD_DRAWS = 200
_ESTIMATES = ("posterior_mean", "mle", "unbiased")
_LEAST_LOG = np.log(np.finfo(float).eps)


@dataclass(frozen=True)
class Stacked(Fit):
    members: dict[Any, Classifier]
    scores: FloatArray  #: each one's held-out log loss
    class_rows: FloatArray
    posterior: Pool

    @classmethod
    def of(
        cls, models: dict[Any, Any], stated: bool, training: Training, seed: int, n_jobs: int | None
    ) -> "Stacked":
        """The user chose `stated` models, and so can act on what each one warns of."""
        with each_warning_once():
            training = screened(training)
            work = partial(_try_member, training, _folds(training.codes, seed))
            tried = run_refits(work, list(models.values()), "Fitting the members", n_jobs)
            fitted = _survivors(dict(zip(models, tried, strict=True)), stated)
        logs, rows = np.array([one.logs for one in fitted.values()]), training.class_rows
        members = {name: models[name]._keep(one.fit, training) for name, one in fitted.items()}
        pool = _pool(members, training.rows.schema, stacking_weights(logs), seed)
        return cls(members, -logs.mean(axis=1), rows, pool)

    @property
    def estimates(self) -> tuple[str, ...]:
        own = [member._fit.estimates for member in self.members.values()]
        return tuple(name for name in _ESTIMATES if all(name in one for one in own))

    def plug_in(self, estimate: str) -> Pool:
        members = tuple(one._fit.plug_in(estimate) for one in self.members.values())
        return replace(self.posterior, members=members)

    def disclosure(self) -> str | None:
        return next(filter(None, (one._disclosure() for one in self.members.values())), None)

    def describe(self) -> Description:
        pairs = zip(self.members, self.posterior.weights, strict=True)
        weights = "; ".join(f"{name}: {weight:.2f}" for name, weight in pairs)
        chains = tuple(c for one in self.members.values() for c in one._fit.describe().chains)
        method = (
            "Class probabilities came from a stack of Bayesian models, whose weights maximised the "
            f"log score of {FOLDS}-fold held-out probabilities, with {PRIOR_ROWS} rows of prior on "
            f"each ({weights}). Missing values were marginalised by discriminant members, and "
            "modelled from the other features by logistic ones. Where their absence depended on "
            f"the label, it counted as evidence. {self.fitted_to()}"
        )
        needed = f"{len(chains)} of the members" if chains else "No member"
        sampler = (
            f"{needed} needed a Markov chain (seed {self.posterior.seed})"
            f"{describe_convergence(chains)}."
        )
        kind = f"a weighted pool of {counted(len(self.members), 'Bayesian model')}"
        return Description(kind, method, sampler, chains)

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
        pool = _pool(members, record.get_schema(), arrays["weights"], seed)
        return cls(members, arrays["scores"], rows, pool)


@dataclass(frozen=True)
class _Fitted:
    fit: Fit
    logs: FloatArray  #: of the held-out probability of each row's own label
    warnings: list[Warning]


def _folds(codes: IntArray, seed: int) -> IntArray:
    """The only row of a class is never held out, and has -1."""
    fold = stratified_folds(codes, FOLDS, np.random.default_rng([seed, 4]))
    return np.where(np.bincount(codes)[codes] > 1, fold, -1)


def _try_member(training: Training, folds: IntArray, model: Classifier) -> _Fitted | ValueError:
    refits, logs = Refits(model._solve, training, _FOLD_DRAWS), []
    try:
        with holding_warnings() as held:
            fit = model._solve(training)
        with holding_warnings():
            for fold in np.unique(folds[folds >= 0]):
                own, posterior = (
                    np.flatnonzero(folds == fold),
                    refits.fit(np.flatnonzero(folds != fold)).posterior,
                )
                logs.append(
                    refits.log_probability(posterior, own)[np.arange(len(own)), training.codes[own]]
                )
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


def _pool(members: dict[Any, Classifier], schema: Any, weights: FloatArray, seed: int) -> Pool:
    posteriors = tuple(member._posterior for member in members.values())
    shares = weights @ np.array([one.prevalence.mean for one in posteriors])
    labels: Array = posteriors[0].labels
    return Pool(labels, schema, Prevalence(shares), posteriors, weights, seed)


@saved_as("Stack")
class Stack(Classifier):
    """A pool of this package's models, weighted by how well each predicts held-out labels.

    Use it when you do not know which model suits your table. The weights maximise the log score
    of five-fold held-out probabilities, with half a row of prior on each member. A case's interval
    holds both the uncertainty about each member's parameters and the members' disagreement.

    Parameters
    ----------
    models
        ``{name: model}``. By default the three structures of :class:`BayesianDiscriminant` and a
        :class:`BayesianLogistic`, each plain and gaussianized. They are cloned, and not changed.
        One that cannot be fitted is left out, with a warning.
    categorical
        As in :class:`BayesianDiscriminant`, for all members.
    n_jobs
        The number of processes, as in scikit-learn.
    random_state
        The seed of the folds, and of each member that has none.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn. See also ``weights_`` and ``models_``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from pymc_decide import Stack
    >>> model = Stack(random_state=0).fit(*load_iris(return_X_y=True))
    >>> len(model.weights_), round(float(model.weights_.sum()), 6)
    (8, 1.0)
    """

    def __init__(
        self,
        models: Any = None,
        *,
        categorical: Any = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.models = models
        self.categorical = categorical
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def models_(self) -> dict[Any, Any]:
        """The fitted members, by name."""
        return dict(self._fit.members)

    @property
    def weights_(self) -> pd.Series:
        """By name. They sum to 1."""
        return self._table()["weight"]

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        call = super().__repr__(N_CHAR_MAX)
        if not self.__sklearn_is_fitted__():
            return call
        return f"{call}\n{self._table().rename_axis(None).to_string(float_format='%.3f')}"

    def _repr_html_inner(self) -> str:
        diagram = super()._repr_html_inner()
        if not self.__sklearn_is_fitted__():
            return diagram
        return diagram + self._table().to_html(float_format="%.3f")

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**kwargs)
        return bundle | {"text/html": self._repr_html_inner()} if "text/html" in bundle else bundle

    def _table(self) -> pd.DataFrame:
        columns = {"weight": self._fit.posterior.weights, "held-out log loss": self._fit.scores}
        return pd.DataFrame(columns, pd.Index(list(self._fit.members), name="model"))

    def _members(self) -> dict[Any, Classifier]:
        if self.models is None:
            return _default_members()
        pairs = list(self.models.items()) if isinstance(self.models, Mapping) else self.models
        if not isinstance(pairs, list | tuple) or not all(
            isinstance(pair, tuple) and len(pair) == 2 for pair in pairs
        ):
            raise TypeError(f"models must be a mapping from name to model, not {pairs!r:.60}.")
        if not pairs:
            raise ValueError("models is empty. Name at least one, or pass None for the usual ones.")
        require_distinct([name for name, _ in pairs], "models", "member")
        if foreign := [name for name, model in pairs if not isinstance(model, Classifier)]:
            raise TypeError(
                f"The member {quote(foreign)} is none of this package's classifiers, so it has no "
                "posterior to pool. Set it against the stack with validate and compare."
            )
        return dict(pairs)

    def _takes_wild_cells(self) -> bool:
        """The weight then goes to such a member."""
        return any(model._takes_wild_cells() for model in self._members().values())

    def _categorical_columns(self) -> Any:
        """The table is read once, so a member cannot have categorical columns of its own."""
        named = [model._categorical_columns() for model in self._members().values()]
        chosen = named[0] if self.categorical is None else self.categorical
        inherit = self.categorical is not None
        if any(_names(one) != _names(chosen) for one in named if not (inherit and one is None)):
            raise ValueError("The members differ in categorical=. Pass it to the Stack alone.")
        return chosen

    def _solve(self, training: Training) -> Stacked:
        seed, categorical = fix_seed(self.random_state), self._categorical_columns()
        models = {
            name: seeded(given, seed).set_params(categorical=categorical)
            for name, given in self._members().items()
        }
        n_jobs = None if is_refit() else self.n_jobs
        return Stacked.of(models, self.models is not None, training, seed, n_jobs)

    @classmethod
    def _read_fit(cls, record: Record) -> Stacked:
        return Stacked.read(record)

    def _saved_params(self) -> dict[str, Any]:
        """The members that were asked for, each as its kind and its own parameters."""
        params = super()._saved_params()
        if self.models is not None:
            members = self._members().items()
            params["models"] = {
                name: (saved_name(type(m)), m._saved_params()) for name, m in members
            }
        return params

    @classmethod
    def _from_params(cls, params: dict[str, Any]) -> "Stack":
        models = params["models"] and {
            name: kind_saved_as(kind)._from_params(own)
            for name, (kind, own) in params["models"].items()
        }
        return cls(**params).set_params(models=models)


def _default_members() -> dict[Any, Classifier]:
    members: dict[Any, Classifier] = {}
    for suffix, mapped in (("", False), (", gaussianized", True)):
        for covariance in ("shared", "full", "diagonal"):
            members[covariance + suffix] = BayesianDiscriminant(covariance, gaussianize=mapped)
        members["logistic" + suffix] = BayesianLogistic(gaussianize=mapped)
    return members


def _names(categorical: Any) -> set[Any]:
    if categorical is None:
        return set()
    return {categorical} if np.isscalar(categorical) else set(categorical)
