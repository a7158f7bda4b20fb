"""The Gaussian process classifier, from its training rows to its saved form."""

from dataclasses import astuple, dataclass
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.names import one_of
from pymc_decide._data.training import Training
from pymc_decide._fitting.diagnostics import Diagnostics, describe_chains
from pymc_decide._fitting.effort import Effort
from pymc_decide._fitting.inference_data import by_chain, inference_data, with_statistics
from pymc_decide._fitting.posterior import Description, Fit, class_shares, describe_absences
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.run import Run
from pymc_decide._models.process.basis import (
    COSINES,
    FREQUENCIES,
    IMPUTED,
    N_GLOBAL,
    PARTS,
    Basis,
    Expansion,
    Hyperprior,
    Scales,
)
from pymc_decide._models.process.posterior import BATCHES, Functions
from pymc_decide._models.process.relevance import find_mode, searched_rows
from pymc_decide._models.process.sites import Marginals, Sites, settled_sites, weights_given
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
from pymc_decide._runtime import BeyondTheRows, gather, one_blas_thread, require_memory
from pymc_decide._saving.record import Layout, Record
from pymc_decide._saving.registry import saved_as
from pymc_decide._types import Array, FloatArray, IntArray

_BASIS: Layout = Basis, ("owners", "curved", "frequencies")
#: Each draw of the hyperparameters costs a pass over the rows. So where the weights' draws are few,
#: or the rows many, batches share them: one for so many draws, and so many rows in all passes.
_DRAWS_FOR_EACH, _ROWS_PASSED = 50, 64_000
_FEWEST_PASSES = 4
_MOST_TERMS = 1000  #: each has a hyperparameter, and a step costs the cube of their number


def prepare(
    settings: Settings, prepared: Prepared, *, keep_order: bool = False
) -> tuple[Terms, Regression, Basis, Hyperprior]:
    factor = 1.0 if settings.prior is None else settings.prior
    if isinstance(factor, bool) or not isinstance(factor, Real) or not 1e-3 <= float(factor) <= 1e3:
        raise ValueError(
            "prior must be None, or a number from 0.001 to 1,000 that multiplies the default "
            f"amplitudes, not {factor!r}. A coefficient has a prior in BayesianLogistic."
        )
    _require_room(least_terms(prepared.training), 0, prepared.training, settings.run)
    term_rows = TermRows.of(prepared, settings.gaussianize, keep_order=keep_order)
    terms, training = term_rows.terms, term_rows.training
    basis = Basis.draw(terms, training.rows.values, np.random.default_rng([settings.run.seed, 5]))
    _require_room(terms.width, len(basis.curved), training, settings.run)
    rows = term_rows.regression
    return terms, rows, basis, Hyperprior.of(terms, rows, float(factor))


def _require_room(n_terms: int, n_curves: int, training: Training, run: Run) -> None:
    n_rows, n_contrasts = len(training.rows), len(training.labels) - 1
    size = n_terms + COSINES * n_curves + 2 * FREQUENCIES
    if n_terms - 1 > _MOST_TERMS:
        raise BeyondTheRows(
            f"A Gaussian process takes up to {_MOST_TERMS:,} numbers and levels, and these columns "
            f"have at least {n_terms - 1:,}. Use fewer columns, or BayesianLogistic."
        )
    if (unknowns := min(size, n_rows) * n_contrasts) > MOST_COEFFICIENTS:
        raise BeyondTheRows(
            f"A Gaussian process of these rows, columns and classes has at least {unknowns:,} "
            f"unknowns, and the limit is {MOST_COEFFICIENTS:,}. Use fewer columns, or "
            "BayesianLogistic."
        )
    floats = 3 * size * n_contrasts * run.case_draws + n_rows * (3 * size + 2 * IMPUTED * n_terms)
    require_memory(floats, f"{size:,} basis functions", "Fit with fewer draws= or rows.")


@dataclass(frozen=True)
class _Draws:
    standard: FloatArray  #: (set of waves, hyperparameter)
    stretch: FloatArray  #: (set of waves, term - 1)
    batch: IntArray  #: (draw,)
    weights: FloatArray  #: (draw, function, C)


def _approximate(rows: Regression, basis: Basis, prior: Hyperprior, run: Run) -> _Draws:
    """Draw the hyperparameters, and for each the weights, whose posterior is normal given the
    sites. Random signs give each draw other waves, so that their error averages out."""
    rng, expansion = np.random.default_rng([run.seed, 6]), Expansion(basis, rows)
    whole = (some := searched_rows(rows, rng)) is rows
    mode = find_mode(expansion if whole else Expansion(basis, some), prior)
    sites = mode.sites if whole else Sites.at(rows, Marginals.first(rows))
    if rows.patterns or not whole:
        sites = _settled(expansion, prior.scales(mode.standard), sites)
    passes = max(_ROWS_PASSED // len(rows.codes), _FEWEST_PASSES)
    wanted = np.clip(run.case_draws // _DRAWS_FOR_EACH, 2, min(passes, BATCHES))
    n_scales = 2 ** int(np.log2(wanted))
    standard, source = mode.draws(n_scales, rng), spread_out(BATCHES, n_scales)
    stretch = np.array([prior.scales(one).stretch[basis.owners] for one in standard])
    stretch *= rng.choice([-1, 1], stretch.shape)
    batch = spread_out(run.case_draws, BATCHES)

    def weights_under(m: int) -> FloatArray:
        sd, design = basis.weights_sd(prior.scales(standard[m])), expansion.design(stretch[m])
        design *= sd
        given, size = weights_given(design, sites), int((source[batch] == m).sum())
        away = given.residuals(size // 2 + 1, rng).transpose(2, 0, 1)
        mirrored = np.stack([away, -away], axis=1).reshape(-1, *away.shape[1:])
        return (given.mean + mirrored[:size]) * sd[:, None]

    weights = gather(weights_under, range(n_scales), "Drawing functions", threads=False)
    return _Draws(standard, stretch, batch, np.concatenate(weights))


def _settled(expansion: Expansion, scales: Scales, first: Sites) -> Sites:
    """With what the search for the mode left out: further rows, and the spread of imputations."""
    basis, rows = expansion.basis, expansion.rows
    stretch, sd = scales.stretch[basis.owners], basis.weights_sd(scales)
    design = expansion.design(stretch)
    design *= sd

    def spread_of(weights: FloatArray) -> FloatArray:
        return expansion.spread(stretch, weights * sd[:, None])

    return settled_sites(rows, design, first, spread_of if rows.patterns else None)


def _with_nuts(
    rows: Regression, basis: Basis, prior: Hyperprior, run: Run
) -> tuple[_Draws, xr.Dataset, Diagnostics]:
    from pymc_decide._models.process import graph

    standard, weights, stats = graph.sample(rows, basis, prior, run)
    every = np.c_[standard, weights.reshape(run.size, -1)].reshape(run.chains, run.draws, -1)
    kept = spread_out(size := run.case_draws, run.size)
    scales = [prior.scales(one) for one in standard[kept]]
    stretch = np.array([one.stretch[basis.owners] for one in scales])
    weights = weights[kept] * np.array([basis.weights_sd(one) for one in scales])[..., None]
    batch = -(-np.arange(size) * max(BATCHES, size) // size)  # each draw has waves of its own
    found = _Draws(standard[kept], stretch, batch, weights)
    return found, stats, Diagnostics.of(every, stats)


@dataclass(frozen=True)
class Process(Fit):
    settings: Settings
    posterior: Functions
    class_rows: FloatArray
    hyperparameters: FloatArray  #: (set of waves, ·), as in `Hyperprior`
    sample_stats: xr.Dataset | None = None
    checked: Diagnostics | None = None  #: of NUTS

    @classmethod
    def of(cls, settings: Settings, prepared: Prepared) -> "Process":
        training, run = prepared.training, settings.run
        if settings.sampler == "auto":
            run.require_only(set(), "the default sampler")
        terms, rows, basis, prior = prepare(settings, prepared)
        if settings.sampler == "nuts":
            found, stats, checked = _with_nuts(rows, basis, prior, run)
            checked.warn()
        else:
            with one_blas_thread():
                found, stats, checked = _approximate(rows, basis, prior, run), None, None
        parts = np.ascontiguousarray(rows.to_odds @ found.weights.mT), found.batch, found.stretch
        posterior = _posterior(training.labels, terms, training.class_rows, run, basis, *parts)
        values = np.exp(prior.logarithms(found.standard))
        return cls(settings, posterior, training.class_rows, values, stats, checked)

    @property
    def estimates(self) -> tuple[str, ...]:
        return ("posterior_mean",)

    def plug_in(self, estimate: str) -> Functions:
        one_of(estimate, self.estimates, "estimate")
        return self.posterior.mean()

    @property
    def order(self) -> IntArray:
        """Of the draws in ``idata_``. Those that came from no chain go to chains at random."""
        size, rng = len(self.posterior.batch), np.random.default_rng([self.posterior.seed, 7])
        return np.arange(size) if self.checked else rng.permutation(size)

    @property
    def n_scales(self) -> int:
        return len(np.unique(self.posterior.waves_of_draws))

    @property
    def parameters(self) -> FloatArray:
        """(chain, draw, hyperparameter)."""
        every = self.hyperparameters[self.posterior.waves_of_draws[self.order]]
        return every.reshape(self.settings.run.chains, -1, every.shape[1])

    def groups(self) -> dict[str, xr.Dataset]:
        values = np.concatenate(self.parameters)
        variables = {
            "amplitude": (("sample", "part"), values[:, : len(PARTS)]),
            "length_scale": ("sample", 1 / values[:, len(PARTS)]),
            "relevance": (("sample", "column"), values[:, N_GLOBAL:]),
        }
        coords = {"part": list(PARTS), "column": self.posterior.terms.column_names}
        draws = by_chain(xr.Dataset(variables, coords), self.settings.run.chains)
        return with_statistics(draws, self.sample_stats)

    def describe(self) -> Description:
        terms, run = self.posterior.terms, self.settings.run
        mapped = ", after a normal-score transform" if self.settings.gaussianize else ""
        factor = self.settings.prior
        scaled = "" if factor is None else f", with {factor:g} times the default amplitudes"
        method = (
            f"The log odds were a Gaussian process of the features{mapped}: the sum of a linear "
            f"part, a curve of {COSINES} cosines for each number (Solin and Särkkä 2020), and a "
            f"joint Matérn 3/2 part on {2 * FREQUENCIES} random Fourier features (Rahimi and Recht "
            f"2007). Amplitudes, the length scale and each column's relevance were log-normal"
            f"{scaled}. Any missing values were linear in the other features, and were averaged "
            f"over.{describe_absences(terms.schema.features[terms.telling])} {self.fitted_to()}"
        )
        kind = "a Gaussian process"
        if self.checked:
            return Description(kind, method, describe_chains(run, self.checked), (self.checked,))
        sampler = (
            f"{run.size:,} draws (seed {run.seed}) came from a variational normal approximation "
            f"(Opper and Archambeau 2009), under {self.n_scales} draws of the hyperparameters from "
            "a normal approximation around their mode."
        )
        return Description(kind, method, sampler)

    def disclosure(self) -> str | None:
        return super().disclosure() or self.posterior.terms.disclosure()

    def record(self) -> Record:
        record, own = Record(), self.posterior
        own.terms.add_to(record)
        record.put("basis", own.basis, _BASIS)
        record.values.update(fitted_with=self.settings.arguments(), labels=own.labels)
        record.arrays.update(rows=self.class_rows, hyperparameters=self.hyperparameters)
        record.arrays.update(odds=own.odds, batch=own.batch, stretch=own.stretch)
        if self.checked is not None:
            record.values["checked"] = astuple(self.checked)
        record.put_statistics(self.sample_stats)
        return record

    @classmethod
    def read(cls, record: Record) -> "Process":
        values, arrays = record.values, record.arrays
        settings, rows = Settings.read(values["fitted_with"]), arrays["rows"]
        parts = record.get("basis", _BASIS), arrays["odds"], arrays["batch"], arrays["stretch"]
        return cls(
            settings,
            _posterior(values["labels"], Terms.read(record), rows, settings.run, *parts),
            rows,
            arrays["hyperparameters"],
            record.get_statistics(),
            Diagnostics(*values["checked"]) if "checked" in values else None,
        )


def _posterior(
    labels: Array,
    terms: Terms,
    rows: FloatArray,
    run: Run,
    basis: Basis,
    odds: FloatArray,
    batch: IntArray,
    stretch: FloatArray,
) -> Functions:
    shared = labels, terms.schema, terms, class_shares(rows), odds, run.seed, rows.sum()
    return Functions(*shared, basis, batch, stretch)


@saved_as("GaussianProcess")
class GaussianProcess(RegressionClassifier):
    """A classifier that learns curves and interactions.

    The log odds are a linear part, plus a curve for each number, plus a smooth function of all
    columns together. The rows decide how large each part is, and how relevant each column, so on a
    linear problem it stays close to :class:`BayesianLogistic`. It is a regression on basis
    functions: it keeps no training row, and its time grows in step with the rows.

    Parameters
    ----------
    prior
        A number that multiplies the prior's amplitudes. Above 1 it expects larger log odds.
    categorical, gaussianize
        As in :class:`BayesianDiscriminant`.
    sampler
        ``"auto"`` draws from a variational approximation, under up to 32 draws of the amplitudes
        and relevances. Those are learned from at most 600 rows. ``"nuts"`` samples the PyMC graph,
        which takes minutes.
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
    Rasmussen and Williams (2006) for the model; Solin and Särkkä (2020) and Rahimi and Recht (2007)
    for its basis; Opper and Archambeau (2009) for the approximation. The manual lists them in full.

    Examples
    --------
    >>> from pymc_decide import GaussianProcess
    >>> X = [[x] for x in range(30)]
    >>> y = ["ill"] * 8 + ["well"] * 14 + ["ill"] * 8
    >>> GaussianProcess(random_state=0).fit(X, y).predict([[2], [15], [27]]).tolist()
    ['ill', 'well', 'ill']
    """

    def build_model(self, X: Any, y: Any) -> Any:
        """The plain ``pm.Model``, unsampled, with the variables of ``idata_`` and each row's
        ``p``."""
        from pymc_decide._models.process.graph import for_user

        training = self._read_training(X, y).in_memory("GaussianProcess")
        terms, rows, basis, prior = prepare(
            Settings.read(vars(self)), Prepared(training), keep_order=True
        )
        return for_user(rows, basis, prior, training.labels, terms.column_names)

    @property
    def idata_(self) -> Any:
        """The draws as ArviZ takes them. ``amplitude`` is about the standard deviation of each
        part. ``relevance`` multiplies a column in all parts, and is 1 for an average one.
        ``length_scale`` is that of the joint part, and is 1 where it turns once across the rows."""
        return inference_data(self._fit.groups())

    @property
    def learned_(self) -> dict[str, float]:
        """The median amplitude of each part: ``linear``, ``curves`` and ``joint``."""
        medians = np.median(self._fit.hyperparameters[:, : len(PARTS)], axis=0)
        return dict(zip(PARTS, medians.tolist(), strict=True))

    @property
    def diagnostics_(self) -> dict[str, float]:
        """The worst ``r_hat`` and ``ess`` in ``idata_``, and under NUTS the ``divergences``.
        Otherwise there is no chain for those two to find fault with, and ``distinct_draws``, the
        number of different values in ``idata_``, says how rough its summaries are."""
        return self._convergence() | {"distinct_draws": self._fit.n_scales}

    def _other_priors(self, factor: float) -> dict[str, Any]:
        own = self._fit.settings.prior or 1.0
        others = {"weaker": own * factor, "stronger": own / factor}
        return others | ({} if own == 1 else {"default": None})

    def _solve(self, prepared: Prepared, effort: Effort) -> Process:
        return Process.of(Settings.read(vars(self), effort), prepared)

    @classmethod
    def _read_fit(cls, record: Record) -> Process:
        return Process.read(record)
