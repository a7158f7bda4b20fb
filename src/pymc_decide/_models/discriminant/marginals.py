"""Apply a model of the numeric columns to rows that may each lack other features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from pymc_decide._prediction.draws import group_positions, patterns
from pymc_decide._statistics.normal_scores import Coordinates
from pymc_decide._types import BoolArray, FloatArray, IntArray

_PATTERNS_KEPT = 4  #: rows arrive sorted by their pattern of missing values, so few are needed


class _HasMarginals(Protocol):
    def marginal(self, observed: BoolArray) -> Self:
        """Keep the `observed` features."""


_Model = TypeVar("_Model", bound=_HasMarginals)


@dataclass(frozen=True)
class PatternMarginals(Generic[_Model]):
    """A model in standard units, with its marginals for the latest patterns of missing values."""

    coordinates: Coordinates
    whole: _Model
    _cache: dict[bytes, _Model] = field(default_factory=dict)

    def groups(self, rows: FloatArray) -> Iterator[tuple[_Model, FloatArray, IntArray]]:
        """Yield, for each pattern of missing values, its marginal, its rows and their places.

        The rows come in the user's units. They leave in standard units, with only the observed
        numeric columns.
        """
        standardised = self.coordinates.standard(rows)
        missing = np.isnan(standardised)
        if not missing.any():
            yield self.whole, standardised, np.arange(len(standardised))
            return
        for places in group_positions(patterns(missing)):
            observed = ~missing[places[0]]
            yield self._marginal(observed), standardised[places].compress(observed, axis=1), places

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

    def _marginal(self, observed: BoolArray) -> _Model:
        if observed.all():
            return self.whole
        key = observed.tobytes()
        marginal = self._cache.get(key)
        if marginal is None:
            if len(self._cache) >= _PATTERNS_KEPT:
                self._cache.clear()
            marginal = self.whole.marginal(observed)
            self._cache[key] = marginal
        return marginal
