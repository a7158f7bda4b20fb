"""What each action costs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_decide._data.arguments import number
from pymc_decide._data.labels import sort_labels
from pymc_decide._data.names import counted, locate, name_array, quote
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss_table import LossTable, read_loss
from pymc_decide._decision.scorer import LossScorer
from pymc_decide._types import Array, FloatArray
from pymc_decide._warnings import DataWarning, warn


class Loss:
    """The cost of each action under each true label.

    Costs may be negative. Equal risks go to the action that is listed first.

    Parameters
    ----------
    costs
        ``{action: {label: cost}}``, where an action may have one cost for all labels; a table
        with a row for each action, named by its index or by a column ``action``; a DataArray
        ``(action, label)``, which may also vary by ``obs`` (a cost for each case) or by
        ``chain, draw`` (uncertain costs); or a plain array.
    actions, labels
        The names of a plain array's rows and columns. A table's columns are matched by name.

    Examples
    --------
    >>> from pymc_decide import Loss
    >>> Loss({"discharge": {"No": 0, "Yes": 5}, "treat": {"No": 1, "Yes": 0}, "refer": 0.3})
    Loss: the cost of each action under each true label
    label       No  Yes
    action
    discharge  0.0  5.0
    treat      1.0  0.0
    refer      0.3  0.3
    """

    def __init__(self, costs: Any, *, actions: Any = None, labels: Any = None) -> None:
        self._table = read_loss(costs, actions, labels)
        _warn_of_useless_actions(self._table)

    @classmethod
    def zero_one(cls, labels: Iterable[Any]) -> "Loss":
        """Each label is an action, and every error costs 1."""
        labels = list(labels)
        return cls(1 - np.eye(len(labels)), actions=labels, labels=labels)

    @classmethod
    def binary(
        cls, *, false_positive: float, false_negative: float, positive: Any = 1, negative: Any = 0
    ) -> "Loss":
        """The two labels are the actions, and the two errors have their own costs."""
        miss = number(false_negative, "false_negative")
        alarm = number(false_positive, "false_positive")
        labels = [negative, positive]
        if isinstance(negative, str) != isinstance(positive, str) or negative == positive:
            raise ValueError(
                f"Loss.binary has positive={positive!r} and negative={negative!r}, which cannot "
                "be the two labels. Pass both."
            )
        return cls([[0, miss], [alarm, 0]], actions=labels, labels=labels)

    def with_reject(self, cost: float, name: Any = "reject") -> "Loss":
        """This loss and one more action, which costs the same whatever is true."""
        table, extended = self._table, object.__new__(type(self))
        row = np.full_like(table.values[:, :1], number(cost, "cost"))
        values = np.concatenate([table.values, row], axis=1)
        extended._table = replace(table, values=values, actions=name_array([*table.actions, name]))
        _warn_of_useless_actions(extended._table)
        return extended

    def scorer(self) -> Callable[[Any, Any, Any], float]:
        """A scikit-learn ``scoring=``: minus the mean loss of the actions of least risk.

        It works for any classifier or pipeline with ``predict_proba``, takes ``sample_weight``,
        and can tune a ``TunedThresholdClassifierCV``.
        """
        if self._table.varies_by == "obs":
            raise ValueError("A scorer cannot follow costs for each case into the folds.")
        given = self._table.labels
        labels = None if given is None else sort_labels(given, "The loss")[0]
        return LossScorer(partial(costs_for, self), labels)

    def to_frame(self) -> pd.DataFrame:
        """The table, with a row for each action. Costs that vary are averaged."""
        table = self._table
        actions = pd.Index(table.actions, name="action")
        labels = pd.Index(["any"] if table.labels is None else table.labels, name="label")
        return pd.DataFrame(table.values.mean(axis=0), actions, labels)

    def __repr__(self) -> str:
        table = self._table
        layers = counted(len(table.values), "case" if table.varies_by == "obs" else "draw")
        mean = "" if table.varies_by is None else f" (the mean over {layers})"
        lines = self.to_frame().to_string(max_rows=12, max_cols=12).splitlines()
        title = f"Loss: the cost of each action under each true label{mean}"
        return "\n".join([title, *(line.rstrip() for line in lines)])


def table_of(loss: Any) -> LossTable:
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be a Loss, not {type(loss).__name__}: wrap it in Loss(...).")
    return loss._table


def costs_for(
    loss: Loss | None, labels: Array, rows: tuple[int, pd.Index | None] | None = None
) -> Costs:
    """Lay a loss out against these labels. One that varies by case needs the number and the index
    of the `rows`."""
    if loss is None:
        return Costs(labels, 1 - np.eye(len(labels))[None], stated=False)
    table = table_of(loss)
    if (
        table.labels is not None
        and set(table.actions) == set(labels)
        and not set(labels) & set(table.labels)
    ):
        raise ValueError(
            f"The loss has the labels {quote(labels)} as its actions, so it seems to be the wrong "
            "way round. Write it as {action: {label: cost}}."
        )
    if table.labels is None:
        values = np.repeat(table.values, len(labels), axis=2)
    else:
        values = table.values[:, :, locate(labels, table.labels, "The loss", "label")]
    if table.varies_by == "draw":
        # Shuffled, so that they are independent of whatever draws they are paired with.
        shuffled = np.random.default_rng(0).permutation(values)
        return Costs(table.actions, values.mean(axis=0, keepdims=True), shuffled)
    if table.varies_by == "obs":
        values = values[_rows_of(table, rows)]
    return Costs(table.actions, np.ascontiguousarray(values))


def _rows_of(table: LossTable, rows: tuple[int, pd.Index | None] | None) -> Any:
    if rows is None:
        raise ValueError(
            "This has no cases, so it needs one table of costs, not one for each case."
        )
    n_rows, index = rows
    if table.index is not None and index is not None and not table.index.equals(index):
        return locate(index, table.index, "The loss", "obs", extra=True)
    if len(table.values) != n_rows:
        raise ValueError(
            f"The loss has costs for {counted(len(table.values), 'case')}, but the prediction has "
            f"{counted(n_rows, 'row')}."
        )
    return slice(None)


def _warn_of_useless_actions(table: LossTable) -> None:
    if table.varies_by == "obs":
        return
    costs = table.values.mean(axis=0)
    regret = costs - costs.min(axis=0)
    doubtful = np.flatnonzero(regret.min(axis=1) > 0)
    if useless := [table.actions[a] for a in doubtful.tolist() if _best_margin(regret, a) < -1e-9]:
        warn(
            f"No probability can make {quote(useless)} the best action: another always has less "
            "risk. Check the costs.",
            DataWarning,
        )


def _best_margin(regret: FloatArray, action: int) -> float:
    """By how much the action can lead all others, over all class probabilities."""
    gaps = regret[action] - np.delete(regret, action, axis=0)
    n_labels = regret.shape[1]
    solution = scipy.optimize.linprog(
        c=np.r_[np.zeros(n_labels), -1],
        A_ub=np.c_[gaps / regret[action].max(), np.ones(len(gaps))],
        b_ub=np.zeros(len(gaps)),
        A_eq=[np.r_[np.ones(n_labels), 0]],
        b_eq=[1],
        bounds=[(0, 1)] * n_labels + [(None, None)],
    )
    return -solution.fun if solution.success else 0.0
