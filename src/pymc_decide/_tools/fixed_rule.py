"""Any fitted classifier as a fixed rule, applied to the rows of a data-generating model.

That model is called the *truth*. The rule may use only some of its features, in another order and
with other codes for their levels.
"""

from dataclasses import dataclass

import numpy as np

from pymc_decide._data.names import locate, quote
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Schema
from pymc_decide._decision.costs import Costs
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.discriminant.posterior import GaussianDraws
from pymc_decide._prediction.draws import Scorer, log_probability
from pymc_decide._types import FloatArray, IntArray

#: Standard deviations around each class, at which a change of action is sought. An action that wins
#: only between two of them is missed.
_STEPS = np.linspace(-8, 8, 2001)
_REACH_OF_DRAWS = 12.0  #: further out, an average over draws rests on a single one
_REACH = 1e8  #: for exact densities, whose tails may cross very far out
_FAR_STEPS = 300  #: on each side, in a geometric series up to that reach
#: A step with a change is divided so often, and into so many parts, down to rounding error.
_ZOOMS = 13
_PARTS = 16
_SAME_CUT = 1e-10  #: the relative distance within which two cuts coincide


@dataclass(frozen=True)
class FixedRule:
    """A classifier that takes its rows in the layout of the truth."""

    posterior: Posterior
    scorer: Scorer
    columns: IntArray  #: the places of its features among the truth's
    level_codes: dict[int, FloatArray]  #: by categorical feature: its code of each level there

    @classmethod
    def of(cls, rule: Posterior, truth: Posterior, prevalence: Prevalence | None) -> "FixedRule":
        """Match the rule's labels and features to the truth's, or raise if they cannot be."""
        locate(truth.labels, rule.labels, "The rule", "label")
        all_names = truth.schema.names
        stated_names = all_names if truth.schema.named else None
        in_table = rule.schema.find(stated_names, len(all_names), "The model", "the rule")
        columns = locate(
            all_names[in_table], truth.schema.features, "The model", "column", extra=True
        )
        if prevalence is not None:
            rule.require_known_prevalence()
        return cls(
            posterior=rule,
            scorer=rule.scorer(prevalence),
            columns=columns,
            level_codes=_level_codes(rule.schema, truth.schema, columns),
        )

    def log_probability(self, points: FloatArray) -> FloatArray:
        return log_probability(self.scorer, self._as_rule_rows(points))

    def actions(self, points: FloatArray, costs: Costs) -> IntArray:
        """Decide each point. With no loss, a model that has its own threshold decides by that."""
        if not costs.stated:
            built_in_actions = self.posterior.preset_actions(self._as_rule_rows(points))
            if built_in_actions is not None:
                return built_in_actions
        return costs.choose(np.exp(self.log_probability(points)))

    def _as_rule_rows(self, points: FloatArray) -> FloatArray:
        """Select the rule's features from the truth's, and recode their levels."""
        rows = points[:, self.columns]
        for j, codes in self.level_codes.items():
            # A missing level gets the index -1, and so the NaN at the end.
            truth_codes = np.nan_to_num(rows[:, j], nan=-1).astype(int)
            rows[:, j] = np.append(codes, np.nan)[truth_codes]
        return rows

    def plane(self, truth: GaussianDraws | None) -> tuple[FloatArray, FloatArray] | None:
        """Give the slope (1, d) and the intercept (1,) of the second label's log odds.

        They are in the standard units of a `truth` whose features are all numeric. The result is
        None if the log odds are not linear in those.
        """
        generative = self.posterior.as_generative()
        if generative is None or truth is None:
            return None
        block, *further_blocks = generative.blocks
        if further_blocks or not isinstance(block, GaussianDraws):
            return None
        if len(block) > 1 or not block.classes.linear or block.classes.n_labels != 2:
            return None
        if block.coordinates.transforms is not truth.coordinates.transforms:
            return None

        slopes, intercepts = block.classes.planes
        slope = slopes[1] - slopes[0]
        intercept = intercepts[1] - intercepts[0]

        rule_units = block.coordinates.units
        truth_units = truth.coordinates.units
        truth_origin = (truth_units.center[self.columns] - rule_units.center) / rule_units.scale
        truth_slope = np.zeros((1, len(truth_units.scale)))
        truth_slope[:, self.columns] = slope * truth_units.scale[self.columns] / rule_units.scale
        prior_log_odds = np.diff(log(self.scorer.prior.mean))
        return truth_slope, intercept + slope @ truth_origin + prior_log_odds

    def cuts(
        self, costs: Costs, features: FeatureModel, span: FloatArray | None = None
    ) -> tuple[FloatArray, IntArray]:
        """Find where along one numeric feature the action changes, and the actions left to right.

        The search is within a `span` (low, high), or else around the classes of `features`.
        """
        coordinates = features.coordinates

        def actions_at(standard: FloatArray) -> IntArray:
            points = coordinates.user(standard.reshape(-1, 1))
            return self.actions(points, costs).reshape(standard.shape)

        # The grid is (line, point). Each step in which the action changes becomes a finer line.
        grid = self._first_grid(features, span)
        actions = actions_at(grid)
        leftmost_action = actions[0, 0]
        for _ in range(_ZOOMS):
            line, step = np.nonzero(np.diff(actions))
            grid = np.linspace(grid[line, step], grid[line, step + 1], _PARTS + 1, axis=1)
            # The ends keep their actions: asked again, rounding could make them agree.
            actions = np.c_[actions[line, step], actions_at(grid[:, 1:-1]), actions[line, step + 1]]

        line, step = np.nonzero(np.diff(actions))
        midpoints = (grid[line, step] + grid[line, step + 1]) / 2
        actions = np.r_[leftmost_action, actions[line, step + 1]]
        cuts, actions = _merge_coinciding(midpoints, actions)
        return coordinates.user(cuts[:, None])[:, 0], actions

    def _first_grid(self, features: FeatureModel, span: FloatArray | None) -> FloatArray:
        """Give the points (1, point), in standard units, at which the search for cuts starts."""
        if span is not None:
            points = np.linspace(span[0], span[1], len(_STEPS))
            return features.coordinates.standard(points[:, None]).T

        # Fine within each class. Further out only as far as the densities are exact.
        generative = self.posterior.as_generative()
        if generative is not None and (generative.closed_forms or not self.scorer.weighted):
            reach = _REACH
        else:
            reach = _REACH_OF_DRAWS
        far_steps = np.geomspace(_STEPS[-1], reach, _FAR_STEPS)
        steps = np.r_[-far_steps, _STEPS, far_steps]
        return np.unique(features.mean + features.spread * steps)[None]


def _merge_coinciding(cuts: FloatArray, actions: IntArray) -> tuple[FloatArray, IntArray]:
    """Make cuts that coincide into one, or none. Rounding can make the action flicker at a cut.

    `actions` has the action before the first cut, and then the one after each cut.
    """
    is_last_of_run = np.diff(cuts, append=np.inf) > _SAME_CUT * (1 + abs(cuts))
    cuts = cuts[is_last_of_run]
    actions = actions[np.r_[True, is_last_of_run]]
    changes_action = np.diff(actions) != 0
    return cuts[changes_action], actions[np.r_[True, changes_action]]


def _level_codes(rule: Schema, truth: Schema, columns: IntArray) -> dict[int, FloatArray]:
    """Give the rule's code for each of the truth's levels, or NaN for one that it never saw."""
    differs_in_kind = rule.numeric != truth.numeric[columns]
    if differs_in_kind.any():
        raise ValueError(
            f"The column {quote(rule.features[differs_in_kind])} is categorical for only one of "
            "the model and the rule. Fit both with the same categorical=."
        )
    codes = {}
    for j, rule_levels in enumerate(rule.feature_levels):
        if rule_levels is None:
            continue
        truth_levels = truth.feature_levels[columns[j]]
        if truth_levels is not None:
            code_of = {level: float(code) for code, level in enumerate(rule_levels.tolist())}
            codes[j] = np.array([code_of.get(level, np.nan) for level in truth_levels.tolist()])
    return codes
