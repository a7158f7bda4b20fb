"""What all of the package's classifiers share."""

from dataclasses import astuple, replace
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from pymc_decide._checks.recognition import Fingerprints, Recogniser
from pymc_decide._checks.table import check_table, require_useful_columns
from pymc_decide._data.faults import with_all_faults
from pymc_decide._data.labels import read_labels
from pymc_decide._data.names import find, flag, places_of, quote
from pymc_decide._data.reader import read_training
from pymc_decide._data.rows import Rows, Schema, read_rows, read_rows_for
from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._decision.costs import most_probable
from pymc_decide._fitting.design_effect import StudyDesign, describe
from pymc_decide._fitting.effort import FULL_EFFORT, Effort, carried_effort
from pymc_decide._fitting.posterior import Fit, Posterior
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.refit import LEFT_OUT_DRAWS, Refits, folds_for_ranking, leave_each_out
from pymc_decide._prediction.prediction import Cases, Origin, OwnActions, Prediction
from pymc_decide._saving.file import read_file, write_file
from pymc_decide._saving.record import Record
from pymc_decide._saving.registry import kind_saved_as, saved_name
from pymc_decide._types import Array, FloatArray


class Model:
    """Anything with a posterior behind it."""

    #: For a plug-in: an unfitted copy of its classifier, and the estimate.
    _estimated_by: tuple[Any, str] | None = None

    @property
    def _posterior(self) -> Posterior:
        raise NotImplementedError

    @property
    def _recogniser(self) -> Recogniser | None:
        return None

    @property
    def _origin(self) -> Origin:
        return Origin(posterior=self._posterior)

    def classify(self, X: Any, *, prevalence: Any = None) -> Prediction:
        """The class probabilities of these rows, with the posterior behind them.

        `prevalence` replaces the model's own class probabilities: a mapping by label, or a
        ``priors.Dirichlet`` where it is itself uncertain.
        """
        cases = self._cases(X, prevalence)
        return Prediction(replace(cases, rows=cases.rows.copy(), origin=self._origin))

    def _cases(self, X: Any, prevalence: Any) -> Cases:
        rows = read_rows_for(X, self._posterior.schema, type(self).__name__)
        return cases_for(self._posterior, rows, prevalence, self._recogniser)


class PlugIn(Model):
    """A model whose parameters are taken as known."""

    def __init__(self, posterior: Posterior, recogniser: Recogniser) -> None:
        self._known, self._trained_on = posterior, recogniser

    @property
    def _posterior(self) -> Posterior:
        return self._known

    @property
    def _recogniser(self) -> Recogniser:
        return self._trained_on

    def __repr__(self) -> str:
        return f"<PlugIn: labels {quote(self._known.labels, 6)}; known parameters>"


class Classifier(Model, ClassifierMixin, BaseEstimator):
    """A subclass gives `_solve`. To be saved it also gives `_read_fit`, and is `saved_as`."""

    categorical: Any = None
    random_state: Any = None
    classes_: Array
    #: A stack goes on without it where the rows cannot support it. Otherwise that is an error.
    _may_be_left_out = False
    #: It learns from every column, and so refuses one that is an identifier.
    _uses_every_column = False
    _solved: Any
    _fingerprints: Fingerprints | None = None
    _design: StudyDesign | None = None
    #: Under scikit-learn's metadata routing it gets the groups unasked, as a splitter does.
    __metadata_request__fit: ClassVar = {"groups": True}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Find the posterior. A failed fit changes nothing.

        Parameters
        ----------
        X, y
            The table, and each row's label or a :class:`Horizon`.
        sample_weight
            How many rows each one stands for: 2 is the row twice, and 0 leaves it out. Scale
            sampling weights so that they add up to the number of rows.
        groups
            The unit that is independent, such as the patient. Its rows stay together in every
            inner fold, and count for less the more alike they are.
        """
        effort = carried_effort()
        training = self._read_training(X, y, sample_weight, groups, effort)
        prepared = Prepared(training.in_memory(type(self).__name__))
        return self._keep(self._solve(prepared, effort), prepared, effort)

    def leave_one_out(self, X: Any, y: Any, *, prevalence: Any = None) -> Prediction:
        """Predict each training row, passed again, by a whole new fit to all the others.

        Areas and curves come from the folds of :func:`validate`, which alone is much faster.
        """
        training, posterior = self._training_again(X, y).labelled(), self._posterior
        fresh = seeded(self, posterior.seed)
        if fresh.random_state is not None:  # a generator would have moved on
            fresh.set_params(random_state=posterior.seed)
        refits = Refits(fresh._solve, training.copy(), FULL_EFFORT.for_refit(LEFT_OUT_DRAWS))
        stated = posterior.read_prevalence(prevalence)
        cases = leave_each_out(refits, posterior, stated)
        return Prediction(replace(cases, folds=folds_for_ranking(refits, posterior, stated)))

    def plug_in(self, estimate: str = "posterior_mean") -> Model:
        """The shortcut that takes the parameters as known, as a model with ``classify``.

        ``"posterior_mean"`` keeps the prior's shrinkage. ``"mle"``, where the model has it, is the
        classical estimate, which does not exist where a regression separates the classes. A stack
        pools its members' plug-ins, with the same weights.
        """
        known = PlugIn(self._fit.plug_in(estimate), self._recogniser)
        known._estimated_by = clone(self), estimate
        return known

    def predict_log_proba(self, X: Any) -> FloatArray:
        """``(obs, label)``, with the parameters integrated out."""
        return np.array(self._log_probability(X), order="C")

    def predict_proba(self, X: Any) -> FloatArray:
        """``(obs, label)``, with the parameters integrated out."""
        return np.exp(self._log_probability(X))

    def predict(self, X: Any) -> Array:
        """The most probable label, which is the decision of least error."""
        chosen = most_probable(self.predict_proba(X))
        return self.classes_[chosen]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that `predict` gets right, as in scikit-learn."""
        target = read_labels(y, len(predicted := self.predict(X)), None)
        target.require_labels()
        place = places_of(self.classes_)
        truth = np.array([find(label, place) for label in target.classes])[target.codes]
        right = truth == np.searchsorted(self.classes_, predicted)
        return float(np.average(right, weights=target.known_weights(sample_weight)))

    def save(self, path: str | PathLike[str], *, disclose: bool = False) -> None:
        """Write one netCDF file, atomically, that :func:`load` opens.

        A model from which a training row could be read, such as a discriminant with a class of
        one or two rows, is refused unless `disclose` is true.
        """
        write_model(path, self._record(), self._disclosure(), disclose)

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _get_fitted_attr_html(self, doc_link: str = "") -> dict[str, Any]:
        """scikit-learn's notebook display would read every attribute, and so make all draws."""
        return {}

    def _solve(self, prepared: Prepared, effort: Effort) -> Fit:
        """Find the posterior of rows that have been read and checked."""
        raise NotImplementedError

    @classmethod
    def _read_fit(cls, record: Record) -> Fit:
        raise NotImplementedError

    @property
    def _fit(self) -> Any:
        check_is_fitted(self)
        return self._solved

    @property
    def _posterior(self) -> Posterior:
        return self._fit.posterior

    @property
    def _origin(self) -> Origin:
        return Origin(partial(describe, self._fit, self._design), self._posterior, self._fit)

    def _categorical_columns(self) -> Any:
        return self.categorical

    def _require_room(self, prepared: Prepared, effort: Effort) -> None:
        """Refuse at once what is too large, so that a stack fits no other member first."""

    def _takes_wild_cells(self) -> bool:
        """Whether one value far from all others leaves its fit much as it is."""
        return False

    def _read_rows(self, X: Any) -> Rows:
        return read_rows(X, self._categorical_columns())

    def _read_training(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        effort: Effort = FULL_EFFORT,
    ) -> Training | LazyTraining:
        """Read the table and check it. A refit leaves the checks to the fit to all rows."""
        is_checked = not effort.is_refit

        def read_and_check(table: Any) -> Training | LazyTraining:
            training = read_training(
                self._read_rows, table, y, sample_weight, groups, check_weights=is_checked
            )
            if is_checked and isinstance(training, Training):  # Dask rows are checked when summed
                self._check(training.labelled())
            return training

        return with_all_faults(read_and_check, X)

    def _check(self, training: Training) -> None:
        check_table(training, robust=self._takes_wild_cells())
        if self._uses_every_column:
            require_useful_columns(training)

    def _require_rows_for_refits(self, training: Training) -> None:
        """Raise if the table cannot be split into folds, for a reason of this model's own."""

    def _training_again(self, X: Any, y: Any) -> Training:
        """The rows that it was fitted to, with the fit's own labels and levels."""
        if self._design is not None:
            raise ValueError(
                f"This model was fitted with {self._design.arguments}, so its rows cannot be left "
                f"out one at a time. Use validate, with the same {self._design.arguments}."
            )
        posterior = self._posterior
        training = read_training(partial(read_rows_for, schema=posterior.schema), X, y)
        if isinstance(training, LazyTraining):
            raise TypeError("This needs the training rows in memory. Pass X.compute().")
        target = training.target
        target.require_no_censoring("This")
        codes = target.codes_among(posterior.labels)
        training = replace(training, target=replace(target, classes=posterior.labels, codes=codes))
        labelled = training.labelled()
        if not self._recogniser.same_table(labelled.rows, labelled.codes):
            raise ValueError(
                "X and y are not the training rows: their counts or their values differ from "
                "those of the fit. For new rows, use classify."
            )
        return training

    def _require_the_same_study(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        if self._design is None and sample_weight is None and groups is None:
            self._training_again(X, y)
            return
        read = partial(read_rows_for, schema=self._posterior.schema)
        again = read_training(read, X, y, sample_weight, groups).in_memory("This").labelled()
        same = self._recogniser.same_weights(again.rows, again.codes, again.weights)
        if not same or StudyDesign.groups_of(again) != (
            self._design.n_groups if self._design else 0
        ):
            raise ValueError(
                "These are not the training rows with the sample_weight= and groups= that the "
                "model was fitted with. Pass all four as they were."
            )

    def _disclosure(self) -> str | None:
        """What a saved file would tell of single rows, if anything."""
        return self._fit.disclosure()

    @property
    def _recogniser(self) -> Recogniser:
        return Recogniser(self._fingerprints, self._fit)

    def _keep(
        self, fit: Fit, prepared: Prepared | None = None, effort: Effort = FULL_EFFORT
    ) -> Self:
        """Become the fitted model, which recognises its training rows unless it is a refit."""
        self._solved = fit
        self._fingerprints = None
        self._design = None
        if prepared is not None and not effort.is_refit:
            self._fingerprints = Fingerprints.of(prepared.as_given, fit.posterior.schema)
            self._design = StudyDesign.of(prepared.as_given)
        return self._set_names(fit.posterior.labels, fit.posterior.schema)

    def _set_names(self, labels: Array, schema: Schema) -> Self:
        self.classes_, self.n_features_in_ = labels.copy(), len(schema.names)
        if all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = schema.names.astype(object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _log_probability(self, X: Any) -> FloatArray:
        cases = self._cases(X, None)
        cases.warn_of_weights()
        return cases.log_probability

    def _saved_params(self) -> dict[str, Any]:
        params = self.get_params(deep=False)
        if not isinstance(self.random_state, int | np.integer | None):
            params["random_state"] = None
        return params

    @classmethod
    def _from_params(cls, params: dict[str, Any]) -> Any:
        return cls(**params)

    def _record(self) -> Record:
        """The parameters are today's, which may have been set since the fit."""
        record, params = self._fit.record(), self._saved_params()
        if self.random_state is not None and params["random_state"] is None:
            params["random_state"] = self._posterior.seed
        record.values.update(model=saved_name(type(self)), params=params)
        if self._fingerprints is not None:
            record.values["digest"] = self._fingerprints.digest
            record.values["listed"] = self._fingerprints.listed
            record.values["has_later_batches"] = self._fingerprints.is_partial
        if self._design is not None:
            record.values["design"] = astuple(self._design)
        return record

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        model = cls._from_params(record.values["params"])._keep(cls._read_fit(record))
        if "digest" in record.values:
            model._fingerprints = Fingerprints(
                digest=record.values["digest"],
                listed=record.values.get("listed"),
                is_partial=record.values.get("has_later_batches", False),
            )
        if "design" in record.values:
            model._design = StudyDesign(*record.values["design"])
        return model


def write_model(
    path: str | PathLike[str], record: Record, leak: str | None, disclose: bool
) -> None:
    if not flag(disclose, "disclose") and leak:
        raise ValueError(
            f"A training row could be read from this file: {leak}. If the rows are no secret, "
            "pass disclose=True."
        )
    write_file(path, record)


def from_record(record: Record) -> Classifier:
    return kind_saved_as(record.values["model"])._from_record(record)


def cases_for(
    posterior: Posterior, rows: Rows, prevalence: Any, trained_on: Recogniser | None = None
) -> Cases:
    stated, known = posterior.read_prevalence(prevalence), posterior.unknown_prevalence is None
    named = posterior.own_actions(rows.values)
    own = None if named is None else OwnActions(named[None])
    scorer = posterior.scorer(stated)
    return Cases(scorer, rows, stated, posterior.labels, known, trained_on=trained_on, own=own)


def seeded(model: Any, seed: int) -> Any:
    """A clone, with this seed wherever it has none. Ours pass a seed on to their own parts."""
    fresh = clone(model, safe=False)
    if not hasattr(fresh, "get_params"):
        return fresh
    params = fresh.get_params(deep=not isinstance(fresh, Classifier))
    for splitter in (one for one in params.values() if hasattr(one, "get_n_splits")):
        if getattr(splitter, "shuffle", True) and getattr(splitter, "random_state", 0) is None:
            splitter.random_state = seed  # it is the clone's own copy
    unseeded = [k for k, v in params.items() if k.split("__")[-1] == "random_state" and v is None]
    return fresh.set_params(**dict.fromkeys(unseeded, seed))


def load(path: str | PathLike[str]) -> Any:
    """Open a model or a rule that its ``save`` wrote, in this release or any before. No code in it
    is run."""
    return from_record(read_file(path))
