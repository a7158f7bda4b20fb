"""Predict each training row of a discriminant from all the others.

With r = κ / (κ - 1) and t = 1 - r q, the row's own distance becomes r² q / t and log det Ψ gains
log t. Under a shared covariance another class's distance gains r (z_k · z_c)² / t.

Scorers that make no refits take rows whose last column is the label's code.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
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
from pymc_decide._models.base import Classifier
from pymc_decide._models.discriminant.conjugate import (
    Conjugates,
    NormalInverseWishart,
    log_student,
    predictive_tail,
)
from pymc_decide._models.discriminant.fit import Design, Discriminant
from pymc_decide._models.discriminant.posterior import ConjugateBlock
from pymc_decide._models.discriminant.problem import Settings
from pymc_decide._models.discriminant.product import Classes, Product
from pymc_decide._models.moments import flat
from pymc_decide._models.posterior import Posterior
from pymc_decide._models.refit import OwnFits, OwnRefit, assign_folds, deal, hold_out
from pymc_decide._models.sampling import likelihood_dataset, pareto_smooth
from pymc_decide._prediction.draws import RowJob, Scorer, WeightedDraws
from pymc_decide._prediction.held_out import Folds, HeldOutScorer
from pymc_decide._prediction.prediction import Cases
from pymc_decide._runtime import TooLarge, require_memory
from pymc_decide._types import BoolArray, FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, holding_warnings, warn
from pymc_decide.priors import LKJ, Conjugate

_MOST_K = 0.7
_MOST_FITS, _FEWEST_FITS = 1000, 20
_REFITTED_VALUES = 200_000_000  #: that all refits together read
_MOST_COSTLY_FITS = 200  #: where each one chooses its structure, or runs a Gibbs sampler
_FOLDS, _REPEATS = 10, 5
FEW_FOLDS = 2, 5  #: repeats and folds, where each one runs NUTS
_DRAWS = 1000


@dataclass
class ExactLeftOut(Scorer):
    """For one conjugate block of one member. A row's last column is its label's code."""

    posterior: Product
    block: ConjugateBlock
    prior: Prevalence
    learned_prevalence: bool

    @property
    def n_parameter_draws(self) -> int:
        return self.block.size

    @property
    def floats_per_row(self) -> int:
        return self.block.floats_per_row

    @cached_property
    def _family(self) -> NormalInverseWishart:
        return self.block.members[0]

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        seen, own, q, kappa, nu, log_det = self._downdated(rows)
        with np.errstate(invalid="ignore"):
            terms = log_student(q, kappa, nu, log_det, self._family.size)
        result = np.where(seen[:, None], terms, 0.0).sum(axis=-1)
        if self.learned_prevalence and self.prior.counts is not None:
            result += np.log1p(-own / self.prior.counts)
        return result, np.full(len(rows), float(self.n_draws))

    def typicality(self, rows: FloatArray) -> FloatArray:
        seen, _, q, kappa, nu, _ = self._downdated(rows)
        p, result = self._family.size, np.empty(len(rows))
        for i, blocks in enumerate(seen):
            own = q[[i]][..., blocks], kappa[[i]][..., blocks], nu[[i]][..., blocks]
            result[i] = predictive_tail(*own, p)[0]
        return result

    def case_draws(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        result = np.empty((len(rows), len(self.prior.mean), self.n_draws))
        for i, (row, label) in enumerate(zip(*self._split(rows), strict=True)):
            family, prior = self._family, self.prior
            if label != MISSING:
                family = family.without(row, label)
                if self.learned_prevalence:
                    prior = Prevalence.from_counts(prior.counts - np.eye(len(prior.mean))[label])
            block = replace(self.block, members=Conjugates.single(family))
            scorer = replace(self.posterior, blocks=(block,)).scorer(prior)
            result[i] = scorer.case_draws(rows[[i], :-1])[0][0]
        return result, np.full((1, self.n_draws), 1 / self.n_draws)

    def undefined(self, rows: FloatArray) -> BoolArray:
        """The rows without which the posterior is improper."""
        seen, _, q, kappa, nu, _ = self._downdated(rows)
        proper = np.isfinite(q) & (kappa > 0) & (nu > self._family.size - 1)
        return (seen[:, None] & ~proper).any(axis=(1, 2))

    def _split(self, rows: FloatArray) -> tuple[FloatArray, IntArray]:
        return self.block.coordinates.standard(rows[:, :-1]), rows[:, -1].astype(int)

    @cached_property
    def _between_means(self) -> FloatArray:
        family = self._family
        return family.distances(np.ascontiguousarray(flat(family.mean)))

    def _downdated(self, rows: FloatArray) -> tuple[Any, ...]:
        """The blocks seen (obs, B), the own label (obs, K), and q, kappa, nu and log det psi."""
        family, (values, codes) = self._family, self._split(rows)
        seen = ~np.isnan(values).reshape(len(values), *family.mean.shape[1:]).any(axis=-1)
        own = (codes[:, None] == np.arange(len(family.mean))).astype(float)
        q, mine = family.distances(np.nan_to_num(values)), own[..., None] > 0
        changed = mine | (len(family.nu) == 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            r = (family.kappa / (family.kappa - 1))[codes][:, None]
            own_q = q[np.arange(len(q)), codes][:, None]
            t = np.where(r * own_q < 1 - 1e-9, 1 - r * own_q, np.nan)
            others = q
            if len(family.nu) == 1:
                others = q + r * ((q + own_q - self._between_means[codes]) / 2) ** 2 / t
            q = np.where(mine, r**2 * q / t, others)
            log_det = family.log_det + np.where(changed, np.log(t), 0.0)
        return seen, own, q, family.kappa - mine, family.nu - changed, log_det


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
