"""A fixed classifier, applied to the rows of the data-generating model."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_decide._data.names import locate, quote
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Schema
from pymc_decide._decision.costs import Costs
from pymc_decide._models.discriminant.posterior import GaussianDraws, gaussian_block
from pymc_decide._models.discriminant.product import Product
from pymc_decide._prediction.draws import Scorer, log_posterior
from pymc_decide._runtime import slices
from pymc_decide._types import FloatArray, IntArray

_STEPS = np.linspace(-8, 8, 2001)
_REACH_OF_DRAWS = 12.0
_REACH = 1e8


@dataclass(frozen=True)
class Rule:
    posterior: Product
    scorer: Scorer
    place: IntArray  #: of its features among the data-generating model's
    codes: dict[int, FloatArray]  #: for its categorical features: its code of each level there

    @classmethod
    def of(
        cls, own: Product, truth: Product, stated: Prevalence | None, most: int | None = None
    ) -> "Rule":
        """A rule that averages over draws keeps at `most` so many."""
        locate(truth.labels, own.labels, "The rule", "label")
        names = truth.schema.names if truth.schema.named else None
        place = own.schema.find(names, len(truth.schema.names), "The model", "the rule")
        place = locate(
            truth.schema.names[place], truth.schema.features, "The model", "column", extra=True
        )
        if most is not None and not own.closed_forms and len(own.draws) > most:
            kept = own.draws.thinned(most).parts
            own = replace(own, blocks=kept, prevalence=Prevalence(own.prevalence.mean))
        return cls(own, own.scorer(stated), place, _codes(own.schema, truth.schema, place))

    def log_probability(self, points: FloatArray) -> FloatArray:
        rows = points[:, self.place]
        for j, codes in self.codes.items():
            rows[:, j] = np.append(codes, np.nan)[np.nan_to_num(rows[:, j], nan=-1).astype(int)]
        blocks = slices(len(rows), self.scorer.floats_per_row)
        parts = [self.scorer.integrate(rows[block])[0] for block in blocks]
        return log_posterior(np.concatenate(parts), self.scorer.prior.mean)

    def log_likelihood(self, rows: FloatArray) -> FloatArray:
        """(obs, label): log p(x | label) of its own rows, but for a term that no parameter has."""
        blocks = slices(len(rows), self.scorer.floats_per_row)
        return np.concatenate([self.posterior.log_predictive(rows[block]) for block in blocks])

    def actions(self, points: FloatArray, costs: Costs) -> IntArray:
        return costs.choose(np.exp(self.log_probability(points)))

    def plane(self, truth: GaussianDraws | None) -> tuple[FloatArray, FloatArray] | None:
        """Slope (1, d) and intercept (1,) of the second label's log odds, if those are linear in
        the standard units of a `truth` whose features are all numeric."""
        own, *others = self.posterior.blocks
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

    def cuts(self, costs: Costs) -> tuple[FloatArray, IntArray]:
        """For one numeric feature: where the action changes, and the actions from left to right."""
        block = gaussian_block(self.posterior)
        assert block is not None

        def act(standard: FloatArray) -> IntArray:
            return self.actions(block.coordinates.user(standard.reshape(-1, 1)), costs)

        # Fine within each class. Further out only as far as the densities are exact.
        far = np.geomspace(_STEPS[-1], _REACH_OF_DRAWS if self.scorer.weighted else _REACH, 300)
        mean, spread = block.outline()
        grid = np.unique(mean + spread * np.r_[-far, _STEPS, far])[None]
        first = act(grid[:, :1])
        for _ in range(14):
            actions = act(grid).reshape(grid.shape)
            line, step = np.nonzero(np.diff(actions))
            low, high = grid[line, step], grid[line, step + 1]
            grid = np.linspace(low, high, 17, axis=1)
        cuts, after = (low + high) / 2, np.r_[first, actions[line, step + 1]]
        # Rounding can make a cut flicker; those that coincide are one, or none.
        last = np.diff(cuts, append=np.inf) > 1e-10 * (1 + abs(cuts))
        cuts, after = cuts[last], after[np.r_[True, last]]
        changes = np.diff(after) != 0
        return block.coordinates.user(cuts[changes, None])[:, 0], after[np.r_[True, changes]]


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
