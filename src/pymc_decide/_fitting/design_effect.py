"""The design effect of rows that come in groups, and the study design that a fit was given.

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

#: Standard deviations at which a value is cut off, so that no outlying cell decides rho.
_REACH = 4.0
#: The prior variance of the regression's log odds, about that of `BayesianLogistic`. With no prior
#: it would fit each group's own level, and leave no correlation to find.
_SIGNAL_VARIANCE = 2.0


@dataclass(frozen=True)
class StudyDesign:
    """What a fit was told beside its table. A saved file holds the fields in this order."""

    n_rows: float  #: that the rows stand for
    weighted: bool
    n_groups: int  #: 0 for none
    n_censored: int = 0

    @classmethod
    def of(cls, training: Training) -> "StudyDesign | None":
        """Give the design of these rows, or None if they are independent and of equal weight."""
        may_be_censored = training.n_censored > 0 or training.target.follow_up is not None
        if training.weights is None and training.groups is None and not may_be_censored:
            return None
        labelled = training.labelled()
        n_groups = cls.groups_of(labelled)
        if labelled.weights is None and not n_groups and not labelled.n_censored:
            return None
        return cls(
            n_rows=float(labelled.counts.sum()),
            weighted=labelled.weights is not None,
            n_groups=n_groups,
            n_censored=labelled.n_censored,
        )

    @staticmethod
    def groups_of(training: Training) -> int:
        """Count the groups, or give 0 if the rows are independent."""
        units = training.units
        return 0 if units is None else int(units.max()) + 1

    @property
    def arguments(self) -> str:
        """The arguments by which the user stated this design, as a message names them."""
        names = []
        if self.n_censored:
            names.append("Horizon")
        elif self.weighted:
            names.append("sample_weight=")
        if self.n_groups:
            names.append("groups=")
        return " and ".join(names)


def describe(fit: Fit, design: StudyDesign | None) -> Description:
    """Give a fit's description, with sentences on any weights, censoring and groups."""
    description = fit.describe()
    if design is None:
        return description
    method = description.method
    if design.n_censored:
        method += (
            f" The rows of known outcome were weighted for the {design.n_censored:,} that were "
            "censored (Vock et al. 2016), and are counted here for what they were then worth."
        )
    elif design.weighted:
        method += " Rows were counted by their weights."
    if design.n_groups:
        method += (
            f" The {counted(round(design.n_rows), 'row')} came in {design.n_groups:,} groups, and "
            f"counted as {fit.class_rows.sum():,.0f} independent ones."
        )
    return replace(description, method=method)


def with_design_effect(training: Training) -> Training:
    """Let each row count for the inverse of its group's design effect, unless it does already."""
    if training.independent_share is not None:
        return training
    units = training.units
    if units is None:
        return training
    rho = _correlation_of_scores(training)
    group_size = totals(units, training.weights)[units]
    design_effect = 1 + np.maximum(group_size - 1, 0) * rho
    return replace(training, independent_share=1 / design_effect)


def _correlation_of_scores(training: Training) -> float:
    """Estimate one intraclass correlation for the scores of all terms and labels together."""
    training = training.sample().condensed()
    units = training.units
    if units is None or len(np.unique(training.codes)) < 2:
        return 0.0
    counts = training.counts
    terms, residuals = _terms_and_residuals(training)
    group_sizes = totals(units, counts)
    n_rows = counts.sum()

    # Sums of squares around 0: of the scores, of their groups' means, and of the mean of all.
    total = counts @ ((terms**2).sum(axis=1) * (residuals**2).sum(axis=1))
    explained = 0.0
    grand = 0.0
    positions = np.arange(len(units))
    for residual in residuals.T:
        by_group = scipy.sparse.csr_array((counts * residual, (units, positions)))  # (group, obs)
        score_sums = by_group @ terms  # (group, term)
        explained += ((score_sums**2).sum(axis=1) / group_sizes).sum()
        grand += (score_sums.sum(axis=0) ** 2).sum() / n_rows
    return intraclass_correlation(group_sizes, total, explained, grand)


def _terms_and_residuals(training: Training) -> tuple[FloatArray, FloatArray]:
    """Fit a logistic regression, and give its terms (obs, term) and y - p (obs, label).

    The first term is the constant.
    """
    from sklearn.linear_model import LogisticRegression

    values = training.rows.values
    schema = training.rows.schema
    counts = training.counts
    numbers = np.clip(standardised(values[:, schema.numeric], counts), -_REACH, _REACH)
    levels = np.nan_to_num(indicators(schema, values))
    centred_levels = levels - np.average(levels, axis=0, weights=counts)
    terms = np.c_[numbers, centred_levels]

    # The prior's scale goes into the terms, since scikit-learn's versions name the penalty unalike.
    scaled = terms * np.sqrt(_SIGNAL_VARIANCE / values.shape[1])
    model = LogisticRegression(max_iter=1000).fit(scaled, training.codes, counts)
    has_label = training.codes[:, None] == model.classes_
    residuals = has_label - model.predict_proba(scaled)
    return np.c_[np.ones(len(terms)), terms], residuals
