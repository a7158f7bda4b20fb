"""Test rows: their true classes, and the mix of classes that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_decide._data.labels import Target, read_labels, require_same_order
from pymc_decide._data.names import counted, name_array, quote
from pymc_decide._data.prevalence import Prevalence, stated_prevalence
from pymc_decide._prediction.jobs import group_positions
from pymc_decide._prediction.prediction import Cases, Prediction, cases_of
from pymc_decide._types import Array, FloatArray, IntArray

TEST_SAMPLE = "the population behind the test rows; the classifier is fixed"


@dataclass(frozen=True)
class Sample:
    labels: Array
    codes: IntArray
    stated: Prevalence | None = None

    def __post_init__(self) -> None:
        if self.stated is not None:
            self.require_rows(self.stated.mean > 0, "so it cannot be reweighted to the prevalence")

    @cached_property
    def counts(self) -> IntArray:
        return np.bincount(self.codes, minlength=len(self.labels))

    @cached_property
    def members(self) -> dict[int, IntArray]:
        """The rows of each class that has any."""
        present = np.flatnonzero(self.counts).tolist()
        return dict(zip(present, group_positions(self.codes), strict=True))

    @property
    def mix(self) -> FloatArray:
        return self.counts / len(self.codes) if self.stated is None else self.stated.mean

    @property
    def row_weights(self) -> FloatArray:
        """They sum to 1."""
        return self.mix[self.codes] / self.counts[self.codes]

    @property
    def prior_rows(self) -> float:
        """The prior's weight in each class: two rows in all, however many classes there are."""
        return 2 / len(self.members)

    def mix_draws(self, size: int, rng: np.random.Generator) -> FloatArray:
        """(size, label). The rows' own mix is a sample too, and so uncertain."""
        if self.stated is not None:
            return self.stated.draws(size, rng)
        weights = rng.standard_gamma(
            self.counts + self.prior_rows * (self.counts > 0), (size, len(self.labels))
        )
        return weights / weights.sum(axis=1, keepdims=True)

    def require_rows(self, needed: Any, consequence: str) -> None:
        absent = self.labels[needed][self.counts[needed] == 0]
        if absent.size:
            raise ValueError(f"y has no row with the label {quote(absent)}, {consequence}.")

    def attrs(self) -> dict[str, Any]:
        mix = "the test rows' own" if self.stated is None else self.stated.describe(self.labels)
        return {"n_rows": len(self.codes), "prevalence": mix}


def read_truth(y: Any, n_rows: int, index: Any, owner: str, labels: Array | None = None) -> Sample:
    """The true class of each row, among `labels` or else among those in y."""
    target: Target = read_labels(y, n_rows, index, owner)
    target.require_labels()
    codes = target.codes if labels is None else target.codes_among(labels)
    if len(target.classes) < 2:
        found = f"only one class, {quote(target.classes)}" if n_rows else "no rows"
        raise ValueError(f"y has {found}. Scoring needs rows of at least two classes.")
    return Sample(target.classes if labels is None else labels, codes)


def sample_for(models: Mapping[Any, Cases], y: Any, prevalence: Any) -> Sample:
    """The test rows of predictions that must agree on their rows, labels and prevalence."""
    (first_name, first), *others = models.items()
    index = first.rows.index
    for name, cases in others:
        pair = f"The predictions {first_name!r} and {name!r}"
        if cases.labels.tolist() != first.labels.tolist():
            both = f"[{quote(first.labels)}] and [{quote(cases.labels)}]"
            raise ValueError(f"{pair} have different labels: {both}.")
        if len(cases) != len(first):
            raise ValueError(f"{pair} have {counted(len(first), 'row')} and {len(cases):,}.")
        own = cases.rows.index
        require_same_order(index, own, f"the prediction {name!r}")
        if index is not None and own is not None and not index.equals(own):
            raise ValueError(f"{pair} differ in their index, so they are not for the same rows.")
        index = own if index is None else index
        if prevalence is None and not _agree(first.stated, cases.stated):
            raise ValueError(
                f"{pair} were made for different prevalences. Classify with the same one, or "
                "pass prevalence= here."
            )
    truth = read_truth(y, len(first), index, "The prediction", first.labels)
    for cases in models.values():
        cases.warn_of_weights()
    stated = stated_prevalence(prevalence, first.labels) or first.stated
    return Sample(first.labels, truth.codes, stated)


def read_models(predictions: Any) -> tuple[dict[Any, Cases], Array]:
    """Named predictions, and their names as a coordinate. One alone is called "model"."""
    if isinstance(predictions, Prediction):
        predictions = {"model": predictions}
    if not isinstance(predictions, Mapping):
        raise TypeError("Pass the predictions as a mapping: {name: prediction}.")
    if not predictions:
        raise ValueError("There are no predictions to score.")
    models = {name: cases_of(one, repr(name)) for name, one in predictions.items()}
    return models, name_array(models)


def _agree(one: Prevalence | None, other: Prevalence | None) -> bool:
    return one is other if one is None or other is None else one.same_as(other)
