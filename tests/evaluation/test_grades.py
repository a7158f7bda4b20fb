"""Labels that are grades, and risks that are all small."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.metrics import brier_score_loss, log_loss, recall_score, roc_auc_score

import pymc_decide as pdc
from pymc_decide import BayesianDiscriminant, Loss, Prediction, compare, evaluate, plots
from tests.simulation import classes

GRADES, HIGH = ["none", "mild", "moderate", "severe"], ["moderate", "severe"]
(X, y), (NEW, TRUTH) = classes(25, 2, GRADES), classes(40, 2, GRADES, seed=1)
ORDERED, ILL = pd.Series(pd.Categorical(TRUTH, GRADES, ordered=True)), np.isin(TRUTH, HIGH)
MODEL = BayesianDiscriminant("shared", draws=50, random_state=0).fit(X, y)
PREDICTION = MODEL.classify(NEW)
RISK = PREDICTION.probability.sel(label=HIGH).sum("label").values
MERGED = Prediction.from_probability(RISK, labels=[False, True], positive=True)
FEW = {"draws": 200}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("score", "name"),
    [
        (pdc.roc, "auc"),
        (pdc.operating_points, "sensitivity"),
        (pdc.decision_curve, "net_benefit"),
        (pdc.cost_curve, "act_for_all"),
        (evaluate, "calibration_slope"),
        (evaluate, "observed_over_expected"),
    ],
)
def test_several_positive_labels_count_as_one(score, name):
    found = score(PREDICTION, TRUTH, positive=HIGH, **FEW)
    assert_allclose(found[name], score(MERGED, ILL, **FEW)[name], atol=1e-9)
    assert found.attrs["positive"] == "moderate or severe"


def test_their_rates_are_of_any_of_their_actions():
    found = evaluate(PREDICTION, TRUTH, positive=HIGH, **FEW)
    assert found["sensitivity"] == pytest.approx(
        recall_score(ILL, np.isin(MODEL.predict(NEW), HIGH))
    )
    assert plots.plot_calibration(found).lines
    both = pdc.compare({"model": PREDICTION, "x": NEW["x0"]}, TRUTH, positive=HIGH, **FEW)
    assert_allclose(both["auc"], [roc_auc_score(ILL, one) for one in (RISK, NEW["x0"])])


def test_a_prevalence_mixes_the_labels_of_each_side():
    mix = dict(zip(GRADES, [0.6, 0.2, 0.15, 0.05], strict=True))
    prediction = MODEL.classify(NEW, prevalence=mix)
    risk = prediction.probability.sel(label=HIGH).sum("label")
    expected = roc_auc_score(ILL, risk, sample_weight=pd.Series(TRUTH).map(mix))
    assert pdc.roc(prediction, TRUTH, positive=HIGH, **FEW)["auc"] == pytest.approx(expected)


def test_the_tools_take_several_positive_labels_or_say_why_not():
    found = pdc.explain(MODEL, NEW[:3], positive=HIGH)
    assert_allclose(found["evidence"].sum("feature") + found["prior_log_odds"], logit(RISK[:3]))
    implied = pdc.implied_roc(MODEL, positive=HIGH, draws=10)["auc"]
    held = pdc.roc(pdc.validate(MODEL, X, y, repeats=1), y, positive=HIGH, **FEW)["auc"]
    assert_allclose([implied, held], roc_auc_score(ILL, RISK), atol=0.08)
    with pytest.raises(ValueError, match="takes one label"):
        pdc.effects(pdc.BayesianLogistic(draws=10).fit(X, y), positive=HIGH)
    with pytest.raises(ValueError, match="not all"):
        pdc.roc(PREDICTION, TRUTH, positive=GRADES)


@pytest.mark.parametrize("loss", [None, Loss.zero_one(GRADES[::-1]).with_reject(0.7)])
def test_grades_keep_their_order_and_agreement_lies_on_the_diagonal(loss):
    found = evaluate(PREDICTION, ORDERED, loss, **FEW)
    assert found["label"].values.tolist() == found["action"].values.tolist()[:4] == GRADES
    assert (
        np.trace(found["confusion"])
        == (pdc.decide(PREDICTION, loss)["decision"].values == TRUTH).sum()
    )
    assert pdc.roc(PREDICTION, ORDERED, **FEW)["label"].values.tolist() == GRADES
    assert MODEL.classes_.tolist() == sorted(GRADES)


def test_a_plot_sets_each_action_under_its_label():
    ax = plots.plot_confusion(evaluate(PREDICTION, TRUTH, Loss.zero_one(GRADES), **FEW))
    across, down = (
        [tick.get_text() for tick in axis.get_ticklabels()] for axis in (ax.xaxis, ax.yaxis)
    )
    assert across == down


@pytest.mark.parametrize("positive", [None, HIGH])
@pytest.mark.slow
def test_a_report_of_grades(positive):
    page, plain = (
        pdc.report(PREDICTION, y=one, positive=positive, draws=20) for one in (ORDERED, TRUTH)
    )
    for name in ("confusion", "loss", "classes"):
        assert page.tables[name].index.tolist() == GRADES
        own = plain.tables[name]
        pd.testing.assert_frame_equal(page.tables[name].loc[own.index, own.columns], own)
    assert page.finding == plain.finding


def test_a_report_of_ordered_bools():
    ordered = pd.Series(pd.Categorical(ILL, [True, False], ordered=True))
    assert pdc.report(MERGED, y=ordered, draws=20).tables["confusion"].index.tolist() == [
        True,
        False,
    ]


def test_small_risks_have_bins_and_a_curve_of_their_own():
    bands, rng = np.array([0.0005, 0.001, 0.002, 0.004, 0.008]), np.random.default_rng(0)
    risk = np.repeat(bands, 20_000)
    ill = rng.random(len(risk)) < 2 * risk
    prediction = Prediction.from_probability(risk, labels=[False, True], positive=True)
    found = evaluate(prediction, ill, **FEW)
    own = found.sel(label=True)
    assert_array_equal(own["calibration_count"][:5], 20_000)
    assert_allclose(own["calibration_predicted"][:5], bands)
    assert_allclose(own["calibration_observed"][:5], ill.reshape(5, -1).mean(axis=1))
    curve = own["calibration_curve"].dropna("predicted")
    assert len(curve) >= 50
    assert_allclose(curve, 2 * curve["predicted"], rtol=0.35)
    assert plots.plot_calibration(found).get_xlim()[1] < 0.05


def test_the_bins_of_counted_rows_are_those_of_the_rows_repeated():
    risk, ill = np.r_[np.linspace(0.001, 0.02, 30), 0.6, 0.9], np.arange(32) % 15 == 0
    counts, options = np.r_[np.full(30, 37), 1, 1], {"labels": [False, True], "positive": True}
    tabled = evaluate(Prediction.from_probability(risk, **options), ill, counts=counts, **FEW)
    listed = evaluate(
        Prediction.from_probability(risk.repeat(counts), **options), ill.repeat(counts), **FEW
    )
    assert_array_equal(tabled["calibration_count"], listed["calibration_count"])
    assert tabled["calibration_count"].max() < 200


def test_a_scorer_that_requests_weights_scores_as_before():
    labels, loss = np.array([1, 2, 2, 2]), Loss.zero_one([1, 2])
    sure = DummyClassifier(strategy="constant", constant=2).fit(rows := np.zeros((4, 1)), labels)
    with config_context(enable_metadata_routing=True):
        assert loss.scorer().set_score_request(sample_weight=True)(sure, rows, labels) == -0.25


@pytest.mark.parametrize("mix", [None, {"a": 0.7, "b": 0.2, "c": 0.1}])
def test_the_brier_score_and_log_loss_of_several_labels_are_those_of_the_two_sides(mix):
    rng, labels = np.random.default_rng(0), np.array(["a", "b", "c"])
    probability, truth = rng.dirichlet([1, 1, 1], 90), np.repeat(labels, 30)
    prediction = Prediction.from_probability(probability, labels=labels)
    options = {"positive": ["b", "c"], "prevalence": mix, "draws": 200}
    is_ill, risk = truth != "a", 1 - probability[:, 0]
    weights = None if mix is None else pd.Series(truth).map(mix)
    result = evaluate(prediction, truth, **options)
    for name, metric in {"brier": brier_score_loss, "log_loss": log_loss}.items():
        expected = metric(is_ill, risk, sample_weight=weights)
        assert result[name] == pytest.approx(expected)
        assert result[f"{name}_ci"][0] < expected < result[f"{name}_ci"][1]
    compared = compare({"one": prediction, "other": prediction}, truth, **options)
    assert compared["log_loss"][0] == pytest.approx(result["log_loss"].item())


def test_a_stated_prevalence_serves_where_a_class_has_no_row_or_no_share():
    truth = np.arange(60) % 3
    prediction = Prediction.from_probability(0.1 + 0.7 * np.eye(3)[truth], labels=[0, 1, 2])
    by = np.where(truth == 2, 0, np.arange(60) % 2)
    with pytest.warns(pdc.DataWarning, match="lacks a class"):
        result = evaluate(prediction, truth, prevalence={0: 0.5, 1: 0.3, 2: 0.2}, by=by, draws=20)
    assert_allclose(result["accuracy"], 1)
    result = evaluate(prediction, truth, prevalence={0: 1, 1: 0, 2: 0}, positive=[1, 2], draws=20)
    assert result["specificity"] == 1
