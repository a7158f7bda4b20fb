"""A fixed classifier, seen from the standard units of the model that judges it."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_decide._decision.costs import Costs
from pymc_decide._inputs.names import locate
from pymc_decide._inputs.prevalence import Prevalence, log
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.posterior import Posterior
from pymc_decide._models.units import Units
from pymc_decide._prediction.scorer import Scorer, log_posterior
from pymc_decide._runtime.blocks import slices
from pymc_decide._types import FloatArray, IntArray

_STEPS = np.linspace(-8, 8, 2001)
_REACH_OF_DRAWS = 12.0
_REACH = 1e8


@dataclass(frozen=True)
class Rule:
    posterior: Posterior  #: whose units take the judge's standard rows
    scorer: Scorer
    place: IntArray  #: of its features among the judge's

    @classmethod
    def of(
        cls, own: Posterior, judge: Posterior, stated: Prevalence | None, most: int | None = None
    ) -> "Rule":
        """A rule that averages over draws keeps at `most` so many."""
        locate(judge.labels, own.labels, "The rule", "label")
        names = judge.columns.names if judge.columns.named else None
        place = own.columns.find(names, len(judge.columns.names), "The model", "the rule")
        place = locate(
            judge.columns.names[place], judge.columns.features, "The model", "column", extra=True
        )
        center, scale = judge.units.center[place], judge.units.scale[place]
        own = replace(
            own, units=Units((own.units.center - center) / scale, own.units.scale / scale)
        )
        if (
            most is not None
            and isinstance(draws := own.parameters, Gaussians)
            and len(draws) > most
        ):
            kept = draws.thinned(most)
            own = replace(own, parameters=kept, prevalence=Prevalence(own.prevalence.mean))
        return cls(own, own.scorer(stated), place)

    def log_probability(self, points: FloatArray) -> FloatArray:
        blocks = slices(len(points), self.scorer.floats_per_row)
        parts = [self.scorer.integrate(points[block, self.place])[0] for block in blocks]
        return log_posterior(np.concatenate(parts), self.scorer.prior.mean)

    def actions(self, points: FloatArray, costs: Costs) -> IntArray:
        return costs.choose(np.exp(self.log_probability(points)))

    def plane(self, width: int) -> tuple[FloatArray, FloatArray] | None:
        """Slope (1, d) and intercept (1,) of the second label's log odds, if those are linear."""
        own = self.posterior
        if not own.linear or len(own.labels) != 2:
            return None
        slope, intercept = (part[1] - part[0] for part in own.draws.planes)
        whole = np.zeros((1, width))
        whole[:, self.place] = slope = slope / own.units.scale
        return whole, intercept - slope @ own.units.center + np.diff(log(self.scorer.prior.mean))

    def cuts(self, costs: Costs) -> tuple[FloatArray, IntArray]:
        """For one feature: where the action changes, and the actions from left to right."""
        grid = self._grid()[None]
        first = self.actions(grid[:, :1], costs)
        for _ in range(14):
            actions = self.actions(grid.reshape(-1, 1), costs).reshape(grid.shape)
            line, step = np.nonzero(np.diff(actions))
            low, high = grid[line, step], grid[line, step + 1]
            grid = np.linspace(low, high, 17, axis=1)
        cuts, after = (low + high) / 2, np.r_[first, actions[line, step + 1]]
        # Rounding can make a cut flicker; those that coincide are one, or none.
        last = np.diff(cuts, append=np.inf) > 1e-10 * (1 + abs(cuts))
        cuts, after = cuts[last], after[np.r_[True, last]]
        return cuts[np.diff(after) != 0], after[np.r_[True, np.diff(after) != 0]]

    def _grid(self) -> FloatArray:
        """Fine within each class. Further out only as far as the densities are exact."""
        own = self.posterior
        mean, spread = own.outline()
        reach = _REACH_OF_DRAWS if self.scorer.weighted else _REACH
        far = np.geomspace(_STEPS[-1], reach, 300)
        return np.unique(mean + spread * np.r_[-far, _STEPS, far])
