"""Read what is to be scored against which labels, and score it in every subgroup."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logit

from pymc_decide._data.labels import (
    find_side,
    read_groups,
    read_labels,
    read_marker,
    require_same_order,
)
from pymc_decide._data.names import counted, name_array, plain, quote
from pymc_decide._data.prevalence import Prevalence, stated_prevalence
from pymc_decide._data.tables import as_coordinate
from pymc_decide._decision.costs import Costs, own_actions
from pymc_decide._prediction.draws import log_odds, of_side
from pymc_decide._prediction.held_out import Folds
from pymc_decide._prediction.prediction import Cases, Prediction, cases_of
from pymc_decide._results import Intervals, MonteCarlo, storable
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.sample import LacksClass, ScoredRows
from pymc_decide._scores.weighting import Weighting, of_known_outcome, weighted, weightless_rows
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray, Side
from pymc_decide._warnings import DataWarning, ModelWarning, warn

_ROUNDING = 1e-13
_MARKER_ROUNDING = 4 * float(
    np.finfo(float).eps
)  #: a marker has no scale, and may be a tiny p-value
_SURE = 6.0  #: log odds beyond which a change alters no score much
_CERTAIN = 37.0  #: log odds from which a probability rounds to 1
_LARGEST_SCALE = 1e3  #: of log odds, beyond which rounding is not taken to grow with them
TEST_SAMPLE = "the population behind the test rows; the classifier is fixed"
VALIDATED = (
    "the population behind the rows, for the model fitted on all rows; an approximate confidence "
    "interval"
)
_FAR = np.log(2)  #: between two prevalences, in log odds


@dataclass(frozen=True)
class Predictor:
    """Arrays lead with the repeat. A prediction for test rows, or a marker, has one."""

    source: Cases | FloatArray
    index: pd.Index | None

    @classmethod
    def read(cls, given: Any, name: str, markers: bool) -> "Predictor":
        if isinstance(given, Prediction) or not markers:
            cases = cases_of(given, name)
            return cls(cases, cases.rows.index)
        return cls(*read_marker(given, name))

    def __len__(self) -> int:
        return len(self.source)

    @property
    def cases(self) -> Cases | None:
        return self.source if isinstance(self.source, Cases) else None

    @property
    def folds(self) -> Folds | None:
        return None if self.cases is None else self.cases.folds

    @property
    def scale(self) -> str:
        return "score" if self.cases is None else "log odds"

    def held(self, sample: ScoredRows) -> Folds | None:
        """The folds of the sample's rows."""
        return self.folds and self.folds.at(sample.places)

    def log_probability(self, sample: ScoredRows) -> FloatArray:
        """(repeat, obs, label), for scores that concern one row at a time."""
        assert self.cases is not None
        if self.folds is None or self.cases.left_out:
            return self.cases.log_probability[None, sample.rows]
        return self.folds.log_probability[:, sample.places]

    def probability(self, sample: ScoredRows) -> FloatArray:
        """(repeat, obs, label)."""
        if self.cases is not None and self.cases.given is not None:
            return self.cases.given[None, sample.rows]
        return np.exp(self.log_probability(sample))

    def actions(self, costs: Costs, sample: ScoredRows) -> IntArray:
        """(repeat, obs). `costs` are those of the sample's rows."""
        assert self.cases is not None
        own = own_actions(self.cases, costs)
        return costs.choose_each(self.probability(sample)) if own is None else own[:, sample.rows]

    def ranks(self, label: Side) -> bool:
        return self.cases is None or bool(0 < of_side(self.cases.scorer.prior.mean, label) < 1)

    def of(self, label: Side, sample: ScoredRows, folds: Folds | None = None) -> FloatArray:
        """(repeat, obs): high where it favours `label`. `folds` are others than its main ones.

        Scores from different fits are not on one scale, so they are compared with a threshold but
        never ranked together.
        """
        cases = self.source
        if not isinstance(cases, Cases):
            return _without_rounding(cases[None, sample.rows], _MARKER_ROUNDING, 0)
        if cases.left_out and cases.folds is None:
            raise ValueError(
                "These rows were each scored by another fit, so they cannot be ranked together. "
                "A class has too few rows for folds: merge or drop it, or use the default prior."
            )
        if not self.ranks(label):
            raise ValueError(
                f"The prevalence settles the label {quote(cases.labels.take([label]).flat)} for "
                "every row, so there is nothing to rank. Classify with one between 0 and 1."
            )
        if (held := folds or self.held(sample)) is not None:
            return _without_rounding(held.log_odds(label))
        odds = log_odds(cases.log_probability[sample.rows], label)
        if cases.given is None:
            return _without_rounding(odds[None])
        own = of_side(cases.given[sample.rows], label)
        return np.where(own < 1, logit(own), np.maximum(odds, _CERTAIN))[None]

    def profile(self, sample: ScoredRows) -> FloatArray:
        """(repeat, obs, m): the log odds of each label, in the range where they matter."""
        if self.cases is None:
            return np.zeros((1, len(sample), 1))
        held = self.held(sample)
        logs = self.log_probability(sample) if held is None else held.repeats[0]
        with np.errstate(divide="ignore"):
            odds = logs - np.log(-np.expm1(np.minimum(logs, 0)))
        return _SURE * np.tanh(odds / _SURE)


def at_least(scores: FloatArray, cut: float) -> BoolArray:
    """A score that differs from the cut by rounding, also to single precision, reaches it."""
    with np.errstate(over="ignore"):
        return (scores >= cut - _MARKER_ROUNDING * abs(cut)) | (scores == np.float32(cut))


def _without_rounding(scores: FloatArray, share: float = _ROUNDING, floor: float = 1) -> FloatArray:
    """Scores that differ by so small a `share` of their size, plus a `floor`, become equal."""
    order = np.argsort(scores, axis=None)
    ordered, result = scores.ravel()[order], np.empty(scores.size)
    with np.errstate(invalid="ignore"):
        tied = np.diff(ordered) < share * (floor + np.minimum(abs(ordered[1:]), _LARGEST_SCALE))
    starts = np.where(np.r_[False, tied], 0, np.arange(scores.size))
    result[order] = ordered[np.maximum.accumulate(starts)]
    return result.reshape(scores.shape)


def instability(sample: ScoredRows, one: Predictor, other: Predictor | None = None) -> float:
    """How much of the spread of the scores within a class, or of the difference between two
    models' scores, is owed to the chance of the training rows: from 0 to 1.

    A row's score moves between repeats because each fit lacks another fold, so that movement is
    one fold's part of what a whole new training set would do.
    """
    models = [one] if other is None else [one, other]
    held = [model.folds.repeats for model in models if model.folds is not None]
    if not held:
        return 0.0
    if (repeats := min(len(logs) for logs, _ in held)) < 2:
        return 1.0
    profiles = [model.profile(sample) for model in models]
    scores = profiles[0][:repeats] - (0 if other is None else profiles[1][:repeats])
    moving = scores.var(axis=0, ddof=1).mean()
    centres = {k: scores[:, own].mean(axis=(0, 1)) for k, own in sample.members.items()}
    within = sum(((scores[:, own] - centres[k]) ** 2).sum() for k, own in sample.members.items())
    n_folds = max(parts for _, parts in held)
    return float(min(n_folds * moving * scores.size / within, 1.0)) if within > 0 else 1.0


def inflation(sample: ScoredRows, one: Predictor, other: Predictor | None = None) -> float:
    """The variance of a validated score, over that on test rows.

    Two rows' losses are correlated, since each trains the other's fit. Where each moves the other
    alike, as in a linear fit, the part of the variance that training causes thereby counts twice.
    """
    return 1 + instability(sample, one, other)


@dataclass(frozen=True)
class Evaluation:
    models: dict[Any, Predictor]
    sample: ScoredRows  #: without the rows that weigh nothing
    codes: IntArray  #: of every row
    index: pd.Index | None
    subgroups: tuple[IntArray, Array] | None
    censored: BoolArray  #: the rows whose code stands for nothing
    order: IntArray | None  #: the labels' places from first to last, where y gives them an order

    @classmethod
    def of_one(
        cls, prediction: Any, y: Any, weighting: Weighting, *, marker: bool = False
    ) -> "Evaluation":
        name = "The score vector" if marker else "prediction"
        return cls._read({"model": Predictor.read(prediction, name, marker)}, y, weighting)

    @classmethod
    def of_several(
        cls, predictions: Any, y: Any, weighting: Weighting, *, markers: bool = False
    ) -> "Evaluation":
        """One prediction alone is called "model"."""
        if isinstance(predictions, Prediction):
            predictions = {"model": predictions}
        if not isinstance(predictions, Mapping | pd.DataFrame):
            raise TypeError("Pass the predictions as a mapping: {name: prediction}.")
        models = {
            name: Predictor.read(one, repr(name), markers) for name, one in predictions.items()
        }
        if not models:
            raise ValueError("There are no predictions to score.")
        return cls._read(models, y, weighting)

    @classmethod
    def _read(cls, models: dict[Any, Predictor], y: Any, weighting: Weighting) -> "Evaluation":
        every = {name: one.cases for name, one in models.items() if one.cases is not None}
        n_rows, index = len(next(iter(models.values()))), _common_index(models)
        target = read_labels(y, n_rows, index, "The prediction" if every else "The score vector")
        known_labels = _common_labels(every) if every else None
        weightless = weightless_rows(weighting, every, n_rows, target.index)
        target = target.excusing(weightless, known_labels)
        target.require_labels()
        if known_labels is None:
            target.require_classes()
        labels = target.classes if known_labels is None else known_labels
        codes = target.codes_among(labels)
        if len(target.classes) < 2 and not weightless.any():
            found = f"only one class, {quote(target.classes)}" if n_rows else "no rows"
            raise ValueError(f"y has {found}. Scoring needs rows of at least two classes.")
        _require_the_same_labels(every, codes)
        sample = weighted(ScoredRows.of(labels, codes), weighting, every, target.index)
        if (follow_up := target.follow_up and target.follow_up.take(sample.rows)) is not None:
            sample = of_known_outcome(sample, follow_up)
        _require_new_rows(every, codes, sample)
        sample = replace(sample, stated=_prevalence(weighting.prevalence, every, labels))
        by = None if weighting.by is None else read_groups(weighting.by, "by", n_rows, target.index)
        return cls(
            models, sample, codes, index, by, target.stands_for_nothing, target.order_of(labels)
        )

    @property
    def only(self) -> Predictor:
        return next(iter(self.models.values()))

    @property
    def names(self) -> Array:
        return name_array(self.models)

    @property
    def labels(self) -> Array:
        return self.sample.labels

    @property
    def truth(self) -> Array:
        """(obs,): each row's label, and NaN for a censored one."""
        labels = self.labels[self.codes]
        if not self.censored.any():
            return labels
        return np.where(
            self.censored, np.nan, labels if labels.dtype.kind in "biuf" else labels.astype(object)
        )

    @property
    def validated(self) -> bool:
        return any(one.folds for one in self.models.values())

    @property
    def covers(self) -> str:
        return VALIDATED if self.validated else TEST_SAMPLE

    def attrs(self) -> dict[str, Any]:
        folds = [one.folds.describe() for one in self.models.values() if one.folds is not None]
        return self.sample.attrs() | (
            {"validation": "; ".join(dict.fromkeys(folds))} if folds else {}
        )

    def positive(self, positive: Any, *, required: bool) -> Side | None:
        if positive is None:
            rules = (one.cases.rule for one in self.models.values() if one.cases is not None)
            positive = next(
                (one.positive for one in rules if one and one.positive is not None), None
            )
        return find_side(positive, self.labels, required=required)

    def require_positive(self, positive: Any) -> Side:
        return self.positive(positive, required=True) or 0

    def in_order(self, result: xr.Dataset, costs: Costs | None = None) -> xr.Dataset:
        """With the labels in the order of y. Their own actions follow, before any others."""
        if self.order is None or "label" not in result.dims:
            return result
        result = result.isel(label=self.order)
        if costs is None or (roles := costs.roles(self.labels)) is None:
            return result
        return result.isel(action=np.r_[roles[0][self.order], roles[1]])

    def run(
        self,
        score: Callable[[Bootstrap], xr.Dataset],
        sampling: MonteCarlo,
        intervals: Intervals,
        difference: str = "diff",
    ) -> xr.Dataset:
        """On all rows; or along ``subgroup``, with each scalar's `difference` from the first."""
        sample = self.sample
        if self.subgroups is None:
            boot = Bootstrap.of(sample, sample, sampling, self.validated)
            return score(boot).assign_attrs(self.attrs())
        codes, names = self.subgroups[0][sample.everyone.rows], self.subgroups[1]
        results, lacking = {}, []
        for g, name in enumerate(names):
            try:
                if not (own := np.flatnonzero(codes == g)).size:
                    raise LacksClass("The subgroup has no row of any weight.")
                if set((part := sample.subgroup(own)).members) != set(sample.members):
                    lacking.append(name)
                boot = Bootstrap.of(part, sample, sampling, self.validated)
                results[g] = score(replace(boot, stream=g))
            except LacksClass:
                lacking.append(name)  # it becomes NaN
        if not results:
            raise ValueError(
                f"Every subgroup of by= lacks a class that this score needs: {quote(names)}."
            )
        if lacking:
            short = "" if sample.censoring is None else ", or any row that reaches the horizon"
            warn(
                f"The subgroup {quote(dict.fromkeys(lacking))} lacks a class, in all its rows or "
                f"in every fold{short}, so the scores that need it are NaN.",
                DataWarning,
            )
        parts = [result.assign_coords(subgroup=g) for g, result in results.items()]
        joined = xr.concat(
            parts, "subgroup", data_vars="all", join="exact", combine_attrs="override"
        )
        joined = joined.reindex(subgroup=range(len(names))).assign_coords(subgroup=names)
        sizes = np.bincount(codes, sample.everyone.counts, len(names))
        joined["n_rows"] = "subgroup", sizes.astype(int)
        return storable(_with_differences(joined, intervals, difference).assign_attrs(self.attrs()))


def _with_differences(result: xr.Dataset, intervals: Intervals, suffix: str) -> xr.Dataset:
    for name in [str(v).removesuffix("_draws") for v in result if str(v).endswith("_draws")]:
        estimate, draws = result[name], result[f"{name}_draws"].transpose("draw", ...).values
        with np.errstate(invalid="ignore"):  # infinite likelihood ratios
            gaps = estimate.values - estimate.values[0], draws - draws[:, :1]
        result.update(
            intervals.variables(f"{name}_{suffix}", *gaps, tuple(map(str, estimate.dims)))
        )
        result[f"{name}_{suffix}_ci"].attrs = result[f"{name}_ci"].attrs
    return result


def _common_index(models: Mapping[Any, Predictor]) -> pd.Index | None:
    (first_name, first), *others = models.items()
    index = first.index
    for name, one in others:
        pair = f"The predictions {first_name!r} and {name!r}"
        if len(one) != len(first):
            raise ValueError(f"{pair} have {counted(len(first), 'row')} and {len(one):,}.")
        require_same_order(index, one.index, f"the prediction {name!r}")
        known = [as_coordinate(own, len(own)) for own in (index, one.index) if own is not None]
        if len(known) == 2 and not known[0].equals(known[1]):
            raise ValueError(f"{pair} differ in their index, so they are not for the same rows.")
        index = one.index if index is None else index
    return index


def _common_labels(every: Mapping[Any, Cases]) -> Array:
    (first_name, first), *others = every.items()
    for name, cases in others:
        if cases.labels.tolist() != first.labels.tolist():
            raise ValueError(
                f"The predictions {first_name!r} and {name!r} have different labels: "
                f"[{quote(first.labels)}] and [{quote(cases.labels)}]."
            )
    return first.labels


def _require_the_same_labels(every: Mapping[Any, Cases], codes: IntArray) -> None:
    for cases in every.values():
        cases.warn_of_weights()
        if cases.folds is not None and not np.array_equal(
            cases.folds.codes[cases.folds.first], codes
        ):
            raise ValueError(
                "y differs from the labels on which this prediction was validated. Pass the same "
                "y, in the same order."
            )


def _require_new_rows(every: Mapping[Any, Cases], codes: IntArray, sample: ScoredRows) -> None:
    counts = np.bincount(sample.rows, sample.counts, len(codes)) * 1.0
    given = None if (counts == 1).all() else counts
    if seen := [name for name, cases in every.items() if cases.are_training_rows(codes, given)]:
        whose = f" of {quote(seen)}" if len(every) > 1 else ""
        raise ValueError(
            f"These are, or include, the training rows{whose}, so every score would be optimistic. "
            "Score new rows, or use validate(model, X, y)."
        )


def _prevalence(given: Any, every: Mapping[Any, Cases], labels: Array) -> Prevalence | None:
    """The one that was asked for, or else the one that the predictions were made for."""
    if (stated := stated_prevalence(given, labels)) is not None:
        for cases in every.values():
            own = cases.scorer.prior
            with np.errstate(invalid="ignore"):
                far = cases.knows_prior and (abs(logit(own.mean) - logit(stated.mean)) > _FAR).any()
            if far:
                warn(
                    f"A prediction made for the prevalence {Prevalence(own.mean).describe(labels)} "
                    f"is scored at {stated.describe(labels)}. Here prevalence= only reweights the "
                    "rows: to change the probabilities too, pass it to classify or validate.",
                    ModelWarning,
                )
                break
        return stated
    if not every:
        return None
    (first_name, first), *others = every.items()
    for name, cases in others:
        one, other = first.stated, cases.stated
        if not (one is other if one is None or other is None else one.same_as(other)):
            raise ValueError(
                f"The predictions {plain(first_name)!r} and {plain(name)!r} were made for "
                "different prevalences. Classify or validate both with the same one."
            )
    return first.stated
