"""The scikit-learn estimator."""

from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from pymc_decide._decision.costs import most_probable
from pymc_decide._inputs.features import read_features
from pymc_decide._models.batches import Batches
from pymc_decide._models.compat import inference_data
from pymc_decide._models.data.statistics import Statistics
from pymc_decide._models.data.training import Training
from pymc_decide._models.fit import Fit, prior_predictive
from pymc_decide._models.gaussian_classes import GaussianClasses, from_parts
from pymc_decide._models.left_out.cases import left_out_cases, pointwise_log_likelihood
from pymc_decide._models.plug_in import point_estimate
from pymc_decide._models.posterior import Posterior
from pymc_decide._models.problem import Problem, require_small_graph
from pymc_decide._models.settings import Settings
from pymc_decide._models.stated_prior import in_user_units
from pymc_decide._models.storage.layout import Saved, read_model, write_model
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import Sampling
from pymc_decide._types import Array, FloatArray, Seed
from pymc_decide.priors import Reference

_MADE_ON_USE = {"idata_", "prior_", "learned_", "_fit", "_posterior"}


class BayesianDiscriminant(ClassifierMixin, BaseEstimator):
    """Discriminant analysis with priors on class means, covariances and class probabilities.

    Parameters
    ----------
    covariance
        ``"full"`` (QDA), ``"shared"`` (LDA) or ``"diagonal"`` (naive Bayes).
    prior
        ``priors.Conjugate()`` by default, ``priors.Reference()`` or ``priors.LKJ()``.
    concentration
        The Dirichlet prior on the class probabilities: a number, or a mapping by label.
    likelihood
        ``"normal"``, or ``"student"`` with learned degrees of freedom. There ``cov`` is the scale.
    sampler
        ``"nuts"``; ``"exact"``, independent draws from the same posterior in closed form; or
        ``"auto"``, which is exact where that exists.
    draws, chains
        As in ``pm.sample``: `draws` for each chain.
    random_state
        The seed. Without one, a fit takes a fresh seed and keeps it.
    progressbar
        Whether NUTS shows one.
    sample_kwargs
        For NUTS. With only ``tune``, ``target_accept``, ``cores`` or ``maxdepth``, nutpie samples
        and the compiled model is reused; with any other, all go to ``pm.sample``.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from pymc_decide import BayesianDiscriminant, priors
    >>> X, y = [[-1], [0], [1], [1], [2], [3]], ["a", "a", "a", "b", "b", "b"]
    >>> model = BayesianDiscriminant("shared", prior=priors.Reference()).fit(X, y)
    >>> model.predict_proba([[0]]).round(3).tolist()
    [[0.802, 0.198]]
    """

    _solved: Fit | None
    _batches: Batches | None
    classes_: Array

    def __init__(
        self,
        covariance: str = "full",
        *,
        prior: Any = None,
        concentration: Any = 1.0,
        likelihood: str = "normal",
        sampler: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        random_state: Seed = None,
        progressbar: bool = True,
        sample_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.covariance = covariance
        self.prior = prior
        self.concentration = concentration
        self.likelihood = likelihood
        self.sampler = sampler
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sample_kwargs = sample_kwargs

    def fit(self, X: Any, y: Any) -> Self:
        """Find the posterior. No training row is kept, and a failed fit changes nothing."""
        problem, statistics = self._problem(Settings.read(self.get_params()), X, y)
        names = problem.columns.names if problem.columns.named else None
        batches = None if problem.needs_nuts else Batches(problem.settings, statistics, names)
        return self._become(Fit.of(problem), batches)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Take in one more batch, which may lack classes. The result is that of one ``fit``.

        It needs the exact sampler. If `classes` lists the labels, any other is an error. What can
        be known only of all the rows, such as a constant column, is reported on first use.
        """
        settings, earlier = Settings.read(self.get_params()), getattr(self, "_batches", None)
        if settings.needs_nuts or (earlier is None and self.__sklearn_is_fitted__()):
            raise ValueError(
                "partial_fit needs the exact sampler, and this model uses NUTS. Use a conjugate "
                "prior with the normal likelihood, or fit all rows at once."
            )
        if earlier is not None:
            settings = replace(settings, seed=earlier.settings.seed)
        return self._become(None, Batches.extended(earlier, settings, X, y, classes))

    def classify(self, X: Any, *, prevalence: Any = None) -> Prediction:
        """The class probabilities of these rows, with the posterior behind them.

        `prevalence` replaces the learned class probabilities: a mapping by label, or a
        ``priors.Dirichlet`` where it is itself uncertain.
        """
        return Prediction(self._posterior.cases(X, prevalence, type(self).__name__))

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

    def leave_one_out(self, X: Any, y: Any, *, prevalence: Any = None) -> Prediction:
        """Predict each training row, passed again, from all the others, without refits.

        It is exact for the exact sampler. After NUTS it is Pareto-smoothed, and the prediction has
        a ``pareto_k`` for each row. What the prior learned from the data is held fixed, and
        ``gain`` is relative to the prevalence of the whole fit.
        """
        return Prediction(left_out_cases(self._fit, X, y, prevalence))

    def plug_in(self, estimate: str = "mle") -> GaussianClasses:
        """The shortcut that takes point estimates as known.

        ``"mle"`` is the normal model's maximum-likelihood estimate, which divides by n;
        ``"unbiased"`` divides by n - 1, or by n - K when shared; ``"posterior_mean"`` keeps the
        prior's shrinkage, and exists also where those two are singular.
        """
        return from_parts(point_estimate(self._fit, estimate))

    def build_model(self, X: Any, y: Any) -> Any:
        """The plain ``pm.Model``, unsampled, with ``mu``, ``cov`` and ``class_prob`` in your units.

        Extend it, sample it, and come back with :meth:`GaussianClasses.from_posterior`.
        """
        settings = replace(Settings.read(self.get_params()), sampler="nuts")
        problem = self._problem(settings, X, y)[0]
        from pymc_decide._models.graph.model import Graph

        return Graph.of(problem).for_user()

    def sample_prior_predictive(
        self, X: Any, y: Any, *, draws: int = 1000, random_state: Seed = 0
    ) -> xr.Dataset:
        """Prior draws of ``mu``, ``cov`` and ``class_prob``, and under each a row ``x`` a class.

        It needs no fit. X and y give the names, and whatever the prior leaves to the data.
        """
        settings, sampling = Settings.read(self.get_params()), Sampling.read(draws, random_state)
        if isinstance(settings.prior, Reference):
            raise ValueError("Reference() is improper, so there is nothing to draw from.")
        return prior_predictive(self._problem(settings, X, y)[0], sampling.size, sampling.seed)

    def with_log_likelihood(self, X: Any, y: Any, *, joint: bool = False) -> Any:
        """A copy of ``idata_`` with the training rows' log likelihood, for ``az.loo``.

        It is log p(label | x), by which classifiers are compared; with `joint`, log p(x, label).
        """
        values = pointwise_log_likelihood(self._fit, X, y, bool(joint))
        return inference_data(self._fit.groups() | {"log_likelihood": values})

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, atomically, that :func:`load` opens."""
        write_model(path, Saved(self.get_params(), self._fit, self._batches))

    @property
    def idata_(self) -> Any:
        """The draws as ArviZ takes them, in your units. The exact sampler draws on first use."""
        return self._fit.idata

    @property
    def prior_(self) -> Any:
        """The prior as it was used, with all that it learned filled in. It can be passed again."""
        fit = self._fit
        return fit.settings.prior if fit.prior is None else in_user_units(fit.prior, fit.posterior)

    @property
    def learned_(self) -> dict[str, float]:
        """The strengths and the blend that the prior learned from the data."""
        return dict(self._fit.learned)

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __dir__(self) -> list[str]:
        # scikit-learn's notebook display reads every attribute that is listed here.
        return [name for name in super().__dir__() if name not in _MADE_ON_USE]

    @property
    def _fit(self) -> Fit:
        check_is_fitted(self)
        return self._solved or self._batches.fit  # type: ignore[union-attr]

    @property
    def _posterior(self) -> Posterior:
        return self._fit.posterior

    def _log_probability(self, X: Any) -> FloatArray:
        cases = self._posterior.cases(X, None, type(self).__name__, lasting=False)
        cases.warn_of_weights()
        return cases.log_probability

    def _problem(self, settings: Settings, X: Any, y: Any) -> tuple[Problem, Statistics]:
        training = Training.read(table := read_features(X), y)
        training.warn_of_misreading()
        if settings.needs_nuts:
            n_labels = 2 if training.target is None else len(training.target.classes)
            n_rows, width = table.values.shape
            require_small_graph(settings.structure, n_labels, width, rows=n_rows * settings.student)
        statistics = training.statistics(settings.structure)
        return Problem.of(settings, statistics, table.names, training), statistics

    def _become(self, fit: Fit | None, batches: Batches | None) -> Self:
        """Change all fitted state in one step."""
        source: Any = batches if fit is None else fit.posterior
        labels, columns = source.labels, source.columns
        state = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        state |= {"_solved": fit, "_batches": batches, "classes_": labels.copy()}
        state["n_features_in_"] = len(columns.names)
        if all(isinstance(name, str) for name in columns.names):
            state["feature_names_in_"] = columns.names.astype(object)
        self.__dict__ = state
        return self


def load(path: str | PathLike[str]) -> BayesianDiscriminant:
    """Open a model that :meth:`BayesianDiscriminant.save` wrote. No code in the file is run."""
    saved = read_model(path)
    return BayesianDiscriminant(**saved.params)._become(saved.fit, saved.batches)


def require_estimator(model: Any) -> BayesianDiscriminant:
    if not isinstance(model, BayesianDiscriminant):
        raise TypeError(f"model must be a BayesianDiscriminant, not {type(model).__name__}.")
    return model


def fit_of(model: Any) -> Fit:
    return require_estimator(model)._fit
