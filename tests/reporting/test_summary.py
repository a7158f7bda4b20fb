import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pymc_decide as pdc
from pymc_decide import priors, summary
from tests.simulation import STRUCTURES, classes, with_gaps

X, y = classes(seed=1)

LOSS = pdc.Loss({"keep": {"a": 0, "b": 5}, "act": {"a": 1, "b": 0}, "refer": 0.4})
STATED = priors.Conjugate(mean=[5, 5, 5], mean_strength=0.5, cov=[1, 100, 1e4], cov_strength=3)


def results():
    """One of every kind."""
    (X, y), (new, truth), found = classes(), classes(seed=1), {}
    for structure in STRUCTURES:
        model = pdc.BayesianDiscriminant(structure, prior=STATED, draws=100, random_state=0)
        prediction = model.fit(X, y).classify(with_gaps(new), prevalence={"a": 0.7, "b": 0.3})
        found[f"decide {structure}"] = pdc.decide(prediction, LOSS)
        found[f"left out {structure}"] = pdc.decide(model.leave_one_out(X, y), LOSS)
    both = {"plug-in": model.plug_in().classify(new), "Bayes": model.classify(new)}
    options = {"positive": "b", "draws": 50}
    one = pdc.BayesianDiscriminant(prior=priors.Reference()).fit(X[["x1"]], y)
    two_way = pdc.Loss.binary(false_positive=1, false_negative=3, positive="b", negative="a")
    return found | {
        "evaluate": pdc.evaluate(prediction, truth, **options),
        "compare": pdc.compare(both, truth, LOSS, **options),
        "roc": pdc.roc(prediction, truth, fpr_range=(0, 0.2), **options),
        "operating_points": pdc.operating_points(prediction, truth, max_fpr=0.1, **options),
        "cost_curve": pdc.cost_curve(both, truth, **options),
        "decision_curve": pdc.decision_curve(both, truth, **options),
        "threshold": pdc.threshold(two_way, positive="b", prevalence={"a": 0.7, "b": 0.3}),
        "cut_points": pdc.cut_points(one, LOSS),
        "decision_regions": pdc.decision_regions(model, LOSS, features=["x0", "x1"], resolution=4),
        "implied_risk": pdc.implied_risk(model, draws=50),
        "implied_roc": pdc.implied_roc(model, **options),
        "predictive_check": pdc.predictive_check(model, new, truth, draws=50),
        "prior_sensitivity": pdc.prior_sensitivity(model, X, y, new, LOSS),
        "compare_covariances": pdc.compare_covariances(X, y, draws=50),
        "covariance_difference": pdc.covariance_difference(model),
        "learning_curve": pdc.learning_curve(model, X, y, sizes=[20], repeats=2),
        "prior_predictive": model.sample_prior_predictive(X, y, draws=5),
    }


@pytest.mark.filterwarnings("ignore::pymc_decide.DecideWarning")
def test_every_result_has_a_short_table(fitted, triage):
    prediction, holed = fitted.classify(X), X.assign(x1=np.nan)
    every = results() | {
        "by": pdc.evaluate(prediction, y, triage, by=X["x0"] > 5.5, draws=20),
        "prevalence": pdc.estimate_prevalence(prediction, draws=20),
        "explain": pdc.explain(fitted, X, positive="b"),
        "value": pdc.value_of_measuring(fitted, holed),
        "ranges": pdc.threshold(triage, positive="b"),
    }
    for name, result in every.items():
        table = summary(result)
        assert 0 < len(table) <= 100, name
        assert {"estimate", "lower", "upper"} <= set(table), name
        assert table.index.is_unique, name
        assert table["estimate"].dtype == float, name


def test_the_rows_are_the_results_own_numbers(fitted):
    scores = pdc.evaluate(fitted.classify(X), y, positive="b")
    assert_array_equal(summary(scores).loc["npv"], [scores["npv"], *scores["npv_ci"].values])
    both = pdc.compare({"marker": X["x1"], "model": fitted.classify(X)}, y, positive="b")
    assert_array_equal(summary(both).loc[("auc_diff", "model")][1:], both["auc_diff_ci"][1])
    curve = summary(pdc.decision_curve(fitted.classify(X), y, positive="b", draws=20))
    assert {0.1, 0.2, 0.5} <= set(curve.index.get_level_values("threshold"))


def test_decisions_have_a_row_for_each_case(fitted, triage):
    result = pdc.decide(fitted.classify(X[::-7]), triage)
    table = summary(result)
    assert_array_equal(table.index, X.index[::-7])
    assert_array_equal(table["decision"], result["decision"])
    assert_allclose(table["estimate"], result["risk"].min("action"))
    with pytest.raises(TypeError, match="not Prediction"):
        summary(fitted.classify(X))
