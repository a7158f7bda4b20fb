"""The draws of Markov chains that gave each member of the prior a run of its own."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.mixture import interleaving
from pymc_decide._sampling.diagnostics import Diagnostics, standardised_by_run
from pymc_decide._types import FloatArray, IntArray


@dataclass(frozen=True)
class Chains:
    draws: Gaussians  #: chain after chain
    shares: FloatArray | None  #: (draw, label), where the class probabilities were sampled too
    stats: xr.Dataset
    diagnostics: Diagnostics

    @classmethod
    def of(
        cls,
        draws: Gaussians,
        shares: FloatArray | None,
        stats: xr.Dataset,
        lengths: IntArray,
        seed: int,
        sampler: str,
    ) -> "Chains":
        """Judge the runs, which have these `lengths` in every chain, and then interleave them."""
        n_chains, n_draws = stats.sizes["chain"], stats.sizes["draw"]
        parts = [draws.mean, draws.cov[..., *np.tril_indices(draws.cov.shape[-1])]]
        parts += [part for part in (shares, draws.dof) if part is not None]
        values = np.concatenate([part.reshape(n_chains, n_draws, -1) for part in parts], axis=2)
        divergences = int(stats.get("diverging", np.zeros(1)).sum())
        diagnostics = Diagnostics.of(standardised_by_run(values, lengths), divergences, sampler)
        within = interleaving(lengths, np.random.default_rng([seed, 4]))
        order = (n_draws * np.arange(n_chains)[:, None] + within).ravel()
        shares = None if shares is None else shares[order]
        return cls(draws.take(order), shares, stats.isel(draw=within), diagnostics)
