"""The sentences in which a report describes a discriminant: its model, prior and sampler."""

from pymc_decide._data.names import counted, listed
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.diagnostics import Diagnostics, describe_chains
from pymc_decide._fitting.posterior import describe_absences
from pymc_decide._fitting.run import Run
from pymc_decide._models.discriminant.beliefs import partly_stated, without
from pymc_decide._models.discriminant.categorical import CategoricalBlock
from pymc_decide._models.discriminant.choice import FOLDS
from pymc_decide._models.discriminant.numeric import GaussianFit
from pymc_decide._models.discriminant.settings import DiscriminantSettings
from pymc_decide._results import plain_number
from pymc_decide._statistics.absences import Absence
from pymc_decide._types import Array, FloatArray
from pymc_decide.priors import LKJ, Conjugate, Reference

_STRUCTURE_WORDS = {
    "full": "a covariance matrix for each class (quadratic discriminant analysis)",
    "shared": "one covariance matrix for all classes (linear discriminant analysis)",
    "diagonal": "a diagonal covariance matrix for each class (naive Bayes)",
}
#: For each argument of a conjugate prior.
_ARGUMENT_WORDS = {
    "mean": "centre of the means",
    "mean_strength": "strength on the means",
    "cov": "centre of the covariances",
    "cov_strength": "strength on the covariances",
}
#: For those arguments that may be stated for only some labels or features.
_BELIEF_WORDS = {"mean": "means", "cov": "variances"}
#: For those members of a mixture of priors whose weight is reported.
_MEMBER_WORDS = {"equal_means": "equal means", "shared_covariance": "one shared covariance"}


def describe_model(
    settings: DiscriminantSettings,
    *,
    schema: Schema,
    class_rows: FloatArray,
    gaussian: GaussianFit | None,
    levels: CategoricalBlock | None,
    absences: tuple[Absence, ...],
) -> str:
    """Say how the features were modelled within each class, and what became of missing values."""
    clauses = []
    n_observed = 0.0
    if gaussian is not None:
        clauses.append(_numeric_clause(settings, int(schema.numeric.sum())))
        n_observed += gaussian.by_feature.count.sum()
    if levels is not None:
        clauses.append(_categorical_clause(levels))
        n_observed += sum(posterior.counts.sum() for posterior in levels.posteriors)
    text = f"Within each of {len(class_rows):,} classes, {'; and '.join(clauses)}."

    n_missing = round(class_rows.sum() * len(schema.features) - n_observed)
    if n_missing:
        text += f" The fit marginalised {counted(n_missing, 'missing value')}."
    if gaussian is not None and gaussian.exposure.n_cells_apart:
        cells = counted(gaussian.exposure.n_cells_apart, "value")
        text += (
            f" No covariance was learned from {cells} by which a single row differed from all "
            "others."
        )
    informatively_missing = schema.features[[absence.column for absence in absences]]
    return text + describe_absences(informatively_missing)


def _numeric_clause(settings: DiscriminantSettings, n_features: int) -> str:
    subject = counted(n_features, "numeric feature")
    if settings.gaussianize:
        subject += ", after a normal-score transform,"
    verb = "was" if n_features == 1 else "were"
    family = "normal, with"
    if settings.student:
        family = "Student-t, with learned degrees of freedom and"
    clause = f"{subject} {verb} modelled as {family} {_STRUCTURE_WORDS[settings.structure.name]}"
    if settings.n_components:
        clause += (
            f" and means that differ only in the first {settings.n_components} principal components"
        )
    if settings.chooses_structure:
        clause += f", the structure that best predicted the labels in {FOLDS} folds"
    return clause


def _categorical_clause(levels: CategoricalBlock) -> str:
    subject = counted(len(levels.columns), "categorical feature")
    dependence = "independent of all others"
    if levels.links:
        dependence = f"{len(levels.links):,} of them given one other"
    return f"{subject} had level probabilities of their own, {dependence}"


def describe_prior(
    settings: DiscriminantSettings,
    *,
    schema: Schema,
    labels: Array,
    gaussian: GaussianFit | None,
    levels: CategoricalBlock | None,
) -> str:
    """Say what the priors were: on means and covariances, on the classes, and on the levels."""
    sentences = []
    if gaussian is not None:
        prior = settings.prior
        if isinstance(prior, Reference):
            sentences.append("Means and covariances had Geisser's reference prior.")
        elif isinstance(prior, LKJ):
            has_correlations = not settings.structure.independent and schema.numeric.sum() != 1
            sentences.append(_describe_lkj(prior, has_correlations))
        elif beliefs := partly_stated(prior, labels, schema.numeric_part()):
            quantities = listed([_BELIEF_WORDS[argument] for argument in beliefs])
            sentences.append(_describe_conjugate(without(prior, beliefs), gaussian.learned))
            sentences.append(f"Some {quantities} had stated priors instead, as in {prior!r}.")
        else:
            sentences.append(_describe_conjugate(prior, gaussian.learned))

    sentences.append(
        f"Class probabilities had a Dirichlet prior of concentration {settings.concentration}."
    )
    if levels is not None:
        sentences.append(
            "Each class's level probabilities had a Dirichlet prior around a common centre, "
            "with that and the strength integrated out."
        )
    return " ".join(sentences)


def _describe_lkj(prior: LKJ, has_correlations: bool) -> str:
    on_means = "normal priors scaled to the data" if prior.mean is None else "stated priors"
    on_sds = "log-normal priors scaled to the data" if prior.sd is None else "stated priors"
    sentence = f"Means had {on_means}, standard deviations {on_sds}"
    if has_correlations:
        sentence += f", and correlations an LKJ prior with η = {prior.eta:g}"
    return f"{sentence}."


def _describe_conjugate(prior: Conjugate, learned: dict[str, float]) -> str:
    sources = _describe_sources(prior, learned)
    weights = [
        f"{words} had the weight {learned[member]:.2f}"
        for member, words in _MEMBER_WORDS.items()
        if member in learned
    ]
    if not weights:
        return f"Means and covariances had a normal-inverse-Wishart prior, with {sources}."
    return (
        f"Means and covariances had a mixture of normal-inverse-Wishart priors, with {sources}. "
        "Its members differed in how far they shrank the classes toward each other, much as in "
        "regularised discriminant analysis (Friedman 1989), and the strengths given are averages "
        f"over them. Given the rows, {listed(weights)}."
    )


def _describe_sources(prior: Conjugate, learned: dict[str, float]) -> str:
    """Say which arguments of a conjugate prior were stated, and which were learned."""
    stated_phrases = []
    learned_phrases = []
    for argument, words in _ARGUMENT_WORDS.items():
        stated_value = getattr(prior, argument)
        value = learned.get(argument, stated_value)
        phrase = f"the {words}"
        if isinstance(value, int | float):
            phrase += f" ({plain_number(value)})"
        if stated_value is None:
            learned_phrases.append(phrase)
        else:
            stated_phrases.append(phrase)

    clauses = []
    if stated_phrases:
        clauses.append(f"{listed(stated_phrases)} stated in advance")
    if learned_phrases:
        clauses.append(
            f"{listed(learned_phrases)} learned from the training rows, in part by empirical Bayes"
        )
    return "; and with ".join(clauses)


def describe_sampler(run: Run, diagnostics: Diagnostics | None) -> str:
    """Say how the draws were made. A fit with no `diagnostics` ran no Markov chain."""
    if diagnostics is not None:
        return describe_chains(run, diagnostics)
    return (
        "The posterior and the class probabilities have closed forms, so no Markov chain was "
        f"run; intervals on single cases used {run.size:,} independent draws (seed {run.seed})."
    )
