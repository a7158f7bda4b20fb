"""A discriminant from its training rows to its saved form and its description."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._checks.watchlist import Exposure
from pymc_decide._data.names import (
    counted,
    listed,
    one_of,
    quote,
)
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._fitting.confusion import CONFUSION, Confusion
from pymc_decide._fitting.diagnostics import Diagnostics, describe_chains
from pymc_decide._fitting.inference_data import inference_data, with_statistics
from pymc_decide._fitting.posterior import Description, Fit, describe_absences
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.sufficient import SufficientStatistics, count_levels
from pymc_decide._models.discriminant import disclosure, gibbs
from pymc_decide._models.discriminant.absences import AbsenceBlock, read_absences, record_absences
from pymc_decide._models.discriminant.belief_steps import prior_draws
from pymc_decide._models.discriminant.beliefs import partly_stated, without
from pymc_decide._models.discriminant.categorical import (
    CategoricalBlock,
    Link,
    find_links,
    without_lone_lines,
)
from pymc_decide._models.discriminant.choice import FOLDS, choose_structure
from pymc_decide._models.discriminant.gaussians import Gaussians, prior_dof
from pymc_decide._models.discriminant.numeric import (
    GaussianFit,
    read_fit,
    record_fit,
)
from pymc_decide._models.discriminant.posterior import GaussianDraws
from pymc_decide._models.discriminant.prior import positive_by_label
from pymc_decide._models.discriminant.problem import (
    Problem,
    Settings,
    require_small_graph,
    warn_of_two_values,
)
from pymc_decide._models.discriminant.product import Block, Draws, Product
from pymc_decide._results import plain_number
from pymc_decide._saving.record import PREVALENCE, Record
from pymc_decide._statistics.absences import (
    NEEDS_A_COLUMN,
    Absence,
    absences_from_counts,
    require_no_telling_blanks,
)
from pymc_decide._statistics.missing_values import Statistics
from pymc_decide._statistics.moments import STRUCTURES
from pymc_decide._statistics.normal_scores import NormalScores
from pymc_decide._types import FloatArray, IntArray
from pymc_decide.priors import LKJ, Conjugate, Reference

_STRUCTURES = {
    "full": "a covariance matrix for each class (quadratic discriminant analysis)",
    "shared": "one covariance matrix for all classes (linear discriminant analysis)",
    "diagonal": "a diagonal covariance matrix for each class (naive Bayes)",
}
_MIXED = {"equal_means": "equal means", "shared_covariance": "one shared covariance"}
_PARTS = {
    "mean": "centre of the means",
    "mean_strength": "strength on the means",
    "cov": "centre of the covariances",
    "cov_strength": "strength on the covariances",
}


@dataclass(frozen=True)
class Design:
    """A discriminant before its posterior is found: screened training data, and a prior."""

    settings: Settings
    given: SufficientStatistics  #: of all columns
    tally: SufficientStatistics  #: of those in use
    concentration: FloatArray
    problem: Problem | None  #: of the numeric ones
    absences: tuple[Absence, ...]
    exposure: Exposure | None  #: of the numeric ones
    observed: Statistics | None  #: of those, with no cell set apart; None if a file lacked that
    confusion: Confusion | None = None

    @classmethod
    def of(cls, settings: Settings, prepared: Prepared) -> "Design":
        """Sum rows that are in memory, under the structure that was stated or that they choose."""
        training = prepared.training
        schema = training.rows.schema
        require_room(settings, training)
        transforms = None
        if settings.gaussianize and schema.numeric.any():
            transforms, training = NormalScores.learn_and_apply(training)
        settings = settings.for_table(training.labels, schema)
        confusion = None
        if settings.choose:
            structure, confusion = choose_structure(settings, training.sample())
            settings = replace(settings, structure=structure)

        given = SufficientStatistics.watched(settings.structure, training)
        screening = prepared.screen(given)
        used = screening.is_useful
        if not (settings.choose or settings.structure.pooled or settings.run.effort.is_refit):
            suspects = schema.numeric & used & ~screening.is_leak
            warn_of_two_values(prepared.training.rows.values, schema.features, suspects)
        rows = None
        if settings.student:
            rows = training.rows.values[:, schema.numeric & used], training.codes, training.counts
        if transforms is not None:
            transforms = transforms.select(used[schema.numeric])
        design = cls._complete(
            settings, given, given.select(used), prepared.absences, transforms, rows
        )
        return replace(design, confusion=confusion if settings.prior == Conjugate() else None)

    @classmethod
    def of_chunks(cls, settings: Settings, training: LazyTraining) -> "Design":
        """Sum Dask rows in one pass. A sample of them serves all that needs single rows."""
        require_room(settings, training)
        if settings.student:
            training.in_memory("likelihood='student'")
        if settings.gaussianize and training.rows.schema.numeric.any():
            training.in_memory("gaussianize=True")
        structure = STRUCTURES["full"] if settings.choose else settings.structure
        given, sample = SufficientStatistics.of_chunks(structure, training)
        confusion = None
        if settings.choose:
            structure, confusion = choose_structure(settings, sample)
            settings = replace(settings, structure=structure)
            given = given.with_structure(structure)

        given.require_no_identifier()
        require_no_telling_blanks(sample)
        prepared = Prepared(sample)
        tally = given.select(prepared.screen(given).is_useful)
        design = cls._complete(settings, given, tally, prepared.absences, None, None)
        return replace(design, confusion=confusion if settings.prior == Conjugate() else None)

    @classmethod
    def of_tally(cls, settings: Settings, given: SufficientStatistics) -> "Design":
        given.require_no_identifier()
        tally = given.select(given.screen().is_useful)
        absences = absences_from_counts(tally.missing, tally.rows)
        return cls._complete(settings, given, tally, absences, None, None)

    @classmethod
    def _complete(
        cls,
        settings: Settings,
        given: SufficientStatistics,
        tally: SufficientStatistics,
        absences: tuple[Absence, ...],
        transforms: NormalScores | None,
        rows: Any,
    ) -> "Design":
        concentration = positive_by_label(settings.concentration, tally.labels, "concentration")
        if tally.numeric is None:
            return cls(settings, given, tally, concentration, None, absences, None, None)
        assert given.watchlist is not None
        used = tally.schema.used[given.schema.used]
        exposure = given.watchlist.exposure(
            used[given.schema.numeric], hidden=settings.hides_lone_rows
        )
        fitted = tally
        if settings.hides_lone_rows and given.watchlist.can_hide:
            fitted = given.with_lone_rows_hidden().select(used)
        problem = Problem.of(settings, fitted, concentration, transforms, rows)
        inherited = given.watchlist.inherited
        observed = None if inherited and inherited.n_cells_apart else tally.numeric
        return cls(settings, given, tally, concentration, problem, absences, exposure, observed)

    @property
    def sampler(self) -> str:
        return "exact" if self.problem is None else self.problem.sampler

    def levels(self, size: int, seed: int) -> CategoricalBlock | None:
        if not (counts := self.tally.levels):
            return None
        links = without_lone_lines(find_links(counts, self.tally.pairs))
        return CategoricalBlock.of(self.tally.schema, counts, links, size, seed)

    def solve(self) -> "Discriminant":
        tally, run = self.tally, self.settings.run
        if self.sampler == "exact":
            run.require_only(set(), "the exact sampler")
        elif self.sampler == "gibbs":
            run.require_only({"tune"}, "the Gibbs sampler")
        gaussian, shares = (None, None) if self.problem is None else GaussianFit.of(self.problem)
        if gaussian is not None and self.exposure is not None:
            gaussian = gaussian.with_exposure(self.exposure, self.observed)
        prevalence = Prevalence.from_counts(self.concentration + tally.rows)
        if shares is not None:
            prevalence = Prevalence.from_samples(shares)
        sampled = gaussian is not None and gaussian.block.closed_form is None
        size = len(gaussian.block.draws) if gaussian and sampled else run.case_draws
        levels = self.levels(size, run.seed)
        missing = AbsenceBlock(self.absences, len(tally.labels), None, size, run.seed)
        blocks = _blocks(gaussian, levels, missing)
        posterior = Product(tally.labels, tally.schema, blocks, prevalence, run.seed)
        parts = gaussian, levels, missing, self.confusion
        return Discriminant(self.settings, posterior, tally.rows, *parts)

    def graph(self) -> Any:
        """The ``pm.Model``, with what the prior learned held at its average."""
        from pymc_decide._models.discriminant.graph import Graph, add_levels, labels_only

        if self.absences:
            names = self.tally.schema.features[[one.column for one in self.absences]]
            raise ValueError(NEEDS_A_COLUMN.format(quote(names)))
        if (problem := self.problem) is None:
            model = labels_only(self.tally.labels, self.concentration, self.tally.rows)
        else:
            model = Graph.of(
                problem, None if problem.prior is None else problem.prior.average
            ).for_user()
        if (levels := self.levels(1, 0)) is not None:
            add_levels(model, levels, self.tally.schema)
        return model

    def prior_predictive(self, size: int, seed: int) -> xr.Dataset:
        """Draws of the parameters from the prior, and under each one a row of each class."""
        tally, rng = self.tally, np.random.default_rng(seed)
        parts: list[Draws] = []
        if self.problem is not None:
            believed_classes = _prior_draws(self.problem, size, rng)
            parts.append(GaussianDraws(self.problem.coordinates, believed_classes))
        if (levels := self.levels(size, seed)) is not None:
            parts.append(levels.prior_draws())
        prevalence = Prevalence.from_counts(self.concentration)
        believed = Product(tally.labels, tally.schema, tuple(parts), prevalence, seed)
        classes, numeric = believed.draws, tally.schema.numeric
        uniform = rng.random((len(tally.labels), size, 1, classes.n_uniforms))
        rows = np.hstack([classes.from_uniform(k, one) for k, one in enumerate(uniform)])[None]
        result, dims = believed.dataset(chains=1), ("chain", "draw", "label")
        if numeric.any():
            result["x"] = (*dims, "feature"), rows[..., numeric]
        if not numeric.all():
            known = [one.astype(object) for one in tally.schema.feature_levels if one is not None]
            codes = np.moveaxis(rows[..., ~numeric].astype(int), -1, 0)
            cells = np.stack([one[own] for one, own in zip(known, codes, strict=True)], axis=-1)
            result["x_level"] = (*dims, "categorical"), cells
            result.coords["categorical"] = tally.schema.features[~numeric]
        return result


@dataclass(frozen=True)
class Discriminant(Fit):
    """All that a fitted discriminant knows."""

    settings: Settings
    posterior: Product
    class_rows: FloatArray
    gaussian: GaussianFit | None
    levels: CategoricalBlock | None
    missing: AbsenceBlock
    confusion: Confusion | None  #: from the choice of the structure, which ignores absences

    def held_out(self) -> tuple[Product, Confusion] | None:
        if self.confusion is None:
            return None
        blocks = tuple(one for one in self.posterior.blocks if one is not self.missing)
        return replace(self.posterior, blocks=blocks), self.confusion

    @cached_property
    def idata(self) -> Any:
        return inference_data(self.groups())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "idata"}

    def groups(self) -> dict[str, xr.Dataset]:
        posterior, gaussian = self.posterior.dataset(self.settings.run.chains), self.gaussian
        groups = with_statistics(posterior, None if gaussian is None else gaussian.sample_stats)
        if (
            gaussian is not None
            and (transforms := gaussian.block.coordinates.transforms) is not None
        ):
            groups["constant_data"] = transforms.dataset(posterior["feature"].values)
        return groups

    @property
    def beliefs(self) -> dict[str, list[Any]]:
        """The parts of a conjugate prior that are stated for only some labels or features."""
        schema = self.posterior.schema.numeric_part()
        return partly_stated(self.settings.prior, self.posterior.labels, schema)

    @property
    def diagnostics(self) -> Diagnostics | None:
        return None if self.gaussian is None else self.gaussian.diagnostics

    def was_fitted_to(self, rows: FloatArray, codes: IntArray) -> bool:
        if self.gaussian is not None and not self.gaussian.was_fitted_to(rows, codes):
            return False
        pairs = (
            ()
            if self.levels is None
            else zip(self.levels.columns, self.levels.posteriors, strict=True)
        )
        return all(
            np.array_equal(count_levels(rows[:, j], codes, *one.counts.shape), one.counts)
            for j, one in pairs
        )

    def disclosure(self) -> str | None:
        labels = self.posterior.labels
        reason = super().disclosure() or disclosure.small_class(labels, self.class_rows)
        if reason or self.gaussian is None:
            return reason
        if self.gaussian.exposes_a_row:
            return disclosure.INCOMPLETE_ROW
        features = self.posterior.schema.numeric_part().features
        return disclosure.exposed_numbers(self.gaussian.exposure, labels, features)

    def describe(self) -> Description:
        run, checks = self.settings.run, self.diagnostics
        method = f"{_describe_model(self)} {self.fitted_to()} {_describe_prior(self)}"
        sampler = (
            "The posterior and the class probabilities have closed forms, so no Markov chain was "
            f"run; intervals on single cases used {run.size:,} independent draws (seed {run.seed})."
            if checks is None
            else describe_chains(run, checks)
        )
        chains = () if checks is None else (checks,)
        return Description("a Bayesian discriminant analysis", method, sampler, chains)

    @property
    def estimates(self) -> tuple[str, ...]:
        return "mle", "unbiased", "posterior_mean"

    def plug_in(self, estimate: str) -> Product:
        posterior, gaussian, levels = self.posterior, self.gaussian, self.levels
        kind = one_of(estimate, self.estimates, "estimate")
        names, shrunk = posterior.schema.numeric_part().features, kind == "posterior_mean"
        blocks: list[Block] = []
        if gaussian is not None and shrunk:
            blocks.append(gaussian.posterior_mean())
        elif gaussian is not None:
            blocks.append(gaussian.sample_estimate(kind == "unbiased", posterior.labels, names))
        if levels is not None:
            blocks.append(
                levels.posterior_mean if shrunk else levels.sample_estimate(posterior.schema)
            )
        if self.missing.absences:
            blocks.append(self.missing.mode)
        shares = posterior.prevalence.mean if shrunk else self.class_rows / self.class_rows.sum()
        return replace(posterior, blocks=tuple(blocks), prevalence=Prevalence(shares))

    def record(self) -> Record:
        posterior = self.posterior
        record = Record() if self.gaussian is None else record_fit(self.gaussian)
        record.values.update(fitted_with=self.settings.arguments(), labels=posterior.labels)
        record.arrays["rows"] = self.class_rows
        record.put_schema(posterior.schema)
        record.put("prevalence", posterior.prevalence, PREVALENCE)
        if self.levels is not None:
            record.put_list("level_counts", tuple(one.counts for one in self.levels.posteriors))
            record.values["links"] = [(link.child, link.parent) for link in self.levels.links]
            record.put_list("link_counts", tuple(link.counts for link in self.levels.links))
        record.values["chosen"] = self.settings.choose
        record.put("confusion", self.confusion, CONFUSION)
        record_absences(record, self.missing.absences)
        return record

    @classmethod
    def read(cls, record: Record) -> "Discriminant":
        values, schema = record.values, record.get_schema()
        settings = replace(Settings.read(values["fitted_with"]), choose=values.get("chosen", False))
        run, counts = settings.run, record.get_list("level_counts")
        gaussian = read_fit(record, schema, run) if schema.numeric.any() else None
        pairs = zip(values.get("links", ()), record.get_list("link_counts"), strict=True)
        links = tuple(Link(child, parent, table) for (child, parent), table in pairs)
        levels = CategoricalBlock.of(schema, counts, links, run.size, run.seed) if counts else None
        labels, prevalence = values["labels"], record.get("prevalence", PREVALENCE)
        missing = AbsenceBlock(read_absences(record), len(labels), None, run.size, run.seed)
        blocks = _blocks(gaussian, levels, missing)
        posterior = Product(labels, schema, blocks, prevalence, run.seed)
        parts = gaussian, levels, missing, record.get("confusion", CONFUSION)
        return cls(settings, posterior, record.arrays["rows"], *parts)


def require_room(settings: Settings, training: Training | LazyTraining) -> None:
    """Refuse what is too large for the sampler before any work. Under "auto" the structure is still
    "shared", which is the least of those that need one."""
    numeric, structure = training.rows.schema.numeric, settings.structure
    if settings.sampler_for(incomplete=False) == "nuts":
        require_small_graph(structure, 2, int(numeric.sum()))
    elif (
        isinstance(training, Training)
        and not training.rows.complete
        and not settings.run.effort.is_refit
    ):
        values = training.rows.values[:, numeric]
        values = values[:, np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)]
        if not structure.independent and np.isnan(values).any():
            n_covariances, _, width = structure.shape(len(training.labels), values.shape[1])
            gibbs.require_room(settings.run, n_covariances * width**2, width)


def _prior_draws(problem: Problem, size: int, rng: np.random.Generator) -> Gaussians:
    if problem.prior is None:
        from pymc_decide._models.discriminant.graph import Graph

        return Graph.of(problem, None).prior_draws(size, int(rng.integers(2**31)))
    members, beliefs = problem.prior.members, problem.beliefs
    draws = members.draw(size, rng) if beliefs is None else prior_draws(members, beliefs, size, rng)
    return replace(draws, dof=prior_dof(size, rng)) if problem.settings.student else draws


def _blocks(
    gaussian: GaussianFit | None, levels: CategoricalBlock | None, missing: AbsenceBlock
) -> tuple[Block, ...]:
    blocks = gaussian.block if gaussian else None, levels, missing if missing.absences else None
    return tuple(block for block in blocks if block is not None)


def _describe_model(fit: Discriminant) -> str:
    posterior, settings, total = fit.posterior, fit.settings, fit.class_rows.sum()
    width, parts, seen = int(posterior.schema.numeric.sum()), [], 0.0
    if fit.gaussian is not None:
        family = (
            "Student-t, with learned degrees of freedom and" if settings.student else "normal, with"
        )
        mapped = ", after a normal-score transform," if settings.gaussianize else ""
        parts.append(
            f"{counted(width, 'numeric feature')}{mapped} {'was' if width == 1 else 'were'} "
            f"modelled as {family} {_STRUCTURES[settings.structure.name]}"
        )
        if settings.choose:
            parts[-1] += f", the structure that best predicted the labels in {FOLDS} folds"
        seen += fit.gaussian.by_feature.count.sum()
    if fit.levels is not None:
        count = counted(len(fit.levels.columns), "categorical feature")
        links = len(fit.levels.links)
        given = f"{links:,} of them given one other" if links else "independent of all others"
        parts.append(f"{count} had level probabilities of their own, {given}")
        seen += sum(one.counts.sum() for one in fit.levels.posteriors)
    missing = round(total * len(posterior.schema.features) - seen)
    gaps = f" The fit marginalised {counted(missing, 'missing value')}." if missing else ""
    if fit.gaussian is not None and (n_cells := fit.gaussian.exposure.n_cells_apart):
        gaps += (
            f" No covariance was learned from {counted(n_cells, 'value')} by which a single row "
            "differed from all others."
        )
    gaps += describe_absences(
        posterior.schema.features[[one.column for one in fit.missing.absences]]
    )
    return f"Within each of {len(fit.class_rows):,} classes, {'; and '.join(parts)}.{gaps}"


def _describe_prior(fit: Discriminant) -> str:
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
    if parts := fit.beliefs:
        what = listed([{"mean": "means", "cov": "variances"}[name] for name in parts])
        shares = f"Some {what} had stated priors instead, as in {prior!r}. {shares}"
        prior = without(prior, parts)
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
    mixed = {
        what: fit.gaussian.learned[name]
        for name, what in _MIXED.items()
        if name in fit.gaussian.learned
    }
    if not mixed:
        return f"Means and covariances had a normal-inverse-Wishart prior, with {source}. {shares}"
    weights = listed([f"{what} had the weight {weight:.2f}" for what, weight in mixed.items()])
    return (
        f"Means and covariances had a mixture of normal-inverse-Wishart priors, with {source}. "
        "Its members differed in how far they shrank the classes toward each other, much as in "
        "regularised discriminant analysis (Friedman 1989), and the strengths given are averages "
        f"over them. Given the rows, {weights}. {shares}"
    )
