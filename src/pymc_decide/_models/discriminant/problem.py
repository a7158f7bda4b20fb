"""Where every sampler starts: the numeric data and their prior, in standard units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_decide._data.repeats import weighted_median
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.posterior import Degenerate
from pymc_decide._fitting.sufficient import SufficientStatistics
from pymc_decide._models.discriminant.beliefs import Beliefs, partly_stated, without
from pymc_decide._models.discriminant.checks import (
    refuse_missing,
    require_small_graph,
    singularity,
    warn_of_small_classes,
)
from pymc_decide._models.discriminant.components import Components, PrincipalAxes
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.prior import MixturePrior, complete_prior
from pymc_decide._models.discriminant.settings import DiscriminantSettings
from pymc_decide._models.discriminant.stated_prior import StatedConjugate, require_no_units
from pymc_decide._prediction.draws import group_positions
from pymc_decide._statistics.missing_values import MissingPatterns, Statistics, completed_moments
from pymc_decide._statistics.moments import Moments, Structure
from pymc_decide._statistics.normal_scores import Coordinates, NormalScores, Units
from pymc_decide._statistics.spread import Spread
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide.priors import LKJ, Conjugate, Reference

LabelledRows = tuple[FloatArray, IntArray, FloatArray]  #: values, labels and weights

_OUTLYING_DISTANCE = 4 * 1.4826  #: median absolute deviations that make four standard ones
#: Rows of the prior on the components' covariance, for each component. It cannot be learned: their
#: scores are made uncorrelated in these very rows, which would pass for a diagonal covariance. With
#: fewer, the spectra of the benchmarks were overfitted, and with more their implied AUC fell short.
_STRENGTH_A_COMPONENT = 1.5


@dataclass(frozen=True)
class Problem:
    """All that a sampler needs to find the posterior of the numeric columns."""

    settings: DiscriminantSettings
    labels: Array
    class_rows: FloatArray  #: (label,)
    concentration: FloatArray  #: (label,): of the Dirichlet prior on the class probabilities
    schema: Schema  #: of the numeric columns alone
    coordinates: Coordinates
    statistics: Statistics  #: before standardising
    moments: Moments  #: of the complete rows
    incomplete: MissingPatterns | None  #: the moments of the other rows, by what they lack
    expected: Moments  #: with no missing or outlying value: they set the prior and the start
    rows: LabelledRows | None  #: for the Student-t likelihood alone
    prior: MixturePrior | None = None  #: a conjugate one, completed. None for the other kinds
    beliefs: Beliefs | None = None  #: which take the place of parts of that prior
    #: Where the classes differ only in these, the moments and the prior are those of their scores.
    components: Components | None = None

    @classmethod
    def of(
        cls,
        settings: DiscriminantSettings,
        sufficient: SufficientStatistics,
        *,
        concentration: FloatArray,
        transforms: NormalScores | None,
        rows: LabelledRows | None,
    ) -> "Problem":
        """Standardise the numeric features, check that a posterior exists, and complete the prior.

        `rows` hold the numeric features. Both they and the `sufficient` statistics are on the scale
        that the `transforms` give.
        """
        statistics = sufficient.numeric
        assert statistics is not None
        schema = sufficient.schema.numeric_part()
        n_labels = len(sufficient.labels)
        if statistics.incomplete is not None and settings.sampler == "exact":
            refuse_missing(
                statistics.incomplete,
                schema.features,
                method="The exact sampler",
                remedy="Use sampler='auto', or covariance='diagonal'.",
            )

        typical = statistics
        if rows is not None:
            rows = _without_empty_rows(rows)
            typical = _statistics_of_inliers(rows, settings.structure, n_labels)
        units = Spread.of(typical.by_feature).units()
        moments = statistics.moments.standardised(units)

        incomplete = None
        n_patterns = 0
        if statistics.incomplete is not None:
            incomplete = statistics.incomplete.standardised(units)
            n_patterns = len(incomplete)

        expected: Moments | None = moments
        if rows is not None or n_patterns > 0:
            expected = completed_moments(typical, units, ridge=1.0)
        assert expected is not None

        standard_rows = None
        n_rows = 0
        if rows is not None:
            values, codes, counts = rows
            standard_rows = (units.rows(values), codes, counts)
            n_rows = len(codes)

        problem = cls(
            settings=settings,
            labels=sufficient.labels,
            class_rows=sufficient.rows,
            concentration=concentration,
            schema=schema,
            coordinates=Coordinates(np.flatnonzero(sufficient.schema.numeric), units, transforms),
            statistics=statistics,
            moments=moments,
            incomplete=incomplete,
            expected=expected,
            rows=standard_rows,
        )
        if 0 < settings.n_components < statistics.width and rows is None:
            axes = PrincipalAxes.of(expected)
            return problem.in_components(axes.leading(settings.n_components, expected))
        problem = problem._with_beliefs()
        if problem.sampler == "nuts":
            require_small_graph(
                settings.structure,
                n_labels=n_labels,
                n_features=statistics.width,
                n_patterns=n_patterns,
                n_rows=n_rows,
            )
        problem._check_prior()
        return problem._with_prior()

    def in_components(self, components: Components) -> "Problem":
        """Give the problem of these components' scores.

        They pool so many features that a missing one hardly leaves them in doubt. So the moments
        that EM expects stand for the rows.
        """
        scores = components.project(self.expected)
        problem = replace(
            self, moments=scores, incomplete=None, expected=scores, components=components
        )
        return problem._with_prior()

    def lift(self, draws: Gaussians) -> Gaussians:
        """Turn draws of this problem's parameters into those of the features."""
        return draws if self.components is None else self.components.lift(draws)

    @property
    def units(self) -> Units:
        return self.coordinates.units

    @property
    def sampler(self) -> str:
        """The sampler that runs: "exact", "gibbs" or "nuts"."""
        settings = self.settings
        if self.beliefs is not None and settings.sampler == "auto":
            return "nuts" if settings.student else "gibbs"
        return settings.sampler_for(incomplete=self.incomplete is not None)

    @property
    def _partly_stated(self) -> dict[str, list[Any]]:
        return partly_stated(self.settings.prior, self.labels, self.schema)

    def _with_beliefs(self) -> "Problem":
        """Read what a conjugate prior states for only some labels or features."""
        settings = self.settings
        if not isinstance(settings.prior, Conjugate):
            return self
        entries = self._partly_stated
        if not entries:
            return self
        beliefs = Beliefs.read(
            settings.prior,
            entries,
            structure=settings.structure,
            labels=self.labels,
            schema=self.schema,
            coordinates=self.coordinates,
        )
        if settings.sampler == "exact" or (settings.sampler == "gibbs" and settings.student):
            argument = next(iter(entries))
            raise ValueError(
                f"The prior's {argument} leaves some labels or features out, which the "
                f"{settings.sampler} sampler cannot take here. Use fit with sampler='auto'."
            )
        return replace(self, beliefs=beliefs)

    def _check_prior(self) -> None:
        """Raise if the prior gives these rows no posterior, and warn if a class rests on it."""
        prior = self.settings.prior
        if self.coordinates.transforms is not None:
            require_no_units(prior)
        if not isinstance(prior, Conjugate):
            fault = singularity(
                self.moments,
                self.labels,
                self.schema.features,
                few_rows_allowed=isinstance(prior, LKJ),
            )
            if fault is not None:
                cause = f"The posterior under {type(prior).__name__}() is degenerate: {fault}."
                if self.incomplete is not None:
                    cause += " Only complete rows count for this."
                raise Degenerate(
                    cause, "Use the default prior, priors.Conjugate(), or drop such columns."
                )
        if not isinstance(prior, Reference):
            warn_of_small_classes(self.statistics, self.labels)

    def _with_prior(self) -> "Problem":
        """Learn from the rows whatever a conjugate prior leaves open."""
        user_prior = self.settings.prior
        if not isinstance(user_prior, Conjugate):
            return self
        if self.beliefs is not None:
            user_prior = without(user_prior, self._partly_stated)
        stated = StatedConjugate.read(
            user_prior,
            structure=self.settings.structure,
            labels=self.labels,
            schema=self.schema,
            coordinates=self.coordinates,
        )
        if self.components is not None:
            observed = np.ones((1, len(self.components)))
            stated = stated.projected(self.components)
            if stated.cov_strength is None:
                strength = _STRENGTH_A_COMPONENT * len(self.components)
                stated = replace(stated, cov_strength=np.array([strength]))
            prior = complete_prior(stated, self.expected, observed)
            learned = prior.learned | {"components": len(self.components)}
            return replace(self, prior=replace(prior, learned=learned))

        prior = complete_prior(stated, self.expected, self._observed_share())
        if self.beliefs is not None:
            prior = self.beliefs.beside(prior)
        return replace(self, prior=prior)

    def _observed_share(self) -> FloatArray:
        """Give the share of each feature's values that are observed, as (block, feature in it)."""
        block_shape = self.moments.mean.shape[1:]
        n_observed = self.statistics.by_feature.count.sum(axis=0).reshape(block_shape)
        n_rows = np.maximum(self.expected.count.sum(axis=0), 1)
        return np.minimum(n_observed / n_rows[:, None], 1)


def _without_empty_rows(rows: LabelledRows) -> LabelledRows:
    values, codes, counts = rows
    has_values = ~np.isnan(values).all(axis=1)
    return values[has_values], codes[has_values], counts[has_values]


def _statistics_of_inliers(rows: LabelledRows, structure: Structure, n_labels: int) -> Statistics:
    """Sum the rows without any value far from its class's median, so that none sets the prior."""
    values, codes, counts = rows
    distance = abs(values - _group_medians(values, codes, counts))
    class_deviation = _group_medians(distance, codes, counts)
    pooled_deviation = _group_medians(distance, np.zeros_like(codes), counts)
    deviation = np.fmax(class_deviation, pooled_deviation)
    is_outlying = (deviation > 0) & (distance > _OUTLYING_DISTANCE * deviation)
    return Statistics.of(
        structure=structure,
        n_labels=n_labels,
        values=np.where(is_outlying, np.nan, values),
        codes=codes,
        complete=False,
        weights=counts,
    )


def _group_medians(table: FloatArray, groups: IntArray, weights: FloatArray) -> FloatArray:
    """Give each cell of `table` the weighted median of its column within its row's group."""
    medians = np.empty(table.shape)
    for members in group_positions(groups):
        medians[members] = [
            weighted_median(column, weights[members]) for column in table[members].T
        ]
    return medians
