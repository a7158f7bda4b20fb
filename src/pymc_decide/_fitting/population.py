"""The one model of the numeric features, by which rows are imputed and found atypical.

Each feature keeps its own shape, and their normal scores are normal within each class: a Gaussian
copula whose classes have their own means. A *point* is a row's scores, in standard units.
"""

from dataclasses import dataclass

import numpy as np

from pymc_decide._data.training import Training
from pymc_decide._fitting.class_fit import ClassFit, classes_with_means
from pymc_decide._fitting.distances import NewDistances
from pymc_decide._saving.record import TRANSFORM, Layout, Record
from pymc_decide._statistics.normal_classes import NormalClasses
from pymc_decide._statistics.normal_scores import Coordinates, Units
from pymc_decide._statistics.shapes import Shapes, are_not_normal
from pymc_decide._statistics.tails import Tails
from pymc_decide._types import FloatArray, IntArray

#: A feature keeps its scale if the others leave no more than this share of its variance, as in a
#: spectrum or a sum. A table's own noise would blur so close a relation.
_DETERMINED = 0.01
#: Of any level of typicality, this share is spent on single features, and split among their sides.
_SHARE_OF_TAILS = 0.25
FURTHEST = 1e100  #: standard units, at which a number is clipped

UNITS: Layout = Units, ("center", "scale")
CLASSES: Layout = NormalClasses, ("shares", "means", "precision")
_SHAPES: Layout = Shapes, ("features", "values", "scores", "ranked_scores")
_DISTANCES: Layout = NewDistances, ("scale", "inflation", "dof")
_TAILS: Layout = Tails, ("is_logarithmic", "unit", "center", "mean", "spread", "dof")


@dataclass(frozen=True)
class Population:
    """The distribution of the numeric features, over all classes."""

    shapes: Shapes
    coordinates: Coordinates  #: they follow the shapes
    classes: NormalClasses  #: of the points
    distances: NewDistances
    tails: Tails | None = None
    has_lone_row: bool = False  #: its covariance gives a training row away
    exposes_a_row: bool = False  #: an incomplete one, beside the moments of the observed values

    @classmethod
    def learn(cls, training: Training) -> "Population":
        """Learn it from labelled rows that have some numeric column, in its order."""
        columns = np.flatnonzero(training.rows.schema.numeric)
        numbers = training.rows.values[:, columns]
        counts = training.counts
        classes = classes_with_means(numbers, training)

        fit = ClassFit.of(numbers, classes, training)
        unexplained = 1 / (np.diag(np.linalg.inv(fit.covariance)) * np.diag(fit.covariance))
        needs_table = are_not_normal(fit.units.rows(numbers), classes, counts)
        needs_table &= unexplained > _DETERMINED
        shapes = Shapes.learn(numbers, classes, counts, np.flatnonzero(needs_table))
        scores = shapes.forward(numbers)
        if needs_table.any():
            fit = ClassFit.of(scores, classes, training)

        return cls(
            shapes=shapes,
            coordinates=Coordinates(columns, fit.units),
            classes=fit.classes(),
            distances=NewDistances.learn(fit, fit.units.rows(scores), classes, training),
            tails=Tails.learn(numbers, counts),
            has_lone_row=fit.has_lone_row,
            exposes_a_row=fit.exposes_a_row,
        )

    def points(self, rows: FloatArray) -> FloatArray:
        """Turn whole rows into points (obs, numeric feature), with NaN for what they lack."""
        scores = self.shapes.forward(rows[:, self.coordinates.columns])
        return np.clip(self.coordinates.standard_numbers(scores), -FURTHEST, FURTHEST)

    def values(self, points: FloatArray, features: IntArray) -> FloatArray:
        """Turn some numeric `features` of points (..., feature) back into the user's units."""
        return self.shapes.backward(self.coordinates.select(features).user(points), features)

    def typicality(self, rows: FloatArray) -> FloatArray:
        """Give each row's chance of lying further out: from the classes, or in a single feature."""
        points = self.points(rows)
        n_observed = (~np.isnan(points)).sum(axis=1)
        distances = self.classes.distances(points)
        chance = self.distances.chance_beyond(distances, n_observed, width=points.shape[1])
        if self.tails is None:
            return chance
        n_sides = 2 * np.maximum(n_observed, 1)
        of_one_side = self.tails.least_chance(rows[:, self.coordinates.columns])
        return np.minimum(chance, of_one_side * n_sides / _SHARE_OF_TAILS)

    def record(self) -> Record:
        record = Record(values={"has_lone_row": self.has_lone_row})
        record.arrays["columns"] = self.coordinates.columns
        record.put("shapes", self.shapes if len(self.shapes.features) else None, _SHAPES)
        record.put("units", self.coordinates.units, UNITS)
        record.put("maps", self.coordinates.transforms, TRANSFORM)
        record.put("classes", self.classes, CLASSES)
        record.put("distances", self.distances, _DISTANCES)
        record.put("tails", self.tails, _TAILS)
        return record

    @classmethod
    def read(cls, record: Record) -> "Population | None":
        """Read back what `record` wrote, or give None for an empty record."""
        if not record.arrays:
            return None
        return cls(
            shapes=record.get("shapes", _SHAPES) or Shapes.none(),
            coordinates=Coordinates(
                columns=record.arrays["columns"],
                units=record.get("units", UNITS),
                transforms=record.get("maps", TRANSFORM),
            ),
            classes=record.get("classes", CLASSES),
            distances=record.get("distances", _DISTANCES),
            tails=record.get("tails", _TAILS),
            has_lone_row=record.values["has_lone_row"],
        )
