"""A methods paragraph and the sampler's diagnostics, made from the actual settings."""

from importlib.metadata import version
from typing import Any

import numpy as np

from pymc_decide._data.names import counted, listed, quote
from pymc_decide._models.base import Classifier, Model
from pymc_decide._models.discriminant.estimator import BayesianDiscriminant
from pymc_decide._models.discriminant.fit import Discriminant
from pymc_decide._models.discriminant.numeric import FOLDS as CHOICE_FOLDS
from pymc_decide._models.logistic.estimator import BayesianLogistic
from pymc_decide._models.pool import PRIOR_ROWS
from pymc_decide._models.sampling import Diagnostics
from pymc_decide._models.stack import FOLDS, Stack
from pymc_decide._report.results import Results
from pymc_decide._results import percent, plain_number
from pymc_decide._scores.areas import END_WEIGHT
from pymc_decide._types import Array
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


def in_brief(results: Results) -> str:
    """The model, for a reader who skips the methods."""
    model = results.model
    if isinstance(model, Stack):
        kind = f"a weighted pool of {counted(len(model.models_), 'Bayesian model')}"
    elif isinstance(model, BayesianLogistic):
        kind = "a Bayesian logistic regression"
    elif isinstance(model, BayesianDiscriminant):
        kind = "a Bayesian discriminant analysis"
    elif model is None or isinstance(model, Model):
        kind = "a model whose fit is not part of this report"
    else:
        kind = f"a {type(model).__name__}"
    return f"The probability of each label comes from {kind}."


def methods(results: Results) -> str:
    sample, request, cases = results.sample, results.request, results.cases
    n_draws, model = cases.scorer.n_parameter_draws, results.model
    if isinstance(model, Classifier):
        parts = [_description(model), sampler(results)]
    elif model is not None and not isinstance(model, Model):
        parts = [f"Class probabilities came from {' '.join(repr(model).split())}."]
    else:
        source = counted(n_draws, "posterior draw") if n_draws > 1 else "fixed parameters"
        parts = [f"Class probabilities came from a model with {source}."]
    if sample.stated is not None:
        parts.append(
            "Predictions were made for, and results weighted to, the prevalence "
            f"{sample.stated.describe(cases.labels)}."
        )
    loss = "zero-one loss" if request.loss is None else "loss in the table"
    integrated = ", with the parameters integrated out" if n_draws > 1 else ""
    kind = "equal-tailed" if request.intervals.kind == "eti" else "highest-density"
    units = "" if sample.groups is None else " of whole groups"
    parts += [
        f"Each case was given the action of least expected cost under the {loss}{integrated}."
        if results.by_least_risk
        else f"The actions were taken as they came, and scored under the {loss}.",
        _scoring(results),
        f"Intervals are {percent(request.intervals.prob)} {kind} credible intervals from "
        f"{request.sampling.size:,} draws of a Bayesian bootstrap{units}, with Jeffreys' prior on "
        f"rates, a prior weight of {END_WEIGHT} at each end of the score axis for ROC curves, and "
        "pointwise bands.",
        f"The analysis used pymc-decide {version('pymc-decide')}.",
    ]
    return " ".join(parts)


def _scoring(results: Results) -> str:
    cases, attrs = results.cases, results.scores.attrs
    text = f"Performance was estimated on {counted(attrs['n_rows'], 'row')}"
    if "n_groups" in attrs:
        text += f" in {counted(attrs['n_groups'], 'group')}"
    if results.sample.weights is not None:
        text += " with sampling weights"
    if cases.left_out:
        return f"{text}, each left out of the posterior in turn."
    if cases.folds is None:
        return f"{text}."
    return (
        f"{text} by stratified cross-validation ({cases.folds.describe()}), with every step "
        "refitted in each fold. Only rows that one fit scored were ranked against each other, and "
        "intervals were widened by the instability of the fits, so that they are for the model "
        "fitted on all rows."
    )


def chains_of(model: Any) -> list[Diagnostics]:
    """The diagnostics of every Markov chain behind a model."""
    if isinstance(model, Stack):
        return [checks for member in model.models_.values() for checks in chains_of(member)]
    checks = model._fit.diagnostics if isinstance(model, Classifier) else None
    return [] if checks is None else [checks]


def sampler(results: Results) -> str:
    model, chains = results.model, chains_of(results.model)
    if not isinstance(model, Classifier):
        return "The fit is not part of this report, so its sampler's diagnostics are not known."
    if isinstance(model, Stack):
        sampled = (
            f"{len(chains)} of the members needed Markov chains"
            if chains
            else "No member needed a Markov chain"
        )
        return f"{sampled} (seed {model._posterior.seed}){_convergence(chains)}."
    run = model._fit.settings.run
    if isinstance(model, BayesianLogistic) and model._fit.settings.sampler != "nuts":
        corrected = ", and corrected by Hamiltonian Monte Carlo" if chains else ""
        return (
            f"{run.size:,} posterior draws (seed {run.seed}) came from Laplace's approximation, "
            f"checked by importance sampling (efficiency {model._fit.efficiency:.2f}){corrected}"
            f"{_convergence(chains)}."
        )
    if not chains:
        return (
            "The posterior and the class probabilities have closed forms, so no Markov chain was "
            f"run; intervals on single cases used {run.size:,} independent draws (seed {run.seed})."
        )
    method = "NUTS from a PyMC model" if chains[0].sampler == "NUTS" else "a Gibbs sampler"
    divergences = (
        f", with {counted(chains[0].divergences, 'divergence')}"
        if chains[0].sampler == "NUTS"
        else ""
    )
    return (
        f"The posterior was sampled with {method}, in {counted(run.chains, 'chain')} of "
        f"{run.draws:,} draws (seed {run.seed}){divergences}{_convergence(chains)}."
    )


def _convergence(chains: list[Diagnostics]) -> str:
    if not chains:
        return ""
    r_hat, ess = np.max([one.r_hat for one in chains]), min(one.ess for one in chains)
    worst = "undefined" if np.isnan(r_hat) else f"at most {r_hat:.3f}"
    return f"; R-hat was {worst} and the effective sample size at least {ess:,.0f}"


def _description(model: Classifier) -> str:
    fit, labels = model._fit, model._posterior.labels
    sizes = ", ".join(f"{k}: {n:,.0f}" for k, n in zip(labels[:12], fit.class_rows, strict=False))
    others = ", and others" if len(labels) > 12 else ""
    rows = f"The model was fitted to {counted(int(fit.class_rows.sum()), 'row')} ({sizes}{others})."
    if isinstance(model, Stack):
        weights = "; ".join(f"{name}: {weight:.2f}" for name, weight in model.weights_.items())
        return (
            "Class probabilities came from a stack of Bayesian models, whose weights maximised the "
            f"log score of {FOLDS}-fold held-out probabilities, with {PRIOR_ROWS} rows of prior on "
            f"each ({weights}). Missing values were marginalised by discriminant members, and "
            f"modelled from the other features by logistic ones. Where their absence depended on "
            f"the label, it counted as evidence. {rows}"
        )
    if isinstance(model, BayesianLogistic):
        mapped = ", after a monotone map to normal scores," if fit.settings.gaussianize else ""
        names = fit.posterior.schema.features[fit.posterior.terms.telling]
        return (
            f"The log odds were linear in the features{mapped} with a normal prior on the "
            "standardised coefficients, whose scale had a log-normal prior and was integrated out. "
            f"Missing values were modelled from the other features.{_telling(names)} {rows}"
        )
    return f"{_model(fit)} {rows} {_prior(fit)}"


def _telling(names: Array) -> str:
    if not len(names):
        return ""
    return f" Whether {quote(names)} was missing depended on the label, and counted as evidence."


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
        if settings.choose:
            parts[-1] += f", the structure that best predicted the labels in {CHOICE_FOLDS} folds"
        seen += fit.gaussian.by_feature.count.sum()
    if fit.levels is not None:
        count = counted(len(fit.levels.columns), "categorical feature")
        links = len(fit.levels.links)
        given = f"{links:,} of them given one other" if links else "independent of all others"
        parts.append(f"{count} had level probabilities of their own, {given}")
        seen += sum(one.counts.sum() for one in fit.levels.posteriors)
    missing = total * len(posterior.schema.features) - int(seen)
    gaps = f" The fit marginalised {counted(missing, 'missing value')}." if missing else ""
    gaps += _telling(posterior.schema.features[[one.column for one in fit.missing.absences]])
    return f"Within each of {len(fit.class_rows):,} classes, {'; and '.join(parts)}.{gaps}"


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
    sources = (
        (stated, "stated in advance"),
        (learned, "learned from the training rows, in part by empirical Bayes"),
    )
    source = "; and with ".join(f"{listed(parts)} {how}" for parts, how in sources if parts)
    return f"Means and covariances had a normal-inverse-Wishart prior, with {source}. {shares}"
