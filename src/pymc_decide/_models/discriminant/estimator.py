"""The scikit-learn face of discriminant analysis."""

from dataclasses import replace
from typing import Any, Self

import xarray as xr
from sklearn.base import clone

from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._fitting.effort import FULL_EFFORT, Effort, carried_effort
from pymc_decide._fitting.inference_data import inference_data
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._models.base import Classifier
from pymc_decide._models.discriminant.alternatives import other_priors
from pymc_decide._models.discriminant.batches import Batches
from pymc_decide._models.discriminant.fit import Design, Discriminant, require_room
from pymc_decide._models.discriminant.known import GaussianClasses, from_product
from pymc_decide._models.discriminant.left_out import left_out_cases, pointwise_log_likelihood
from pymc_decide._models.discriminant.prior import Completed, in_user_units
from pymc_decide._models.discriminant.problem import Settings
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import MonteCarlo
from pymc_decide._saving.record import Record
from pymc_decide._saving.registry import saved_as
from pymc_decide._types import Seed
from pymc_decide.priors import LKJ, Conjugate, Reference


@saved_as("BayesianDiscriminant")
class BayesianDiscriminant(Classifier):
    """Discriminant analysis with priors on class means, covariances and class probabilities.

    Parameters
    ----------
    covariance
        ``"full"`` (QDA), ``"shared"`` (LDA) or ``"diagonal"`` (naive Bayes). ``"auto"`` takes the
        one that best predicts held-out labels, and ``covariance_`` names it. With a stated prior
        it is ``"full"``, unless that states only some means; under ``partial_fit``, which holds no
        row out, ``"shared"``.
    prior
        ``priors.Conjugate()`` by default, ``priors.Reference()`` or ``priors.LKJ()``. It concerns
        the numeric columns.
    concentration
        The Dirichlet prior on the class probabilities: a number, or a mapping by label.
    likelihood
        ``"normal"``, or ``"student"`` with learned degrees of freedom. There ``cov`` is the scale.
    categorical
        Columns to treat as categorical, such as integer codes, beside those of text or of a
        categorical type. Given the class they are independent of the numbers, and each may
        depend on one other categorical column.
    gaussianize
        Give each numeric feature a normal-score transform, learned from the training rows.
        ``mu`` and ``cov`` are then on that scale; cut points and regions stay in your units.
    sampler
        ``"exact"``, independent draws in closed form; ``"gibbs"``, for missing values, Student-t
        classes or a partial prior, under a conjugate or the reference prior; ``"nuts"``, for any
        model; or ``"auto"``, the first of these that applies. All give the same posterior.
    draws, chains
        As in ``pm.sample``: `draws` for each chain.
    random_state
        The seed. Without one, a fit takes a fresh seed and keeps it.
    progressbar
        Whether a sampler shows one.
    sample_kwargs
        For ``pm.sample``, where NUTS runs. The Gibbs sampler takes ``tune`` alone, and the exact
        one nothing.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    References
    ----------
    Srivastava, S., Gupta, M. R. and Frigyik, B. A. (2007). Bayesian quadratic discriminant
    analysis. Journal of Machine Learning Research 8, 1277-1305.

    Examples
    --------
    >>> from pymc_decide import BayesianDiscriminant, priors
    >>> X, y = [[-1], [0], [1], [1], [2], [3]], ["a", "a", "a", "b", "b", "b"]
    >>> model = BayesianDiscriminant("shared", prior=priors.Reference()).fit(X, y)
    >>> model.predict_proba([[0]]).round(3).tolist()
    [[0.802, 0.198]]
    """

    _may_be_left_out = True
    _uses_every_column = True
    _batches: Batches | None = None

    def __init__(
        self,
        covariance: str = "auto",
        *,
        prior: Any = None,
        concentration: Any = 1.0,
        likelihood: str = "normal",
        categorical: Any = None,
        gaussianize: bool = False,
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
        self.categorical = categorical
        self.gaussianize = gaussianize
        self.sampler = sampler
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sample_kwargs = sample_kwargs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Find the posterior. A failed fit changes nothing.

        `sample_weight` is how many rows each one stands for. `groups` is the unit that is
        independent, whose rows count for less the more alike they are.
        """
        effort = carried_effort()
        settings = self._settings(effort)
        training = self._read_training(X, y, sample_weight, groups, effort)
        design, prepared = _design_of(settings, training)
        self._keep(design.solve(), prepared, effort)
        extendable = design.sampler == "exact" and not self.gaussianize
        self._batches = Batches.after(design) if extendable else None
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch, which may lack classes or levels. The result is that of one fit.

        No row can be held out, so ``covariance="auto"`` means ``"shared"``, or what ``fit`` chose.
        The censored rows of a :class:`Horizon` are made up for within their own batch.
        It needs the exact sampler. If `classes` lists the labels, any other is an error. The first
        batch settles which columns are categorical. What can be known only of all the rows, such
        as a constant column, is reported on first use.
        """
        settings, earlier = self._settings(), self._batches
        if settings.gaussianize:
            raise ValueError(
                "partial_fit cannot take gaussianize=True, whose transforms need all rows. Use fit."
            )
        if settings.sampler_for(incomplete=False) != "exact" or (
            earlier is None and self.__sklearn_is_fitted__()
        ):
            raise ValueError(
                "partial_fit needs the exact sampler, and this model or its missing values need "
                "another. Use a conjugate prior with the normal likelihood, or fit all rows at "
                "once."
            )
        batches = (
            Batches.first(settings, X, y, sample_weight)
            if earlier is None
            else earlier.extended(settings, X, y, sample_weight)
        )
        self._batches = batches if classes is None else batches.among(classes)
        self._solved = None
        if self._fingerprints is not None:
            self._fingerprints = replace(self._fingerprints, is_partial=True)
        return self._set_names(self._batches.tally.labels, self._batches.tally.schema)

    def leave_one_out(self, X: Any, y: Any, *, prevalence: Any = None) -> Prediction:
        """Predict each training row, passed again, from all the others.

        Whatever was learned from the rows is learned anew without each. Beyond 1,000 rows they are
        left out a few at a time; beyond 200 under ``"auto"`` or Gibbs sampling. After NUTS the
        draws are Pareto-smoothed instead, and the prediction has a ``pareto_k`` for each row.
        Areas and curves come from the folds of :func:`validate`, which alone is much faster.
        ``gain`` is relative to the prevalence of the whole fit.
        """
        return Prediction(left_out_cases(self._fit, self._training_again(X, y), prevalence))

    def plug_in(self, estimate: str = "mle") -> GaussianClasses:
        """The shortcut that takes point estimates as known.

        ``"mle"`` is the normal model's maximum-likelihood estimate, which divides by n;
        ``"unbiased"`` divides by n - 1, or by n - K when shared; ``"posterior_mean"`` keeps the
        prior's shrinkage, and exists also where those two are singular. Under the first two, a
        level that a class never showed rules that class out.
        """
        known = from_product(self._fit.plug_in(estimate), self._recogniser)
        known._estimated_by = clone(self), estimate
        return known

    def build_model(self, X: Any, y: Any) -> Any:
        """The plain ``pm.Model``, unsampled, with ``mu``, ``cov`` and ``class_prob`` in your units.

        Categorical columns add ``level_prob``. What the prior learns is held at its average.
        Extend the graph, sample it, and come back with :meth:`GaussianClasses.from_posterior`.
        """
        settings = replace(self._settings(), sampler="nuts")
        return _design_of(settings, self._read_training(X, y))[0].graph()

    def sample_prior_predictive(
        self, X: Any, y: Any, *, draws: int = 1000, random_state: Seed = 0
    ) -> xr.Dataset:
        """Prior draws of the parameters, and under each a row a class: ``x``, and ``x_level``.

        It needs no fit. X and y give the names, and whatever the prior leaves to the data.
        """
        settings, sampling = self._settings(), MonteCarlo.read(draws, random_state)
        if isinstance(settings.prior, Reference):
            raise ValueError("Reference() is improper, so there is nothing to draw from.")
        design, _ = _design_of(settings, self._read_training(X, y))
        return design.prior_predictive(sampling.size, sampling.seed)

    def with_log_likelihood(self, X: Any, y: Any, *, joint: bool = False) -> Any:
        """A copy of ``idata_`` with the training rows' log likelihood, for ``az.loo``.

        It is log p(label | x), by which classifiers are compared; with `joint`, log p(x, label).
        """
        values = pointwise_log_likelihood(self._fit, self._training_again(X, y), bool(joint))
        return inference_data(self._fit.groups() | {"log_likelihood": values})

    @property
    def idata_(self) -> Any:
        """The draws as ArviZ takes them, in your units. The exact sampler draws on first use."""
        return self._fit.idata

    @property
    def prior_(self) -> Any:
        """The prior as it was used, with all that it learned filled in. It can be passed again.

        One that is stated in part comes back as it was given.
        """
        fit = self._fit
        if fit.gaussian is None or fit.gaussian.prior is None or fit.beliefs:
            return fit.settings.prior
        features = fit.posterior.schema.numeric_part().features
        units = fit.gaussian.block.coordinates.units
        prior = fit.gaussian.prior
        scale = fit.posterior.labels, features, units
        return in_user_units(prior.members, prior.average, self.covariance_, *scale)

    @property
    def covariance_(self) -> str:
        """The structure in use: ``"full"``, ``"shared"`` or ``"diagonal"``."""
        return self._fit.settings.structure.name

    @property
    def learned_(self) -> dict[str, float]:
        """What the prior learned from the data: its average strengths, and the probabilities of
        ``equal_means`` and of one ``shared_covariance``."""
        return {} if self._fit.gaussian is None else dict(self._fit.gaussian.learned)

    @property
    def _fit(self) -> Discriminant:
        solved = super()._fit
        return self._batches.fit if solved is None and self._batches else solved

    def _takes_wild_cells(self) -> bool:
        return bool(self.gaussianize) or self.likelihood == "student"

    def _require_room(self, prepared: Prepared, effort: Effort) -> None:
        if (settings := self._settings(effort)).sampler_for(incomplete=True) == "gibbs":
            require_room(settings, prepared.training)

    def _other_priors(self, factor: float) -> dict[str, Any]:
        return other_priors(self.prior_, self._fit.beliefs, factor)

    def _arguments_under(self, prior: Any) -> dict[str, Any]:
        settings = self._fit.settings
        sampler = "auto" if isinstance(prior, LKJ) else settings.sampler
        arguments = settings.arguments() | {"prior": prior, "sampler": sampler}
        stated = isinstance(prior, Conjugate) and not isinstance(prior, Completed)
        if stated and prior.cov is not None:
            arguments["covariance"] = self.covariance  # under "auto" it may differ by label
        if isinstance(settings.prior, LKJ) and not isinstance(prior, LKJ):
            arguments |= {"sampler": "auto", "sample_kwargs": None}
        return arguments

    def _settings(self, effort: Effort = FULL_EFFORT) -> Settings:
        return Settings.read(vars(self), effort)

    def _solve(self, prepared: Prepared, effort: Effort) -> Discriminant:
        return Design.of(self._settings(effort), prepared).solve()

    @classmethod
    def _read_fit(cls, record: Record) -> Discriminant:
        return Discriminant.read(record)

    def _record(self) -> Record:
        record = super()._record()
        if self._batches is not None:
            self._batches.add_to(record)
        return record

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        model = super()._from_record(record)
        model._batches = Batches.read(record, model._fit)
        return model


def _design_of(
    settings: Settings, training: Training | LazyTraining
) -> tuple[Design, Prepared | None]:
    """Give the design, and the prepared rows if they are in memory."""
    if isinstance(training, LazyTraining):
        return Design.of_chunks(settings, training), None
    prepared = Prepared(training)
    return Design.of(settings, prepared), prepared


def require_discriminant(model: Any) -> BayesianDiscriminant:
    if not isinstance(model, BayesianDiscriminant):
        raise TypeError(
            "This varies the structure of the covariances, so model "
            f"must be a BayesianDiscriminant, not a {type(model).__name__}. For another model, "
            "validate each variant, and use compare."
        )
    return model
