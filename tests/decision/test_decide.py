import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from pymc_decide import BayesianDiscriminant, DataWarning, Loss, Prediction, decide, threshold

COSTS = {"discharge": {"well": 0, "ill": 8}, "treat": {"well": 1, "ill": 0}}
TABLE = pd.DataFrame(COSTS).T.rename_axis(index="action", columns="label")


def known(*ill):
    return Prediction.from_probability([[1 - p, p] for p in ill], labels=["well", "ill"])


@pytest.mark.parametrize(
    "loss",
    [
        Loss(COSTS),
        Loss(TABLE),
        Loss(TABLE.T),
        Loss(xr.DataArray(TABLE).T),
        Loss([[0, 8], [1, 0]], actions=list(COSTS), labels=["well", "ill"]),
    ],
)
def test_every_form_of_a_loss_gives_the_same_risks(loss):
    result = decide(known(0.25), loss)
    assert_allclose(result["risk"], [[2.0, 0.75]])
    assert result["decision"] == "treat"


def test_least_risk_can_overrule_least_error():
    prediction = Prediction.from_log_joint(np.log([[0.9 * 0.2, 0.1 * 0.4]]), labels=[1, 2])
    result = decide(prediction, Loss({1: {1: 0, 2: 6}, 2: {1: 1, 2: 0}}))
    assert_allclose(result["risk"], [[12 / 11, 9 / 11]])
    assert (decide(prediction)["decision"], result["decision"]) == (1, 2)


def test_certainty_follows_its_definition():
    logs = np.random.default_rng(0).normal(size=(1, 2000, 4, 2)) * 0.8
    loss = Loss(COSTS).with_reject(0.6)
    result = decide(Prediction.from_log_joint(logs, labels=["well", "ill"]), loss)
    density = np.exp(logs[0]).sum(axis=-1)
    weights, risks = (
        density / density.sum(axis=0),
        np.exp(logs[0]) / density[..., None] @ loss.to_frame().values.T,
    )
    mean = (weights[..., None] * risks).sum(axis=0)
    assert_allclose(result["risk"], mean)
    assert_allclose(
        result["prob_best"], (weights[..., None] * np.eye(3)[risks.argmin(axis=2)]).sum(axis=0)
    )
    assert_allclose(result["evpi"], mean.min(axis=1) - (weights * risks.min(axis=2)).sum(axis=0))
    assert_allclose(result["weight_ess"], 1 / (weights**2).sum(axis=0))
    bounds = np.quantile(
        risks[:, 0, 0], [0.025, 0.975], weights=weights[:, 0], method="inverted_cdf"
    )
    assert_allclose(result["risk_ci"][0, 0], bounds)


def test_equal_risks_go_to_the_first_action_and_share_prob_best():
    result = decide(known(0.1, 0.7), Loss({"z": {"well": 0.3, "ill": 0.3}, 7: 0.3}))
    assert result["decision"].values.tolist() == ["z", "z"]
    assert result["action"].values.tolist() == ["z", 7]
    assert_allclose(result["prob_best"], 0.5)


def test_point_decisions_leave_out_what_needs_draws():
    assert set(decide(known(0.2), ci_prob=None)) == {"decision", "risk"}


def test_costs_for_each_case():
    costs = xr.DataArray(TABLE) * xr.DataArray([[1, 1], [0.1, 1]], dims=["obs", "action"])
    assert_array_equal(decide(known(0.25, 0.25), Loss(costs))["decision"], ["treat", "discharge"])


def test_uncertain_costs_enter_the_intervals():
    scale = np.c_[np.linspace(0, 1, 2001), np.ones(2001)][None]
    costs = xr.DataArray(TABLE) * xr.DataArray(scale, dims=["chain", "draw", "action"])
    result = decide(known(0.25), Loss(costs)).sel(obs=0, action="discharge")
    assert_allclose(result["risk_ci"], [0.05, 1.95], atol=2e-3)
    assert result["prob_best"] == pytest.approx(0.375, abs=1e-3)


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"a": {"well": 0, "il": 8}}, "lacks the label 'ill'.*unknown label 'il'"),
        ({"a": {"well": 0, "ill": np.nan}}, "'a' for the label 'ill'.*NaN"),
        ([[0, 1], [1, 0]], "actions="),
        (pd.DataFrame([[0, 1], [5, 0]], ["well", "ill"], ["well", "ill"]), "transposed"),
    ],
)
def test_a_wrong_loss_is_explained(costs, message):
    with pytest.raises(ValueError, match=message):
        decide(known(0.5), Loss(costs))


def test_an_action_that_can_never_win_is_named():
    loss = Loss.binary(false_positive=1, false_negative=5)
    loss.with_reject(0.8)
    with pytest.warns(DataWarning, match="'refer' the best"):
        loss.with_reject(0.9, "refer")


def test_the_threshold_is_where_the_decision_turns():
    loss = Loss({"act": {"well": 3, "ill": -1}, "wait": {"well": 1, "ill": 5}})
    found = threshold(loss, positive="ill", prevalence={"ill": 0.2, "well": 0.8})
    assert_allclose(
        [found[v] for v in ("probability", "odds", "likelihood_ratio")], [1 / 4, 1 / 3, 4 / 3]
    )
    assert_array_equal(decide(known(0.2499, 0.2501), loss)["decision"], ["wait", "act"])


@pytest.mark.filterwarnings("ignore:No probability can make")
@pytest.mark.parametrize("seed", range(5))
def test_each_action_wins_in_its_range_of_probability(seed):
    costs = np.random.default_rng(seed).integers(1, 9, (6, 2))
    loss = Loss(np.r_[costs, [[0, 20], [20, 0]]], actions=list("abcdefgh"), labels=["well", "ill"])
    found, grid = threshold(loss, positive="ill"), np.linspace(0.00013, 0.99987, 2000)
    chosen = found.sel(action=decide(known(*grid), loss)["decision"])
    assert ((chosen["probability_from"] <= grid) & (grid <= chosen["probability_to"])).all()
    assert (found["probability_to"] - found["probability_from"]).sum() == pytest.approx(1)


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table, pd.DataFrame])
def test_the_columns_of_any_table_of_costs_are_matched_by_name(kind):
    columns = {"well": [0, 1], "ill": [8, 0]}
    for loss in (
        Loss(kind(columns), actions=list(COSTS), labels=["ill", "well"]),
        Loss(kind(columns | {"action": list(COSTS)})),
    ):
        assert_allclose(decide(known(0.25), loss)["risk"], [[2.0, 0.75]])


def test_a_binary_loss_invents_no_label():
    with pytest.raises(ValueError, match="positive='ill' and negative=0"):
        Loss.binary(false_positive=1, false_negative=2, positive="ill")


def test_the_scorer_takes_weights_and_tunes_a_threshold():
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import TunedThresholdClassifierCV

    rng, y = np.random.default_rng(0), np.repeat(["well", "ill"], 1000)
    X, weights = rng.normal(2.0 * (y == "ill"))[:, None], rng.random(2000)
    model, scorer = LogisticRegression().fit(X, y), Loss(COSTS).scorer()
    treated = model.predict_proba(X)[:, 0] > 1 / 9
    expected = np.average(np.where(y == "ill", 8 * ~treated, treated), weights=weights)
    assert scorer(model, X, y, sample_weight=weights) == pytest.approx(-expected)
    backward = SimpleNamespace(
        classes_=["well", "ill"], predict_proba=lambda X: model.predict_proba(X)[:, ::-1]
    )
    assert pickle.loads(pickle.dumps(scorer))(backward, X, y=y) == pytest.approx(
        scorer(model, X, y)
    )
    tuned = TunedThresholdClassifierCV(model, scoring=scorer).fit(X, y)
    assert tuned.best_threshold_ == pytest.approx(8 / 9, abs=0.06)


def test_many_rows_in_another_unit_get_a_warning_with_their_count(pima):
    X, y, new, _ = pima
    model = BayesianDiscriminant().fit(X, y)
    assert len(decide(model.classify(new), ci_prob=None)["obs"]) == 332
    with pytest.warns(DataWarning, match=r"\d+ of 20 rows have a typicality under"):
        decide(model.classify(new[:20].assign(glu=new["glu"] / 18)))
