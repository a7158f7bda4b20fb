"""Give the training rows the scorer that leaves each out.

Scorers that make no refits take rows whose last column is the label's code.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp
from sklearn.base import clone

from pymc_decide._data.labels import MISSING
from pymc_decide._data.names import counted
from pymc_decide._data.prevalence import Prevalence, log, stated_prevalence
from pymc_decide._data.rows import Rows
from pymc_decide._data.tables import row_name
from pymc_decide._data.training import Training
from pymc_decide._estimators.base import Classifier
from pymc_decide._estimators.refit import OwnFits, OwnRefit, assign_folds, deal, hold_out
from pymc_decide._families.discriminant import Design, Discriminant
from pymc_decide._families.gaussian.blocks import ConjugateBlock
from pymc_decide._families.gaussian.left_out import ExactLeftOut
from pymc_decide._families.gaussian.settings import Settings
from pymc_decide._families.product import Classes, Product
from pymc_decide._families.protocols import Posterior
from pymc_decide._prediction.folds import Folds, HeldOutScorer
from pymc_decide._prediction.jobs import RowJob
from pymc_decide._prediction.prediction import Cases
from pymc_decide._prediction.scorer import WeightedDraws
from pymc_decide._runtime.memory import TooLarge, require_memory
from pymc_decide._sampling.compat import pareto_smooth
from pymc_decide._sampling.run import Run
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, holding_warnings, warn
from pymc_decide.priors import LKJ, Conjugate

_MOST_K = 0.7
_MOST_FITS, _FEWEST_FITS = 1000, 20
_REFITTED_VALUES = 200_000_000  #: that all refits together read
_MOST_COSTLY_FITS = 200  #: where each one chooses its structure, or runs a Gibbs sampler
_FOLDS, _REPEATS = 10, 5
FEW_FOLDS = 2, 5  #: repeats and folds, where each one runs NUTS
_DRAWS = 1000
_CERTAIN = 1e-10


def refitted_cases(model: Classifier, X: Any, y: Any, prevalence: Any) -> Cases:
    """For any family."""
    training, posterior = model._training_again(X, y).labelled(), model._posterior
    stated = stated_prevalence(prevalence, posterior.labels)
    seeded = clone(model).set_params(random_state=posterior.seed)
    refit = OwnRefit(seeded._refitter(_DRAWS), replace(training, rows=training.rows.copy()), stated)
    folds = _folds(replace(refit, prior=stated or posterior.prevalence))
    return replace(_refitted_cases(posterior, refit), folds=folds)


def left_out_cases(fit: Discriminant, training: Training, prevalence: Any) -> Cases:
    """After NUTS a refit for each row would take too long, so there only the folds are refitted."""
    settings, stated = fit.settings, stated_prevalence(prevalence, fit.posterior.labels)
    by_nuts = fit.diagnostics is not None and fit.diagnostics.sampler == "NUTS"
    run = settings.run.briefly(settings.run.size)
    if not isinstance(settings.prior, LKJ):  # the quickest sampler gives the same posterior
        settings, run = replace(settings, sampler="auto"), replace(run, sample_kwargs={})
    solve = partial(_refit, replace(settings, run=run))
    refit = OwnRefit(solve, replace(training, rows=training.rows.copy()), stated)
    prior = stated or replace(fit.posterior.prevalence, samples=None)
    if by_nuts:
        cases = _smoothed_cases(fit.posterior, _with_codes(training), stated)
    else:
        costly = settings.choose or fit.diagnostics is not None
        most = _MOST_COSTLY_FITS if costly else _MOST_FITS
        cases = _downdated_cases(fit, training, stated) or _refitted_cases(
            fit.posterior, refit, most
        )
    shape = FEW_FOLDS if isinstance(settings.prior, LKJ) else None
    return replace(cases, folds=_folds(replace(refit, prior=prior), shape))


def _refit(settings: Settings, training: Training) -> Discriminant:
    return Design.of(settings, training.labelled()).solve()


def _downdated_cases(
    fit: Discriminant, training: Training, stated: Prevalence | None
) -> Cases | None:
    """In closed form, if nothing but the posterior itself was learned from the rows."""
    posterior, prior, (block, *others) = fit.posterior, fit.settings.prior, fit.posterior.blocks
    learned = isinstance(prior, Conjugate) and any(value is None for value in vars(prior).values())
    if learned or others or fit.diagnostics or not isinstance(block, ConjugateBlock):
        return None
    members = block.members
    if block.coordinates.maps or len(members) > 1 or len(members[0].nu) < members.n_covariances:
        return None
    rows = _with_codes(training)
    scorer = ExactLeftOut(posterior, block, stated or posterior.prevalence, stated is None)
    job = RowJob(lambda own, _: (1.0 * scorer.undefined(own),), ((),), scorer.floats_per_row, "")
    if (lost := np.flatnonzero(job.on(rows)[0])).size:
        raise ValueError(
            f"Without row {row_name(rows.index, lost[0])} ({counted(lost.size, 'such row')}) too "
            "few rows are left for this prior, or they are collinear. Use the default prior."
        )
    return Cases(scorer, rows, stated, posterior.labels, left_out=True)


def _refitted_cases(posterior: Posterior, refit: OwnRefit, most: int = _MOST_FITS) -> Cases:
    codes, rows = refit.training.codes, refit.training.rows
    n_fits = min(len(codes), max(_REFITTED_VALUES // rows.values.size, _FEWEST_FITS), most)
    which = deal(codes, n_fits, np.random.default_rng(0))[None]
    held, fits = hold_out(refit, which, codes, None, 1, ranked=False)
    behind = OwnFits(refit, [fit.posterior for fit in fits])
    scorer = HeldOutScorer(held.log_probability, which, refit.prior or posterior.prevalence, behind)
    numbered = Rows.numbered(len(rows), rows.index)
    return Cases(scorer, numbered, refit.prior, posterior.labels, left_out=True)


def _folds(refit: OwnRefit, shape: tuple[int, int] | None = None) -> Folds | None:
    """What areas and curves come from. With a class too small for folds, those are refused."""
    training = refit.training
    repeats = _REPEATS if training.rows.values.size < _REFITTED_VALUES // 100 else 2
    codes = np.maximum(training.codes, 0)
    try:
        with holding_warnings():
            fit = assign_folds(training.labels, codes, None, shape or (repeats, _FOLDS), 0)
            return hold_out(refit, fit, training.codes, None, 1)[0]
    except TooLarge:
        raise
    except ValueError:
        return None


def _smoothed_cases(posterior: Product, rows: Rows, stated: Prevalence | None) -> Cases:
    densities = _Smoothed.of(posterior)
    k = RowJob(densities.pareto_k, ((),), densities.floats_per_row, "Smoothing").on(rows)[0]
    if count := int((~(k <= _MOST_K)).sum()):
        warn(
            f"For {count:,} of {counted(len(k), 'row')} the Pareto k is above {_MOST_K}, so their "
            "leave-one-out probabilities are unreliable and likely too kind. The prediction's "
            "pareto_k says which: refit without each of those to score it.",
            SamplingWarning,
        )
    weighted = WeightedDraws(densities, stated or posterior.prevalence, posterior.seed)
    return Cases(weighted, rows, stated, posterior.labels, pareto_k=k, left_out=True)


def pointwise_log_likelihood(fit: Discriminant, training: Training, joint: bool) -> xr.Dataset:
    run = fit.settings.run
    rows, densities = _with_codes(training), _Smoothed.of(fit.posterior)
    what = f"The log likelihood of {len(rows):,} rows under {run.size:,} draws"
    require_memory(2 * len(rows) * run.size, what, "Use leave_one_out.")
    work = partial(densities.log_likelihood, joint)
    values = RowJob(work, ((run.size,),), densities.floats_per_row, "Scoring").on(rows)[0]
    if joint:
        values += densities.classes.log_jacobian(training.rows.values)[:, None]
    return likelihood_dataset(values, run, rows.index)


def likelihood_dataset(values: FloatArray, run: Run, index: Any) -> xr.Dataset:
    """From (obs, draw). ArviZ 1 refuses a row that is equally certain in all draws, so values
    that round to 0 are parted by less than any result could show."""
    parted = _CERTAIN * np.linspace(1, 2, run.size)
    values = np.where(abs(values) < _CERTAIN, -parted, values)
    by_chain = values.T.reshape(run.chains, run.draws, len(values))
    coords = {"chain": np.arange(run.chains), "draw": np.arange(run.draws)}
    coords["obs"] = np.arange(len(values)) if index is None else index
    return xr.Dataset({"y": (("chain", "draw", "obs"), by_chain)}, coords)


def _with_codes(training: Training) -> Rows:
    return replace(training.rows, values=np.c_[training.rows.values, training.codes])


@dataclass(frozen=True)
class _Smoothed:
    """Takes a row out of a chain's draws by Pareto-smoothed importance sampling."""

    classes: Classes
    log_prevalence: FloatArray  #: (label, draw), as fitted
    typicality = None

    @classmethod
    def of(cls, posterior: Product) -> "_Smoothed":
        return cls(posterior.draws, log(posterior.prevalence_draws()).T)

    @property
    def n_draws(self) -> int:
        return len(self.classes)

    @property
    def floats_per_row(self) -> int:
        return 2 * self.classes.floats_per_row

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        specific, common = self.classes.log_density(rows[:, :-1])
        return specific, common + self._weights(rows, specific, common)[0]

    def pareto_k(self, rows: FloatArray, at: IntArray) -> tuple[FloatArray]:
        return (self._weights(rows, *self.classes.log_density(rows[:, :-1]))[1],)

    def log_likelihood(self, joint: bool, rows: FloatArray, at: IntArray) -> tuple[FloatArray]:
        """(obs, draw): log p(x, label | θ), or log p(label | x, θ)."""
        specific, common = self.classes.log_density(rows[:, :-1])
        rest = common if joint else -logsumexp(specific + self.log_prevalence, axis=1)
        return (np.where(rows[:, -1:] == MISSING, 0.0, self._own(rows, specific) + rest),)

    def _own(self, rows: FloatArray, specific: FloatArray) -> FloatArray:
        codes = rows[:, -1].astype(int)
        return specific[np.arange(len(rows)), codes] + self.log_prevalence[codes]

    def _weights(
        self, rows: FloatArray, specific: FloatArray, common: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The joint ratios are smoothed: their tail bounds that of the conditional ones, whose k
        is high also for rows that are classified beyond doubt."""
        weights, k = np.zeros_like(common), np.zeros(len(rows))
        if (fitted := rows[:, -1] != MISSING).any():
            weights[fitted], k[fitted] = pareto_smooth((self._own(rows, specific) + common)[fitted])
        return weights, k
