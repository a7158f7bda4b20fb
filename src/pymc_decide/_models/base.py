"""What all of the package's classifiers share."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from pymc_decide._data.labels import Target, read_labels
from pymc_decide._data.names import find, flag, places_of, quote
from pymc_decide._data.prevalence import stated_prevalence
from pymc_decide._data.rows import Rows, Schema, read_rows, read_rows_for
from pymc_decide._data.training import LazyTraining, Training, check_table, read_training
from pymc_decide._decision.costs import most_probable
from pymc_decide._models.posterior import Fit, Posterior
from pymc_decide._models.recognition import Fingerprints, Recogniser, named_individuals
from pymc_decide._models.saving import Record, read_file, write_file
from pymc_decide._prediction.prediction import Cases, Origin, Prediction
from pymc_decide._types import Array, FloatArray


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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that `predict` gets right, as in scikit-learn."""
        target = read_labels(y, len(predicted := self.predict(X)), None)
        target.require_labels()
        place = places_of(self.classes_)
        truth = np.array([find(label, place) for label in target.classes])[target.codes]
        right = truth == np.searchsorted(self.classes_, predicted)
        return float(np.average(right, weights=sample_weight))

    def save(self, path: str | PathLike[str], *, disclose: bool = False) -> None:
        """Write one netCDF file, atomically, that :func:`load` opens.

        A model from which a training row could be read, such as a discriminant with a class of
        one or two rows, is refused unless `disclose` is true.
        """
        if not flag(disclose, "disclose") and (leak := self._disclosure()):
            raise ValueError(
                f"A training row could be read from this file: {leak}. If the rows are no secret, "
                "pass disclose=True."
            )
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

    def _takes_wild_cells(self) -> bool:
        """Whether one value far from all others leaves its fit much as it is."""
        raise NotImplementedError

    def _read_training(self, X: Any, y: Any) -> Training | LazyTraining:
        training = read_training(read_rows(X, self._categorical_columns()), y)
        if isinstance(training, Training):  # Dask rows are checked as they are summed
            check_table(training, robust=self._takes_wild_cells())
        return training

    def _read_in_memory(self, X: Any, y: Any) -> Training:
        """For refits: read once, with a label for every row."""
        rows = read_rows(X, self._categorical_columns())
        if rows.lazy:
            rows = rows.schema.encode(rows.values.compute(), rows.index, own_levels=True)
        training = Training.of(rows, y)
        training.target.require_labels()
        check_table(training, robust=self._takes_wild_cells())
        return training

    def _training_again(self, X: Any, y: Any) -> Training:
        """The rows that it was fitted to, with the fit's own labels and levels."""
        posterior, rows = self._posterior, read_rows_for(X, self._posterior.schema)
        if rows.lazy:
            raise TypeError("This needs the training rows in memory. Pass X.compute().")
        codes = Training.of(rows, y).target.codes_among(posterior.labels)
        if not self._recogniser.same_table(rows, codes):
            raise ValueError(
                "X and y are not the training rows: their counts or their values differ from "
                "those of the fit. For new rows, use classify."
            )
        return Training(rows, Target(posterior.labels, codes, rows.index))

    def _disclosure(self) -> str | None:
        """What a saved file would tell of single rows, if anything."""
        return named_individuals(self._posterior.schema, int(self._fit.class_rows.sum()))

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
            record.values["digest"] = self._fingerprints.digest
        return record

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        model = cls._from_params(record.values["params"])._keep(cls._read_fit(record))
        if "digest" in record.values:
            model._fingerprints = Fingerprints(record.values["digest"])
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


def load(path: str | PathLike[str]) -> Any:
    """Open a model that its ``save`` wrote, in this release or any before. No code in it is run."""
    return from_record(read_file(path))
