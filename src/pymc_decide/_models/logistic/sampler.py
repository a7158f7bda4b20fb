"""Draw a regression's posterior with the compiled chain: its start, its tuning and its length.

Many complete rows are replaced by the normal approximation of their likelihood, if importance
weights show that it is as good. A step then costs the same for any number of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_decide import _kernels
from pymc_decide._data.repeats import cut
from pymc_decide._data.training import SAMPLED_ROWS
from pymc_decide._fitting.diagnostics import Diagnostics
from pymc_decide._models.logistic.prior import COLUMN_DOF, Factors, Prior, joined
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._models.regression.model import SIGNAL_SPREAD
from pymc_decide._results import spread_out
from pymc_decide._runtime import for_each, slices
from pymc_decide._types import FloatArray

#: The effective share of importance weights from which the normal approximation stands.
GOOD_ENOUGH = 0.97
_ROWS_FOR_APPROXIMATION = 1000  #: below these it saves little, and is seldom good enough
_CHECKED, _AVERAGED = 100, 16  #: draws, behind that share and behind a mean Hessian
_WARM_UP = 20, 30, 50  #: steps, after each run of which the curvature is estimated anew
_MOST_THINNING = 24
_ESS_AIMED_AT = 600  #: by a longer run. It is about what keeps R-hat under 1.01
_BLOCK = 160  #: coefficients. A larger Cholesky factor costs more than the steps that it saves
_WORK = 2**28  #: multiplications or so, between two chances to be interrupted


@dataclass(frozen=True)
class Draws:
    points: FloatArray  #: (draw, D), chain after chain
    scales: FloatArray  #: (draw, column + 1): the common one is last
    efficiency: float  #: of the normal approximation; NaN if the exact likelihood was used
    diagnostics: Diagnostics | None = None


@dataclass
class _Chain:
    target: Any
    missing: Any
    state: FloatArray
    widths: FloatArray
    rng: np.random.Generator

    def advance(self, n_steps: int, tune: bool) -> FloatArray:
        out, target = np.empty((n_steps, len(self.state))), self.target
        work = 30 * len(target.column) * (len(target.codes) + target.edges[1] ** 2 // 10)
        for part in slices(n_steps, work, _WORK):
            _kernels.regression.advance(
                target, self.missing, self.state, self.widths, tune, self.rng, out[part]
            )
        return out


def sample(
    regression: Regression,
    prior: Prior,
    factors: Factors,
    shape: tuple[int, int],
    seed: int,
    diagnose: Callable[[Draws], Diagnostics] | None,
) -> Draws:
    """`shape` is (chain, draw). Where `diagnose` finds a fault, the chains run on, and are thinned
    to as many draws."""
    (n_chains, n_draws), size = shape, regression.size
    chains, efficiency = _warmed_up(regression, prior, factors, n_chains, seed)
    paths, thinning = _advance(chains, n_draws), 1
    while True:
        every = paths.reshape(-1, paths.shape[2])
        found = Draws(every[:, :size], np.exp(every[:, size:]), efficiency)
        checks = None if diagnose is None else diagnose(found)
        if checks is None or not checks.faults or thinning >= _MOST_THINNING:
            return replace(found, diagnostics=checks)
        wanted = np.ceil(thinning * _ESS_AIMED_AT / max(checks.ess, 1))
        further = int(np.clip(wanted, thinning + 1, _MOST_THINNING)) - thinning
        more = [_advance(chains, n_draws)[:, ::thinning] for _ in range(further)]
        paths, thinning = np.hstack([paths, *more]), thinning + further
        paths = paths[:, spread_out(n_draws, paths.shape[1])]


def _advance(chains: list[_Chain], n_steps: int, tune: bool = False) -> FloatArray:
    """(chain, step, D + column + 1)."""
    paths: list[FloatArray] = []
    for_each(lambda chain: chain.advance(n_steps, tune), chains, "Sampling", paths.append)
    return np.array(paths)


def _warmed_up(
    regression: Regression, prior: Prior, factors: Factors, n_chains: int, seed: int
) -> tuple[list[_Chain], float]:
    mode = prior.mode(regression, factors)
    if (regression.pattern < 0).sum() >= _ROWS_FOR_APPROXIMATION:
        chains, efficiency = _tuned(regression, prior, factors, mode, n_chains, seed, True)
        if efficiency >= GOOD_ENOUGH:
            return chains, efficiency
    return _tuned(regression, prior, factors, mode, n_chains, seed, False)


def _tuned(
    regression: Regression,
    prior: Prior,
    factors: Factors,
    mode: FloatArray,
    n_chains: int,
    seed: int,
    approximate: bool,
) -> tuple[list[_Chain], float]:
    """The chains start at the mode, with scales from all over their prior."""
    summed_up = (regression.pattern < 0) & approximate
    many, exact = (regression.take(np.flatnonzero(rows)) for rows in (summed_up, ~summed_up))
    rows, counts = cut(exact.counts, exact.pattern >= 0, max(SAMPLED_ROWS, len(exact.counts)))
    exact = replace(exact.take(rows), counts=counts)  # copies of a row lack different values
    chains = [
        _start(exact, prior, mode, np.random.default_rng([seed, 0, c])) for c in range(n_chains)
    ]
    points = mode[None]
    for n_steps in _WARM_UP:
        some = points[spread_out(min(_AVERAGED, len(points)), len(points))]
        normal = _normal_approximation(many, some) if approximate else None
        both = factors if normal is None else joined(factors, normal)
        links, observed = map(np.ascontiguousarray, both)
        curvature = links.T @ links + exact.negative_hessian(some)
        for chain in chains:
            chain.target = chain.target._replace(
                links=links, observed=observed, curvature=curvature
            )
        paths = _advance(chains, n_steps, tune=True)
        points = np.concatenate(paths[:, n_steps // 3 :, : regression.size])
    if normal is None:
        return chains, np.nan
    points = points[spread_out(min(_CHECKED, len(points)), len(points))]
    logs = many.at(points)[0] + ((points @ normal[0].T - normal[1]) ** 2).sum(axis=1) / 2
    weights = np.exp(logs - logs.max())
    return chains, float(weights.mean() ** 2 / (weights**2).mean())


def _normal_approximation(rows: Regression, points: FloatArray) -> Factors:
    """With the likelihood's mean gradient and negative Hessian over these points."""
    hessian = rows.negative_hessian(points)
    pull = (rows.at(points)[1] + points @ hessian).mean(axis=0)
    values, axes = np.linalg.eigh(hessian)
    informed = values > 1e-12 * values[-1]
    roots, axes = np.sqrt(values[informed]), axes[:, informed]
    return (axes * roots).T, pull @ axes / roots


def _start(rows: Regression, prior: Prior, mode: FloatArray, rng: np.random.Generator) -> _Chain:
    kernels, n_contrasts = _kernels.regression, rows.shape[1]
    column, design = np.repeat(prior.column, n_contrasts), np.array(rows.design.T, order="C")
    block = n_contrasts * -(-rows.shape[0] // -(-rows.size // _BLOCK))
    target = kernels.RegressionTarget(
        design=design,
        counted=np.ascontiguousarray(rows.counted),
        counts=np.array(rows.counts, float),
        codes=rows.codes.astype(np.int64),
        to_logits=np.ascontiguousarray(rows.to_logits),
        links=np.empty(0),
        observed=np.empty(0),
        column=column,
        spread=np.repeat(prior.spread, n_contrasts),
        hyper=np.array([prior.center, SIGNAL_SPREAD, COLUMN_DOF]),
        curvature=np.empty(0),  # these three are set before each run of the warm-up
        edges=np.r_[0 : rows.size : block, rows.size],
    )
    scales = np.full(len(prior.names) + 1, prior.center + rng.standard_normal())
    widths = np.full(kernels.FIRST_COLUMN + len(prior.names), 0.5)
    widths[kernels.STRETCH] = 1 / np.sqrt(rows.size)
    return _Chain(target, _first_imputation(rows, design), np.r_[mode, scales], widths, rng)


def _first_imputation(rows: Regression, design: FloatArray) -> Any:
    """Also writes it into the `design` (term, obs)."""
    incomplete, patterns = np.flatnonzero(rows.pattern >= 0), rows.patterns
    values = np.vstack([one.values.T for one in patterns]) if patterns else np.empty((0, 1))
    terms = np.concatenate([np.empty(0, int), *(one.terms for one in patterns)])
    edges, own = np.cumsum([0, *(len(one.terms) for one in patterns)]), rows.pattern[incomplete]
    at = np.arange(len(incomplete)) % values.shape[1]
    for row, place, imputation in zip(incomplete, own, at, strict=True):
        design[patterns[place].terms, row] += patterns[place].values[imputation]
    return _kernels.regression.Missing(
        incomplete, edges[own], edges[own + 1], terms, np.ascontiguousarray(values), at
    )
