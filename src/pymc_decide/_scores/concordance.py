"""AUCs as the share of concordant pairs: paired across models, and averaged over labels.

Counting pairs needs no curve, and can leave out the pairs that must not count: those of rows that
different fits scored, and those within one group.
"""

from dataclasses import dataclass, replace

import numpy as np

from pymc_decide import _kernels
from pymc_decide._prediction.held_out import Folds
from pymc_decide._results import ratio
from pymc_decide._runtime import gather
from pymc_decide._scores.areas import END_WEIGHT
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.predictor import Predictor
from pymc_decide._scores.sample import TINY, LacksClass, ScoredRows
from pymc_decide._types import FloatArray, IntArray, Side

_ROUNDING = 1e-13  #: of the weight of all pairs: a remainder this small is no pair
#: The part of `END_WEIGHT` that each of several models has alone, so that they may differ unseen.
_UNSHARED_PART = 0.03
_ENDS_FIT = 2  #: marks the last row of a fit, as the kernel expects


@dataclass(frozen=True)
class RankedRows:
    """The rows of one fit after another, each from the best score down."""

    rows: IntArray
    closes: IntArray  #: 1 where a tie ends, and 2 where a fit's rows do
    #: The same by fit and group, for the pairs that do not count.
    within_groups: "RankedRows | None" = None

    @classmethod
    def of(cls, scores: FloatArray, fit: IntArray | None = None) -> "RankedRows":
        """Rank scores (repeat, obs) within each `fit` (repeat, obs), or else all together."""
        flat_scores = scores.ravel()
        flat_fit = np.zeros(scores.size, int) if fit is None else fit.ravel()
        order = np.lexsort([-flat_scores, flat_fit])
        ranked_scores = flat_scores[order]
        ends_tie = ranked_scores[1:] != ranked_scores[:-1]
        ends_fit = np.diff(flat_fit[order]) != 0
        closes = np.where(ends_fit, _ENDS_FIT, ends_tie)
        return cls(rows=order % scores.shape[1], closes=np.r_[closes, _ENDS_FIT])

    @classmethod
    def of_model(
        cls, model: Predictor, label: Side, sample: ScoredRows, pairs_of: Folds | None = None
    ) -> "RankedRows":
        """Rank the sample by a model's scores for `label`.

        A model that has no folds is scored on the same pairs as the folds `pairs_of`, if any.
        """
        model_folds = model.folds_of(sample)
        folds = pairs_of if model_folds is None else model_folds
        if folds is None:
            return cls.of(model.scores(label, sample))
        if not folds.has_pairs:
            raise LacksClass(
                "The AUC sets the cases of different groups against each other, and with so few "
                "groups no fit could leave two out. Pass by=groups for the AUC within each."
            )

        folds = folds.for_areas()
        if model_folds is None:
            scores = model.scores(label, sample)
        else:
            scores = model.scores(label, sample, folds)
        scores = np.broadcast_to(scores, folds.fit.shape)
        within_fits = cls.of(scores, folds.fit)
        if folds.groups is None:
            return within_fits
        fit_and_group = folds.fit * (folds.groups.max() + 1) + folds.groups
        return replace(within_fits, within_groups=cls.of(scores, fit_and_group))

    def key(self) -> bytes:
        """Give a key that is equal for rankings which differ only within ties."""
        tie_of_row = np.cumsum(np.r_[0, self.closes[:-1] > 0])
        return self.rows[np.lexsort([self.rows, tie_of_row])].tobytes() + self.closes.tobytes()

    def aucs(self, sample: ScoredRows, label: int, weights: FloatArray) -> FloatArray:
        """Give the AUC (draw, class) of `label` against each class, for weights (draw, obs)."""
        pairs = self._count_pairs(sample, label, weights)
        if self.within_groups is not None:
            across_groups = pairs - self.within_groups._count_pairs(sample, label, weights)
            has_pairs = across_groups[1] > _ROUNDING * pairs[1]
            pairs = np.where(has_pairs, across_groups.clip(0), 0)
        concordant, total = pairs
        return np.minimum(ratio(concordant, total), 1)

    def auc(self, binary: ScoredRows) -> float:
        """Estimate the AUC of the second of two classes."""
        auc = self.aucs(binary, 1, binary.mass[None])[0, 0]
        if np.isnan(auc):
            raise LacksClass("No fold has rows of both the positive label and another.")
        return float(auc)

    def _count_pairs(self, sample: ScoredRows, label: int, weights: FloatArray) -> FloatArray:
        """Give the weight (2, draw, class) of the concordant pairs, and of all pairs."""
        weights = np.ascontiguousarray(weights)
        return _kernels.draws.concordance(
            weights, self.rows, self.closes, sample.codes, label, len(sample.labels)
        )


def paired_aucs(boot: Bootstrap, rankings: list[RankedRows]) -> FloatArray:
    """Draw the AUCs (draw, model) of several models, on the same weights of two classes.

    Models that rank alike get the same draws.
    """
    sample = boot.sample
    keys = [ranking.key() for ranking in rankings]
    distinct = dict(zip(keys, rankings, strict=True))

    def draw_block(block: slice) -> FloatArray:
        weights = boot.row_weights(block)
        aucs = [ranking.aucs(sample, 1, weights)[:, 0] for ranking in distinct.values()]
        return np.column_stack([_class_totals(sample, weights), *aucs])

    # The columns are the weights of the two classes, and then the AUCs.
    drawn = np.concatenate(gather(draw_block, boot.blocks(), "Resampling AUCs"))

    shared_ends = boot.prior(END_WEIGHT * (1 - _UNSHARED_PART), (2, 1))
    unshared_ends = boot.prior(END_WEIGHT * _UNSHARED_PART, (2, len(distinct)))
    ends = shared_ends + unshared_ends  # (draw, label, end, model)
    positive_first = ends[:, ::-1].reshape(boot.size, 4, -1)
    aucs = _with_prior_at_ends(
        auc=drawn[:, 2:],
        positive=drawn[:, [1]],
        negative=drawn[:, [0]],
        ends=np.moveaxis(positive_first, 1, 0),
    )
    return aucs[:, [list(distinct).index(key) for key in keys]]


def averaged_aucs(
    boot: Bootstrap,
    rankings: dict[int, RankedRows],
    weights: FloatArray,
    rng: np.random.Generator | None = None,
) -> FloatArray:
    """Give the macro and the Hand-Till AUC (draw, 2), for weights (draw, obs).

    `rankings` holds one for each label. With `rng`, the AUCs have the prior at the ends.
    """
    sample = boot.sample
    class_weights = _class_totals(sample, weights)
    unit_weight = boot.variance * sample.unit_mass.mean()

    def with_prior(auc: FloatArray, positive: FloatArray, negative: FloatArray) -> FloatArray:
        if rng is None:
            return auc
        ends = unit_weight * rng.standard_gamma(END_WEIGHT, (4, *auc.shape))
        return _with_prior_at_ends(auc=auc, positive=positive, negative=negative, ends=ends)

    by_label = []
    for label, ranking in rankings.items():
        pairwise = ranking.aucs(sample, label, weights)
        is_rival = (np.arange(len(sample.labels)) != label) & ~np.isnan(pairwise[0])
        pairwise = pairwise[:, is_rival]
        label_weight = class_weights[:, [label]]
        rival_weights = class_weights[:, is_rival]

        rival_mix = rival_weights if sample.stated is None else sample.mix[is_rival] + TINY
        rival_mix = np.broadcast_to(rival_mix, pairwise.shape)
        pooled = np.average(pairwise, axis=1, weights=rival_mix, keepdims=True)
        pooled = with_prior(pooled, label_weight, rival_weights.sum(axis=1, keepdims=True))
        pairwise = with_prior(pairwise, label_weight, rival_weights)
        by_label.append([pooled[:, 0], pairwise.mean(axis=1)])
    return np.mean(by_label, axis=0).T


def _class_totals(sample: ScoredRows, weights: FloatArray) -> FloatArray:
    """Add up the weights in each class: (draw, obs) -> (draw, label)."""
    return np.array([np.bincount(sample.codes, draw, len(sample.labels)) for draw in weights])


def _with_prior_at_ends(
    auc: FloatArray, positive: FloatArray, negative: FloatArray, ends: FloatArray
) -> FloatArray:
    """Recompute an AUC with the prior's weights above and below all scores.

    `positive` and `negative` are the weights of the classes. `ends` (4, ...) are the prior's: on
    the positive class's best and worst score, and then on the negative's. Ties count half.
    """
    positive_top, positive_bottom, negative_top, negative_bottom = ends
    concordant = (
        auc * positive * negative
        + positive_top * (negative_top / 2 + negative + negative_bottom)
        + (positive + positive_bottom / 2) * negative_bottom
    )
    all_positive = positive_top + positive + positive_bottom
    all_negative = negative_top + negative + negative_bottom
    return concordant / (all_positive * all_negative)
