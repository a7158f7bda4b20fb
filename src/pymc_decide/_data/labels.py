"""What has one value for each row: the labels, and counts, weights, groups and markers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn import exceptions

from pymc_decide._data.codes import looks_like_a_code
from pymc_decide._data.columns import has_categorical_type, marks_of_missing, reads_as_number
from pymc_decide._data.follow_up import Followed, FollowUp
from pymc_decide._data.names import (
    counted,
    find,
    identity,
    in_declared_order,
    merged,
    name_array,
    places_of,
    plain,
    quote,
    require_one_spelling,
    retyped,
    tidy,
    unified,
)
from pymc_decide._data.tables import as_coordinate, row_index, row_name
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray, Side
from pymc_decide._warnings import DataWarning, warn

MISSING = -1
_CODE_GAP = 3  #: a label such as 99 is a code if it is so many times as large as any other


class DataConversionWarning(DataWarning, exceptions.DataConversionWarning):
    """Ours, with the base and the name that scikit-learn's contract asks for."""


@dataclass(frozen=True)
class Outcome:
    classes: Array
    codes: IntArray  #: a place in `classes` for each row, or MISSING
    index: Any  #: names the rows in errors
    typed: bool = False  #: y has a categorical type, so its spellings are meant
    marks: tuple[str, ...] = ()  #: text that stood for a missing label
    #: Where some rows were censored. Their codes are 0, and stand for nothing.
    follow_up: FollowUp | None = None
    two_labels: bool = False  #: y is a Horizon, whose 0 and 1 are no other model's classes
    ordered: tuple[Any, ...] = ()  #: the values of an ordered categorical, also those of no row
    #: Rows of no weight whose label was dropped. Their codes stand for nothing either.
    unlabelled: BoolArray | None = None

    @property
    def ranks(self) -> IntArray | None:
        """Each class's place, where y is an ordered categorical."""
        return None if (order := self.order_of(self.classes)) is None else np.argsort(order)

    @property
    def stands_for_nothing(self) -> BoolArray:
        """The rows whose code is no label: censored ones, and some that have no weight."""
        return self.unknown if self.unlabelled is None else self.unknown | self.unlabelled

    @property
    def unknown(self) -> BoolArray:
        """The censored rows. They go to folds like any other, and no fit sees them."""
        return np.zeros(len(self.codes), bool) if self.follow_up is None else self.follow_up.unknown

    def excusing(self, weightless: BoolArray, known: Array | None = None) -> "Outcome":
        """Drop each label that only `weightless` rows have, unless it is among the `known` ones.

        Those rows, and the weightless ones with no label, get a code that stands for nothing.
        """
        is_kept = np.isin(np.arange(len(self.classes)), self.codes[~weightless])
        if known is not None:
            place = places_of(known)
            is_kept |= [find(label, place) is not None for label in self.classes.tolist()]
        new_code = np.r_[np.where(is_kept, np.cumsum(is_kept) - 1, MISSING), MISSING]
        codes = new_code[self.codes]
        unlabelled = weightless & (codes == MISSING)
        return replace(
            self,
            classes=self.classes[is_kept],
            codes=np.where(unlabelled, 0, codes),
            unlabelled=unlabelled,
        )

    def require_labels(self, excused: BoolArray | np.bool_ | bool = False) -> None:
        """Raise if a row has no label, unless it is `excused`."""
        rows = np.flatnonzero((self.codes == MISSING) & ~np.asarray(excused))
        if not rows.size:
            return
        kinds = f"NaN, blank or {quote(self.marks)}" if self.marks else "NaN or blank"
        found = f"y has {counted(rows.size, 'missing label')} ({kinds})"
        if not len(self.classes):
            raise ValueError(
                f"{found}, and no other. A trailing separator in a file makes an empty last "
                "column: was that taken for y?"
            )
        rename = f" If {quote(self.marks)} is a class, give it another name." if self.marks else ""
        raise ValueError(
            f"{found}; the first is in row {row_name(self.index, rows[0])}. Label those rows. If "
            "their follow-up ended early, pass Horizon(time, event, at=) as y: leaving them out "
            f"would bias the results.{rename}"
        )

    def require_no_censoring(self, what: str) -> None:
        if self.follow_up is not None:
            raise ValueError(
                f"{what} needs the label of every row, and this Horizon has "
                f"{counted(self.follow_up.unknown.sum(), 'censored row')}."
            )

    def known_weights(self, weights: Any) -> Any:
        """For a plain mean over the rows, which may have `weights` already."""
        if self.follow_up is None:
            return weights
        mass = np.ones(len(self.codes)) if weights is None else np.asarray(weights, float)
        self.follow_up.require_reach(mass)
        return mass * self.follow_up.weights(mass)

    def require_classes(self) -> None:
        """Raise if a label seems to be no class of its own, where no model or type says so."""
        if not self.typed:
            require_one_spelling(self.classes, "y")
            require_no_unlabelled(self.classes)

    def order_of(self, labels: Array) -> IntArray | None:
        """Their places from first to last. Any that the ordered categorical lacks come last."""
        if not self.ordered:
            return None
        return in_declared_order(labels, self.ordered)

    def codes_among(self, labels: Array) -> IntArray:
        """Each row's place among a model's labels."""
        if self.two_labels and len(labels) > 2:
            raise ValueError(
                f"A Horizon has the labels 0 and 1, and this model has {quote(labels)}. Fit it to "
                "the Horizon, or pass the probability of the event to Prediction.from_probability."
            )
        place = places_of(labels)
        found = {label: find(label, place) for label in self.classes.tolist()}
        for label in [label for label, at in found.items() if at is None]:
            if len(fits := retyped(label, place)) == 1:
                found[label] = place[fits[0]]
        if unknown := [label for label, at in found.items() if at is None]:
            raise ValueError(
                f"y has the label {quote(unknown)}, which the model never saw. "
                f"Its labels are {quote(labels)}."
            )
        return np.array([*found.values(), MISSING])[self.codes]


def require_no_unlabelled(classes: Array) -> None:
    """Raise if one label looks like the code for a row that has none, such as -1 beside 0 and 1."""
    labels = classes.tolist()
    numbers = {label: float(label) for label in labels if _is_a_number(label)}
    for label, code in numbers.items() if len(labels) > 2 else ():
        others = [number for other, number in numbers.items() if other != label]
        if code < 0:
            stands_apart = min(others, default=0) >= 0
        else:
            stands_apart = max(others, default=0) < code / _CODE_GAP
        if looks_like_a_code(code) and stands_apart:
            raise ValueError(
                f"y has the label {label!r} among {quote(labels)}, which looks like the code for a "
                "row that has no label. Leave those rows out. If it is a class, say so with "
                "pandas.Categorical(y)."
            )


def _is_a_number(label: Any) -> bool:
    return not isinstance(label, str) or reads_as_number(label)


def read_labels(y: Any, n_rows: int, index: Any, owner: str = "X") -> Outcome:
    """Read y, which must line up with the `n_rows` rows of `owner`."""
    values, own_index, follow_up = read_outcome(y)
    require_same_length(n_rows, len(values), owner)
    require_same_order(index, own_index, "y")
    codes, seen = _factorize(values)
    marks = marks_of_missing(seen)
    blank = np.array(
        [isinstance(one, str) and (not tidy(one) or one in marks) for one in seen], bool
    )
    classes, order = sort_labels(seen[~blank], "y")
    rank = np.full(len(seen) + 1, MISSING)
    rank[np.flatnonzero(~blank)[order]] = np.arange(len(classes))
    index = own_index if index is None else index
    ordered = tuple(values.categories) if getattr(values, "ordered", False) else ()
    kind = has_categorical_type(values), marks, follow_up, isinstance(y, Followed), ordered
    return Outcome(classes, rank[codes], index, *kind)


def read_outcome(y: Any) -> tuple[Any, pd.Index | None, FollowUp | None]:
    """The labels, their index, and the follow-up if any row was censored."""
    if not isinstance(y, Followed):
        return *read_vector(y, "y"), None
    own = y._follow_up
    return own.happened.astype(int), y._index, own if own.unknown.any() else None


def _factorize(values: Any) -> tuple[IntArray, Any]:
    """As pandas does it, but with one spelling for each value."""
    codes, seen = pd.factorize(values)
    if (spelled := merged(seen)) == list(seen):
        return codes, seen
    recoded, seen = pd.factorize(np.array(spelled, dtype=object))
    return np.append(recoded, MISSING)[codes], seen


def read_vector(vector: Any, name: str) -> tuple[Any, pd.Index | None]:
    """One value for each row, as a NumPy or pandas array, and the index that came with them."""
    if vector is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    if isinstance(vector, str | bytes | dict | set):
        raise TypeError(f"{name} must hold one value for each row, not be {vector!r:.60}.")
    labelled = isinstance(vector, pd.Series | pd.DataFrame | xr.DataArray)
    if not labelled and hasattr(vector, "to_pandas"):
        return read_vector(vector.to_pandas(), name)[0], None
    if isinstance(vector, pd.Series):
        plain_array = isinstance(vector.array, pd.arrays.NumpyExtensionArray)
        return vector.to_numpy() if plain_array else vector.array, row_index(vector)
    if isinstance(vector, pd.api.extensions.ExtensionArray | pd.Index):
        return read_vector(pd.Series(vector), name)[0], None
    if np.ma.isMaskedArray(vector):
        vector = vector.tolist()
    values = np.asarray(vector, dtype=object if isinstance(vector, list | tuple) else None)
    if values.ndim == 2 and values.shape[1] == 1:
        warn(
            f"A column-vector {name} was passed when a 1d array was expected. It is read as one.",
            DataConversionWarning,
        )
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} must hold one value for each row; its shape is {values.shape}.")
    return values, row_index(vector) if labelled else None


def sort_labels(labels: Any, owner: str) -> tuple[Array, IntArray]:
    """Distinct labels in scikit-learn's order, and where each stood."""
    items = [plain(label) for label in np.asarray(labels, dtype=object)]
    for item in items:
        if isinstance(item, float) and not item.is_integer():
            raise ValueError(
                f"Unknown label type: {owner} is continuous, with values such as {item!r}. "
                "It must hold class labels."
            )
        if not isinstance(item, str | int | float):
            raise TypeError(
                f"Unknown label type: {owner} holds {item!r}. Labels must be text, integers or "
                "bools: convert them, for instance with astype(str)."
            )
    if len({isinstance(item, str) for item in items}) > 1:
        raise ValueError(f"{owner} mixes text and numbers: {quote(items)}. Use one type of label.")
    order = np.array(sorted(range(len(items)), key=items.__getitem__), dtype=int)
    dtype = getattr(labels, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return np.asarray(labels)[order], order
    return name_array(items[i] for i in order), order


def require_same_length(n_rows: int, n_labels: int, owner: str) -> None:
    if n_labels != n_rows:
        raise ValueError(
            f"{owner} has {counted(n_rows, 'row')}, but y has {n_labels:,}: their lengths must be "
            "the same."
        )


def require_same_order(index: pd.Index | None, other: pd.Index | None, name: str) -> None:
    """Rows are matched by position, so the same index in another order is a mistake."""
    if index is None or other is None or index.equals(other):
        return
    index, other = (as_coordinate(one, len(one)) for one in (index, other))  # one may be a result's
    if not index.equals(other) and index.isin(other).all() and other.isin(index).all():
        raise ValueError(
            f"The index of {name} holds the rows' index in another order, and rows are matched by "
            f"position. Reorder it, as in {name}.loc[X.index], or pass its values alone."
        )


def merge_labels(one: Array, other: Array) -> Array:
    """All the labels of either, sorted."""
    if not set(other.tolist()) - set(one.tolist()):
        return one
    union = list(dict.fromkeys(merged([*one.tolist(), *other.tolist()])))
    alike = one.dtype == other.dtype and one.dtype.kind in "biuf"
    return sort_labels(np.array(union, dtype=one.dtype if alike else object), "y")[0]


def find_side(positive: Any, labels: Array, *, required: bool = False) -> Side | None:
    """As `find_positive`, but a list of labels gives their places."""
    if not pd.api.types.is_list_like(positive):
        return find_positive(positive, labels, required=required)
    places = sorted({require_positive(plain(one), labels) for one in positive})
    if not 0 < len(places) < len(labels):
        raise ValueError(f"positive= must name some of the labels {quote(labels)}, but not all.")
    return places[0] if len(places) == 1 else tuple(places)


def side_name(labels: Array, side: Side) -> str:
    return " or ".join(map(str, labels[np.atleast_1d(side)]))


def find_positive(positive: Any, labels: Array, *, required: bool = False) -> int | None:
    """The place of the positive label. Only {0, 1} and {False, True} imply one."""
    items = labels.tolist()
    if pd.api.types.is_list_like(positive):
        if len(several := list(positive)) != 1:
            raise ValueError(
                f"Here positive= takes one label, not [{quote(several)}]. To set several against "
                "the rest, fit to y.isin(those)."
            )
        positive = several[0]
    if positive is not None:
        if (place := find(positive, places_of(items))) is None:
            raise ValueError(f"positive={positive!r} is not among the labels {quote(items)}.")
        return place
    if items == [0, 1]:
        return 1
    if required:
        raise ValueError(f"Say which label is positive: pass positive= one of {quote(items)}.")
    return None


def require_positive(positive: Any, labels: Array) -> int:
    return int(find_positive(positive, labels, required=True) or 0)


def read_column(vector: Any, name: str, n_rows: int, index: Any) -> pd.Series:
    """Matched by position, with no missing values."""
    values, own = read_vector(vector, name)
    if len(values) != n_rows:
        raise ValueError(
            f"{name} has {counted(len(values), 'value')} for {counted(n_rows, 'row')}."
        )
    require_same_order(index, own, name)
    column = pd.Series(values).infer_objects()
    missing = column.isna()
    if column.dtype.kind not in "biuf":
        missing |= column.astype(str).str.strip() == ""
    if (gaps := np.flatnonzero(missing)).size:
        raise ValueError(
            f"{name} has {counted(gaps.size, 'missing value')} (NaN or blank); the first is in row "
            f"{row_name(index if own is None else own, gaps[0])}. No row is dropped for you: fill "
            "them in, or remove those rows everywhere."
        )
    return column


def read_amounts(vector: Any, name: str, n_rows: int, index: Any, *, whole: bool) -> FloatArray:
    column = read_column(vector, name, n_rows, index)
    if n_rows and column.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numbers, not {column.dtype} such as {column.iloc[0]!r}.")
    values = column.to_numpy(dtype=float)
    faults = {"negative": values < 0, "infinite": np.isinf(values)}
    if whole:
        faults["no whole number (for shares, use weights=)"] = values != values.round()
    for fault, wrong in faults.items():
        if wrong.any():
            first = int(np.argmax(wrong))
            raise ValueError(
                f"{name} has {values[first]:g} in row {row_name(index, first)}, which is {fault}."
            )
    if n_rows and not values.any():
        raise ValueError(f"{name} is zero in every row.")
    return values


def read_groups(vector: Any, name: str, n_rows: int, index: Any) -> tuple[IntArray, Array]:
    """Each row's code, and the sorted names. A categorical type keeps its own order."""
    column = read_column(vector, name, n_rows, index)
    codes, seen = pd.factorize(column, sort=True)
    spelled = unified(one if np.isscalar(one) else str(one) for one in seen)
    names = list(dict.fromkeys(spelled))
    if not has_categorical_type(column):
        require_one_spelling(names, name)
        if all(isinstance(one, str) for one in seen):
            names.sort(key=identity)
    place = places_of(names)
    return np.array([place[one] for one in spelled], dtype=int)[codes], name_array(names)


def read_marker(vector: Any, name: str) -> tuple[FloatArray, pd.Index | None]:
    """Plain scores. An ordered categorical is ranked by its order."""
    values, index = read_vector(vector, name)
    column = read_column(values, name, len(values), index)
    if isinstance(column.dtype, pd.CategoricalDtype):
        numbers = column.cat.categories.dtype.kind in "biuf"
        if column.cat.ordered and not (numbers and column.cat.categories.is_monotonic_increasing):
            column = column.cat.codes
        elif numbers:
            column = column.astype(float)
    if len(column) and column.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must be numbers or an ordered categorical, not {column.dtype} such as "
            f"{column.iloc[0]!r}."
        )
    return column.to_numpy(dtype=float), index
