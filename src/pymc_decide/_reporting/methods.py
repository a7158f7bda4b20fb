"""A methods paragraph and the sampler's diagnostics, made from the actual settings."""

from importlib.metadata import version

import numpy as np

from pymc_decide._data.names import counted
from pymc_decide._evaluation.areas import END_WEIGHT
from pymc_decide._families.discriminant import Discriminant
from pymc_decide._reporting.results import Results
from pymc_decide._rounding import percent, plain_number
from pymc_decide.priors import LKJ, Reference

_STRUCTURES = {
    "full": "a covariance matrix for each class (quadratic discriminant analysis)",
    "shared": "one covariance matrix for all classes (linear discriminant analysis)",
    "diagonal": "a diagonal covariance matrix for each class (naive Bayes)",
}
_PARTS = {
    "mean": "centre of the means",
    "mean_strength": "strength on the means",
    "cov": "centre of the covariances",
    "cov_strength": "strength on the covariances",
}


def methods(results: Results) -> str:
    sample, options, fit = results.sample, results.options, results.fit
    n_draws, labels = results.cases.scorer.n_parameter_draws, results.cases.labels
    if fit is not None:
        parts = [_model(fit), _prior(fit), sampler(results)]
    else:
        source = counted(n_draws, "posterior draw") if n_draws > 1 else "fixed parameters"
        parts = [f"Class probabilities came from a model with {source}."]
    if sample.stated is not None:
        parts.append(
            "Predictions were made for, and test results weighted to, the prevalence "
            f"{sample.stated.describe(labels)}."
        )
    loss = "zero-one loss" if results.loss is None else "loss in the table"
    integrated = ", with the parameters integrated out" if n_draws > 1 else ""
    left_out = ", each left out of the posterior in turn" if results.cases.left_out else ""
    kind = "equal-tailed" if options["ci_kind"] == "eti" else "highest-density"
    parts += [
        f"Each case was given the action of least expected cost under the {loss}{integrated}.",
        f"Performance was estimated on {counted(len(sample.codes), 'row')}{left_out}.",
        f"Intervals are {percent(options['ci_prob'])} {kind} credible intervals from "
        f"{options['draws']:,} draws: of a Bayesian bootstrap within classes for costs and ROC "
        f"curves (the latter with a prior weight of {END_WEIGHT} at each end of the score axis, "
        "and pointwise bands), and of Jeffreys' posterior for rates.",
        f"The analysis used pymc-decide {version('pymc-decide')}.",
    ]
    return " ".join(parts)


def sampler(results: Results) -> str:
    if (fit := results.fit) is None:
        return "The model was made elsewhere, so its sampler's diagnostics are not known here."
    settings, checks = fit.settings.run, fit.diagnostics
    if checks is None:
        return (
            "The posterior and the class probabilities have closed forms, so no Markov chain was "
            f"run; intervals on single cases used {settings.size:,} independent draws (seed "
            f"{settings.seed})."
        )
    r_hat = "undefined" if np.isnan(checks.r_hat) else f"at most {checks.r_hat:.3f}"
    method = "NUTS from a PyMC model" if checks.sampler == "NUTS" else "a Gibbs sampler"
    return (
        f"The posterior was sampled with {method}, in "
        f"{counted(settings.chains, 'chain')} of {settings.draws:,} draws "
        f"(seed {settings.seed}), with {counted(checks.divergences, 'divergence')}; R-hat was "
        f"{r_hat} and the bulk effective sample size at least {checks.ess:,.0f}."
    )


def _model(fit: Discriminant) -> str:
    posterior, settings, total = fit.posterior, fit.settings, int(fit.class_rows.sum())
    width, parts, seen = int(posterior.schema.numeric.sum()), [], 0.0
    if fit.gaussian is not None:
        family = (
            "Student-t, with learned degrees of freedom and" if settings.student else "normal, with"
        )
        mapped = ", after a monotone map to normal scores," if settings.gaussianize else ""
        parts.append(
            f"{counted(width, 'numeric feature')}{mapped} {'was' if width == 1 else 'were'} "
            f"modelled as {family} {_STRUCTURES[settings.structure.name]}"
        )
        seen += fit.gaussian.by_feature.count.sum()
    if fit.levels is not None:
        count = counted(len(fit.levels.columns), "categorical feature")
        parts.append(f"{count} had level probabilities of their own, independent of all others")
        seen += sum(one.counts.sum() for one in fit.levels.posteriors)
    pairs = zip(posterior.labels[:12], fit.class_rows, strict=False)
    sizes = ", ".join(f"{k}: {n:,.0f}" for k, n in pairs)
    others = ", and others" if len(fit.class_rows) > 12 else ""
    missing = total * len(posterior.schema.features) - int(seen)
    gaps = f", marginalising {counted(missing, 'missing value')}" if missing else ""
    return (
        f"Within each of {len(fit.class_rows):,} classes, {'; and '.join(parts)}. The model was "
        f"fitted to {counted(total, 'row')} ({sizes}{others}){gaps}."
    )


def _prior(fit: Discriminant) -> str:
    prior = fit.settings.prior
    shares = (
        f"Class probabilities had a Dirichlet prior of concentration {fit.settings.concentration}."
    )
    if fit.levels is not None:
        shares += (
            " Each class's level probabilities had a Dirichlet prior around a common centre, "
            "with that and the strength integrated out."
        )
    if fit.gaussian is None:
        return shares
    if isinstance(prior, Reference):
        return f"Means and covariances had Geisser's reference prior. {shares}"
    if isinstance(prior, LKJ):
        mean = "normal priors scaled to the data" if prior.mean is None else "stated priors"
        sd = "log-normal priors scaled to the data" if prior.sd is None else "stated priors"
        alone = fit.settings.structure.independent or fit.posterior.schema.numeric.sum() == 1
        lkj = "" if alone else f", and correlations an LKJ prior with η = {prior.eta:g}"
        return f"Means had {mean}, standard deviations {sd}{lkj}. {shares}"
    stated: list[str] = []
    learned: list[str] = []
    for name, title in _PARTS.items():
        value = fit.gaussian.learned.get(name, getattr(prior, name))
        shown = f" ({plain_number(value)})" if isinstance(value, int | float) else ""
        (learned if getattr(prior, name) is None else stated).append(f"the {title}{shown}")
    sources = (stated, "stated in advance"), (learned, "learned from the training rows")
    source = "; and with ".join(f"{_listed(parts)} {how}" for parts, how in sources if parts)
    return f"Means and covariances had a normal-inverse-Wishart prior, with {source}. {shares}"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
