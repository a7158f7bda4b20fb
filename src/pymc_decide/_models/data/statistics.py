"""All that a normal model needs to know of its training rows. Batches merge exactly."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_decide._inputs.labels import MISSING, Target, sort_labels
from pymc_decide._inputs.names import locate
from pymc_decide._models.data.gaps import Gaps
from pymc_decide._models.data.moments import Moments
from pymc_decide._models.structure import Structure, variances
from pymc_decide._types import Array, BoolArray, FloatArray


@dataclass(frozen=True)
class Statistics:
    structure: Structure
    labels: Array
    rows: FloatArray  #: (K,), those with no feature at all included
    moments: Moments  #: of the complete rows; of all values, where features are independent
    gaps: Gaps | None = None

    @classmethod
    def of(
        cls, structure: Structure, values: FloatArray, target: Target, complete: bool
    ) -> "Statistics":
        """Rows with neither a label nor a feature are no data, and are passed over."""
        codes, gaps, n_labels = target.codes, None, len(target.classes)
        missing = np.zeros((1, 1), bool) if complete else np.isnan(values)
        empty = missing.all(axis=1)
        target.require_labels(excused=empty)
        rows = np.bincount(codes + 1, minlength=n_labels + 1)[1:].astype(float)
        if not complete and not structure.independent:
            holed = missing.any(axis=1)
            if (partial := holed & ~empty).any():
                gaps = Gaps.of(values[partial], codes[partial])
            codes = np.where(holed, MISSING, codes)
        moments = Moments.of(structure, max(n_labels, 1), values, codes)
        return cls(structure, target.classes, rows, moments, gaps)

    @property
    def width(self) -> int:
        return self.moments.mean[0].size

    def merge(self, other: "Statistics") -> "Statistics":
        """Both together, over all the labels of either."""
        parts = [part for part in (self, other) if len(part.labels)]
        if len(parts) < 2:
            return parts[0] if parts else self
        labels = self.labels
        if set(other.labels.tolist()) - set(labels.tolist()):
            union = dict.fromkeys([*labels.tolist(), *other.labels.tolist()])
            dtype = (
                labels.dtype
                if labels.dtype == other.labels.dtype and labels.dtype.kind in "biuf"
                else object
            )
            labels = sort_labels(np.array(list(union), dtype=dtype), "y")[0]
        rows, gaps = np.zeros(len(labels)), None
        moments = Moments.zeros(self.structure, len(labels), self.width)
        for part in parts:
            places = locate(part.labels, labels, "y", "label", extra=True)
            rows[places] += part.rows
            moments.absorb(part.moments, places)
            if part.gaps is not None:
                moved = replace(part.gaps, label=places[part.gaps.label])
                gaps = moved if gaps is None else gaps.join(moved)
        return Statistics(self.structure, labels, rows, moments, gaps)

    def select(self, kept: BoolArray) -> "Statistics":
        """With some of the features. Rows that lacked only others become complete."""
        if kept.all():
            return self
        moments = self.moments.select(kept)
        if self.gaps is None:
            return replace(self, moments=moments)
        gaps = self.gaps.select(kept)
        whole = gaps.observed.all(axis=1)
        for g in np.flatnonzero(whole):
            moments.add(gaps.label[g], gaps.count[[g]], gaps.mean[[g]], gaps.scatter[[g]])
        gaps = gaps.take(np.flatnonzero(~whole & gaps.observed.any(axis=1)))
        return replace(self, moments=moments, gaps=gaps if len(gaps) else None)

    @cached_property
    def by_feature(self) -> Moments:
        """The moments of each feature on its own, from all its values."""
        result = self.moments.by_feature()
        if (gaps := self.gaps) is not None:
            squares = variances(gaps.scatter[:, None])[..., None, None]
            for g, label in enumerate(gaps.label):
                result.add(
                    label, gaps.count[g] * gaps.observed[g], gaps.mean[g, :, None], squares[g]
                )
        return result
