"""A rule under validation: each fold chooses its cuts anew, from its own training rows."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Rows
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import costs_for
from pymc_decide._decision.policy import REASONS, Policy
from pymc_decide._fitting.folds import Partition
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._fitting.refit import Refits
from pymc_decide._prediction.prediction import Cases
from pymc_decide._rule.requirements import Requirements
from pymc_decide._rule.rule import SEED, Rule
from pymc_decide._runtime import TooLarge
from pymc_decide._types import FloatArray, IntArray


@dataclass(frozen=True)
class RuleInFolds:
    terms: Requirements
    whole: Policy  #: of all rows, which a report states
    costs: Costs
    refits: Refits  #: on the pieces of the rows
    row: IntArray  #: of each piece
    table: Rows | None
    prior: Prevalence | None

    @classmethod
    def of(
        cls,
        rule: Rule,
        on_rows: Refits,
        on_pieces: Refits,
        table: Rows | None,
        parts: Partition,
        prior: Prevalence | None,
    ) -> "RuleInFolds":
        training = on_rows.training
        terms, n_rows = Requirements.read(vars(rule), training.labels), len(training.rows)
        costs = costs_for(terms.loss, training.labels, (n_rows, training.rows.index))
        terms.require_enough(training)
        whole = terms.learn(on_rows, table, costs, prior, SEED)
        row = np.arange(n_rows) if parts.row is None else parts.row
        return cls(terms, whole, costs, on_pieces, row, table, prior)

    def act(
        self, train: IntArray, scored: IntArray, posterior: Posterior, logs: FloatArray
    ) -> IntArray:
        """One code for each row's action and reason."""
        refits, rows = (
            replace(self.refits, training=self.refits.training.take(train)),
            self.row[train],
        )
        table = self.table and self.table.take(rows)
        try:
            policy = self.terms.learn(refits, table, self.costs.at(rows), self.prior, SEED)
        except TooLarge:
            raise
        except ValueError as error:
            raise ValueError(f"In a fold, which has fewer rows than the table: {error}") from error
        typicality = self.terms.typicality(posterior.scorer(), self.refits.rows(posterior, scored))
        actions, reasons = policy.act(self.costs.at(self.row[scored]), logs, typicality)
        return actions * len(REASONS) + reasons

    def attached(self, cases: Cases) -> Cases:
        assert cases.own is not None
        found = np.divmod(cases.own.codes, len(REASONS))
        return replace(cases, own=self.terms.own_actions(self.whole, self.costs, *found))
