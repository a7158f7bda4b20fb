from itertools import product

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment

from pymc_decide import Loss, Prediction, decide, evaluate

ACTIONS, LABELS = ["p", "q", "r", "s"], ["a", "b", "c"]


def problem(n_rows, seed):
    """Costs by case, which are whole numbers in half of the problems so that there are ties."""
    rng = np.random.default_rng(seed)
    p, costs = rng.dirichlet(np.ones(3), n_rows), 4 * rng.random((n_rows, 4, 3))
    p, costs = (np.eye(3)[p.argmax(axis=1)], costs.round()) if seed % 2 else (p, costs)
    table = xr.DataArray(costs, {"action": ACTIONS, "label": LABELS}, ["obs", "action", "label"])
    return Prediction.from_probability(p, labels=LABELS), Loss(table), rng


def total(result):
    return result["risk"].sel(action=result["decision"]).sum().item()


def least_by_assignment(risk, room):
    places = risk[:, np.repeat(range(len(room)), room)]
    return places[linear_sum_assignment(places)].sum()


@pytest.mark.parametrize("seed", range(10))
def test_small_cases_equal_brute_force(seed):
    prediction, loss, rng = problem(6, seed)
    room = rng.integers(0, 3, 3)
    result = decide(prediction, loss, capacity=dict(zip(ACTIONS, room, strict=False)))
    plans = np.array(list(product(range(4), repeat=6)))
    plans = plans[((plans[..., None] == np.arange(3)).sum(axis=1) <= room).all(axis=1)]
    assert total(result) == pytest.approx(result["risk"].values[range(6), plans].sum(axis=1).min())


@pytest.mark.parametrize("seed", range(8))
def test_larger_cases_and_their_shadow_prices_equal_the_assignment_problems(seed):
    prediction, loss, rng = problem(150, seed)
    room = np.r_[rng.integers(0, 45, 3), 150]
    room[3] -= room[:3].sum() * (seed >= 4)  # then every place is taken
    result = decide(prediction, loss, capacity=dict(zip(ACTIONS, room, strict=True)), ci_prob=None)
    risk, least = result["risk"].values, least_by_assignment(result["risk"].values, room)
    assert total(result) == pytest.approx(least)
    assert ((result["action"] == result["decision"]).sum("obs") <= room).all()
    saved = [least - least_by_assignment(risk, room + more) for more in np.eye(4, dtype=int)]
    assert_allclose(result["shadow_price"], saved, atol=1e-9)


def test_a_share_is_rounded_down_and_the_first_of_equal_rows_get_the_places(triage):
    prediction = Prediction.from_probability([0.2] * 7, labels=["a", "b"], positive="b")
    result = decide(prediction, triage, capacity={"refer": 0.5})
    assert_array_equal(result["decision"], ["refer"] * 3 + ["act"] * 4)
    assert result["shadow_price"].sel(action="refer") == pytest.approx(0.4)
    scores = evaluate(prediction, list("aaaaaab"), triage, decisions=result["decision"])
    assert scores["risk"] == pytest.approx((3 * 0.4 + 3) / 7)
    assert decide(prediction, triage, capacity={"refer": 1.0})["shadow_price"].sum() == 0


@pytest.mark.parametrize(
    ("capacity", "message"),
    [
        (dict.fromkeys(ACTIONS, 1), "'p': 1, 'q': 1, 'r': 1, 's': 1.*4 of 6 rows"),
        ({"P": 1}, "lacks the action 'P'"),
        ({"p": -1}, "capacity of 'p'"),
        ({"p": 2.5}, "whole number of rows, or a share"),
    ],
)
def test_limits_that_cannot_be_met_are_named(capacity, message):
    with pytest.raises(ValueError, match=message):
        decide(*problem(6, 0)[:2], capacity=capacity)
