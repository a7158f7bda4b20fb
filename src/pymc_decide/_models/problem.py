"""Training data and a prior, checked and in standard units: what either sampler starts from."""

from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from pymc_decide._inputs.features import Columns
from pymc_decide._inputs.labels import MISSING
from pymc_decide._inputs.names import counted, quote
from pymc_decide._inputs.parameters import positive_by_label
from pymc_decide._models.conjugate import NormalInverseWishart
from pymc_decide._models.data.gaps import Gaps, expected_moments
from pymc_decide._models.data.moments import Moments
from pymc_decide._models.data.robust import without_wild_values
from pymc_decide._models.data.screening import (
    Degenerate,
    Spread,
    screen_columns,
    screen_labels,
    singularity,
    warn_of_small_classes,
)
from pymc_decide._models.data.statistics import Statistics
from pymc_decide._models.data.training import Training
from pymc_decide._models.default_prior import complete_prior
from pymc_decide._models.settings import Settings
from pymc_decide._models.stated_prior import Stated
from pymc_decide._models.structure import Structure, flat
from pymc_decide._models.units import Units
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide.priors import LKJ, Conjugate, Reference

MOST_PARAMETERS = 10_000
_MOST_OPERATIONS = 2e7  #: in one evaluation of the likelihood


@dataclass(frozen=True)
class Problem:
    settings: Settings
    labels: Array
    columns: Columns
    units: Units
    statistics: Statistics  #: of the used columns, in the user's units
    concentration: FloatArray
    moments: Moments  #: of the complete rows
    gaps: Gaps | None
    guide: Moments  #: what whole, tame rows would have: it sets the prior and the graph's geometry
    rows: tuple[FloatArray, IntArray] | None  #: for the Student-t likelihood alone
    conjugate: NormalInverseWishart | None = None
    learned: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        settings: Settings,
        statistics: Statistics,
        names: Array | None,
        training: Training | None = None,
    ) -> "Problem":
        screen_labels(statistics)
        every = np.arange(statistics.width) if names is None else names
        columns = Columns(every, names is not None, screen_columns(statistics, every))
        statistics, labels = statistics.select(columns.used), statistics.labels
        concentration = positive_by_label(settings.concentration, labels, "concentration")
        if statistics.gaps is not None:
            _require_nuts_for_gaps(settings, statistics.gaps, columns)
        tame, rows = statistics, None
        if settings.student:
            tame, rows = _tame(settings.structure, training, columns)
        units = Spread.of(tame.by_feature).units()
        moments = statistics.moments.standardised(units)
        gaps = None if statistics.gaps is None else statistics.gaps.standardised(units)
        guide = whole_moments(tame, units, ridge=1.0) if rows or gaps else moments
        assert guide is not None
        rows = rows and ((rows[0] - units.center) / units.scale, rows[1])
        parts = (labels, columns, units, statistics, concentration, moments, gaps, guide, rows)
        return cls(settings, *parts)._with_prior()

    @property
    def needs_nuts(self) -> bool:
        return self.settings.needs_nuts or self.gaps is not None

    def _with_prior(self) -> "Problem":
        prior, features = self.settings.prior, self.columns.features
        if not isinstance(prior, Conjugate):
            lenient = isinstance(prior, LKJ)
            fault = singularity(self.moments, self.labels, features, few_rows_allowed=lenient)
            if fault is not None:
                among = "" if self.gaps is None else " Only complete rows count for this."
                raise Degenerate(
                    f"The posterior under {type(prior).__name__}() is degenerate: {fault}.{among} "
                    "Use the default prior, priors.Conjugate(), or drop such columns."
                )
        if not isinstance(prior, Reference):
            warn_of_small_classes(self.statistics)
        if not isinstance(prior, Conjugate):
            return self
        stated = Stated.read(prior, self.settings.structure, self.labels, self.columns, self.units)
        conjugate, learned = complete_prior(stated, self.guide)
        return replace(self, conjugate=conjugate, learned=learned)


def whole_moments(statistics: Statistics, units: Units, ridge: float) -> Moments | None:
    """The moments in standard units, with what gaps hide filled in by its expectation."""
    moments = statistics.moments.standardised(units)
    if statistics.gaps is None:
        return moments
    start = flat(statistics.by_feature.standardised(units).mean)
    return expected_moments(moments, statistics.gaps.standardised(units), start, ridge)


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
            f"{MOST_PARAMETERS:,} and {_MOST_OPERATIONS:,.0f}). Use fewer features, or "
            "sampler='exact' with a conjugate prior, which under covariance='diagonal' takes "
            "missing values too."
        )


def refuse_gaps(gaps: Gaps, features: Array, what: str, remedy: str) -> NoReturn:
    raise ValueError(
        f"{what} cannot take missing values (NaN) with a full or shared covariance. X has them in "
        f"{counted(int(gaps.count.sum()), 'row')}, in column "
        f"{quote(features[~gaps.observed.all(axis=0)])}. {remedy}"
    )


def _require_nuts_for_gaps(settings: Settings, gaps: Gaps, columns: Columns) -> None:
    if settings.sampler == "exact":
        remedy = "Use sampler='auto' or 'nuts', or covariance='diagonal'."
        refuse_gaps(gaps, columns.features, "The exact sampler", remedy)
    require_small_graph(settings.structure, gaps.label.max() + 1, len(columns.features), len(gaps))


def _tame(
    structure: Structure, training: Training | None, columns: Columns
) -> tuple[Statistics, tuple[FloatArray, IntArray]]:
    """The statistics without wild values, and the rows that have a label and a feature."""
    if training is None or training.target is None:
        raise ValueError(
            "likelihood='student' needs every row at each step, so it cannot take Dask arrays. "
            "Pass X.compute()."
        )
    values, codes = training.table.values[:, columns.used], training.target.codes
    kept = (codes != MISSING) & ~np.isnan(values).all(axis=1)
    values, target = values[kept], replace(training.target, codes=codes[kept])
    tame = Statistics.of(structure, without_wild_values(values, target.codes), target, False)
    return tame, (values, target.codes)
