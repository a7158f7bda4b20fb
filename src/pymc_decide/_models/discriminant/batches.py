"""Training data that arrive in batches."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pymc_decide._checks.table import check_table
from pymc_decide._checks.watchlist import Exposure, Watchlist
from pymc_decide._data.columns import has_categorical_type
from pymc_decide._data.labels import merge_labels, read_labels, require_no_unlabelled
from pymc_decide._data.names import (
    locate,
    loose,
    quote,
    require_one_spelling,
)
from pymc_decide._data.reader import read_training
from pymc_decide._data.rows import read_rows, read_rows_for
from pymc_decide._data.tables import as_frame
from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._fitting.sufficient import SufficientStatistics
from pymc_decide._models.discriminant.categorical import (
    Link,
    linked_pairs,
)
from pymc_decide._models.discriminant.fit import Design, Discriminant
from pymc_decide._models.discriminant.numeric import (
    MOMENTS,
    PATTERNS,
)
from pymc_decide._models.discriminant.problem import (
    Settings,
    refuse_missing,
)
from pymc_decide._saving.record import Record
from pymc_decide._statistics.absences import find_absences, needs_all_rows
from pymc_decide._statistics.missing_values import Statistics
from pymc_decide._types import Array


@dataclass(frozen=True)
class Batches:
    """The tally so far. It is solved on first use, since early batches may not be enough."""

    settings: Settings
    tally: SufficientStatistics
    declared: bool = False  #: the labels were given beforehand, so others are mistakes
    entangled: bool = False  #: some rows showed that counts cannot describe the missing values

    @classmethod
    def first(cls, settings: Settings, X: Any, y: Any, sample_weight: Any) -> "Batches":
        read = partial(read_rows, categorical=settings.categorical)
        tally, entangled = _count(settings, read_training(read, X, y, sample_weight))
        return cls(replace(settings, choose=False), tally, False, entangled)._checked()

    @classmethod
    def after(cls, design: Design) -> "Batches":
        """To go on from a fit."""
        entangled = needs_all_rows(design.tally.missing, design.tally.rows, design.absences)
        return cls(design.settings, design.given, False, entangled)

    def extended(self, settings: Settings, X: Any, y: Any, sample_weight: Any) -> "Batches":
        """No row is kept to be held out, so the structure stays what it was."""
        if settings.choose:
            settings = replace(settings, structure=self.settings.structure, choose=False)
        if settings.structure != self.settings.structure:
            raise ValueError("covariance= has changed since the last batch. Start again with fit.")
        if not np.array_equal(settings.categorical, self.settings.categorical):
            raise ValueError("categorical= has changed since the last batch. Start again with fit.")
        schema = self.tally.schema
        read = partial(read_rows_for, schema=schema, model="BayesianDiscriminant", own_levels=True)
        training = read_training(read, X, y, sample_weight)
        if isinstance(training, Training):
            rows = training.labelled().rows
            schema.require_no_codes(rows.values, rows.index)
        tally, entangled = _count(settings, training)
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
        """Write what a further batch needs, which tells no more of any row than the fit does."""
        numeric = self._shareable.numeric
        if numeric is not None and numeric.incomplete is not None:
            has_values = numeric.by_feature.count.sum(axis=0) > 0
            if numeric.select(has_values).incomplete is not None:
                return  # no further batch could be taken
            numeric = _with_one_scatter(numeric)
        record.values["batches"] = {"declared": self.declared, "entangled": self.entangled}
        record.put("batches", numeric and numeric.moments, MOMENTS)
        record.put("gaps", numeric and numeric.incomplete, PATTERNS)
        record.put_list("batch_level_counts", self.tally.levels)

    @property
    def _shareable(self) -> SufficientStatistics:
        """The tally as a file may hold it, which is without the rows of its watchlist."""
        watchlist = self.tally.watchlist
        if watchlist is None or not len(watchlist.held):
            return self.tally
        hidden = self.settings.hides_lone_rows
        numeric = (self.tally.with_lone_rows_hidden() if hidden else self.tally).numeric
        assert numeric is not None
        exposure = watchlist.exposure(np.ones(numeric.width, bool), hidden=hidden)
        return replace(
            self.tally, numeric=numeric, watchlist=Watchlist.without_rows(numeric, exposure)
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle is a file too."""
        return vars(self) | {"tally": self._shareable}

    @classmethod
    def read(cls, record: Record, fit: Discriminant) -> "Batches | None":
        if "batches" not in record.values:
            return None
        posterior, moments = fit.posterior, record.get("batches", MOMENTS)
        numeric = moments and Statistics(
            fit.settings.structure, moments, record.get("gaps", PATTERNS)
        )
        schema = replace(posterior.schema, used=np.ones_like(posterior.schema.used))
        levels = record.get_list("batch_level_counts")
        among = np.flatnonzero(posterior.schema.used[[one is not None for one in schema.levels]])
        links = [
            Link(among[a.child], among[a.parent], a.counts)
            for a in (fit.levels.links if fit.levels else ())
        ]
        pairs = linked_pairs(levels, tuple(links))
        exposure = Exposure(fit.class_rows[:, None])
        if fit.gaussian is not None:
            exposure = fit.gaussian.exposure
        watchlist = None if numeric is None else Watchlist.without_rows(numeric, exposure)
        tally = SufficientStatistics(
            schema, posterior.labels, fit.class_rows, numeric, levels, pairs, watchlist
        )
        return cls(fit.settings, tally, **record.values["batches"])

    def _require_known(self, labels: Array) -> None:
        known = self.tally.labels.tolist()
        if unknown := [label for label in labels.tolist() if label not in known]:
            raise ValueError(f"y has the label {quote(unknown)}, but classes= was {quote(known)}.")

    def _require_known_spellings(
        self, batch: SufficientStatistics, X: Any, typed_labels: bool
    ) -> None:
        """What one table may not mix, two batches may not either."""
        if not typed_labels:
            _require_one_spelling(self.tally.labels, batch.labels, "y")
            if len(labels := merge_labels(self.tally.labels, batch.labels)) > len(
                self.tally.labels
            ):
                require_no_unlabelled(labels)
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
        if numeric is not None and numeric.incomplete is not None:
            used = numeric.by_feature.count.sum(axis=0) > 0
            if (incomplete := numeric.select(used).incomplete) is not None:
                names = self.tally.schema.numeric_part().names[used]
                refuse_missing(
                    incomplete, names, "partial_fit", "Use fit, or covariance='diagonal'."
                )
        return self


def _count(
    settings: Settings, training: Training | LazyTraining
) -> tuple[SufficientStatistics, bool]:
    """Of one batch, and whether its missing values need all rows."""
    if isinstance(training, LazyTraining):
        tally, sample = SufficientStatistics.of_chunks(settings.structure, training)
    else:
        training = training.labelled()
        check_table(training, robust=False)
        tally, sample = (
            SufficientStatistics.watched(settings.structure, training),
            training.sample(),
        )
    return tally, needs_all_rows(tally.missing, tally.rows, find_absences(sample))


def _require_one_spelling(old: Array, new: Array, owner: str) -> None:
    fresh = {loose(name) for name in set(new.tolist()) - set(old.tolist())}
    require_one_spelling([name for name in (*old, *new) if loose(name) in fresh], owner)


def _with_one_scatter(statistics: Statistics) -> Statistics:
    """Pool the scatter of rows that lack only empty columns, where the classes share a covariance.

    Such rows are summed by class, and a row may be lone in its class though not among all rows.
    """
    incomplete = statistics.incomplete
    if incomplete is None or not statistics.structure.pooled:
        return statistics
    scatter = np.zeros_like(incomplete.scatter)
    scatter[0] = incomplete.scatter.sum(axis=0)
    return replace(statistics, incomplete=replace(incomplete, scatter=scatter))
