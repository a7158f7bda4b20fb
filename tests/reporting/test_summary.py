import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pymc_decide as pdc
from pymc_decide import summary
from tests.release.program import results
from tests.simulation import classes

X, y = classes(seed=1)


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
