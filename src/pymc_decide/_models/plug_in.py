"""Point estimates of the parameters, taken as if they were known."""

from dataclasses import replace

from pymc_decide._inputs.prevalence import Prevalence
from pymc_decide._inputs.settings import one_of
from pymc_decide._models.data.screening import Degenerate, singularity
from pymc_decide._models.fit import Fit
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.posterior import Posterior
from pymc_decide._models.structure import pool


def point_estimate(fit: Fit, estimate: str) -> Posterior:
    posterior = fit.posterior
    if one_of(estimate, ("mle", "unbiased", "posterior_mean"), "estimate") == "posterior_mean":
        prevalence = Prevalence(posterior.prevalence.mean)
        return replace(posterior, parameters=_posterior_mean(posterior), prevalence=prevalence)
    sample = fit.sample
    if sample is None:
        fault: str | None = "the observed values are too few, or collinear, for a maximum"
    else:
        fault = singularity(sample, posterior.labels, posterior.columns.features)
    if sample is None or fault is not None:
        raise Degenerate(
            f"The sample plug-in is undefined, since its covariance is singular: {fault}. Use "
            "plug_in('posterior_mean') with the default prior, or drop such columns."
        )
    divisor = pool(sample.count, len(sample.scatter)) if estimate == "mle" else sample.dof
    known = Gaussians(sample.mean[None], (sample.scatter / divisor[..., None, None])[None])
    return replace(posterior, parameters=known, prevalence=Prevalence(fit.rows / fit.rows.sum()))


def _posterior_mean(posterior: Posterior) -> Gaussians:
    if isinstance(posterior.parameters, Gaussians):
        return posterior.parameters.average()
    family = posterior.parameters.family
    if ((divisor := family.nu - family.size - 1) <= 0).any():
        raise Degenerate(
            "With so few rows the covariance has no posterior mean under Reference(). Use "
            "plug_in('mle'), or the default prior."
        )
    return Gaussians(family.mean[None], (family.psi / divisor[..., None, None])[None])
