"""Training data that arrive in batches."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_decide._inputs.features import Columns, read_features
from pymc_decide._inputs.labels import read_labels
from pymc_decide._inputs.names import locate, quote
from pymc_decide._models.data.moments import Moments
from pymc_decide._models.data.statistics import Statistics
from pymc_decide._models.data.training import Training
from pymc_decide._models.fit import Fit
from pymc_decide._models.problem import Problem, refuse_gaps
from pymc_decide._models.settings import Settings
from pymc_decide._types import Array


@dataclass(frozen=True)
class Batches:
    """The statistics so far. They are solved on first use, since early ones may not be enough."""

    settings: Settings
    statistics: Statistics
    names: Array | None
    declared: bool = False  #: the labels were given beforehand, so others are mistakes

    @classmethod
    def extended(
        cls, earlier: "Batches | None", settings: Settings, X: Any, y: Any, classes: Any
    ) -> "Batches":
        if earlier is not None and earlier.settings.structure != settings.structure:
            raise ValueError("covariance= has changed since the last batch. Start again with fit.")
        table = read_features(X, earlier.columns if earlier else None, "BayesianDiscriminant")
        training = Training.read(table, y)
        statistics = training.statistics(settings.structure)
        if earlier is None:
            training.warn_of_misreading()
            batches = cls(settings, statistics, table.names)
        else:
            if earlier.declared:
                earlier._require_known(statistics.labels)
            batches = replace(
                earlier, settings=settings, statistics=earlier.statistics.merge(statistics)
            )
        batches._refuse_gaps()
        return batches if classes is None else batches._declare(classes)

    @property
    def labels(self) -> Array:
        return self.statistics.labels

    @property
    def columns(self) -> Columns:
        width = self.statistics.width
        names = np.arange(width) if self.names is None else self.names
        return Columns(names, self.names is not None, np.ones(width, bool))

    @cached_property
    def fit(self) -> Fit:
        return Fit.of(
            Problem.of(replace(self.settings, sampler="exact"), self.statistics, self.names)
        )

    def _declare(self, classes: Any) -> "Batches":
        target, own = read_labels(classes, len(classes), None), self.statistics
        target.require_labels()
        labels = target.classes
        locate(own.labels, labels, "classes", "label", extra=not self.declared)
        empty = Moments.zeros(own.structure, len(labels), own.width)
        merged = Statistics(own.structure, labels, np.zeros(len(labels)), empty).merge(own)
        return replace(self, statistics=merged, declared=True)

    def _require_known(self, labels: Array) -> None:
        known = self.statistics.labels.tolist()
        if unknown := [label for label in labels.tolist() if label not in known]:
            raise ValueError(f"y has the label {quote(unknown)}, but classes= was {quote(known)}.")

    def _refuse_gaps(self) -> None:
        if self.statistics.gaps is not None:
            used = self.statistics.by_feature.count.sum(axis=0) > 0
            if (gaps := self.statistics.select(used).gaps) is not None:
                remedy = "Use fit, or covariance='diagonal'."
                refuse_gaps(gaps, self.columns.names[used], "partial_fit", remedy)
