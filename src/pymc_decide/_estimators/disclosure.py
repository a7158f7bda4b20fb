"""What the sums in a saved model would tell of single training rows, in words."""

from pymc_decide._data.maps import FEWEST_ROWS
from pymc_decide._data.names import counted, plain, quote
from pymc_decide._data.rows import Schema
from pymc_decide._families.discriminant import Discriminant
from pymc_decide._families.gaussian.gaps import Gaps

#: A column with so many levels, and so few rows for each, is likely to name patients.
_MANY_LEVELS, _ROWS_A_PERSON = 20, 5


def may_name_people(n_levels: int, n_rows: int) -> bool:
    return n_levels >= max(_MANY_LEVELS, n_rows / _ROWS_A_PERSON)


def named_individuals(schema: Schema, n_rows: int) -> str | None:
    """A file lists the levels of every column. One of format 2 may list those of an identifier."""
    for name, levels in zip(schema.names.tolist(), schema.levels, strict=True):
        if levels is not None and may_name_people(len(levels), n_rows):
            return (
                f"the column {name!r} has {len(levels):,} levels in {counted(n_rows, 'row')}, so "
                "it may be an identifier, and the file lists them all. Fit without it"
            )
    return None


def small_classes(fit: Discriminant) -> str | None:
    """One row is its class's mean, and two follow from their mean and scatter."""
    labels = fit.posterior.labels
    if (small := (fit.class_rows > 0) & (fit.class_rows < FEWEST_ROWS)).any():
        return (
            f"the class {quote(labels[small])} has under {FEWEST_ROWS} rows, which follow from its "
            "mean and scatter. Merge it with another class, or use BayesianLogistic"
        )
    if fit.gaussian is None:
        return None
    if fit.gaussian.exposes_a_row:
        return (
            "a row lacks at least half of its numbers, which hardly any other row of its class "
            "lacks, and the rest of it follows from the sums. Fit without it, or use "
            "BayesianLogistic"
        )
    counts, names = fit.gaussian.by_feature.count, fit.posterior.schema.numeric_part().features
    for label, own in zip(labels, counts, strict=True):
        if (rare := (own > 0) & (own < FEWEST_ROWS)).any():
            return (
                f"the class {plain(label)!r} has under {FEWEST_ROWS} values of {quote(names[rare])}"
                ", which follow from their mean and variance. Fit without that column"
            )
    return None


def rare_patterns(gaps: Gaps | None) -> str | None:
    """For later batches, a file has the moments of each class and pattern of missing values."""
    if gaps is None or gaps.count.min() >= FEWEST_ROWS:
        return None
    return (
        f"under {FEWEST_ROWS} rows of a class share a pattern of missing values, and the file has "
        "their mean and scatter. Fit without the columns that were left out"
    )
