"""The model of the features by which a discriminant finds rows atypical, where it has one.

Its own classes are normal, and so would take every skewed feature for a fault. They judge only
where no rows were at hand: for known parameters, after batches, and in an earlier release's file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_decide._fitting.effort import Effort
from pymc_decide._fitting.population import Population
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._prediction.draws import patterns
from pymc_decide._statistics.moments import Structure
from pymc_decide._types import FloatArray

#: In the scatter matrices of all patterns of missing values. A diagonal discriminant is the way out
#: for tables beyond this, so its fit must not wait for a whole covariance.
_MOST_FLOATS_IF_DIAGONAL = 2**21


@dataclass(frozen=True)
class LatePopulation:
    """A refit's population, which is learned only if its typicality is asked for."""

    structure: Structure
    prepared: Prepared

    @cached_property
    def population(self) -> Population | None:
        return _learn(self.structure, self.prepared)


def population_for(
    structure: Structure, prepared: Prepared, effort: Effort
) -> Population | LatePopulation | None:
    """Give the population of these rows. A fit for the user keeps no rows, so it cannot wait."""
    if effort.is_refit:
        return LatePopulation(structure, prepared)
    return _learn(structure, prepared)


def typicality(
    population: Population | LatePopulation | None,
    rows: FloatArray,
    by_classes: Callable[[FloatArray], FloatArray],
) -> FloatArray:
    """Judge the rows by the population, or else `by_classes`."""
    if isinstance(population, LatePopulation):
        population = population.population
    return by_classes(rows) if population is None else population.typicality(rows)


def _learn(structure: Structure, prepared: Prepared) -> Population | None:
    if structure.independent:
        rows = prepared.training.sample().rows
        missing = np.isnan(rows.values[:, rows.schema.numeric])
        n_patterns = patterns(missing).max() + 1 if missing.size else 1
        if n_patterns * missing.shape[1] ** 2 > _MOST_FLOATS_IF_DIAGONAL:
            return None
    population = prepared.population
    # It must not keep a discriminant from being saved, whose own classes give no row away.
    if population is None or population.has_lone_row or population.exposes_a_row:
        return None
    return population
