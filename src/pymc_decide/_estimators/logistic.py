"""The scikit-learn face of logistic regression."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._estimators.base import Classifier, PlugIn
from pymc_decide._estimators.left_out import likelihood_dataset, refitted_cases
from pymc_decide._families.logistic.fit import Logistic, Settings, prepare
from pymc_decide._families.record import Record
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._runtime.memory import require_memory
from pymc_decide._sampling.compat import inference_data, let_summaries_take_labels
from pymc_decide._types import Seed


class BayesianLogistic(Classifier):
    """Multinomial logistic regression, with the scale of the coefficients' prior integrated out.

    It is the discriminative counterpart of ``BayesianDiscriminant("shared")``: the same straight
    boundaries, with no assumption about the distribution of the features. Separated classes give
    finite answers.

    Each level of a categorical column has a coefficient. In training, a gap stands at its
    expectation given the row's other features. In prediction, every draw fills it anew, so the
    doubt about it reaches the intervals.

    Parameters
    ----------
    categorical, gaussianize
        As in :class:`BayesianDiscriminant`.
    sampler
        ``"auto"`` takes Laplace's approximation, checks it against the posterior, and corrects it
        by a few Hamiltonian steps where it falls short. ``"nuts"`` samples the PyMC graph.
    draws, chains, random_state, progressbar
        As in :class:`BayesianDiscriminant`.
    sample_kwargs
        For ``pm.sample``, under ``sampler="nuts"``.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from pymc_decide import BayesianLogistic
    >>> X, y = [[-2], [-1], [0], [1], [2], [3]], ["a", "a", "a", "b", "b", "b"]
    >>> BayesianLogistic(random_state=0).fit(X, y).predict([[-1], [2]]).tolist()
    ['a', 'b']
    """

    _SAVED_AS = "BayesianLogistic"

    def __init__(
        self,
        *,
        categorical: Any = None,
        gaussianize: bool = False,
        sampler: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        random_state: Seed = None,
        progressbar: bool = True,
        sample_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.categorical = categorical
        self.gaussianize = gaussianize
        self.sampler = sampler
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sample_kwargs = sample_kwargs

    def leave_one_out(self, X: Any, y: Any, *, prevalence: Any = None) -> Prediction:
        """Predict each training row, passed again, by a refit to all the others.

        Areas and curves come from the folds of :func:`validate`, which alone is much faster.
        """
        return Prediction(refitted_cases(self, X, y, prevalence))

    def plug_in(self, estimate: str = "posterior_mean") -> PlugIn:
        """The shortcut that takes the coefficients as known, as a model with ``classify``.

        ``"posterior_mean"`` keeps the prior's shrinkage. ``"mle"`` is the classical regression,
        which does not exist where classes are separated.
        """
        return PlugIn(self._fit.plug_in(estimate), self._recogniser)

    def build_model(self, X: Any, y: Any) -> Any:
        """The plain ``pm.Model``, unsampled, with ``intercept``, ``coef`` and each row's ``p``."""
        from pymc_decide._families.logistic.graph import for_user

        training = self._read_training(X, y).in_memory("BayesianLogistic")
        terms, regression = prepare(Settings.read(vars(self)), training)
        let_summaries_take_labels()
        return for_user(regression, terms, training.labels)

    def with_log_likelihood(self, X: Any, y: Any) -> Any:
        """A copy of ``idata_`` with the training rows' log p(label | x), for ``az.loo``."""
        fit, training = self._fit, self._training_again(X, y)
        rows, run = training.rows, fit.settings.run
        floats = 3 * len(rows) * len(self.classes_) * run.size
        require_memory(floats, f"The log likelihood of {len(rows):,} rows", "Use validate.")
        logs = fit.posterior.log_probability(rows.values, None, fill=False)
        values = logs[np.arange(len(rows)), training.codes]
        pointwise = likelihood_dataset(values, run, rows.index)
        return inference_data(fit.groups() | {"log_likelihood": pointwise})

    @property
    def idata_(self) -> Any:
        """The draws as ArviZ takes them. ``intercept`` and ``coef`` are the log odds of each
        ``other_label`` against the first label, for one of your units of each feature."""
        return inference_data(self._fit.groups())

    @property
    def learned_(self) -> dict[str, float]:
        """``prior_scale``: the median deviation of a coefficient, for standardised features."""
        return {"prior_scale": float(np.median(self._fit.scales))}

    @property
    def diagnostics_(self) -> dict[str, float]:
        """``efficiency`` is the effective share of the draws of Laplace's approximation. Where
        that is under 0.97 they were corrected, and ``r_hat`` and ``ess`` judge the result."""
        found, checks = {"efficiency": self._fit.efficiency}, self._fit.diagnostics
        return found if checks is None else found | {"r_hat": checks.r_hat, "ess": checks.ess}

    def _takes_wild_cells(self) -> bool:
        return bool(self.gaussianize)

    def _solve(self, training: Training | LazyTraining, brief: int = 0) -> Logistic:
        settings = Settings.read(vars(self))
        if brief:
            settings = replace(settings, run=settings.run.briefly(brief))
        return Logistic.of(settings, training.in_memory("BayesianLogistic"))

    @classmethod
    def _read_fit(cls, record: Record) -> Logistic:
        return Logistic.read(record)
