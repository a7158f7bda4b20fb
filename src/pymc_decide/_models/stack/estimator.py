"""A stack: its members, and their weights from held-out scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from pymc_decide._data.names import counted, fix_seed, quote, require_distinct
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.training import Training
from pymc_decide._fitting.cross_fit import Fold, cross_fit, folds_of, in_row_order, run_fits
from pymc_decide._fitting.diagnostics import REMEDIES, describe_convergence
from pymc_decide._fitting.effort import Effort
from pymc_decide._fitting.folds import inner_folds
from pymc_decide._fitting.posterior import Description, Fit
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.refit import Refits
from pymc_decide._fitting.sufficient import warn_of_single_rows
from pymc_decide._models.base import Classifier, from_record, seeded
from pymc_decide._models.discriminant.estimator import BayesianDiscriminant
from pymc_decide._models.logistic.estimator import BayesianLogistic
from pymc_decide._models.outside.adapter import (
    OutsideFit,
    require_classifier,
    require_refittable,
    solver_for,
)
from pymc_decide._models.process.estimator import GaussianProcess
from pymc_decide._models.stack.pool import PRIOR_ROWS, Pool, stacking_weights
from pymc_decide._runtime import BeyondTheRows, TooLarge
from pymc_decide._saving.record import Record
from pymc_decide._saving.registry import kind_saved_as, saved_as, saved_name
from pymc_decide._types import FloatArray, IntArray, Seed
from pymc_decide._warnings import (
    ModelWarning,
    SamplingWarning,
    each_warning_once,
    holding_warnings,
    warn,
)

FOLDS = 5
_FOLD_DRAWS = 64  #: their noise is small beside that of the few rows that a fit scores
#: In each of four chains. The pool takes only a share of them, and a process's are large.
_CHAIN_DRAWS, _PROCESS_DRAWS = 500, 250
_ESTIMATES = ("posterior_mean", "mle", "unbiased")
_LEAST_LOG = np.log(np.finfo(float).eps)


@dataclass(frozen=True)
class Stacked(Fit):
    members: dict[Any, Any]  #: the fitted models
    fits: tuple[Fit, ...]
    scores: FloatArray  #: each one's held-out log loss
    class_rows: FloatArray
    posterior: Pool

    @classmethod
    def of(
        cls,
        models: dict[Any, Any],
        prepared: Prepared,
        effort: Effort,
        *,
        are_stated: bool,
        seed: int,
        n_jobs: int | None,
    ) -> "Stacked":
        """Fit each model to all rows, and weigh it by its fits to the folds.

        Where the user has stated the models, they can act on what each one warns of.
        """
        with each_warning_once():
            prepared.screen()  # for its warnings, which thereby come before any member's
            warn_of_single_rows(prepared.training)
            expanded, fold_of_row = _folds(prepared, seed)
            fit_member = partial(_fit_member, prepared, effort.for_member())
            whole_fits = run_fits(fit_member, list(models.items()), "Fitting the members", n_jobs)
            outcomes = dict(zip(models, whole_fits, strict=True))
            fitted = {name: models[name] for name in models if isinstance(outcomes[name], _Fitted)}
            log_scores = _held_out_scores(fitted, expanded, fold_of_row, effort, n_jobs)
            outcomes |= {
                name: error for name, error in log_scores.items() if isinstance(error, ValueError)
            }
            survivors = _survivors(outcomes, are_stated)

        fits = [member.fit for member in survivors.values()]
        members = {
            name: fit.estimator
            if isinstance(fit, OutsideFit)
            else models[name]._keep(fit, prepared, effort)
            for name, fit in zip(survivors, fits, strict=True)
        }
        logs = np.array([log_scores[name] for name in survivors])
        counts = expanded.counts[fold_of_row >= 0]
        training = prepared.training
        return cls(
            members=members,
            fits=tuple(fits),
            scores=-logs @ counts / counts.sum(),
            class_rows=training.class_rows,
            posterior=_pool(fits, training.rows.schema, stacking_weights(logs, counts), seed),
        )

    @property
    def estimates(self) -> tuple[str, ...]:
        own = [fit.estimates for fit in self.fits if _has_draws(fit)]
        return tuple(name for name in _ESTIMATES if own and all(name in one for one in own))

    def plug_in(self, estimate: str) -> Pool:
        """A member without draws is its own."""
        members = (fit.plug_in(estimate) if _has_draws(fit) else fit.posterior for fit in self.fits)
        return replace(self.posterior, members=tuple(members))

    def was_built_on(self, rows: Rows, codes: IntArray, counts: FloatArray | None) -> bool:
        return any(
            fit.was_built_on(rows.used_by(fit.posterior.schema), codes, counts) for fit in self.fits
        )

    def disclosure(self) -> str | None:
        return next(filter(None, (one._disclosure() for one in self.members.values())), None)

    def describe(self) -> Description:
        each = [fit.describe() for fit in self.fits]
        members = zip(self.members, each, self.posterior.weights, strict=True)
        weights = "; ".join(f"{name}, {one.kind}: {weight:.2f}" for name, one, weight in members)
        fixed = [
            name for name, fit in zip(self.members, self.fits, strict=True) if not _has_draws(fit)
        ]
        exact = f" The members without draws ({quote(fixed)}) were taken as exact." if fixed else ""
        method = (
            "Class probabilities came from a stack of models, whose weights maximised the log "
            f"score of {FOLDS}-fold held-out probabilities, with {PRIOR_ROWS} rows of prior on "
            f"each (Wolpert 1992; Yao et al. 2018). The weights were: {weights}.{exact} Any "
            "missing values were marginalised by discriminant members, and imputed many times "
            "by logistic ones and Gaussian processes. Where their absence depended on the label, "
            "it counted as evidence. An interval on a case includes each member's posterior "
            "uncertainty and the members' disagreement, and is not the credible interval of any "
            "one model. "
            f"{self.fitted_to()}"
        )
        chains = tuple(chain for one in each for chain in one.chains)
        needed = f"{len(chains)} of the members" if chains else "No member"
        sampler = (
            f"{needed} needed a Markov chain (seed {self.posterior.seed})"
            f"{describe_convergence(chains)}."
        )
        return Description(
            f"a weighted pool of {counted(len(each), 'model')}", method, sampler, chains
        )

    def record(self) -> Record:
        record, pool = Record(), self.posterior
        record.values.update(members=list(self.members), fitted_with={"random_state": pool.seed})
        record.arrays.update(weights=pool.weights, scores=self.scores, rows=self.class_rows)
        record.put_schema(pool.schema)
        for m, ((name, member), fit) in enumerate(
            zip(self.members.items(), self.fits, strict=True)
        ):
            try:
                own = member._record() if isinstance(member, Classifier) else fit.record()
            except TypeError as error:
                raise TypeError(f"The member {name!r} cannot be saved. {error}") from None
            record.include(f"member_{m}", own)
        return record

    @classmethod
    def read(cls, record: Record) -> "Stacked":
        values, arrays = record.values, record.arrays
        members = {
            name: from_record(record.part(f"member_{m}"))
            for m, name in enumerate(values["members"])
        }
        seed, rows = values["fitted_with"]["random_state"], arrays["rows"]
        fits = [member._fit for member in members.values()]
        pool = _pool(fits, record.get_schema(), arrays["weights"], seed)
        return cls(members, tuple(fits), arrays["scores"], rows, pool)


def _has_draws(fit: Fit) -> bool:
    return fit.posterior.scorer().n_parameter_draws > 1


@dataclass(frozen=True)
class _Fitted:
    fit: Fit
    warnings: list[Warning]


def _folds(prepared: Prepared, seed: int) -> tuple[Training, IntArray]:
    pieces, units = prepared.for_inner_folds
    folds = inner_folds(pieces.codes, units, FOLDS, np.random.default_rng([seed, 4]))
    if (folds < 0).all():
        raise ValueError(
            "Each class has only one group, or one distinct row, so none can be held out to weigh "
            "the members."
        )
    return pieces, folds


def _fit_member(
    prepared: Prepared, effort: Effort, member: tuple[Any, Any]
) -> _Fitted | ValueError:
    """Fit one member to all rows, or give the reason to leave it out."""
    name, model = member
    try:
        with holding_warnings() as warnings:
            return _Fitted(solver_for(model)(prepared, effort), warnings)
    except ValueError as error:
        return _reason_to_leave_out(name, model, error)


def _held_out_scores(
    models: dict[Any, Any],
    expanded: Training,
    fold_of_row: IntArray,
    effort: Effort,
    n_jobs: int | None,
) -> dict[Any, FloatArray | ValueError]:
    """Give each model's log probability of each held-out row's label, or the reason for none."""

    def score(name: Any, prepared: Prepared, test: IntArray) -> FloatArray | ValueError:
        refits = Refits(solver_for(models[name]), expanded, effort.for_choice(_FOLD_DRAWS))
        try:
            with holding_warnings():
                logs = refits.log_probability(refits.fit(prepared).posterior, test)
        except ValueError as error:
            return _reason_to_leave_out(name, models[name], error)
        return np.maximum(logs[np.arange(len(test)), expanded.codes[test]], _LEAST_LOG)

    def score_all(prepared: Prepared, fold: Fold) -> dict[Any, Any]:
        return {name: score(name, prepared, fold.test) for name in models}

    folds = folds_of(fold_of_row)
    by_fold = cross_fit(expanded, folds, score_all, "Weighing the members", n_jobs)
    log_scores: dict[Any, FloatArray | ValueError] = {}
    for name in models:
        scores = [fold_scores[name] for fold_scores in by_fold]
        errors = [error for error in scores if isinstance(error, ValueError)]
        log_scores[name] = errors[0] if errors else in_row_order(folds, scores)
    return log_scores


def _reason_to_leave_out(name: Any, model: Any, error: ValueError) -> ValueError:
    """Give the error back if the stack can go on without this member, and otherwise raise it."""
    if isinstance(error, TooLarge):  # a limit on memory is no reason for another result
        raise error
    if isinstance(error, BeyondTheRows) and getattr(model, "_may_be_left_out", False):
        return error
    raise ValueError(f"In the member {name!r}: {error}") from error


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
        text = str(warning)
        if not stated:  # the member's own remedies name arguments that a stack lacks
            text = (
                f"{text.partition(REMEDIES)[0]}{REMEDIES} drop columns that are nearly all "
                "missing, or pass other members as models=."
            )
        warn(f"In the member {name!r}: {text}", SamplingWarning)
    for _, warning in held if stated else ():
        if not isinstance(warning, SamplingWarning):
            warn(str(warning), type(warning))
    return fitted


def _pool(fits: list[Fit], schema: Schema, weights: FloatArray, seed: int) -> Pool:
    members = tuple(fit.posterior for fit in fits)
    shares = Prevalence(weights @ np.array([one.prevalence.mean for one in members]))
    schema = replace(schema, used=np.any([one.schema.used for one in members], axis=0))
    return Pool(members[0].labels, schema, shares, members, weights, seed)


@saved_as("Stack")
class Stack(Classifier):
    """A pool of classifiers, weighted by how well each predicts held-out labels.

    Use it when you do not know which model suits your table. The weights maximise the log score
    of five-fold held-out probabilities, with half a row of prior on each member. A case's interval
    includes both the uncertainty about each member's parameters and the members' disagreement.

    Parameters
    ----------
    models
        ``{name: model}``. By default a :class:`BayesianDiscriminant` with a shared covariance; one
        with full covariances, plain and gaussianized; a :class:`BayesianLogistic`; and a
        :class:`GaussianProcess`. A member may also be a :class:`PyMCClassifier`, a
        :class:`BambiClassifier`, another stack, or any scikit-learn classifier with probabilities.
        They are cloned, and not changed, and ``set_params(name__argument=...)`` reaches them. One
        of the default kinds is left out, with a warning, where the rows are too few or too wide for
        it. A mistake in its settings is an error.

        A member without draws gives the same probabilities in all of its share of the draws. An
        interval then includes its disagreement with the others, but not its own uncertainty.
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

    References
    ----------
    Wolpert, D. H. (1992). Stacked generalization. Neural Networks 5, 241-259.

    Yao, Y., Vehtari, A., Simpson, D. and Gelman, A. (2018). Using stacking to average Bayesian
    predictive distributions. Bayesian Analysis 13, 917-1007.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from pymc_decide import Stack
    >>> model = Stack(random_state=0).fit(*load_iris(return_X_y=True))
    >>> len(model.weights_), round(float(model.weights_.sum()), 6)
    (5, 1.0)
    """

    _uses_every_column = True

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

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also those of the members that were given, as ``name__argument``."""
        params = super().get_params(deep=False)
        if deep and isinstance(self.models, Mapping):
            for name, model in self.models.items():
                if hasattr(model, "get_params") and not isinstance(model, type):
                    params |= {f"{name}__{key}": one for key, one in model.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """``name__argument`` changes a copy of that member."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for key in [key for key in params if "__" in key]:
            members, (text, argument) = self._members(), key.split("__", 1)
            if (name := {str(name): name for name in members}.get(text)) is None:
                raise ValueError(f"{key} names no member. The members are {quote(members)}.")
            self.models = members | {
                name: clone(members[name]).set_params(**{argument: params[key]})
            }
        return self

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

    def _members(self) -> dict[Any, Any]:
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
        for name, model in pairs:
            require_classifier(model, f"The member {name!r}")
            require_refittable(model, f"The member {name!r}")
        return dict(pairs)

    def _takes_wild_cells(self) -> bool:
        """The weight then goes to such a member."""
        own = self._own_members()
        return len(own) < len(self._members()) or any(one._takes_wild_cells() for one in own)

    def _own_members(self) -> list[Classifier]:
        return [model for model in self._members().values() if isinstance(model, Classifier)]

    def _categorical_columns(self) -> Any:
        """The table is read once, so a member cannot have categorical columns of its own."""
        named = [model._categorical_columns() for model in self._own_members()] or [None]
        chosen = named[0] if self.categorical is None else self.categorical
        inherit = self.categorical is not None
        if any(_names(one) != _names(chosen) for one in named if not (inherit and one is None)):
            raise ValueError("The members differ in categorical=. Pass it to the Stack alone.")
        return chosen

    def _solve(self, prepared: Prepared, effort: Effort) -> Stacked:
        seed, categorical = fix_seed(self.random_state), self._categorical_columns()
        models = {name: seeded(given, seed) for name, given in self._members().items()}
        for model in models.values():
            if isinstance(model, Classifier) and "categorical" in vars(model):
                model.set_params(categorical=categorical)
            if isinstance(model, Classifier):
                model._require_room(prepared, effort.for_member())
        return Stacked.of(
            models,
            prepared,
            effort,
            are_stated=self.models is not None,
            seed=seed,
            n_jobs=None if effort.is_refit else self.n_jobs,
        )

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
    """Each one is needed on some kind of table. docs/measurements.md has the figures."""
    return {
        "shared": BayesianDiscriminant("shared"),
        "full": BayesianDiscriminant("full"),
        "full, gaussianized": BayesianDiscriminant("full", gaussianize=True),
        "logistic": BayesianLogistic(draws=_CHAIN_DRAWS),
        "process": GaussianProcess(draws=_PROCESS_DRAWS),
    }


def _names(categorical: Any) -> set[Any]:
    if categorical is None:
        return set()
    return {categorical} if np.isscalar(categorical) else set(categorical)
