"""Where every sampler starts: checked settings, and numeric data and a prior in standard units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from pymc_decide._data.names import counted, flag, one_of, plain, quote
from pymc_decide._data.repeats import weighted_median
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.effort import FULL_EFFORT, Effort
from pymc_decide._fitting.posterior import Degenerate
from pymc_decide._fitting.run import Run
from pymc_decide._fitting.sufficient import Spread, SufficientStatistics
from pymc_decide._models.discriminant.beliefs import Beliefs, partly_stated, without
from pymc_decide._models.discriminant.posterior import GaussianBlock
from pymc_decide._models.discriminant.prior import (
    Completed,
    Prior,
    Stated,
    complete_prior,
    require_no_units,
)
from pymc_decide._prediction.draws import group_positions
from pymc_decide._runtime import BeyondTheRows
from pymc_decide._statistics.missing_values import MissingPatterns, Statistics, whole_moments
from pymc_decide._statistics.moments import STRUCTURES, Moments, Structure, flat, pool, variances
from pymc_decide._statistics.normal_scores import Coordinates, NormalScores, Units
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, ModelWarning, warn
from pymc_decide.priors import LKJ, Conjugate, Reference

_SINGULAR = 1e-12  #: an eigenvalue of a correlation matrix that only rounding keeps from 0
_FIRST_ROWS = 32
MOST_PARAMETERS = 10_000
_MOST_OPERATIONS = 2e7  #: in one evaluation of the likelihood
_WILD = 4 * 1.4826  #: median absolute deviations that make four standard ones
LabelledRows = tuple[FloatArray, IntArray, FloatArray]  #: values, labels and weights
_STANDARD_ERRORS = 4.0  #: for a prior to conflict with the data: many means are tested at once
_FACTOR = 1.5  #: between two standard deviations, beyond what chance explains
_FEWEST_ROWS = 3
_MOST_NAMED = 4


@dataclass(frozen=True)
class Settings:
    structure: Structure
    prior: Conjugate | Reference | LKJ
    concentration: Any
    likelihood: str
    sampler: str
    categorical: Any
    gaussianize: bool
    run: Run
    choose: bool = False  #: held-out rows choose the structure, and until then it is "shared"
    auto: bool = False  #: the user left the structure open

    @classmethod
    def read(cls, params: Mapping[str, Any], effort: Effort = FULL_EFFORT) -> "Settings":
        prior = Conjugate() if params["prior"] is None else params["prior"]
        if not isinstance(prior, Conjugate | Reference | LKJ):
            raise TypeError(
                f"prior must be priors.Conjugate(), priors.Reference() or priors.LKJ(), not "
                f"{prior!r}. Class probabilities go in concentration= or classify(prevalence=)."
            )
        name = one_of(params["covariance"], ("auto", *STRUCTURES), "covariance")
        choose = name == "auto" and prior == Conjugate()
        if auto := name == "auto":  # a stated prior may give each class a covariance of its own
            name = "shared" if choose else getattr(prior, "covariance", "full")
        settings = cls(
            STRUCTURES[name],
            prior,
            params["concentration"],
            one_of(params["likelihood"], ("normal", "student"), "likelihood"),
            one_of(params["sampler"], ("auto", "exact", "gibbs", "nuts"), "sampler"),
            params["categorical"],
            flag(params["gaussianize"], "gaussianize"),
            Run.read(params, effort),
            choose,
            auto,
        )
        settings._refuse_conflicts()
        return settings

    def arguments(self) -> dict[str, Any]:
        """What `read` turns into these settings, with the structure as it was chosen."""
        names = ("prior", "concentration", "likelihood", "sampler", "categorical", "gaussianize")
        own = {name: getattr(self, name) for name in names}
        return {"covariance": self.structure.name} | own | self.run.arguments()

    def for_table(self, labels: Array, schema: Schema) -> "Settings":
        """A few beliefs leave the choice of the structure as the default prior makes it."""
        parts = partly_stated(self.prior, labels, schema.numeric_part()) if self.auto else {}
        if not parts or "cov" in parts or not isinstance(self.prior, Conjugate):
            return self
        if without(self.prior, parts) != Conjugate():
            return self
        return replace(self, structure=STRUCTURES["shared"], choose=True)

    @property
    def hides_lone_rows(self) -> bool:
        """Whether the fit may do without the covariances that would give a row away.

        It may where it learns their prior itself. A prior that the user states for them has one
        exact posterior, and Student-t classes are fitted to the rows and not to their sums.
        """
        if self.student or not isinstance(self.prior, Conjugate):
            return False
        return self.prior.cov is None or isinstance(self.prior, Completed)

    @property
    def student(self) -> bool:
        return self.likelihood == "student"

    def sampler_for(self, incomplete: bool) -> str:
        """The sampler that runs. `incomplete` rows lack some features that share a covariance."""
        if self.sampler != "auto":
            return self.sampler
        if isinstance(self.prior, LKJ):
            return "nuts"
        return "gibbs" if incomplete or self.student else "exact"

    def _refuse_conflicts(self) -> None:
        lkj = isinstance(self.prior, LKJ)
        if lkj and self.sampler in ("exact", "gibbs"):
            raise ValueError(
                f"There is no {self.sampler} sampler for the LKJ prior. Use sampler='nuts'."
            )
        if self.student and self.sampler == "exact":
            raise ValueError(
                "There is no exact sampler for likelihood='student'. Use sampler='gibbs' or 'nuts'."
            )


def warn_of_two_values(values: FloatArray, names: Array, suspects: BoolArray) -> None:
    """With a variance for each class, a normal density on two points can grow without bound."""
    for rows in (values[:_FIRST_ROWS], values):
        own, suspects = rows[:, suspects], suspects.copy()
        inside = (own > np.fmin.reduce(own, axis=0)) & (own < np.fmax.reduce(own, axis=0))
        suspects[suspects] = ~inside.any(axis=0)
        if not suspects.any():
            return
    warn(
        f"The column {quote(names[suspects])} has only two values, on which a normal density for "
        "each class is overconfident. Name it in categorical=, or use covariance='shared'.",
        DataWarning,
    )


def warn_of_small_classes(statistics: Statistics, labels: Array) -> None:
    count, size = statistics.by_feature.count, statistics.moments.mean.shape[-1]
    count = np.where(count > 0, count, count.max(axis=1, keepdims=True))  # screening names those
    dof = pool(np.maximum(count - 1, 0), len(statistics.moments.scatter))
    if (small := ((count < 2) | (dof < size)).any(axis=1)).any():
        rows = ", ".join(f"{n:.0f}" for n in count.min(axis=1)[small][:12])
        warn(
            f"The class {quote(labels[small])} has too few rows ({rows}) for "
            f"{counted(statistics.width, 'feature')}, so it rests on the prior in part.",
            ModelWarning,
        )


def singularity(
    moments: Moments, labels: Array, features: Array, *, few_rows_allowed: bool = False
) -> str | None:
    """Why the sample covariances, in standard units, cannot be inverted; None if they can."""
    n_covariances, n_blocks, size = moments.scatter.shape[:3]
    names, faults = features.reshape(n_blocks, size), []
    for g, (scatter, dof) in enumerate(zip(moments.scatter, moments.dof, strict=True)):
        fault = _fault(scatter, dof, names, few_rows_allowed)
        if fault is not None:
            own = f"class {plain(labels[g])!r}"
            faults.append(f"in {own if n_covariances > 1 else 'the pooled classes'}, {fault}")
    if not few_rows_allowed and (absent := (moments.count == 0).any(axis=1)).any():
        faults.append(f"the class {quote(labels[absent])} has no complete row")
    more = f"; and {len(faults) - 6:,} more" if len(faults) > 6 else ""
    return "; ".join(faults[:6]) + more if faults else None


def _fault(
    scatter: FloatArray, dof: FloatArray, names: Array, few_rows_allowed: bool
) -> str | None:
    size, squares = scatter.shape[-1], np.diagonal(scatter, axis1=-2, axis2=-1)
    constant = (squares <= 1e-20 * dof[:, None]) & (dof[:, None] >= (3 if few_rows_allowed else 1))
    if constant.any():
        return f"the column {quote(names[constant])} is constant"
    if (few := dof < size).any():
        return (
            None
            if few_rows_allowed
            else f"there are too few rows for the columns {quote(names[few].ravel())}"
        )
    if size == 1 or (squares <= 0).any():
        return None
    correlation = scatter[0] / np.sqrt(np.outer(squares, squares))
    if np.linalg.eigvalsh(correlation)[0] > _SINGULAR:
        return None
    values, vectors = np.linalg.eigh(correlation)
    involved = (abs(vectors[:, values <= 2 * _SINGULAR]) > 1e-5).any(axis=1)
    return f"the columns {quote(names[0, involved])} are collinear"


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
    incomplete: MissingPatterns | None
    expected: Moments  #: with no missing or wild value: they set the prior and the start
    rows: LabelledRows | None  #: for the Student-t likelihood alone
    prior: Prior | None = None
    beliefs: Beliefs | None = None  #: which take the place of parts of that prior

    @classmethod
    def of(
        cls,
        settings: Settings,
        tally: SufficientStatistics,
        concentration: FloatArray,
        transforms: NormalScores | None,
        rows: LabelledRows | None,
    ) -> "Problem":
        """`rows` hold the numeric features, after the `transforms` as the tally does."""
        statistics, schema = tally.numeric, tally.schema.numeric_part()
        assert statistics is not None
        if statistics.incomplete is not None and settings.sampler == "exact":
            remedy = "Use sampler='auto', or covariance='diagonal'."
            refuse_missing(statistics.incomplete, schema.features, "The exact sampler", remedy)
        typical = statistics
        if rows is not None:
            kept = ~np.isnan(rows[0]).all(axis=1)
            values, codes, counts = rows[0][kept], rows[1][kept], rows[2][kept]
            inliers = _without_wild_values(values, codes, counts)
            typical = Statistics.of(
                settings.structure, len(tally.labels), inliers, codes, False, counts
            )
        units = Spread.of(typical.by_feature).units()
        moments = statistics.moments.standardised(units)
        incomplete = (
            None if statistics.incomplete is None else statistics.incomplete.standardised(units)
        )
        expected = whole_moments(typical, units, ridge=1.0) if rows or incomplete else moments
        assert expected is not None
        problem = cls(
            settings,
            tally.labels,
            tally.rows,
            concentration,
            schema,
            Coordinates(np.flatnonzero(tally.schema.numeric), units, transforms),
            statistics,
            moments,
            incomplete,
            expected,
            None if rows is None else (units.rows(values), codes, counts),
        )
        problem = problem._with_beliefs()
        if problem.sampler == "nuts":
            n_groups, n_rows = len(incomplete or ()), 0 if rows is None else len(codes)
            require_small_graph(
                settings.structure, len(tally.labels), statistics.width, n_groups, n_rows
            )
        return problem._with_prior()

    @property
    def units(self) -> Units:
        return self.coordinates.units

    @property
    def sampler(self) -> str:
        settings = self.settings
        if self.beliefs is not None and settings.sampler == "auto":
            return "nuts" if settings.student else "gibbs"
        return settings.sampler_for(self.incomplete is not None)

    @property
    def _parts(self) -> dict[str, list[Any]]:
        return partly_stated(self.settings.prior, self.labels, self.schema)

    def _with_beliefs(self) -> "Problem":
        settings = self.settings
        if not isinstance(settings.prior, Conjugate) or not (parts := self._parts):
            return self
        layout = settings.structure, self.labels, self.schema, self.coordinates
        beliefs = Beliefs.read(settings.prior, parts, *layout)
        if settings.sampler == "exact" or (settings.sampler == "gibbs" and settings.student):
            raise ValueError(
                f"The prior's {next(iter(parts))} leaves some labels or features out, which the "
                f"{settings.sampler} sampler cannot take here. Use fit with sampler='auto'."
            )
        return replace(self, beliefs=beliefs)

    def _with_prior(self) -> "Problem":
        prior = self.settings.prior
        if self.coordinates.transforms is not None:
            require_no_units(prior)
        if not isinstance(prior, Conjugate):
            lenient = isinstance(prior, LKJ)
            fault = singularity(
                self.moments, self.labels, self.schema.features, few_rows_allowed=lenient
            )
            if fault is not None:
                among = "" if self.incomplete is None else " Only complete rows count for this."
                raise Degenerate(
                    f"The posterior under {type(prior).__name__}() is degenerate: {fault}.{among}",
                    "Use the default prior, priors.Conjugate(), or drop such columns.",
                )
        if not isinstance(prior, Reference):
            warn_of_small_classes(self.statistics, self.labels)
        if not isinstance(prior, Conjugate):
            return self
        layout = self.settings.structure, self.labels, self.schema, self.coordinates
        stated = Stated.read(
            prior if self.beliefs is None else without(prior, self._parts), *layout
        )
        observed = self.statistics.by_feature.count.sum(axis=0).reshape(self.moments.mean.shape[1:])
        observed = np.minimum(observed / np.maximum(self.expected.count.sum(axis=0), 1)[:, None], 1)
        found = complete_prior(stated, self.expected, observed)
        return replace(self, prior=found if self.beliefs is None else self.beliefs.beside(found))


def require_small_graph(
    structure: Structure, n_labels: int, width: int, groups: int = 0, rows: int = 0
) -> None:
    """Refuse what NUTS would not finish. `groups` are patterns of missing values."""
    n_covariances, n_blocks, p = structure.shape(n_labels, width)
    parameters = n_labels * (width + 1) + n_covariances * n_blocks * p * (p + 1) // 2
    operations = ((n_covariances + groups) * p + rows) * n_blocks * p**2
    if parameters > MOST_PARAMETERS or operations > _MOST_OPERATIONS:
        patterns = f", {groups:,} patterns of missing values" if groups else ""
        raise BeyondTheRows(
            f"This graph is too large for NUTS: {width:,} features, {n_labels:,} classes{patterns} "
            f"and {parameters:,} parameters take {operations:,} operations a step (the limits are "
            f"{MOST_PARAMETERS:,} and {_MOST_OPERATIONS:,.0f}). Use fewer features, or a conjugate "
            "prior with sampler='auto'."
        )


def refuse_missing(
    incomplete: MissingPatterns, features: Array, what: str, remedy: str
) -> NoReturn:
    raise ValueError(
        f"{what} cannot take missing values (NaN) with a full or shared covariance. X has them in "
        f"{counted(int(incomplete.count.sum()), 'row')}, in column "
        f"{quote(features[~incomplete.observed.all(axis=0)])}. {remedy}"
    )


def _without_wild_values(values: FloatArray, codes: IntArray, counts: FloatArray) -> FloatArray:
    """NaN for each value far from its class's median, so that it does not set the prior."""

    def medians(table: FloatArray, groups: IntArray) -> FloatArray:
        found = np.empty(table.shape)
        for own in group_positions(groups):
            found[own] = [weighted_median(column, counts[own]) for column in table[own].T]
        return found

    distance = abs(values - medians(values, codes))
    usual = np.fmax(medians(distance, codes), medians(distance, 0 * codes))
    return np.where((usual > 0) & (distance > _WILD * usual), np.nan, values)


def warn_of_conflict(problem: Problem, block: GaussianBlock) -> None:
    """It looks at the posterior, and so serves every kind of prior."""
    prior = problem.settings.prior
    stated = {name for name in ("mean", "cov", "sd") if getattr(prior, name, None) is not None}
    if not stated or isinstance(prior, Completed):
        return
    rows, (mean, spread) = problem.expected.by_feature(), block.outline()
    dof = np.maximum(rows.dof, 1)
    own = np.maximum(np.sqrt(variances(rows.scatter) / dof), 1e-9)
    error = np.maximum(own, 1) / np.sqrt(np.maximum(rows.count, 1))
    found = (abs(mean - flat(rows.mean)) > _STANDARD_ERRORS * error) & ("mean" in stated)
    slack = _FACTOR * np.exp(_STANDARD_ERRORS / np.sqrt(2 * dof))
    if stated == {"mean"}:  # a far mean widens the covariance, which is otherwise pooled
        far = np.zeros(found.shape) + spread > slack * own.max(axis=0)
    else:
        far = np.zeros(found.shape) + abs(np.log(spread / own)) > np.log(slack)
    if problem.beliefs is not None:
        of_means, of_variances = problem.beliefs.cells
        found &= of_means | (not of_means.any())
        far &= of_variances if of_variances.any() else of_means | (len(stated) > 1)
    cells = np.argwhere((found | far) & (rows.count >= _FEWEST_ROWS))
    if not cells.size:
        return
    cells = cells[np.argsort(~found[*cells.T], kind="stable")]
    places = "; ".join(
        f"the {'mean' if found[k, j] else 'spread'} of {plain(problem.schema.features[j])!r} for "
        f"the label {plain(problem.labels[k])!r}"
        for k, j in cells[:_MOST_NAMED]
    )
    more = f"; and {len(cells) - _MOST_NAMED:,} more" if len(cells) > _MOST_NAMED else ""
    warn(
        f"The prior conflicts with the data, and holds the posterior far from them: "
        f"{places}{more}. Check its values and units, or make it weaker.",
        ModelWarning,
    )
