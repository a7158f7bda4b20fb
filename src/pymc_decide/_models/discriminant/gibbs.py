"""Gibbs sampling under conjugate priors, for missing values, Student-t classes and partial
priors."""

import math
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pymc_decide import _kernels
from pymc_decide._data.names import whole_number
from pymc_decide._fitting.diagnostics import Diagnostics, standardised_by_run
from pymc_decide._fitting.mixtures import apportion, interleaving
from pymc_decide._fitting.run import Run
from pymc_decide._models.discriminant.belief_steps import Steps
from pymc_decide._models.discriminant.beliefs import Beliefs
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.gaussians import Gaussians, prior_dof
from pymc_decide._models.discriminant.problem import Problem
from pymc_decide._runtime import BeyondTheRows, for_each, require_memory
from pymc_decide._statistics.missing_values import Imputation
from pymc_decide._statistics.moments import STRUCTURES, Moments
from pymc_decide._types import FloatArray, IntArray

_WARM_UP = 100  #: sweeps. Few are needed, since a chain starts near the posterior
_SETTLING = 15  #: sweeps after a change of prior, which moves the posterior little
#: Imputed data sets, each of which scores every row: the most, and the fewest for wide tables.
_TABLES, _FEWEST_TABLES = 128, 16
_TABLE_FLOATS, _POOLED_FLOATS = 2**21, 2**18  #: in the scale matrices of them all; in a stack
#: The same for a refit. A validation makes dozens, and its scores average their noise out.
_BRIEF_TABLES, _BRIEF_WARM_UP, _BRIEF_SETTLING = 24, 20, 2
_OPERATIONS_A_CALL = 2**27
#: Sweeps for each draw that is kept: the fewest in a second run, and the most in any, which bounds
#: the wait where a chain cannot mix at all.
_LEAST_THINNING, _MOST_THINNING = 5, 100
_ESS_AIMED_AT = 1000  #: by a longer run. It keeps the worst of hundreds of R-hats under 1.01
_USUAL_DRAWS = 4000  #: beyond these, a run keeps more imputed data sets in proportion
_RETRY_DRAWS = 2000  #: with fewer, a failed diagnostic may only say that the run was short
_POOLED_DRAWS = 500  #: in each chain of a member of a stack
_MASKING_ROWS = 12  #: of each class: about the root of the number of tables, which hides one row


@dataclass(frozen=True)
class Chains:
    draws: Gaussians  #: chain after chain
    shares: FloatArray | None  #: (draw, label), where the class probabilities were sampled too
    stats: xr.Dataset | None  #: of NUTS
    diagnostics: Diagnostics

    @classmethod
    def of(
        cls,
        draws: Gaussians,
        shares: FloatArray | None,
        stats: xr.Dataset | None,
        lengths: IntArray,
        seed: int,
    ) -> "Chains":
        """Diagnose the runs, which have these `lengths` in every chain, and interleave them."""
        n_chains, n_draws = len(draws) // lengths.sum(), lengths.sum()
        parts = [draws.mean, draws.cov[..., *np.tril_indices(draws.cov.shape[-1])]]
        parts += [part for part in (shares, draws.dof) if part is not None]
        values = np.concatenate([part.reshape(n_chains, n_draws, -1) for part in parts], axis=2)
        diagnostics = Diagnostics.of(standardised_by_run(values, lengths), stats)
        within = interleaving(lengths, np.random.default_rng([seed, 4]))
        order = (n_draws * np.arange(n_chains)[:, None] + within).ravel()
        shares = None if shares is None else shares[order]
        return cls(draws.take(order), shares, stats and stats.isel(draw=within), diagnostics)


def sample(problem: Problem) -> tuple[Chains, Conjugates | None]:
    """The chains, and for normal classes the posteriors of some of their imputed data sets.

    Chains that mix slowly run again, thinned, until they are in order.
    """
    thin: int | None = 1
    while thin is not None:
        chains, tables = _sample(problem, thin)
        thin = _next_thinning(thin, chains.diagnostics, problem.settings.run)
    return chains, tables


def _next_thinning(thin: int, checks: Diagnostics, run: Run) -> int | None:
    """Say how far to thin a further run, or give None if there is to be none."""
    if not checks.faults or run.size < _RETRY_DRAWS or thin >= _MOST_THINNING:
        return None
    wanted = math.ceil(thin * _ESS_AIMED_AT / np.fmax(checks.ess, 1))
    return min(max(wanted, 2 * thin, _LEAST_THINNING), _MOST_THINNING)


def impute(problem: Problem) -> tuple[Diagnostics, Conjugates]:
    """Only the posteriors of imputed data sets, which are all that a stack needs of normal classes.
    The chains are diagnosed on their means and variances, so no covariance is held for each
    sweep."""
    run = problem.settings.run
    lengths = apportion(_priors(problem).weights, min(run.draws, _POOLED_DRAWS))
    thin: int | None = 1
    while thin is not None:
        chains = _run(problem, lengths, thin, outline=True)
        values = np.array([np.concatenate(chain.outlines or []) for chain in chains])
        checks = Diagnostics.of(standardised_by_run(values, lengths), None)
        thin = _next_thinning(thin, checks, run)
    return checks, _masked_tables(problem, chains, lengths)


def sample_briefly(problem: Problem) -> tuple[Gaussians, Conjugates | None]:
    """One short chain, which is enough for the predictions of a refit."""
    run = problem.settings.run
    draws = run.case_draws if _needs_draws(problem) else 2 * _BRIEF_TABLES
    chain = _Chain.start(problem, _imputation(problem), 0)
    lengths, priors = apportion(_priors(problem).weights, draws), _priors(problem)
    for step in _steps(problem, lengths, _BRIEF_TABLES, _BRIEF_WARM_UP, _BRIEF_SETTLING):
        chain.advance(step, 1)
    return chain.joined(priors), None if _needs_draws(problem) else _tables(
        [chain], priors, lengths
    )


@dataclass(frozen=True)
class _Step:
    member: int
    sweeps: int
    kept: bool
    table: bool = False  #: its last imputed data set is kept too


@dataclass
class _Chain:
    priors: Conjugates
    imputation: Imputation
    mean: FloatArray
    precision: FloatArray
    dof: FloatArray
    rng: np.random.Generator
    draws: list[Gaussians]
    tables: list[tuple[int, NormalInverseWishart]]
    beliefs: Beliefs | None
    outlines: list[FloatArray] | None = None  #: means and variances, if it keeps those for draws

    @classmethod
    def start(cls, problem: Problem, imputation: Imputation, number: int) -> "_Chain":
        """From a draw of its own, near the posterior."""
        rng = np.random.default_rng([problem.settings.run.seed, 3, number])
        priors = _priors(problem)
        first = priors.updated(problem.expected)[0].draw(1, rng)
        dof = prior_dof(1, rng) if problem.settings.student else np.array([np.inf])
        precision = first.whiten[0].mT @ first.whiten[0]
        return cls(
            priors,
            imputation,
            first.mean[0] - imputation.anchor,
            precision,
            dof,
            rng,
            [],
            [],
            problem.beliefs,
        )

    def advance(self, step: _Step, thin: int) -> None:
        prior, anchor = self.priors[step.member], self.imputation.anchor
        if len(self.precision) != len(prior.psi):
            self.precision = np.broadcast_to(self.precision.mean(axis=0), prior.psi.shape).copy()
        if self.beliefs is not None:
            self._advance_under(Steps(prior, self.beliefs), step, thin)
            return
        parts = prior.mean - anchor, prior.kappa, prior.nu, prior.psi
        arrays = tuple(np.array(part, order="C") for part in parts)
        last = tuple(np.empty_like(part) for part in arrays)
        mean = np.empty((step.sweeps, *anchor.shape))
        cov = np.empty((step.sweeps, *prior.psi.shape))
        dof, whole = np.empty(step.sweeps), self.imputation.sums_for(len(prior.psi))
        state = self.mean, self.precision, self.dof
        _kernels.gibbs.sweep(
            self.imputation.pieces, whole, arrays, state, last, (mean, cov, dof), thin, self.rng
        )
        if not np.isfinite(cov[-1]).all():
            raise BeyondTheRows(
                "Gibbs sampling reached a singular covariance: the observed values cannot support "
                "this prior. Use the default prior, or drop collinear columns."
            )
        if step.kept and self.outlines is not None:
            own = np.broadcast_to(np.diagonal(cov, axis1=-2, axis2=-1), mean.shape)
            self.outlines.append(np.hstack([mean, own]).reshape(step.sweeps, -1))
        elif step.kept:
            self.draws.append(Gaussians(mean + anchor, cov, dof if np.isfinite(dof[0]) else None))
        if step.table:
            self.tables.append((step.member, NormalInverseWishart(last[0] + anchor, *last[1:])))

    def _advance_under(self, steps: Steps, step: _Step, thin: int) -> None:
        anchor, cov, means, covs = self.imputation.anchor, np.linalg.inv(self.precision), [], []
        for _ in range(step.sweeps * thin):
            data = self.imputation.drawn(self.mean, self.precision, self.rng)
            means.append(steps.mean(cov, data, self.rng))
            cov, table = steps.cov(means[-1], cov, data, self.rng)
            covs.append(cov)
            self.mean, self.precision = means[-1] - anchor, np.linalg.inv(cov)
        if step.kept:
            self.draws.append(Gaussians(np.array(means[::thin]), np.array(covs[::thin])))
        if step.table:
            self.tables.append((step.member, table))

    def joined(self, priors: Conjugates) -> Gaussians:
        return Gaussians.join(self.draws, priors.n_covariances)


def require_room(run: Run, floats: int, width: int) -> None:
    """For covariances of so many `floats`. A stack keeps no draws, so it has more room."""
    size = min(run.size, _POOLED_DRAWS) if run.effort.is_member else run.size
    remedy = "Use fewer draws= or features, or covariance='diagonal'."
    require_memory(6 * size * floats, f"Gibbs sampling of {width:,} features", remedy)


def _sample(problem: Problem, thin: int) -> tuple[Chains, Conjugates | None]:
    run, priors = problem.settings.run, _priors(problem)
    require_room(run, priors.stack.psi[0].size, priors.stack.mean[0, 0].size)
    chains = _run(problem, lengths := apportion(priors.weights, run.draws), thin)
    draws = Gaussians.join([chain.joined(priors) for chain in chains], priors.n_covariances)
    draws = priors.drifted(draws, lengths, np.random.default_rng([run.seed, 7]))
    result = Chains.of(draws, None, None, lengths, run.seed)
    return result, None if _needs_draws(problem) else _masked_tables(problem, chains, lengths)


def _run(problem: Problem, lengths: IntArray, thin: int, outline: bool = False) -> list[_Chain]:
    run, imputation = problem.settings.run, _imputation(problem)
    warm_up = whole_number(run.sample_kwargs.get("tune", _WARM_UP), "tune", least=0)
    floats = _priors(problem).stack.psi[0].size
    n_tables = np.clip(
        (_POOLED_FLOATS if outline else _TABLE_FLOATS) // floats, _FEWEST_TABLES, _TABLES
    )
    n_tables *= max(run.size // _USUAL_DRAWS, 1)
    steps = _steps(problem, lengths, math.ceil(n_tables / run.chains), warm_up, _SETTLING, thin)
    chains = [_Chain.start(problem, imputation, number) for number in range(run.chains)]
    for chain in chains:
        chain.outlines = [] if outline else None

    def advance_all(step: _Step) -> None:
        for chain in chains:
            chain.advance(step, thin)

    for_each(advance_all, steps, "Gibbs sampling" if run.progressbar else None, threads=False)
    return chains


def _masked_tables(problem: Problem, chains: list[_Chain], lengths: IntArray) -> Conjugates:
    if problem.incomplete is not None:
        for chain in chains:
            chain.tables = [(m, _masked(table, chain.rng)) for m, table in chain.tables]
    return _tables(chains, _priors(problem), lengths)


def _steps(
    problem: Problem, lengths: IntArray, n_tables: int, warm_up: int, settling: int, thin: int = 1
) -> list[_Step]:
    """Each member of the prior has a run of its own. A step is short enough to be interrupted."""
    moments = problem.expected
    n_rows = len(problem.incomplete or ()) if problem.rows is None else len(problem.rows[1])
    operations = moments.scatter[0].size * (n_rows + moments.mean.shape[2] * len(moments.scatter))
    most = max(_OPERATIONS_A_CALL // (10 * operations * thin), 1)
    steps: list[_Step] = []

    def add(member: int, sweeps: int, kept: bool) -> None:
        steps.extend(_Step(member, min(most, sweeps - at), kept) for at in range(0, sweeps, most))

    for member in np.flatnonzero(lengths).tolist():
        add(member, settling if steps else warm_up, False)
        count = np.clip(round(n_tables * lengths[member] / lengths.sum()), 1, lengths[member])
        for sweeps in apportion(np.full(count, 1 / count), lengths[member]).tolist():
            add(member, sweeps, True)
            steps[-1] = replace(steps[-1], table=True)
    return steps


def _masked(table: NormalInverseWishart, rng: np.random.Generator) -> NormalInverseWishart:
    """The posterior after further rows that are drawn from its own predictive.

    Imputed data sets differ only in the imputed cells, so where those are few, the differences
    between their posteriors spell out the other cells of the same rows. Rows that are wholly
    imputed hide that. They hold no data, so the mixture stays the same posterior.
    """
    truth, size = table.draw(1, rng), max(_MASKING_ROWS, table.size + 1)
    n_labels, structure = truth.n_labels, STRUCTURES["shared" if len(table.nu) == 1 else "full"]
    rows = np.concatenate([truth.sample(k, size, rng)[0] for k in range(n_labels)])
    return table.updated(
        Moments.of(structure, n_labels, rows, np.repeat(np.arange(n_labels), size))
    )


def _needs_draws(problem: Problem) -> bool:
    """Whether even an imputed data set has no conjugate posterior."""
    beliefs = problem.beliefs
    return problem.settings.student or (beliefs is not None and bool(beliefs.of_variances.any()))


def _tables(chains: list[_Chain], priors: Conjugates, lengths: IntArray) -> Conjugates:
    members, tables = zip(*(pair for chain in chains for pair in chain.tables), strict=True)
    weights = (lengths / np.maximum(np.bincount(members, minlength=len(lengths)), 1))[list(members)]
    return Conjugates.of(tables, weights / weights.sum(), priors.n_covariances)


def _priors(problem: Problem) -> Conjugates:
    if problem.prior is None:
        return Conjugates.single(NormalInverseWishart.reference(problem.moments))
    return problem.prior.members


def _imputation(problem: Problem) -> Imputation:
    anchor = problem.expected.mean
    if problem.rows is None:
        return Imputation.of_patterns(problem.moments, problem.incomplete, anchor)
    return Imputation.of_rows(*problem.rows, problem.moments, anchor)
