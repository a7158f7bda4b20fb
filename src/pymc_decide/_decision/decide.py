"""The action of least risk for each case, within any capacity, and how sure that is."""

from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import scipy
import xarray as xr

from pymc_decide import _kernels
from pymc_decide._data.names import as_mapping, counted, listed, locate, number, plain
from pymc_decide._data.tables import row_name
from pymc_decide._decision.costs import TIE, Costs, case_actions, own_actions
from pymc_decide._decision.loss import Loss, costs_for, ruling_loss
from pymc_decide._decision.policy import ATYPICAL
from pymc_decide._prediction.draws import RowJob, Scorer, log_posterior
from pymc_decide._prediction.prediction import (
    Cases,
    Prediction,
    cases_of,
    warn_of_weights,
)
from pymc_decide._results import Intervals, Variables, spread_out, storable
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, warn

#: Levels of typicality, each with the share of rows below it that is too many. Real measurements
#: have heavier tails than a model's, so a share must be several times its level.
_LIMITS = {0.001: 0.05, 0.01: 0.16, 0.05: 0.35, 1e-06: 0.03}
_CHANCE = 1e-4
_ALONE = 0.01  #: one row has no share to judge. If all rows are under this level, that is enough
_MOST_NAMED = 5
_SLIP = 1e-20  #: so far out that one row among many is named, as after a slip of unit


def too_many_atypical(typicality: FloatArray) -> str | None:
    """The count in words, if so."""
    total = len(typicality)
    for level, share in _LIMITS.items():
        count = int((typicality < level).sum())
        if count > share * total and scipy.special.bdtrc(count - 1, total, 2 * level) < _CHANCE:
            return _in_words(typicality, level)
    return None


def any_atypical(typicality: FloatArray) -> str | None:
    """The same for rows that are each to be decided, and so matter one by one."""
    if found := too_many_atypical(typicality):
        return found
    if len(typicality) and typicality.max() < _ALONE:
        return _in_words(typicality, _ALONE)
    return _in_words(typicality, _SLIP) if (typicality < _SLIP).any() else None


def _in_words(typicality: FloatArray, level: float) -> str:
    chance = f", where chance would give one in {1 / level:,.0f}" if level > _SLIP else ""
    rows = f"{(typicality < level).sum():,} of {counted(len(typicality), 'row')}"
    return f"{rows} have a typicality under {level:g}{chance}."


def _least_typical(typicality: FloatArray, index: Any) -> str:
    """Name the rows that lie furthest out."""
    furthest = np.argsort(typicality, kind="stable")[:_MOST_NAMED]
    level = max(typicality.min(), _SLIP if typicality.min() < _SLIP else _ALONE)
    names = [row_name(index, row) for row in furthest if typicality[row] <= level]
    if len(names) == 1:
        return f"The furthest out is row {names[0]}."
    return f"The furthest out are the rows {listed(names)}."


def read_capacity(capacity: Any, actions: Array, n_rows: int) -> IntArray:
    """(action,): the most rows for each."""
    if (limits := as_mapping(capacity)) is None:
        raise TypeError(
            f"capacity must be a mapping from action to its most rows, not {capacity!r}."
        )
    room = np.full(len(actions), n_rows)
    places = locate(limits, actions, "The loss", "action", extra=True)
    for a, (action, limit) in zip(places, limits.items(), strict=True):
        room[a] = min(_rows(limit, f"The capacity of {plain(action)!r}", n_rows), n_rows)
    if room.sum() < n_rows:
        stated = ", ".join(f"{a!r}: {n:,}" for a, n in zip(actions.tolist(), room, strict=True))
        raise ValueError(
            f"The capacity limits ({stated}) cannot all be met: they make room for {room.sum():,} "
            f"of {counted(n_rows, 'row')}. Raise one, or leave an action without a limit."
        )
    return room


def _rows(limit: Any, name: str, n_rows: int) -> int:
    if isinstance(limit, bool | np.bool_):
        raise TypeError(f"{name} must be a number of rows or a share, not {limit!r}.")
    value = number(limit, name)
    if value < 0 or (value > 1 and not value.is_integer()):
        raise ValueError(f"{name} must be a whole number of rows, or a share up to 1, not {limit}.")
    if isinstance(limit, Integral) or value > 1:
        return int(value)
    return int(value * n_rows * (1 + 1e-12))


def allocate(risk: FloatArray, chosen: IntArray, room: IntArray) -> tuple[IntArray, FloatArray]:
    """From each row's risks and its free choice: its action, and each action's shadow price."""
    n_rows, n_actions = risk.shape
    if (np.bincount(chosen, minlength=n_actions) <= room).all():
        return chosen, np.zeros(n_actions)
    limited, free = np.flatnonzero(room < n_rows), np.flatnonzero(room >= n_rows)
    # The actions without a limit are one place, in which a row takes the best of them.
    options, room = np.tile(limited, (n_rows, 1)), room[limited]
    if free.size:
        best = np.where(np.isin(chosen, free), chosen, free[risk[:, free].argmin(axis=1)])
        options, room = np.c_[best, options], np.r_[n_rows, room]
    cost = np.take_along_axis(risk, options, axis=1)
    cost -= cost.min(axis=1, keepdims=True)
    where, prices = _kernels.transport.assign(cost, room.astype(np.int64)), np.zeros(n_actions)
    prices[limited] = _savings(cost, where)[-len(limited) :]
    return options[np.arange(n_rows), where], prices


def _savings(cost: FloatArray, where: IntArray) -> FloatArray:
    """(place,): what one more row there saves, with the chain of moves that its vacancy allows.

    The linear program's duals are not unique, and may be what one place less would cost.
    """
    n_places, gains = cost.shape[1], cost[np.arange(len(cost)), where, None] - cost
    move = np.array([gains[where == a].max(axis=0, initial=-np.inf) for a in range(n_places)])
    saved = np.zeros(n_places)
    for _ in range(n_places):
        saved = np.maximum((move + saved[:, None]).max(axis=0), 0)
    return np.where(saved > 1e-12 * cost.max(), saved, 0.0)


def decide(
    prediction: Prediction,
    loss: Loss | None = None,
    *,
    capacity: Any = None,
    ci_prob: float | None = 0.95,
    ci_kind: str = "eti",
) -> xr.Dataset:
    """Pick each case's action of least posterior risk.

    Parameters
    ----------
    prediction
        From a model's ``classify``.
    loss
        Zero-one by default, which picks the most probable label. After :func:`validate`, another
        library's model then keeps the labels that its ``predict`` gave. A :class:`Rule` keeps its
        actions and its loss.
    capacity
        ``{action: limit}``: the most rows that may get an action, as an integer, or as a share of
        the rows, which is a float up to 1.0. The actions are then those of least total risk within
        the limits. Of equal rows, the first get the places.
    ci_prob, ci_kind
        The intervals' width, and ``"eti"`` (equal tails) or ``"hdi"`` (shortest).
        ``ci_prob=None`` leaves out all that needs draws.

    Returns
    -------
    xarray.Dataset
        ``decision(obs)``; ``risk(obs, action)`` and ``risk_ci``; ``prob_best(obs, action)``, the
        probability that an action would win if the parameters were known; ``evpi(obs)``, what
        knowing them would save; ``weight_ess(obs)``, the effective number of draws, or of imputed
        data sets where a discriminant had missing values; and from this
        package's models ``typicality(obs)``, which is near 0 for a row that resembles no class.
        With `capacity` also ``shadow_price(action)``: what one more place would save in all.
        ``prob_best`` and ``evpi`` ignore the limits.

    References
    ----------
    Raiffa, H. and Schlaifer, R. (1961). Applied Statistical Decision Theory, Harvard University.

    Examples
    --------
    >>> from pymc_decide import Loss, Prediction, decide
    >>> prediction = Prediction.from_probability([[0.75, 0.25]], labels=["well", "ill"])
    >>> loss = Loss({"discharge": {"well": 0, "ill": 8}, "treat": {"well": 1, "ill": 0}})
    >>> result = decide(prediction, loss)
    >>> result["decision"].item(), result["risk"].values.round(2).tolist()
    ('treat', [[2.0, 0.75]])
    """
    cases = cases_of(prediction)
    costs = costs_for(ruling_loss(loss, cases), cases.labels, (len(cases), cases.rows.index))
    intervals = None if ci_prob is None else Intervals(ci_prob, ci_kind)
    if capacity is not None and cases.rows.lazy:
        raise ValueError(
            "capacity= needs every row at once. Classify X.compute(), not Dask arrays."
        )
    if capacity is not None and cases.rule is not None:
        raise ValueError("capacity= would overturn this rule's actions. Use its model_ instead.")
    room = None if capacity is None else read_capacity(capacity, costs.actions, len(cases))
    if not cases.rows.lazy:
        floats = len(cases) * (len(costs.actions) * (1 if intervals is None else 4) + 5)
        what = f"Deciding {len(cases):,} rows among {len(costs.actions):,} actions"
        require_memory(floats, what, "Decide fewer rows at a time, or pass Dask arrays.")
    variables, chosen, ess = _point_decisions(cases, costs)
    if room is not None:
        allotted, prices = allocate(variables["risk"][1], chosen, room)
        variables |= {
            "decision": ("obs", costs.actions[allotted]),
            "shadow_price": ("action", prices),
        }
    coords = {"obs": cases.obs, "action": costs.actions}
    if intervals is None:
        return storable(xr.Dataset(variables, coords))
    covers = cases.scorer.covers + ("" if costs.draws is None else ", and about the costs")
    return intervals.dataset(
        variables | _certainty(cases, costs, chosen, ess, intervals), coords, covers
    )


def _point_decisions(cases: Cases, costs: Costs) -> tuple[Variables, Any, Any]:
    scorer, n_actions = cases.scorer, len(costs.actions)
    lazy = cases.rows.lazy
    floats = max(scorer.floats_per_row, n_actions)
    job = RowJob(partial(_choose, scorer, costs), ((), (n_actions,), (), ()), floats, "Deciding")
    chosen, risk, ess, typicality = job.on(cases.rows)
    chosen = chosen.astype(int)
    if lazy:
        decision = chosen.map_blocks(partial(_name, costs.actions), meta=costs.actions[:0])
    else:
        chosen = chosen if own_actions(cases, costs) is None else case_actions(cases, costs)
        decision = costs.actions[chosen]
        warn_of_weights(ess, scorer)
    variables = {"decision": ("obs", decision), "risk": (("obs", "action"), risk)}
    handled = False
    if (own := own_actions(cases, costs)) is not None and cases.rule is not None:
        reasons = cases.rule.reasons[(own == chosen).argmax(axis=0), np.arange(len(cases))]
        variables["reason"], handled = ("obs", reasons), ATYPICAL in reasons
    if scorer.knows_typicality:
        variables["typicality"] = ("obs", typicality)
        if not lazy and not handled and (found := any_atypical(typicality)):
            warn(
                f"{found} {_least_typical(typicality, cases.rows.index)} They resemble no class, "
                "so their decisions may be wrong. Check their units, and that they come from the "
                "population of the training rows. Skewed features do this too, unless the model "
                "has gaussianize=True.",
                DataWarning,
            )
    if cases.pareto_k is not None:
        variables["pareto_k"] = ("obs", cases.pareto_k.copy())
    return variables, None if lazy else chosen, ess


def _name(actions: Array, chosen: IntArray) -> Array:
    return actions[chosen]


def _choose(scorer: Scorer, costs: Costs, rows: FloatArray, at: IntArray) -> tuple[Any, ...]:
    log_likelihood, ess = scorer.integrate(rows)
    probability, here = np.exp(log_posterior(log_likelihood, scorer.prior.mean)), costs.at(at)
    typicality = scorer.typicality(rows) if scorer.knows_typicality else np.nan
    return here.choose(probability), here.risk(probability), ess, typicality


def _certainty(
    cases: Cases, costs: Costs, chosen: Any, ess_of_risks: Any, intervals: Intervals
) -> Variables:
    n_actions, work = len(costs.actions), _Certainty(cases.scorer, costs, chosen, intervals)
    floats = max(len(cases.labels), n_actions) * -(-work.n_draws // cases.scorer.n_draws)
    shapes = ((n_actions, 2), (n_actions,), (), ())
    bounds, prob_best, evpi, ess = cases.draws_job(work, shapes, floats)
    return {
        "risk_ci": (("obs", "action", "ci_bound"), bounds),
        "prob_best": (("obs", "action"), prob_best),
        "evpi": ("obs", evpi),
        "weight_ess": ("obs", np.minimum(ess, ess_of_risks)),
    }


@dataclass
class _Certainty:
    """For a block of rows: intervals on the risks, prob_best, evpi and the weights' ESS."""

    scorer: Scorer
    costs: Costs
    chosen: IntArray | None  #: None for lazy rows, whose decisions are not made yet
    intervals: Intervals

    @property
    def n_draws(self) -> int:
        """A multiple of the scorer's, so that each of its draws is used equally often."""
        own = self.scorer.n_draws
        return own if self.costs.draws is None else own * -(-len(self.costs.draws) // own)

    @cached_property
    def _cost_draws(self) -> tuple[FloatArray, FloatArray]:
        tables = self.costs.tables(self.n_draws)
        return tables, tables - tables.min(axis=1, keepdims=True)

    def __call__(self, rows: FloatArray, at: IntArray) -> tuple[FloatArray, ...]:
        probability, weights = self.scorer.case_draws(rows)
        ess = 1 / np.einsum("ns,ns->n", weights, weights)
        if self.chosen is None:
            chosen = _choose(self.scorer, self.costs, rows, at)[0]
        else:
            chosen = self.chosen[at]
        costs = self.costs.at(at)
        if costs.draws is None:
            risk = costs.expected @ probability
            unavoidable = costs.expected.min(axis=1).any()
            regret = costs.regret @ probability if unavoidable else risk
        else:
            paired = spread_out(self.n_draws, self.scorer.n_draws)
            probability, weights = probability.take(paired, axis=2), weights.take(paired, axis=1)
            weights /= weights.sum(axis=1, keepdims=True)
            risk, regret = (
                np.einsum("sak,nks->nas", tables, probability, order="C")
                for tables in self._cost_draws
            )
        prob_best, evpi = _kernels.draws.contest(regret, weights, chosen, TIE)
        return self.intervals.weighted(risk, weights), prob_best, evpi, ess
