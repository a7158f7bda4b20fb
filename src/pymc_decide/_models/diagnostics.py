"""Whether NUTS draws can be trusted."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pymc_decide._inputs.names import counted
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._types import FloatArray
from pymc_decide._warnings import SamplingWarning, warn

_MOST_RHAT = 1.01
_LEAST_ESS = 400


@dataclass(frozen=True)
class Diagnostics:
    """The worst over all means, covariances and class probabilities."""

    divergences: int
    r_hat: float  #: NaN for one chain
    ess: float

    @classmethod
    def of(cls, draws: Gaussians, shares: FloatArray, stats: xr.Dataset) -> "Diagnostics":
        import arviz as az

        parts = [draws.mean, draws.cov[..., *np.tril_indices(draws.cov.shape[-1])], shares]
        parts += [] if draws.dof is None else [draws.dof]
        shape = (stats.sizes["chain"], stats.sizes["draw"], -1)
        values = np.concatenate([part.reshape(shape) for part in parts], axis=2)
        every = xr.Dataset({"value": (("chain", "draw", "parameter"), values)})
        with np.errstate(all="ignore"):
            r_hat = az.rhat(every)["value"].values.max() if len(values) > 1 else np.nan
            ess = az.ess(every)["value"].values.min()
        return cls(int(stats.get("diverging", np.zeros(1)).sum()), float(r_hat), float(ess))

    @property
    def faults(self) -> list[str]:
        findings = (
            (self.divergences > 0, counted(self.divergences, "divergence")),
            (self.r_hat > _MOST_RHAT, f"R-hat up to {self.r_hat:.3f}"),
            (not self.ess >= _LEAST_ESS, f"an effective sample size (ESS) of {self.ess:.0f}"),
        )
        return [finding for found, finding in findings if found]

    def warn(self) -> None:
        if self.faults:
            smaller_steps = "pass sample_kwargs={'target_accept': 0.95}, " * bool(self.divergences)
            warn(
                f"NUTS gave {' and '.join(self.faults)}, so the results may be wrong. To mend "
                f"this, {smaller_steps}take more draws= or sample_kwargs={{'tune': 2000}}, or use "
                "a conjugate prior with sampler='exact'.",
                SamplingWarning,
            )
