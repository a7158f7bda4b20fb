"""What rows are worth when they come in groups.

In a group of m rows each counts for 1 / (1 + (m - 1) rho), the inverse of the design effect. rho
is the intraclass correlation of what the rows say about the label: of the scores x (y - p) of a
logistic regression. That of the features would be wrong, since sites of another case mix still give
independent evidence on how the label depends on them.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from pymc_decide._data.names import counted
from pymc_decide._data.repeats import intraclass_correlation, totals
from pymc_decide._data.training import Training, standardised
from pymc_decide._fitting.features import indicators
from pymc_decide._fitting.posterior import Description, Fit
from pymc_decide._types import FloatArray

_REACH = 4.0  #: standard deviations, at which a value is cut off so that no wild cell decides rho
#: The prior variance of the regression's log odds, about that of `BayesianLogistic`. With no prior
#: it would fit each group's own level, and leave no correlation to find.
_SIGNAL_VARIANCE = 2.0


@dataclass(frozen=True)
class StudyDesign:
    """What a fit was told beside its table."""

    n_rows: float  #: that the rows stand for
    weighted: bool
    n_groups: int  #: 0 for none
    n_censored: int = 0

    @classmethod
    def of(cls, training: Training) -> "StudyDesign | None":
        """None for independent rows of equal weight."""
        censored = training.n_censored or training.target.follow_up is not None
        if training.weights is None and training.groups is None and not censored:
            return None
        training = training.labelled()
        units = training.units
        if training.weights is None and units is None and not training.n_censored:
            return None
        return cls(
            float(training.counts.sum()),
            training.weights is not None,
            cls.groups_of(training),
            training.n_censored,
        )

    @staticmethod
    def groups_of(training: Training) -> int:
        return 0 if (units := training.units) is None else int(units.max()) + 1

    @property
    def arguments(self) -> str:
        weights = "Horizon" if self.n_censored else "sample_weight="
        given = {weights: self.weighted or self.n_censored, "groups=": self.n_groups}
        return " and ".join(name for name, used in given.items() if used)


def describe(fit: Fit, design: StudyDesign | None) -> Description:
    found = fit.describe()
    if design is None:
        return found
    text = " Rows were counted by their weights." if design.weighted else ""
    if design.n_censored:
        text = (
            f" The rows of known outcome were weighted for the {design.n_censored:,} that were "
            "censored (Vock et al. 2016), and are counted here for what they were then worth."
        )
    if design.n_groups:
        text += (
            f" The {counted(round(design.n_rows), 'row')} came in {design.n_groups:,} groups, and "
            f"counted as {fit.class_rows.sum():,.0f} independent ones."
        )
    return replace(found, method=found.method + text)


def discounted(training: Training) -> Training:
    if training.independent_share is not None or (units := training.units) is None:
        return training
    rho, others = correlation_of_scores(training), totals(units, training.weights)[units] - 1
    return replace(training, independent_share=1 / (1 + np.maximum(others, 0) * rho))


def correlation_of_scores(training: Training) -> float:
    """Of all terms and labels together."""
    training = training.sample().condensed()
    if (units := training.units) is None or len(np.unique(training.codes)) < 2:
        return 0.0
    counts, (terms, residuals) = training.counts, _regression(training)
    sizes, n_rows = totals(units, counts), counts.sum()
    total = counts @ ((terms**2).sum(axis=1) * (residuals**2).sum(axis=1))
    explained = grand = 0.0
    for own in residuals.T:
        sums = scipy.sparse.csr_array((counts * own, (units, np.arange(len(units))))) @ terms
        explained += ((sums**2).sum(axis=1) / sizes).sum()
        grand += (sums.sum(axis=0) ** 2).sum() / n_rows
    return intraclass_correlation(sizes, total, explained, grand)


def _regression(training: Training) -> tuple[FloatArray, FloatArray]:
    """Its terms with the constant (obs, term), and y - p (obs, label)."""
    from sklearn.linear_model import LogisticRegression

    values, schema, counts = training.rows.values, training.rows.schema, training.counts
    numbers = np.clip(standardised(values[:, schema.numeric], counts), -_REACH, _REACH)
    levels = np.nan_to_num(indicators(schema, values))
    terms = np.c_[numbers, levels - np.average(levels, axis=0, weights=counts)]
    # The prior's scale goes into the terms, since scikit-learn's versions name the penalty unalike.
    scaled = terms * np.sqrt(_SIGNAL_VARIANCE / values.shape[1])
    model = LogisticRegression(max_iter=1000).fit(scaled, training.codes, counts)
    fitted = model.predict_proba(scaled)
    return np.c_[np.ones(len(terms)), terms], (training.codes[:, None] == model.classes_) - fitted
