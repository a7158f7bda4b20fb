import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics

from pymc_decide import (
    BayesianDiscriminant,
    Loss,
    ModelWarning,
    Prediction,
    compare,
    cost_curve,
    decide,
    decision_curve,
    evaluate,
    priors,
)
from pymc_decide._decision.loss import costs_for
from pymc_decide._results import MonteCarlo
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.rates import risks
from pymc_decide._scores.sample import ScoredRows
from tests.simulation import classes

X, y = classes(60, seed=1)
X, y = X[:100], y[:100]
CLINIC = {"a": 0.9, "b": 0.1}


@pytest.mark.parametrize("prevalence", [None, CLINIC])
def test_metrics_equal_scikit_learns(fitted, prevalence):
    prediction = fitted.classify(X, prevalence=prevalence)
    result, p = evaluate(prediction, y, positive="b"), prediction.probability.values[:, 1]
    truth, called = y == "b", p > 0.5
    w = {"sample_weight": prevalence and np.where(truth, 0.1 / 40, 0.9 / 60)}
    expected = {
        "accuracy": metrics.accuracy_score(truth, called, **w),
        "risk": metrics.zero_one_loss(truth, called, **w),
        "sensitivity": metrics.recall_score(truth, called, **w),
        "specificity": metrics.recall_score(~truth, ~called, **w),
        "precision": metrics.precision_score(truth, called, **w),
        "npv": metrics.precision_score(~truth, ~called, **w),
        "f1": metrics.f1_score(truth, called, **w),
        "log_loss": metrics.log_loss(truth, p, **w),
        "brier": metrics.brier_score_loss(truth, p, **w),
        "baseline_risk": 0.1 if prevalence else 0.4,
    }
    for name, value in expected.items():
        assert result[name] == pytest.approx(value, abs=1e-12), name
    assert_array_equal(result["confusion"], metrics.confusion_matrix(truth, called))


def test_many_classes_equal_scikit_learns():
    X, y = classes(labels=list("abc"))
    model = BayesianDiscriminant().fit(*classes(labels=list("abc"), seed=1))
    result = evaluate(model.classify(X), y)
    expected = metrics.precision_recall_fscore_support(y, model.predict(X), average=None)[:3]
    assert_allclose([result[f"class_{n}"] for n in ("precision", "sensitivity", "f1")], expected)
    assert result["log_loss"] == pytest.approx(metrics.log_loss(y, model.predict_proba(X)))
    assert "sensitivity" not in result


def test_calibration_equals_scikit_learns(fitted):
    from sklearn.calibration import calibration_curve

    result = evaluate(fitted.classify(X), y).sel(label="b").dropna("bin")
    expected = calibration_curve(
        y == "b", fitted.predict_proba(X)[:, 1], n_bins=10, strategy="uniform"
    )
    assert_allclose([result["calibration_observed"], result["calibration_predicted"]], expected)


def test_no_errors_in_ten_cases_is_no_certainty():
    truth = np.repeat([0, 1], 10)
    result = evaluate(
        Prediction.from_probability(0.1 + 0.8 * truth, labels=[0, 1], positive=1), truth
    )
    assert_allclose(
        result["false_negative_rate_ci"], [0, stats.beta(0.5, 10.5).ppf(0.975)], atol=0.015
    )
    assert result["risk_ci"][1] > 0.1


def test_an_uncertain_prevalence_widens_the_interval(fitted):
    known, vague = (
        evaluate(fitted.classify(X, prevalence=one), y, positive="b")
        for one in (CLINIC, priors.Dirichlet({"a": 9, "b": 1}))
    )
    assert vague["precision"] == pytest.approx(known["precision"])
    assert vague["precision_ci"][0] < known["precision_ci"][0] / 3


@pytest.mark.slow
def test_risk_intervals_cover():
    rng, labels, held = np.random.default_rng(0), np.arange(2), []
    costs = costs_for(Loss.binary(false_positive=1, false_negative=5), labels)
    for run in range(3000):
        truth = 1 * (rng.random(60) < 0.3)
        called = 1 * (rng.random(60) < np.where(truth, 0.85, 0.1))
        draws = risks(
            Bootstrap(ScoredRows.of(labels, truth), MonteCarlo(500, run)), costs, [called[None]]
        )[1]
        low, high = np.quantile(draws, [0.025, 0.975])
        held.append(low <= 0.3 * 0.15 * 5 + 0.7 * 0.1 <= high)
    assert np.mean(held) >= 0.93


def test_a_comparison_is_paired_and_counts_its_flips(fitted, triage):
    models = {"plug-in": fitted.plug_in().classify(X), "Bayes": fitted.classify(X)}
    result = compare(models | {"again": models["plug-in"]}, y, triage, positive="b")
    actions = [decide(one, triage)["decision"].values for one in models.values()]
    costs = [
        triage.to_frame().stack().loc[list(zip(one, y, strict=True))].values for one in actions
    ]
    assert_allclose(result["risk"][:2], np.mean(costs, axis=1))
    assert_array_equal(result["disagree"], actions[0] != actions[1])
    assert result["flip_cost"][1] == pytest.approx((costs[1] - costs[0]).sum())
    assert result["auc"][1] == pytest.approx(
        metrics.roc_auc_score(y, fitted.predict_proba(X)[:, 1])
    )
    assert result["auc_diff_draws"][1].std() < np.hypot(*result["auc_draws"][:2].std("draw")) / 2
    assert (result[["risk_diff_ci", "auc_diff_ci"]].sel(model="again").to_dataarray() == 0).all()
    assert result["prob_best"].sum() == pytest.approx(1)


def test_predictions_for_different_prevalences_need_one_stated(fitted):
    models = {"one": fitted.classify(X), "other": fitted.classify(X, prevalence=CLINIC)}
    with pytest.raises(ValueError, match="different prevalences"):
        compare(models, y)
    with pytest.warns(ModelWarning, match="made for the prevalence a: 0.5.*only reweights"):
        assert compare(models, y, prevalence=CLINIC).attrs["prevalence"] == "a: 0.9, b: 0.1"


def test_cost_and_decision_curves_follow_their_definitions(fitted):
    prediction, truth, called = fitted.classify(X), y == "b", fitted.predict_proba(X)[:, 1] > 0.2
    hits, alarms = (truth & called).mean(), (~truth & called).mean()
    costs = cost_curve(prediction, y, positive="b", ratios=[4]).squeeze()
    benefit = decision_curve(prediction, y, positive="b", thresholds=[0.2]).squeeze()
    assert_allclose(
        [costs[v] for v in ("risk", "act_for_all", "act_for_none")],
        [4 * (0.4 - hits) + alarms, 0.6, 1.6],
    )
    assert_allclose(
        [benefit[v] for v in ("net_benefit", "act_for_all")], [hits - alarms / 4, 0.4 - 0.6 / 4]
    )
