"""What a rule is asked to do, and the cuts by which it does that, from held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from pymc_decide._data.labels import find_side
from pymc_decide._data.names import find, listed, name_array, places_of, quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.repeats import are_whole, intraclass_correlation, totals
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._decision.bounds import allowed_share, atypical_below, open_share, score_above
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, LossTable, from_table, table_of
from pymc_decide._decision.policy import ALARMS, MISSES, REASONS, Policy, errors_of
from pymc_decide._decision.words import in_words, named
from pymc_decide._fitting.cross_fit import Fold, cross_fit, folds_of, in_row_order
from pymc_decide._fitting.folds import partition
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.refit import Refits
from pymc_decide._prediction.draws import Scorer, log_odds
from pymc_decide._prediction.prediction import OwnActions, Ruling
from pymc_decide._results import percent
from pymc_decide._runtime import slices
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._types import Array, FloatArray, IntArray, Side
from pymc_decide._warnings import holding_warnings

FOLDS = 5  #: behind the cuts. Few, since a validation of the rule repeats them in each of its own
_FOLD_DRAWS = 400  #: a fold gives only probabilities, and no intervals


@dataclass(frozen=True)
class Requirements:
    labels: Array
    loss: Loss | None
    positive: Side | None
    rates: dict[str, float]  #: by bound: the most that its error may occur
    confidence: float
    if_atypical: int | None
    atypical_rate: float
    n_actions: int  #: that the risk chooses among

    @classmethod
    def read(cls, params: Mapping[str, Any], labels: Array) -> "Requirements":
        loss, action = params["loss"], params["if_atypical"]
        rates = {
            name: open_share(params[name], name)
            for name in (MISSES, ALARMS)
            if params[name] is not None
        }
        if MISSES in rates:
            rates[MISSES] = 1 - rates[MISSES]
        actions = labels if loss is None else table_of(loss).actions
        place = None if action is None else find(action, places_of(actions))
        if action is not None and place is None:
            if loss is not None:
                raise ValueError(
                    f"if_atypical={action!r} is not among the actions {quote(actions)}. Add it to "
                    f"the loss, as with loss.with_reject(cost, {action!r})."
                )
            loss, place = _with_referral(labels, action), len(labels)
        return cls(
            labels,
            loss,
            find_side(params["positive"], labels, required=bool(rates)),
            rates,
            open_share(params["confidence"], "confidence"),
            place,
            open_share(params["atypical_rate"], "atypical_rate"),
            len(actions),
        )

    def uncut(self, costs: Costs) -> Policy:
        errors = {
            bound: errors_of(bound, costs, self.labels, self.positive or 0)[: self.n_actions]
            for bound in self.rates
        }
        return Policy(self.n_actions, self.positive, errors, {}, self.if_atypical)

    def require_enough(self, training: Training) -> None:
        """So that a bound is refused before any fit."""
        known = np.flatnonzero((training.counts > 0) & ~training.unknown)
        sample = replace(ScoredRows.of(self.labels, training.codes), counts=training.counts).take(
            known
        )
        for bound in self.rates:
            self._allowed(bound, sample, None)

    def learn(
        self, refits: Refits, table: Rows | None, costs: Costs, prior: Prevalence | None, seed: int
    ) -> Policy:
        """`costs` are those of the training rows."""
        policy = self.uncut(costs)
        if not self.rates and self.if_atypical is None:
            return policy
        sample, logs, typicality = self._held_out(refits, table, prior, seed)
        costs, cuts = costs.at(sample.rows), {}
        if self.if_atypical is not None:
            if np.ptp(typicality) == 0:
                raise ValueError(
                    "if_atypical= needs numeric features, by which a row lies far out."
                )
            cut = atypical_below(typicality, sample.mass, self.atypical_rate)
            policy = replace(policy, typical_from=cut)
        for bound in self.rates:
            urgency, own = policy.urgency(bound, costs, logs), self._rows_of(bound, sample)
            share = self._allowed(bound, sample, logs)
            if self.if_atypical in np.flatnonzero(policy.errors[bound]).tolist():
                urgency[odd := typicality < policy.typical_from] = -np.inf
                if np.average(odd[own], weights=sample.mass[own]) > share:
                    raise ValueError(
                        f"The atypical rows alone break {bound}=, since their action is its error. "
                        "Refer them instead, or lower atypical_rate=."
                    )
            cuts[bound] = score_above(urgency[own], sample.mass[own], share)
        policy = replace(policy, cuts=cuts)
        barred = list(policy.barred(costs, logs).values())
        if len(barred) == 2 and (barred[0] | barred[1]).all(axis=1).any():
            raise ValueError(
                f"No cut meets both {MISSES}= and {ALARMS}= on these rows. Loosen one, or give the "
                "loss an action that refers the cases in between."
            )
        return policy

    def own_actions(
        self, policy: Policy, costs: Costs, actions: IntArray, reasons: IntArray
    ) -> OwnActions:
        """From (repeat, obs)."""
        positive = None if self.positive is None else self.labels.take(self.positive)
        words = self.words(policy, costs), self._method()
        return OwnActions(
            actions, True, Ruling(costs.actions, self.loss, positive, REASONS[reasons], *words)
        )

    def words(self, policy: Policy, costs: Costs) -> str:
        place = len(self.labels) - 1 if self.positive is None else self.positive
        label = listed([named(label) for label in self.labels.take([place]).flat], "or")
        shown = costs if len(costs.actions) == self.n_actions else replace(costs, stated=False)
        parts = [in_words(shown, self.labels, int(np.min(place)), label, policy)]
        aims = [
            f"misses at most {percent(rate)} of new cases of {label}"
            if bound == MISSES
            else f"takes at most {percent(rate)} of the new cases without {label} for it"
            for bound, rate in self.rates.items()
        ]
        if aims:
            sure = percent(self.confidence)
            parts.append(f"It is set so that, with {sure} confidence, it {listed(aims)}.")
        if self.if_atypical is not None:
            parts.append(
                f"A case that resembles no class gets {named(costs.actions[self.if_atypical])}. So "
                f"will about {percent(self.atypical_rate)} of ordinary cases."
            )
        return " ".join(parts)

    def _method(self) -> str:
        found = "Each case was given the action of least expected cost"
        if self.rates:
            found += (
                ", within a bound whose cut was an order statistic of the training rows' "
                f"{FOLDS}-fold held-out scores (Tong, Feng and Li 2018)"
            )
        odd = " The cut on typicality was a quantile of its held-out values."
        return f"{found}.{odd if self.if_atypical is not None else ''}"

    def _rows_of(self, bound: str, sample: ScoredRows) -> Any:
        return np.isin(sample.codes, self.positive or 0) == (bound == MISSES)

    def _allowed(self, bound: str, sample: ScoredRows, logs: FloatArray | None) -> float:
        """Two bounds share the chance of failing."""
        own = np.flatnonzero(self._rows_of(bound, sample))
        label = quote(self.labels.take([self.positive or 0]).flat)
        n_rows = sample.counts[own].sum() if are_whole(sample.counts) else len(own)
        rows = f"training rows {'of' if bound == MISSES else 'other than'} {label}"
        if logs is not None and not sample.plain:
            n_rows = _independent(sample.take(own), log_odds(logs[own], self.positive or 0))
            rows = f"independent {rows}"
        rate, confidence = self.rates[bound], 1 - (1 - self.confidence) / len(self.rates)
        stated = f"{bound}={1 - rate if bound == MISSES else rate:g}"
        return allowed_share(rate, n_rows, confidence, stated, rows)

    def _held_out(
        self, refits: Refits, table: Rows | None, prior: Prevalence | None, seed: int
    ) -> tuple[ScoredRows, FloatArray, FloatArray]:
        """The rows that have any weight, with their log probabilities and their typicality."""
        with holding_warnings():
            pieces, parts = partition(refits.training, table, (1, FOLDS), seed)
        refits = Refits(refits.solve, pieces, refits.effort.for_refit(_FOLD_DRAWS))
        fold = np.where(pieces.counts > 0, parts.fit[0], -1)  # a row of no weight needs no score
        folds = folds_of(fold)

        def score(prepared: Prepared, held_out: Fold) -> tuple[FloatArray, FloatArray]:
            posterior = refits.fit(prepared).posterior
            typicality = self.typicality(posterior.scorer(), refits.rows(posterior, held_out.test))
            return refits.log_probability(posterior, held_out.test, prior), typicality

        fold_logs, fold_typicality = zip(
            *cross_fit(pieces, folds, score, "Holding rows out"), strict=True
        )
        logs = np.full((len(fold), len(self.labels)), np.nan)
        typicality = np.full(len(fold), np.nan)
        logs[fold >= 0] = in_row_order(folds, fold_logs)
        typicality[fold >= 0] = in_row_order(folds, fold_typicality)
        rows = np.arange(len(fold)) if parts.row is None else parts.row
        sample = ScoredRows(self.labels, pieces.codes, rows, pieces.counts, groups=parts.groups)
        if not are_whole(pieces.weights):
            sample = replace(
                sample,
                counts=np.ones(len(rows)),
                weights=pieces.counts / pieces.counts[pieces.counts > 0].mean(),
            )
        kept: IntArray = np.flatnonzero(sample.mass)
        sample, follow_up = sample.take(kept), pieces.target.follow_up
        if follow_up is not None:
            sample = replace(sample, pieces=kept).of_known_outcome(follow_up.take(kept))
            kept = sample.places
        return sample, logs[kept], typicality[kept]

    def typicality(self, scorer: Scorer, rows: Array) -> FloatArray:
        """1 for every row, where the rule does not look at it."""
        if self.if_atypical is None or not len(rows):
            return np.ones(len(rows))
        if not scorer.knows_typicality:
            raise ValueError(
                "if_atypical= needs a model that knows how its features are distributed, such as "
                "BayesianDiscriminant, BayesianLogistic, or a Stack that has one."
            )
        return np.concatenate(
            [scorer.typicality(rows[part]) for part in slices(len(rows), scorer.floats_per_row)]
        )


def _with_referral(labels: Array, action: Any) -> Loss:
    """The zero-one loss, and an action that costs what a blind guess would."""
    values = np.vstack([1 - np.eye(len(labels)), np.full(len(labels), 1 - 1 / len(labels))])
    return from_table(LossTable(values[None], name_array([*labels, action]), labels))


def _independent(sample: ScoredRows, scores: FloatArray) -> float:
    """How many independent rows these are worth, for the distribution of their scores."""
    if sample.groups is not None and sample.n_groups > 1:
        groups = np.unique(sample.groups, return_inverse=True)[1]
        ranks = scipy.stats.rankdata(scores)
        sizes, sums = totals(groups, sample.counts), totals(groups, sample.counts * ranks)
        squares = sample.counts @ ranks**2, (sums**2 / sizes).sum(), sums.sum() ** 2 / sizes.sum()
        sample = replace(sample, alike=intraclass_correlation(sizes, *squares))
    return float((sample.class_mass / sample.unit_mass).sum())
