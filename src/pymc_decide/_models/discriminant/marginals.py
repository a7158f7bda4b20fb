"""Apply a model of the numeric columns to rows that may each lack other features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from pymc_decide import _kernels
from pymc_decide._models.discriminant.components import Components, View
from pymc_decide._prediction.draws import group_positions, patterns
from pymc_decide._statistics.normal_scores import Coordinates
from pymc_decide._types import BoolArray, FloatArray, IntArray

_PATTERNS_KEPT = 4  #: rows arrive sorted by their pattern of missing values, so few are needed


class _HasMarginals(Protocol):
    def marginal(self, observed: BoolArray) -> Self:
        """Keep the `observed` features."""

    def seen_through(self, mixing: FloatArray, noise: FloatArray) -> Self:
        """Give the model of ``mixing @ x``, plus a normal error of the covariance `noise`."""


_Model = TypeVar("_Model", bound=_HasMarginals)


@dataclass(frozen=True)
class PatternMarginals(Generic[_Model]):
    """A model in standard units, with its marginals for the latest patterns of missing values."""

    coordinates: Coordinates
    whole: _Model
    components: Components | None = None  #: where the model is one of their scores
    _cache: dict[bytes, tuple[_Model, View | None]] = field(default_factory=dict)

    def groups(self, rows: FloatArray) -> Iterator[tuple[_Model, FloatArray, IntArray]]:
        """Yield, for each pattern of missing values, its marginal, its rows and their places.

        The rows come in the user's units. They leave in standard units, with only the observed
        numeric columns, or with what those tell of the components.
        """
        standardised = self.coordinates.standard(rows)
        missing = np.isnan(standardised)
        if not missing.any():
            yield self.whole, self._complete(standardised), np.arange(len(standardised))
            return
        for places in group_positions(patterns(missing)):
            observed = ~missing[places[0]]
            values = standardised[places].compress(observed, axis=1)
            if observed.all():
                yield self.whole, self._complete(values), places
                continue
            marginal, view = self._marginal(observed)
            if view is not None:
                values = _kernels.normal.project(values - view.offset, view.weights)
            yield marginal, values, places

    def _complete(self, standardised: FloatArray) -> FloatArray:
        if self.components is None:
            return standardised
        return _kernels.normal.project(standardised, self.components.weights)

    def apply(self, work: Callable[[_Model, FloatArray], Any], rows: FloatArray) -> Any:
        """Call ``work(marginal, standardised rows)`` for each pattern, and restore the rows' order.

        `work` gives an array, or a tuple of arrays, with the rows along the first axis.
        """
        results = []
        result_places = []
        for marginal, standardised, places in self.groups(rows):
            results.append(work(marginal, standardised))
            result_places.append(places)
        if len(results) == 1:
            return results[0]
        order = np.argsort(np.concatenate(result_places))
        if isinstance(results[0], tuple):
            return tuple(np.concatenate(arrays)[order] for arrays in zip(*results, strict=True))
        return np.concatenate(results)[order]

    def _marginal(self, observed: BoolArray) -> tuple[_Model, View | None]:
        key = observed.tobytes()
        entry = self._cache.get(key)
        if entry is not None:
            return entry

        if self.components is None:
            entry = self.whole.marginal(observed), None
        elif not observed.any():
            entry = self.whole.marginal(np.zeros(len(self.components), bool)), None
        else:
            view = self.components.view(observed)
            entry = self.whole.seen_through(view.mixing, view.noise), view
        if len(self._cache) >= _PATTERNS_KEPT:
            self._cache.clear()
        self._cache[key] = entry
        return entry
