"""Any fitted classifier as a fixed rule, applied to the rows of a data-generating model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_decide._data.names import locate, quote
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Schema, read_rows_for
from pymc_decide._decision.costs import Costs
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.discriminant.posterior import GaussianDraws
from pymc_decide._models.outside.adapter import posterior_of
from pymc_decide._prediction.draws import Scorer, log_probability
from pymc_decide._tools.background import WithBackground
from pymc_decide._types import FloatArray, IntArray

#: Standard deviations around each class, at which a change of action is sought. An action that wins
#: only between two of them is missed.
_STEPS = np.linspace(-8, 8, 2001)
_REACH_OF_DRAWS = 12.0  #: further out, an average over draws rests on a single one
_REACH = 1e8  #: for exact densities, whose tails may cross very far out
_FAR_STEPS = 300  #: on each side, in a geometric series up to that reach
_ZOOMS, _PARTS = 13, 16  #: a step with a change is divided so often, down to rounding error


def with_background(model: Any, background: Any, *tables: Any) -> Posterior:
    """Of any fitted classifier. The `tables` are those that it is to classify."""
    if background is None:
        return posterior_of(model)
    posterior = posterior_of(model, background, *tables)
    return WithBackground.of(
        posterior, read_rows_for(background, posterior.schema).in_memory().values
    )


@dataclass(frozen=True)
class FixedRule:
    posterior: Posterior
    scorer: Scorer
    place: IntArray  #: of its features among the data-generating model's
    codes: dict[int, FloatArray]  #: for its categorical features: its code of each level there

    @classmethod
    def of(cls, own: Posterior, truth: Posterior, stated: Prevalence | None) -> "FixedRule":
        locate(truth.labels, own.labels, "The rule", "label")
        names = truth.schema.names if truth.schema.named else None
        place = own.schema.find(names, len(truth.schema.names), "The model", "the rule")
        place = locate(
            truth.schema.names[place], truth.schema.features, "The model", "column", extra=True
        )
        if stated is not None:
            own.require_known_prevalence()
        return cls(own, own.scorer(stated), place, _codes(own.schema, truth.schema, place))

    def log_probability(self, points: FloatArray) -> FloatArray:
        return log_probability(self.scorer, self._rows(points))

    def actions(self, points: FloatArray, costs: Costs) -> IntArray:
        """With no loss, a model that has a threshold of its own decides by that."""
        own = None if costs.stated else self.posterior.own_actions(self._rows(points))
        return costs.choose(np.exp(self.log_probability(points))) if own is None else own

    def _rows(self, points: FloatArray) -> FloatArray:
        rows = points[:, self.place]
        for j, codes in self.codes.items():
            rows[:, j] = np.append(codes, np.nan)[np.nan_to_num(rows[:, j], nan=-1).astype(int)]
        return rows

    def plane(self, truth: GaussianDraws | None) -> tuple[FloatArray, FloatArray] | None:
        """Slope (1, d) and intercept (1,) of the second label's log odds, if those are linear in
        the standard units of a `truth` whose features are all numeric."""
        if (generative := self.posterior.as_generative()) is None:
            return None
        own, *others = generative.blocks
        if truth is None or others or not isinstance(own, GaussianDraws):
            return None
        if len(own) > 1 or not own.classes.linear or own.classes.n_labels != 2:
            return None
        if own.coordinates.transforms is not truth.coordinates.transforms:
            return None
        mine, theirs = own.coordinates.units, truth.coordinates.units
        slope, intercept = (part[1] - part[0] for part in own.classes.planes)
        intercept = intercept + slope @ ((theirs.center[self.place] - mine.center) / mine.scale)
        whole = np.zeros((1, len(theirs.scale)))
        whole[:, self.place] = slope * theirs.scale[self.place] / mine.scale
        return whole, intercept + np.diff(log(self.scorer.prior.mean))

    def cuts(
        self, costs: Costs, features: FeatureModel, span: Any = None
    ) -> tuple[FloatArray, IntArray]:
        """For one numeric feature: where the action changes, and the actions from left to right.

        The search is within a `span` (low, high), or else around the classes of `features`.
        """
        coordinates = features.coordinates

        def act(standard: FloatArray) -> IntArray:
            points = coordinates.user(standard.reshape(-1, 1))
            return self.actions(points, costs).reshape(standard.shape)

        # Fine within each class. Further out only as far as the densities are exact.
        generative = self.posterior.as_generative()
        exact = generative is not None and (generative.closed_forms or not self.scorer.weighted)
        far = np.geomspace(_STEPS[-1], _REACH if exact else _REACH_OF_DRAWS, _FAR_STEPS)
        grid = np.unique(features.mean + features.spread * np.r_[-far, _STEPS, far])[None]
        if span is not None:
            grid = coordinates.standard(np.linspace(span[0], span[1], len(_STEPS))[:, None]).T
        actions = act(grid)
        first = actions[0, 0]
        for _ in range(_ZOOMS):
            line, step = np.nonzero(np.diff(actions))
            grid = np.linspace(grid[line, step], grid[line, step + 1], _PARTS + 1, axis=1)
            # The ends keep their actions: asked again, rounding could make them agree.
            actions = np.c_[actions[line, step], act(grid[:, 1:-1]), actions[line, step + 1]]
        line, step = np.nonzero(np.diff(actions))
        cuts = (grid[line, step] + grid[line, step + 1]) / 2
        after = np.r_[first, actions[line, step + 1]]
        # Rounding can make a cut flicker; those that coincide are one, or none.
        last = np.diff(cuts, append=np.inf) > 1e-10 * (1 + abs(cuts))
        cuts, after = cuts[last], after[np.r_[True, last]]
        changes = np.diff(after) != 0
        return coordinates.user(cuts[changes, None])[:, 0], after[np.r_[True, changes]]


def _codes(own: Schema, truth: Schema, place: IntArray) -> dict[int, FloatArray]:
    if (odd := own.numeric != truth.numeric[place]).any():
        raise ValueError(
            f"The column {quote(own.features[odd])} is categorical for only one of the model and "
            "the rule. Fit both with the same categorical=."
        )
    codes = {}
    for j, levels in enumerate(own.feature_levels):
        if levels is not None and (given := truth.feature_levels[place[j]]) is not None:
            known = {level: float(i) for i, level in enumerate(levels.tolist())}
            codes[j] = np.array([known.get(level, np.nan) for level in given.tolist()])
    return codes
