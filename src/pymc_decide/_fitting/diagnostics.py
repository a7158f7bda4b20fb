"""Say whether to trust a sampler's chains."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pymc_decide._data.names import counted
from pymc_decide._fitting.inference_data import arviz
from pymc_decide._fitting.run import Run
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, warn

REMEDIES = "To mend this,"  #: opens the advice in a warning about chains
_MOST_RHAT = 1.01
_LEAST_ESS = 400
_SUSPECTS = 12
_SAMPLERS = {
    "NUTS": "NUTS (Hoffman and Gelman 2014) from a PyMC model",
    "Gibbs": "a Gibbs sampler",
    "Hamiltonian": "Hamiltonian Monte Carlo (Neal 2011) within a Gibbs sampler",
}


def worst_of(values: FloatArray) -> tuple[float, float]:
    """(chain, draw, parameter) -> ArviZ's largest rank-normalised R-hat, and least bulk ESS
    (Vehtari et al. 2021)."""
    az, every = arviz(), xr.Dataset({"value": (("chain", "draw", "parameter"), values)})
    with np.errstate(all="ignore"):
        r_hat = az.rhat(every)["value"].values.max() if len(values) > 1 else np.nan
        return float(r_hat), float(az.ess(every)["value"].values.min())


@dataclass(frozen=True)
class Diagnostics:
    """The worst over all parameters."""

    divergences: int
    r_hat: float  #: NaN for one chain
    ess: float
    sampler: str = "NUTS"

    @classmethod
    def of(
        cls, values: FloatArray, stats: xr.Dataset | None, other: str = "Gibbs"
    ) -> "Diagnostics":
        """From (chain, draw, parameter), and the statistics of NUTS. Any `other` sampler has
        none."""
        divergences = 0 if stats is None else int(np.sum(stats.get("diverging", 0)))
        return cls(divergences, *worst_of(_suspects(values)), other if stats is None else "NUTS")

    @property
    def faults(self) -> list[str]:
        findings = (
            (self.divergences > 0, counted(self.divergences, "divergence")),
            (self.r_hat > _MOST_RHAT, f"R-hat up to {self.r_hat:.3f}"),
            (not self.ess >= _LEAST_ESS, f"an effective sample size (ESS) of {self.ess:.0f}"),
        )
        return [finding for found, finding in findings if found]

    def warn(self) -> None:
        if not self.faults:
            return
        remedies = ["take more draws= or sample_kwargs={'tune': 2000}"]
        if self.sampler == "Hamiltonian":
            remedies = ["take more draws=", "use sampler='nuts'"]
        if self.divergences:
            remedies.insert(0, "pass sample_kwargs={'target_accept': 0.99}")
        if self.sampler == "Gibbs":
            remedies.append("drop columns that are nearly all missing")
        warn(
            f"{self.sampler} sampling gave {' and '.join(self.faults)}, so the results may be "
            f"wrong. {REMEDIES} {', or '.join(remedies)}.",
            SamplingWarning,
        )


def describe_convergence(chains: tuple[Diagnostics, ...]) -> str:
    if not chains:
        return ""
    r_hat, ess = np.max([one.r_hat for one in chains]), min(one.ess for one in chains)
    worst = "undefined" if np.isnan(r_hat) else f"at most {r_hat:.3f}"
    return f"; R-hat was {worst} and the effective sample size at least {ess:,.0f}"


def describe_chains(run: Run, checks: Diagnostics) -> str:
    nuts = checks.sampler == "NUTS"
    return (
        f"The posterior was sampled with {_SAMPLERS[checks.sampler]}"
        f", in {counted(run.chains, 'chain')} of {run.draws:,} draws (seed {run.seed})"
        + (f", with {counted(checks.divergences, 'divergence')}" if nuts else "")
        + f"{describe_convergence((checks,))}."
    )


def standardised_by_run(values: FloatArray, lengths: IntArray) -> FloatArray:
    """Chains made of consecutive runs under different priors, as if they had one target."""
    runs = [run for run in np.split(values, np.cumsum(lengths)[:-1], axis=1) if run.shape[1]]
    centred = [run - run.mean(axis=(0, 1)) for run in runs]
    return np.concatenate([run / (run.std(axis=(0, 1)) + 1e-300) for run in centred], axis=1)


def _suspects(values: FloatArray) -> FloatArray:
    """The parameters that mix worst, in their level or their spread, for ArviZ to judge.

    Batch means find them at a small part of the cost of ranking every parameter's draws.
    """
    n_chains, n_draws, n_parameters = values.shape
    if n_parameters <= 4 * _SUSPECTS or n_draws < 100:
        return values
    centred, suspect = values - values.mean(axis=(0, 1)), np.zeros(n_parameters, bool)
    for series in (centred, abs(centred)):
        for n_batches in (2, 25):
            length = n_draws // n_batches
            batches = series[:, : n_batches * length].reshape(n_chains * n_batches, length, -1)
            drift = batches.mean(axis=1).var(axis=0) / (series.var(axis=(0, 1)) + 1e-300)
            suspect[np.argsort(drift)[-_SUSPECTS:]] = True
    return values[..., suspect]
