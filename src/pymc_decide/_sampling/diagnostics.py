"""Whether the draws of a Markov chain can be trusted."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pymc_decide._data.names import counted
from pymc_decide._sampling.compat import arviz
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, warn

_MOST_RHAT = 1.01
_LEAST_ESS = 400
_SUSPECTS = 12


@dataclass(frozen=True)
class Diagnostics:
    """The worst over all parameters."""

    divergences: int
    r_hat: float  #: NaN for one chain
    ess: float
    sampler: str = "NUTS"

    @classmethod
    def of(cls, values: FloatArray, divergences: int, sampler: str) -> "Diagnostics":
        """From (chain, draw, parameter)."""
        az = arviz()
        every = xr.Dataset({"value": (("chain", "draw", "parameter"), _suspects(values))})
        with np.errstate(all="ignore"):
            r_hat = az.rhat(every)["value"].values.max() if len(values) > 1 else np.nan
            ess = az.ess(every)["value"].values.min()
        return cls(divergences, float(r_hat), float(ess), sampler)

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
            remedies.append("drop columns that are nearly all gaps")
        warn(
            f"{self.sampler} sampling gave {' and '.join(self.faults)}, so the results may be "
            f"wrong. To mend this, {', or '.join(remedies)}.",
            SamplingWarning,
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
