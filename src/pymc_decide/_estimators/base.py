"""What all of the package's scikit-learn classifiers share."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from pymc_decide._data.labels import Target
from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import stated_prevalence
from pymc_decide._data.rows import Rows, Schema, read_rows, read_rows_for
from pymc_decide._data.training import LazyTraining, Training, read_training, warn_of_misreading
from pymc_decide._decision.costs import most_probable
from pymc_decide._estimators.memory import Fingerprints, Recogniser
from pymc_decide._estimators.storage.container import write_file
from pymc_decide._families.protocols import Fit, Posterior
from pymc_decide._families.record import Record
from pymc_decide._prediction.prediction import Cases, Origin, Prediction
from pymc_decide._types import Array, FloatArray, IntArray


class Model:
    """Anything with a posterior behind it."""

    @property
    def _posterior(self) -> Posterior:
        raise NotImplementedError

    @property
    def _recogniser(self) -> Recogniser | None:
        return None

    def classify(self, X: Any, *, prevalence: Any = None) -> Prediction:
        """The class probabilities of these rows, with the posterior behind them.

        `prevalence` replaces the model's own class probabilities: a mapping by label, or a
        ``priors.Dirichlet`` where it is itself uncertain.
        """
        cases = self._cases(X, prevalence)
        return Prediction(replace(cases, rows=cases.rows.copy(), origin=Origin(copy(self))))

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
    """A subclass gives `_solve`, and `_read_fit` for the record that its fit makes."""

    _SAVED_AS: str
    _PLUG_IN = "posterior_mean"  #: the default of `plug_in`
    categorical: Any
    random_state: Any
    classes_: Array
    _solved: Any
    _fingerprints: Fingerprints | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """Find the posterior. No training row is kept, and a failed fit changes nothing."""
        training = self._read_training(X, y)
        return self._keep(self._solve(training), training)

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

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, atomically, that :func:`load` opens."""
        write_file(path, self._record())

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _get_fitted_attr_html(self, doc_link: str = "") -> dict[str, Any]:
        """scikit-learn's notebook display would read every attribute, and so make all draws."""
        return {}

    def _solve(self, training: Training | LazyTraining, brief: int = 0) -> Fit:
        """One of many refits is `brief`: it makes that many draws a case, and checks nothing."""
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

    def _categorical_columns(self) -> Any:
        return self.categorical

    def _read_training(self, X: Any, y: Any) -> Training | LazyTraining:
        training = read_training(read_rows(X, self._categorical_columns()), y)
        warn_of_misreading(training.rows)
        return training

    def _read_in_memory(self, X: Any, y: Any) -> Training:
        """For refits: read once, with a label for every row."""
        rows = read_rows(X, self._categorical_columns())
        if rows.lazy:
            rows = rows.schema.encode(rows.values.compute(), rows.index, own_levels=True)
        warn_of_misreading(rows)
        training = Training.of(rows, y)
        training.target.require_labels()
        return training

    def _training_again(self, X: Any, y: Any) -> Training:
        """The rows that it was fitted to, with the fit's own labels and levels."""
        posterior, rows = self._posterior, read_rows_for(X, self._posterior.schema)
        if rows.lazy:
            raise TypeError("This needs the training rows in memory. Pass X.compute().")
        codes = Training.of(rows, y).target.codes_among(posterior.labels)
        if not self._was_fitted_to(rows, codes):
            raise ValueError(
                "X and y are not the training rows: their counts or their values differ from "
                "those of the fit. For new rows, use classify."
            )
        return Training(rows, Target(posterior.labels, codes, rows.index))

    def _was_fitted_to(self, rows: Rows, codes: IntArray) -> bool:
        counts = np.bincount(codes + 1, minlength=len(self.classes_) + 1)[1:]
        if self._fingerprints is None or not np.array_equal(counts, self._fit.class_rows):
            return False
        return self._fingerprints.all_among(rows, codes)

    @property
    def _recogniser(self) -> Recogniser:
        return Recogniser(self._fingerprints, self._fit)

    def _refitter(self, draws: int) -> Callable[[Training], Fit]:
        return partial(self._solve, brief=draws)

    def _keep(self, fit: Fit, training: Training | LazyTraining | None = None) -> Self:
        self._solved, self._fingerprints = fit, None
        if isinstance(training, Training):
            self._fingerprints = Fingerprints.of(training, fit.posterior.schema)
        return self._describe(fit.posterior.labels, fit.posterior.schema)

    def _describe(self, labels: Array, schema: Schema) -> Self:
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
        if not isinstance(params["random_state"], int | np.integer | None):
            params["random_state"] = None
        return params

    @classmethod
    def _from_params(cls, params: dict[str, Any]) -> Any:
        return cls(**params)

    def _record(self) -> Record:
        """The parameters are today's, which may have been set since the fit."""
        record, params = self._fit.record(), self._saved_params()
        if params["random_state"] is None and self.random_state is not None:
            params["random_state"] = record.values["fitted_with"]["random_state"]
        record.values.update(model=self._SAVED_AS, params=params)
        if self._fingerprints is not None:
            self._fingerprints.add_to(record)
        return record

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        model = cls._from_params(record.values["params"])._keep(cls._read_fit(record))
        model._fingerprints = Fingerprints.read(record)
        return model


def kind_saved_as(name: str) -> type[Classifier]:
    return next(kind for kind in Classifier.__subclasses__() if name == kind._SAVED_AS)


def from_record(record: Record) -> Classifier:
    return kind_saved_as(record.values["model"])._from_record(record)


def cases_for(
    posterior: Posterior, rows: Rows, prevalence: Any, trained_on: Recogniser | None = None
) -> Cases:
    stated = stated_prevalence(prevalence, posterior.labels)
    return Cases(posterior.scorer(stated), rows, stated, posterior.labels, trained_on=trained_on)


def require_classifier(model: Any) -> Classifier:
    if not isinstance(model, Classifier):
        raise TypeError(
            "model must be a BayesianDiscriminant, a BayesianLogistic or a Stack, not "
            f"{type(model).__name__}."
        )
    return model
