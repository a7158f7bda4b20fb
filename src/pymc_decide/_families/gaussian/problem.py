"""Numeric training data and a prior, checked and in standard units: where every sampler starts."""

from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd

from pymc_decide._data.maps import Maps
from pymc_decide._data.names import counted, quote
from pymc_decide._data.rows import Schema
from pymc_decide._families.gaussian.completion import Completion
from pymc_decide._families.gaussian.default_prior import Prior, complete_prior
from pymc_decide._families.gaussian.gaps import Gaps
from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.screening import Spread, singularity, warn_of_small_classes
from pymc_decide._families.gaussian.settings import Settings
from pymc_decide._families.gaussian.stated_prior import Stated, require_no_units
from pymc_decide._families.gaussian.statistics import Statistics
from pymc_decide._families.gaussian.structure import Structure
from pymc_decide._families.gaussian.units import Coordinates, Units
from pymc_decide._families.protocols import Degenerate
from pymc_decide._families.tally import Tally
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide.priors import LKJ, Conjugate, Reference

MOST_PARAMETERS = 10_000
_MOST_OPERATIONS = 2e7  #: in one evaluation of the likelihood
_WILD = 4 * 1.4826  #: median absolute deviations that make four standard ones
LabelledRows = tuple[FloatArray, IntArray]


@dataclass(frozen=True)
class Problem:
    settings: Settings
    labels: Array
    class_rows: FloatArray
    concentration: FloatArray
    schema: Schema  #: of the numeric columns alone
    coordinates: Coordinates
    statistics: Statistics  #: before standardising
    moments: Moments  #: of the complete rows
    gaps: Gaps | None
    expected: Moments  #: of rows with no gap and no wild value: they set the prior and the start
    rows: LabelledRows | None  #: for the Student-t likelihood alone
    prior: Prior | None = None

    @classmethod
    def of(
        cls,
        settings: Settings,
        tally: Tally,
        concentration: FloatArray,
        maps: Maps | None,
        rows: LabelledRows | None,
    ) -> "Problem":
        """`rows` hold the numeric features, after the `maps` as the tally does."""
        statistics, schema = tally.numeric, tally.schema.numeric_part()
        assert statistics is not None
        if statistics.gaps is not None and settings.sampler == "exact":
            remedy = "Use sampler='auto', or covariance='diagonal'."
            refuse_gaps(statistics.gaps, schema.features, "The exact sampler", remedy)
        typical = statistics
        if rows is not None:
            kept = ~np.isnan(rows[0]).all(axis=1)
            values, codes = rows[0][kept], rows[1][kept]
            inliers = _without_wild_values(values, codes)
            typical = Statistics.of(settings.structure, len(tally.labels), inliers, codes, False)
        units = Spread.of(typical.by_feature).units()
        moments = statistics.moments.standardised(units)
        gaps = None if statistics.gaps is None else statistics.gaps.standardised(units)
        expected = whole_moments(typical, units, ridge=1.0) if rows or gaps else moments
        assert expected is not None
        problem = cls(
            settings,
            tally.labels,
            tally.rows,
            concentration,
            schema,
            Coordinates(np.flatnonzero(tally.schema.numeric), units, maps),
            statistics,
            moments,
            gaps,
            expected,
            None if rows is None else (units.rows(values), codes),
        )
        if problem.sampler == "nuts":
            n_groups, n_rows = len(gaps or ()), 0 if rows is None else len(codes)
            require_small_graph(
                settings.structure, len(tally.labels), statistics.width, n_groups, n_rows
            )
        return problem._with_prior()

    @property
    def units(self) -> Units:
        return self.coordinates.units

    @property
    def sampler(self) -> str:
        return self.settings.sampler_for(self.gaps is not None)

    def prior_draws(self, size: int, rng: np.random.Generator) -> Gaussians:
        if self.prior is None:
            from pymc_decide._families.gaussian.graph.model import Graph

            return Graph.of(self, None).prior_draws(size, int(rng.integers(2**31)))
        draws = self.prior.members.draw(size, rng)
        return replace(draws, dof=2 + rng.gamma(2, 10, size)) if self.settings.student else draws

    def _with_prior(self) -> "Problem":
        prior = self.settings.prior
        if self.coordinates.maps is not None:
            require_no_units(prior)
        if not isinstance(prior, Conjugate):
            lenient = isinstance(prior, LKJ)
            fault = singularity(
                self.moments, self.labels, self.schema.features, few_rows_allowed=lenient
            )
            if fault is not None:
                among = "" if self.gaps is None else " Only complete rows count for this."
                raise Degenerate(
                    f"The posterior under {type(prior).__name__}() is degenerate: {fault}.{among}",
                    "Use the default prior, priors.Conjugate(), or drop such columns.",
                )
        if not isinstance(prior, Reference):
            warn_of_small_classes(self.statistics, self.labels)
        if not isinstance(prior, Conjugate):
            return self
        stated = Stated.read(prior, self.settings.structure, self.labels, self.schema, self.units)
        observed = self.statistics.by_feature.count.sum(axis=0).reshape(self.moments.mean.shape[1:])
        observed = np.minimum(observed / np.maximum(self.expected.count.sum(axis=0), 1)[:, None], 1)
        return replace(self, prior=complete_prior(stated, self.expected, observed))


def whole_moments(statistics: Statistics, units: Units, ridge: float) -> Moments | None:
    """The moments in standard units, with what gaps hide filled in by its expectation."""
    moments = statistics.moments.standardised(units)
    if statistics.gaps is None:
        return moments
    start = statistics.by_feature.standardised(units).mean.reshape(moments.mean.shape)
    completion = Completion.of_gaps(moments, statistics.gaps.standardised(units), start)
    return completion.expected_moments(ridge)


def require_small_graph(
    structure: Structure, n_labels: int, width: int, groups: int = 0, rows: int = 0
) -> None:
    """Refuse what NUTS would not finish. `groups` are patterns of missing values."""
    n_covariances, n_blocks, p = structure.shape(n_labels, width)
    parameters = n_labels * (width + 1) + n_covariances * n_blocks * p * (p + 1) // 2
    operations = ((n_covariances + groups) * p + rows) * n_blocks * p**2
    if parameters > MOST_PARAMETERS or operations > _MOST_OPERATIONS:
        patterns = f", {groups:,} patterns of missing values" if groups else ""
        raise ValueError(
            f"This graph is too large for NUTS: {width:,} features, {n_labels:,} classes{patterns} "
            f"and {parameters:,} parameters take {operations:,} operations a step (the limits are "
            f"{MOST_PARAMETERS:,} and {_MOST_OPERATIONS:,.0f}). Use fewer features, or a conjugate "
            "prior with sampler='auto'."
        )


def refuse_gaps(gaps: Gaps, features: Array, what: str, remedy: str) -> NoReturn:
    raise ValueError(
        f"{what} cannot take missing values (NaN) with a full or shared covariance. X has them in "
        f"{counted(int(gaps.count.sum()), 'row')}, in column "
        f"{quote(features[~gaps.observed.all(axis=0)])}. {remedy}"
    )


def _without_wild_values(values: FloatArray, codes: IntArray) -> FloatArray:
    """NaN for each value far from its class's median, so that it does not set the prior."""
    frame = pd.DataFrame(values)
    distance = (frame - frame.groupby(codes).transform("median")).abs()
    usual = np.fmax(distance.groupby(codes).transform("median").values, distance.median().values)
    return np.where((usual > 0) & (distance.to_numpy() > _WILD * usual), np.nan, values)
