"""A discriminant from its training rows, whole or in batches, to its saved form."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.columns import has_categorical_type
from pymc_decide._data.labels import read_labels
from pymc_decide._data.names import (
    locate,
    loose,
    one_of,
    plain,
    quote,
    require_one_spelling,
)
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import read_rows, read_rows_for
from pymc_decide._data.tables import as_frame
from pymc_decide._data.training import LazyTraining, Training, check_table, read_training
from pymc_decide._models.absences import (
    NEEDS_A_COLUMN,
    Absence,
    absences_from_counts,
    find_absences,
    needs_all_rows,
    require_no_telling_blanks,
)
from pymc_decide._models.discriminant.absences import AbsenceBlock, read_absences, record_absences
from pymc_decide._models.discriminant.categorical import (
    CategoricalBlock,
    Link,
    find_links,
    linked_pairs,
)
from pymc_decide._models.discriminant.numeric import (
    GAPS,
    MOMENTS,
    GaussianFit,
    choose_structure,
    read_fit,
    record_fit,
)
from pymc_decide._models.discriminant.posterior import GaussianDraws
from pymc_decide._models.discriminant.prior import positive_by_label
from pymc_decide._models.discriminant.problem import (
    Problem,
    Settings,
    refuse_gaps,
    require_small_graph,
    warn_of_two_values,
)
from pymc_decide._models.discriminant.product import Block, Draws, Product
from pymc_decide._models.missing_values import Gaps, Statistics
from pymc_decide._models.moments import STRUCTURES
from pymc_decide._models.normal_scores import FEWEST_ROWS, Maps
from pymc_decide._models.sampling import Diagnostics, inference_data
from pymc_decide._models.saving import PREVALENCE, Record
from pymc_decide._models.tally import Tally, count_levels
from pymc_decide._types import Array, FloatArray, IntArray


@dataclass(frozen=True)
class Design:
    """A discriminant before its posterior is found: screened training data, and a prior."""

    settings: Settings
    given: Tally  #: of all columns
    tally: Tally  #: of those in use
    concentration: FloatArray
    problem: Problem | None  #: of the numeric ones
    absences: tuple[Absence, ...]

    @classmethod
    def of(cls, settings: Settings, training: Training | LazyTraining) -> "Design":
        numeric, maps, raw = training.rows.schema.numeric, None, training
        if settings.sampler_for(gaps=False) == "nuts":  # refused before the rows are summed
            require_small_graph(settings.structure, 2, int(numeric.sum()))
        if settings.student:
            training = training.in_memory("likelihood='student'")
        if settings.gaussianize and numeric.any():
            maps, training = Maps.learn_and_apply(training.in_memory("gaussianize=True"))
        settings, given, sample = _tally(settings, training)
        sample, rows = raw.sample() if isinstance(raw, Training) else sample, None
        if not settings.run.brief:
            given.require_no_identifier()
            require_no_telling_blanks(sample)
        used, leaks = given.screen()
        stated = not (settings.choose or settings.structure.pooled or settings.run.brief)
        if isinstance(raw, Training) and stated:
            warn_of_two_values(raw.rows.values, given.schema.features, numeric & used & ~leaks)
        if isinstance(training, Training) and settings.student:
            rows = training.rows.values[:, numeric & used], training.codes
        tally = given.select(used)
        absences = find_absences(replace(sample, rows=sample.rows.used_by(tally.schema)))
        maps = maps and maps.select(used[numeric])
        return cls._complete(settings, given, tally, absences, maps, rows)

    @classmethod
    def of_tally(cls, settings: Settings, given: Tally) -> "Design":
        given.require_no_identifier()
        tally = given.select(given.screen()[0])
        absences = absences_from_counts(tally.missing, tally.rows)
        return cls._complete(settings, given, tally, absences, None, None)

    @classmethod
    def _complete(
        cls,
        settings: Settings,
        given: Tally,
        tally: Tally,
        absences: tuple[Absence, ...],
        maps: Maps | None,
        rows: Any,
    ) -> "Design":
        concentration = positive_by_label(settings.concentration, tally.labels, "concentration")
        problem = None
        if tally.numeric is not None:
            problem = Problem.of(settings, tally, concentration, maps, rows)
        return cls(settings, given, tally, concentration, problem, absences)

    @property
    def sampler(self) -> str:
        return "exact" if self.problem is None else self.problem.sampler

    def levels(self, size: int, seed: int) -> CategoricalBlock | None:
        if not (counts := self.tally.levels):
            return None
        links = find_links(counts, self.tally.pairs)
        return CategoricalBlock.of(self.tally.schema, counts, links, size, seed)

    def solve(self) -> "Discriminant":
        tally, run = self.tally, self.settings.run
        if self.sampler == "exact":
            run.require_only(set(), "the exact sampler")
        elif self.sampler == "gibbs":
            run.require_only({"tune"}, "the Gibbs sampler")
        gaussian, shares = (None, None) if self.problem is None else GaussianFit.of(self.problem)
        prevalence = Prevalence.from_counts(self.concentration + tally.rows)
        if shares is not None:
            prevalence = Prevalence.from_samples(shares)
        sampled = gaussian is not None and gaussian.block.closed_form is None
        size = len(gaussian.block.draws) if gaussian and sampled else run.case_draws
        levels = self.levels(size, run.seed)
        missing = AbsenceBlock(self.absences, len(tally.labels), None, size, run.seed)
        blocks = _blocks(gaussian, levels, missing)
        posterior = Product(tally.labels, tally.schema, blocks, prevalence, run.seed)
        return Discriminant(self.settings, posterior, tally.rows, gaussian, levels, missing)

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
            parts.append(
                GaussianDraws(self.problem.coordinates, self.problem.prior_draws(size, rng))
            )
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
class Discriminant:
    """All that a fitted discriminant knows."""

    settings: Settings
    posterior: Product
    class_rows: FloatArray
    gaussian: GaussianFit | None
    levels: CategoricalBlock | None
    missing: AbsenceBlock

    @cached_property
    def idata(self) -> Any:
        return inference_data(self.groups())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "idata"}

    def groups(self) -> dict[str, xr.Dataset]:
        posterior, gaussian = self.posterior.dataset(self.settings.run.chains), self.gaussian
        groups = {"posterior": posterior}
        if gaussian is not None and gaussian.sample_stats is not None:
            coords = {dim: posterior[dim].values for dim in ("chain", "draw")}
            groups["sample_stats"] = gaussian.sample_stats.copy(deep=True).assign_coords(coords)
        if gaussian is not None and (maps := gaussian.block.coordinates.maps) is not None:
            groups["constant_data"] = maps.dataset(posterior["feature"].values)
        return groups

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

    def plug_in(self, estimate: str) -> Product:
        posterior, gaussian, levels = self.posterior, self.gaussian, self.levels
        kind = one_of(estimate, ("mle", "unbiased", "posterior_mean"), "estimate")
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
        return cls(settings, posterior, record.arrays["rows"], gaussian, levels, missing)


def _tally(
    settings: Settings, training: Training | LazyTraining
) -> tuple[Settings, Tally, Training]:
    """The settings with their structure settled, the tally under it, and a sample of the rows."""
    if isinstance(training, Training):
        sample = training.sample()
        if settings.choose:
            settings = replace(settings, structure=choose_structure(settings, sample))
        return settings, Tally.of(settings.structure, training), sample
    if not settings.choose:
        return settings, *Tally.of_chunks(settings.structure, training)
    given, sample = Tally.of_chunks(STRUCTURES["full"], training)  # one pass serves all three
    settings = replace(settings, structure=choose_structure(settings, sample))
    return settings, given.with_structure(settings.structure), sample


def _blocks(
    gaussian: GaussianFit | None, levels: CategoricalBlock | None, missing: AbsenceBlock
) -> tuple[Block, ...]:
    blocks = gaussian.block if gaussian else None, levels, missing if missing.absences else None
    return tuple(block for block in blocks if block is not None)


@dataclass(frozen=True)
class Batches:
    """The tally so far. It is solved on first use, since early batches may not be enough."""

    settings: Settings
    tally: Tally
    declared: bool = False  #: the labels were given beforehand, so others are mistakes
    entangled: bool = False  #: some rows showed that counts cannot describe the missing values

    @classmethod
    def first(cls, settings: Settings, X: Any, y: Any) -> "Batches":
        tally, entangled = _count(settings, read_training(read_rows(X, settings.categorical), y))
        return cls(replace(settings, choose=False), tally, False, entangled)._checked()

    @classmethod
    def after(cls, design: Design) -> "Batches":
        """To go on from a fit."""
        entangled = needs_all_rows(design.tally.missing, design.tally.rows, design.absences)
        return cls(design.settings, design.given, False, entangled)

    def extended(self, settings: Settings, X: Any, y: Any) -> "Batches":
        """No row is kept to be held out, so the structure stays what it was."""
        if settings.choose:
            settings = replace(settings, structure=self.settings.structure, choose=False)
        if settings.structure != self.settings.structure:
            raise ValueError("covariance= has changed since the last batch. Start again with fit.")
        if not np.array_equal(settings.categorical, self.settings.categorical):
            raise ValueError("categorical= has changed since the last batch. Start again with fit.")
        rows = read_rows_for(X, self.tally.schema, "BayesianDiscriminant", own_levels=True)
        if not rows.lazy:
            self.tally.schema.require_no_codes(rows.values, rows.index)
        tally, entangled = _count(settings, training := read_training(rows, y))
        if self.declared:
            self._require_known(tally.labels)
        self._require_known_spellings(
            tally, X, isinstance(training, Training) and training.target.typed
        )
        settings = replace(settings, run=replace(settings.run, seed=self.settings.run.seed))
        merged = self.tally.merge(tally)
        return Batches(settings, merged, self.declared, self.entangled or entangled)._checked()

    def among(self, classes: Any) -> "Batches":
        target = read_labels(classes, len(classes), None)
        target.require_labels()
        locate(self.tally.labels, target.classes, "classes", "label", extra=not self.declared)
        return replace(self, tally=self.tally.with_labels(target.classes), declared=True)

    @cached_property
    def fit(self) -> Discriminant:
        return Design.of_tally(replace(self.settings, sampler="exact"), self.tally).solve()

    def add_to(self, record: Record) -> None:
        numeric = self.tally.numeric
        record.values["batches"] = {"declared": self.declared, "entangled": self.entangled}
        record.put("batches", numeric and numeric.moments, MOMENTS)
        record.put("gaps", numeric and numeric.gaps, GAPS)
        record.put_list("batch_level_counts", self.tally.levels)

    @classmethod
    def read(cls, record: Record, fit: Discriminant) -> "Batches | None":
        if "batches" not in record.values:
            return None
        posterior, moments = fit.posterior, record.get("batches", MOMENTS)
        numeric = moments and Statistics(fit.settings.structure, moments, record.get("gaps", GAPS))
        schema = replace(posterior.schema, used=np.ones_like(posterior.schema.used))
        levels = record.get_list("batch_level_counts")
        among = np.flatnonzero(posterior.schema.used[[one is not None for one in schema.levels]])
        links = [
            Link(among[a.child], among[a.parent], a.counts)
            for a in (fit.levels.links if fit.levels else ())
        ]
        pairs = linked_pairs(levels, tuple(links))
        tally = Tally(schema, posterior.labels, fit.class_rows, numeric, levels, pairs)
        return cls(fit.settings, tally, **record.values["batches"])

    def _require_known(self, labels: Array) -> None:
        known = self.tally.labels.tolist()
        if unknown := [label for label in labels.tolist() if label not in known]:
            raise ValueError(f"y has the label {quote(unknown)}, but classes= was {quote(known)}.")

    def _require_known_spellings(self, batch: Tally, X: Any, typed_labels: bool) -> None:
        """What one table may not mix, two batches may not either."""
        if not typed_labels:
            _require_one_spelling(self.tally.labels, batch.labels, "y")
        frame, schema = as_frame(X), self.tally.schema
        for name, old, new in zip(
            schema.names.tolist(), schema.levels, batch.schema.levels, strict=True
        ):
            typed = frame is not None and name in frame and has_categorical_type(frame[name])
            if old is not None and new is not None and not typed:
                _require_one_spelling(old, new, f"Column {name!r}")

    def _checked(self) -> "Batches":
        if self.entangled or needs_all_rows(self.tally.missing, self.tally.rows, None):
            raise ValueError(
                "Which values are missing differs between the classes, in several columns or "
                "together with other features. Batches keep no rows to tell how much of that is "
                "evidence about the label. Use fit."
            )
        numeric = self.tally.numeric
        if numeric is not None and numeric.gaps is not None:
            used = numeric.by_feature.count.sum(axis=0) > 0
            if (gaps := numeric.select(used).gaps) is not None:
                names = self.tally.schema.numeric_part().names[used]
                refuse_gaps(gaps, names, "partial_fit", "Use fit, or covariance='diagonal'.")
        return self


def _count(settings: Settings, training: Training | LazyTraining) -> tuple[Tally, bool]:
    """Of one batch, and whether its missing values need all rows."""
    if isinstance(training, LazyTraining):
        tally, sample = Tally.of_chunks(settings.structure, training)
    else:
        check_table(training, robust=False)
        tally, sample = Tally.of(settings.structure, training), training.sample()
    return tally, needs_all_rows(tally.missing, tally.rows, find_absences(sample))


def _require_one_spelling(old: Array, new: Array, owner: str) -> None:
    fresh = {loose(name) for name in set(new.tolist()) - set(old.tolist())}
    require_one_spelling([name for name in (*old, *new) if loose(name) in fresh], owner)


def small_classes(fit: Discriminant) -> str | None:
    """One row is its class's mean, and two follow from their mean and scatter."""
    labels = fit.posterior.labels
    if (small := (fit.class_rows > 0) & (fit.class_rows < FEWEST_ROWS)).any():
        return (
            f"the class {quote(labels[small])} has under {FEWEST_ROWS} rows, which follow from its "
            "mean and scatter. Merge it with another class, or use BayesianLogistic"
        )
    if fit.gaussian is None:
        return None
    if fit.gaussian.exposes_a_row:
        return (
            "a row lacks at least half of its numbers, which hardly any other row of its class "
            "lacks, and the rest of it follows from the sums. Fit without it, or use "
            "BayesianLogistic"
        )
    counts, names = fit.gaussian.by_feature.count, fit.posterior.schema.numeric_part().features
    for label, own in zip(labels, counts, strict=True):
        if (rare := (own > 0) & (own < FEWEST_ROWS)).any():
            return (
                f"the class {plain(label)!r} has under {FEWEST_ROWS} values of {quote(names[rare])}"
                ", which follow from their mean and variance. Fit without that column"
            )
    return None


def rare_patterns(gaps: Gaps | None) -> str | None:
    """For later batches, a file has the moments of each class and pattern of missing values."""
    if gaps is None or gaps.count.min() >= FEWEST_ROWS:
        return None
    return (
        f"under {FEWEST_ROWS} rows of a class share a pattern of missing values, and the file has "
        "their mean and scatter. Fit without the columns that were left out"
    )
