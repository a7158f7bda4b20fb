"""Bayesian logistic regression, from its training rows to its saved form."""

from dataclasses import astuple, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from pymc_decide._data.names import one_of
from pymc_decide._data.training import Training
from pymc_decide._fitting.diagnostics import Diagnostics, describe_chains, describe_convergence
from pymc_decide._fitting.effort import Effort
from pymc_decide._fitting.inference_data import by_chain, inference_data, with_statistics
from pymc_decide._fitting.posterior import (
    Degenerate,
    Description,
    Fit,
    class_shares,
    describe_absences,
)
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.run import Run
from pymc_decide._models.logistic.posterior import Coefficients
from pymc_decide._models.logistic.prior import COLUMN_DOF, Prior, in_words, widened
from pymc_decide._models.logistic.sampler import Draws, sample
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._models.regression.model import (
    MOST_COEFFICIENTS,
    RegressionClassifier,
    Settings,
    TermRows,
    least_terms,
)
from pymc_decide._models.regression.terms import Terms
from pymc_decide._results import spread_out
from pymc_decide._runtime import BeyondTheRows, require_memory
from pymc_decide._saving.record import Record
from pymc_decide._saving.registry import saved_as
from pymc_decide._types import Array, FloatArray, IntArray

_DIAGNOSED_ROWS = 12  #: whose log odds stand for all the predictions of a stack's member
_DIAGNOSED_DRAWS = 2000  #: that are made in any case, since fewer cannot show convergence


def prepare(
    settings: Settings, prepared: Prepared, *, keep_order: bool = False
) -> tuple[Terms, Regression, Prior]:
    _require_room(least_terms(prepared.training), prepared.training, settings.run)
    rows = TermRows.of(prepared, settings.gaussianize, keep_order=keep_order)
    terms, training = rows.terms, rows.training
    _require_room(terms.width, training, settings.run)
    regression = rows.regression
    label_order = training.target.order_of(training.labels)
    return terms, regression, Prior.of(settings.prior, terms, regression, label_order)


def _require_room(n_terms: int, training: Training, run: Run) -> None:
    if (size := n_terms * (len(training.labels) - 1)) > MOST_COEFFICIENTS:
        raise BeyondTheRows(
            f"A logistic model of these columns and classes has at least {size:,} coefficients, "
            f"and the limit is {MOST_COEFFICIENTS:,}. Use fewer columns, or BayesianDiscriminant."
        )
    floats = 8 * size * run.case_draws + 7 * len(training.rows) * n_terms
    require_memory(floats, f"{size:,} coefficients", "Fit with fewer draws= or rows.")


@dataclass(frozen=True)
class Logistic(Fit):
    settings: Settings
    posterior: Coefficients
    class_rows: FloatArray
    scales: FloatArray  #: (draw, column + 1): the common one is last
    #: Those that have a scale. None in a file of format 2, whose model had only the common one.
    columns: list[str] | None
    #: The maximum-likelihood estimate, if there is one. A refit leaves it for later.
    maximum: FloatArray | Regression | None
    efficiency: float  #: of the likelihood's normal approximation; NaN where there was none
    sample_stats: xr.Dataset | None = None
    checked: Diagnostics | None = None
    order: ClassVar = slice(None)

    @classmethod
    def of(cls, settings: Settings, prepared: Prepared) -> "Logistic":
        training = prepared.training
        (terms, regression, prior), run = prepare(settings, prepared), settings.run
        rows, factors = training.class_rows, prior.normal_factors(regression)
        label_order = training.target.order_of(training.labels)

        def fit_of(found: Draws, stats: xr.Dataset | None = None) -> "Logistic":
            odds = regression.as_odds(found.points)
            posterior = _posterior(training.labels, terms, rows, odds, run, label_order)
            parts = found.scales, prior.names, regression, found.efficiency
            return cls(settings, posterior, rows, *parts, stats, found.diagnostics)

        def diagnose(found: Draws) -> Diagnostics:
            if not run.effort.is_member:
                return fit_of(found).diagnostics
            some = regression.design[spread_out(_DIAGNOSED_ROWS, len(regression.design))]
            odds = regression.as_odds(found.points) @ some.T
            own = odds[:, np.arange(_DIAGNOSED_ROWS) % odds.shape[1], np.arange(_DIAGNOSED_ROWS)]
            return Diagnostics.of(own.reshape(run.chains, -1, _DIAGNOSED_ROWS), None, "Hamiltonian")

        if settings.sampler == "nuts" or factors is None:
            from pymc_decide._models.logistic import graph

            fit = fit_of(*graph.sample(regression, prior, run))
        elif (
            run.effort.is_refit
        ):  # only its predictions are used, and those of one short chain will do
            return fit_of(sample(regression, prior, factors, (1, run.case_draws), run.seed, None))
        else:
            run.require_only(set(), "the default sampler")
            shape = run.chains, max(run.draws, -(-_DIAGNOSED_DRAWS // run.chains))
            found = sample(regression, prior, factors, shape, run.seed, diagnose)
            kept = spread_out(run.size, len(found.points))
            fit = fit_of(replace(found, points=found.points[kept], scales=found.scales[kept]))
        fit = replace(fit, checked=fit.diagnostics)
        fit.diagnostics.warn()
        return fit if run.effort.is_refit else replace(fit, maximum=regression.maximum())

    @property
    def diagnostics(self) -> Diagnostics:
        """Of the run. Where few draws were asked for, it had more than were kept."""
        return self.checked or Diagnostics.of(self.parameters, self.sample_stats, "Hamiltonian")

    def warn_of_coefficients(self) -> None:
        """A stack's member ran only until its predictions had converged."""
        if self.columns is not None and self.settings.run.size >= _DIAGNOSED_DRAWS:
            odds = self.parameters[..., : self.posterior.odds[0].size]
            Diagnostics.of(odds, self.sample_stats, "Hamiltonian").warn()

    @property
    def parameters(self) -> FloatArray:
        """(chain, draw, parameter): all that ``idata_`` holds."""
        odds = self.posterior.odds @ self.posterior.terms.to_user.T
        every = np.c_[odds.reshape(len(odds), -1), self.scales]
        return every.reshape(self.settings.run.chains, -1, every.shape[1])

    @property
    def estimates(self) -> tuple[str, ...]:
        return "posterior_mean", "mle"

    def plug_in(self, estimate: str) -> Coefficients:
        if one_of(estimate, self.estimates, "estimate") == "posterior_mean":
            return replace(self.posterior, odds=self.posterior.odds.mean(axis=0, keepdims=True))
        maximum = self.maximum.maximum() if isinstance(self.maximum, Regression) else self.maximum
        if maximum is None:
            raise Degenerate(
                "The maximum-likelihood plug-in is undefined, since the features separate some "
                "rows of one class from those of another.",
                "Use plug_in('posterior_mean').",
            )
        return replace(self.posterior, odds=maximum)

    def groups(self) -> dict[str, xr.Dataset]:
        scales = self.scales.copy()
        draws = self.posterior.dataset().assign(prior_scale=("sample", scales[:, -1]))
        if self.columns:
            draws = draws.assign(column_scale=(("sample", "column"), scales[:, :-1]))
            draws = draws.assign_coords(column=self.columns)
        return with_statistics(by_chain(draws, self.settings.run.chains), self.sample_stats)

    def describe(self) -> Description:
        terms, checks = self.posterior.terms, self.diagnostics
        mapped = ", after a normal-score transform" if self.settings.gaussianize else ""
        method = (
            f"The log odds were linear in the features{mapped}. {self._describe_prior()}"
            f"{describe_absences(terms.schema.features[terms.telling])} {self.fitted_to()}"
        )
        kind = "a Bayesian logistic regression"
        return Description(kind, method, self._describe_sampler(), (checks,))

    def _describe_prior(self) -> str:
        if self.columns is None:
            return (
                "The standardised coefficients had one normal prior, whose scale was log-normal. "
                "Missing values stood at their expectation given the other features."
            )
        stated = self.settings.prior or {}
        own = "; ".join(f"{key!r}: {in_words(one)}" for key, one in stated.items())
        baseline = self.posterior.labels[self.posterior.ordered_labels[0]]
        first = (
            f"The priors on the log odds against {baseline}, for one unit or level, were {own}. "
            if own
            else ""
        )
        return (
            f"{first}Each {'other ' if own else ''}column's standardised coefficients were normal "
            f"around 0, with a scale of its own that was half-t with {COLUMN_DOF:g} degrees of "
            "freedom times a common, log-normal one (Gelman 2006; Piironen and Vehtari 2017). Any "
            "missing values were linear in the other features, and were drawn jointly with the "
            "coefficients (Ibrahim et al. 2005)."
        )

    def _describe_sampler(self) -> str:
        run, checks = self.settings.run, self.diagnostics
        if checks.sampler == "NUTS":
            return describe_chains(run, checks)
        if self.columns is None:
            return (
                f"{run.size:,} draws (seed {run.seed}) came from Laplace's approximation, "
                f"corrected by Hamiltonian Monte Carlo if need be{describe_convergence((checks,))}."
            )
        approximated = (
            " The likelihood of the complete rows was replaced by its normal approximation, whose "
            f"importance weights had an efficiency of {self.efficiency:.2f}."
        )
        return describe_chains(run, checks) + ("" if np.isnan(self.efficiency) else approximated)

    def disclosure(self) -> str | None:
        return super().disclosure() or self.posterior.terms.disclosure()

    def record(self) -> Record:
        record = Record()
        self.posterior.terms.add_to(record)
        record.values.update(fitted_with=self.settings.arguments(), labels=self.posterior.labels)
        record.values.update(efficiency=self.efficiency, scaled_columns=self.columns)
        record.arrays.update(rows=self.class_rows, odds=self.posterior.odds, scales=self.scales)
        if self.posterior.label_order is not None:
            record.arrays["label_order"] = self.posterior.label_order
        if isinstance(self.maximum, np.ndarray):
            record.arrays["maximum"] = self.maximum
        if self.checked is not None:
            record.values["checked"] = astuple(self.checked)
        record.put_statistics(self.sample_stats)
        return record

    @classmethod
    def read(cls, record: Record) -> "Logistic":
        values, arrays = record.values, record.arrays
        settings, rows, odds = Settings.read(values["fitted_with"]), arrays["rows"], arrays["odds"]
        return cls(
            settings,
            _posterior(
                values["labels"],
                Terms.read(record),
                rows,
                odds,
                settings.run,
                arrays.get("label_order"),
            ),
            rows,
            arrays["scales"].reshape(len(odds), -1),
            values.get("scaled_columns"),
            arrays.get("maximum"),
            values["efficiency"],
            record.get_statistics(),
            Diagnostics(*values["checked"]) if "checked" in values else None,
        )


def _posterior(
    labels: Array,
    terms: Terms,
    rows: FloatArray,
    odds: FloatArray,
    run: Run,
    label_order: IntArray | None,
) -> Coefficients:
    return Coefficients(
        labels,
        terms.schema,
        terms,
        class_shares(rows),
        odds,
        run.seed,
        rows.sum(),
        label_order=label_order,
    )


@saved_as("BayesianLogistic")
class BayesianLogistic(RegressionClassifier):
    """Multinomial logistic regression, with a prior scale for each column.

    It is the discriminative counterpart of ``BayesianDiscriminant("shared")``: the same straight
    boundaries, with no assumption about the distribution of the features. Separated classes give
    finite answers. :func:`effects` gives its odds ratios.

    The columns' scales lie under a common one, so a large effect is not shrunk toward the noise.
    The levels of a categorical column share their scale, which makes a column of sites a varying
    intercept. Missing values are drawn jointly with the coefficients, and anew for each draw of a
    prediction.

    Parameters
    ----------
    prior
        ``{column: distribution}``, made with PyMC's ``.dist()``: the prior of a coefficient, as the
        log odds of the last label against the first, for one of your units. The labels are in the
        order of an ordered categorical `y`, and otherwise sorted, as in ``classes_``.
        ``{(column, level): distribution}`` is for a level against the column's first. With more
        labels, it holds for each further one against the first. Other columns keep the default. A
        prior that is not normal is sampled with NUTS.
    categorical, gaussianize
        As in :class:`BayesianDiscriminant`.
    sampler
        ``"auto"`` runs chains of Hamiltonian and Metropolis steps, and thins them until R-hat and
        the effective sample size are in order. ``"nuts"`` samples the PyMC graph.
    draws, chains, random_state, progressbar
        As in :class:`BayesianDiscriminant`.
    sample_kwargs
        For ``pm.sample``, under ``sampler="nuts"``.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    References
    ----------
    Gelman (2006) for half-t scales; Piironen and Vehtari (2017) for local scales under a global
    one; Ibrahim, Chen, Lipsitz and Herring (2005) for missing values. The manual lists them in
    full.

    Examples
    --------
    >>> from pymc_decide import BayesianLogistic
    >>> X, y = [[-2], [-1], [0], [1], [2], [3]], ["a", "a", "a", "b", "b", "b"]
    >>> BayesianLogistic(random_state=0).fit(X, y).predict([[-1], [2]]).tolist()
    ['a', 'b']
    """

    def build_model(self, X: Any, y: Any) -> Any:
        """The plain ``pm.Model``, unsampled, with ``intercept``, ``coef`` and each row's ``p``."""
        from pymc_decide._models.logistic.graph import for_user

        training = self._read_training(X, y).in_memory("BayesianLogistic")
        return for_user(
            *prepare(Settings.read(vars(self)), Prepared(training), keep_order=True),
            training.labels,
        )

    @property
    def idata_(self) -> Any:
        """The draws as ArviZ takes them. ``intercept`` and ``coef`` are the log odds of each
        ``other_label`` against the first in ``classes_``, for one of your units of each feature.
        ``column_scale`` is the prior's standard deviation for each column, and ``prior_scale`` the
        common one."""
        return inference_data(self._fit.groups())

    @property
    def learned_(self) -> dict[str, float]:
        """``prior_scale``: the median of the common scale, for standardised features."""
        return {"prior_scale": float(np.median(self._fit.scales[:, -1]))}

    @property
    def diagnostics_(self) -> dict[str, float]:
        """The worst ``r_hat`` and ``ess`` in ``idata_``, as ArviZ computes them. Under NUTS also
        the ``divergences``. ``efficiency`` is that of the normal approximation that stands for many
        rows, and 1 where the exact likelihood was used."""
        efficiency = np.nan_to_num(self._fit.efficiency, nan=1).item()
        return self._convergence() | {"efficiency": efficiency}

    def _other_priors(self, factor: float) -> dict[str, Any]:
        stated = self._fit.settings.prior
        others = {"weaker": widened(stated, factor), "stronger": widened(stated, 1 / factor)}
        return others | ({"default": None} if stated else {})

    def _solve(self, prepared: Prepared, effort: Effort) -> Logistic:
        return Logistic.of(Settings.read(vars(self), effort), prepared)

    @classmethod
    def _read_fit(cls, record: Record) -> Logistic:
        return Logistic.read(record)
