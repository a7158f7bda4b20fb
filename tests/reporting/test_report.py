import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from pymc_decide import (
    BayesianDiscriminant,
    GaussianClasses,
    Loss,
    ModelWarning,
    decide,
    evaluate,
    priors,
    report,
)
from pymc_decide._rounding import with_interval
from tests.simulation import classes


def page_of(result, folder):
    result.save(folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def test_users_text_stays_text_and_nothing_is_fetched(tmp_path):
    X, y = classes(labels=["<script>", "$x_$", "_患者"])
    X = X.rename(columns={"x0": "<i>"})
    model = BayesianDiscriminant(draws=25).fit(X[::2], y[::2])
    result = report(model, X[1::2], y[1::2], title="<b>", draws=100)
    page = page_of(result, tmp_path)
    assert not re.search("<script|<i>|<b>|https?:|<link", page)
    assert all(text in page for text in ("&lt;script&gt;", "$x_$", "_患者", result._repr_html_()))
    figures = [base64.b64decode(one) for one in re.findall('base64,([^"]+)"', page)]
    assert len(figures) >= 4
    assert {"<script>", "$x_$", "_患者"} <= {
        e.text for e in ElementTree.fromstring(figures[0]).iter()
    }
    assert (
        result.tables["confusion"].values == confusion_matrix(y[1::2], model.predict(X[1::2]))
    ).all()


def test_the_finding_and_the_methods_follow_the_settings(triage):
    (X, y), clinic = classes(seed=1), {"a": 0.9, "b": 0.1}
    model = BayesianDiscriminant("shared", prior=priors.Reference(), draws=25).fit(*classes())
    options = {"prevalence": clinic, "ci_prob": 0.9, "draws": 200}
    result = report(model, X, y, triage, positive="b", **options)
    scores = evaluate(model.classify(X, prevalence=clinic), y, triage, **options)
    assert with_interval(scores["risk"].item(), *scores["risk_ci"].values) in result.finding
    assert all(text in result.finding for text in ("prior-only", "plug-in", "90%"))
    assert all(
        text in result.methods for text in ("linear", "Geisser", "a: 0.9", "90% equal-tailed")
    )
    dearer = decide(model.classify(X, prevalence=clinic), Loss(triage.to_frame().replace(5, 10)))
    flips = (
        dearer["decision"] != decide(model.classify(X, prevalence=clinic), triage)["decision"]
    ).sum()
    assert (
        result.tables["cost_sensitivity"].loc["keep when b", "actions that change"].iloc[1] == flips
    )


def test_a_slip_of_unit_is_listed(pima, tmp_path):
    X, y, new, truth = pima
    new = new.astype(float)
    new.loc[0, "glu"] /= 18
    result = report(BayesianDiscriminant(draws=25).fit(X, y), new, truth, positive="Yes", draws=100)
    listed = result.tables["least_typical"].head(30)
    assert listed.loc[0, "furthest feature"] == "glu"
    assert "does not fit" in page_of(result, tmp_path)


def test_conflicts_and_optimism_get_a_caution(fitted, tmp_path):
    X, y = classes()
    assert "training rows, so" in page_of(report(fitted, X, y, draws=100), tmp_path)
    shuffled = np.random.default_rng(0).permutation(y)
    assert "conflicts with" in page_of(
        report(fitted, X, shuffled, positive="b", draws=100), tmp_path
    )


def test_an_undefined_plug_in_is_said_to_be_so(tmp_path):
    with pytest.warns(ModelWarning):
        model = BayesianDiscriminant(draws=25).fit(*classes(3))
    assert "plug-in is undefined" in page_of(
        report(model, *classes(), positive="b", draws=100), tmp_path
    )


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.86123, 0.81, 0.9049), "0.86 (0.81 to 0.90)"),
        ((0.99871, 0.9951, 0.9997), "0.9987 (0.9951 to 0.9997)"),
        ((12345.6, 11012, 14567), "12,300 (11,000 to 14,600)"),
        ((-0.001, -0.2, 0.2), "0.00 (-0.20 to 0.20)"),
        ((0.3, 0.3, 0.3), "0.3"),
    ],
)
def test_numbers_are_rounded_to_their_uncertainty(numbers, text):
    assert with_interval(*numbers) == text


def test_rows_of_the_model_conflict_with_nothing_whatever_their_mix(tmp_path):
    shares, y = {0: 0.1, 1: 0.1, 2: 0.8}, np.repeat([0, 1, 2], 300)
    model = GaussianClasses(mean={0: 0, 1: 1, 2: 6}, cov=1, prevalence=shares)
    X = np.random.default_rng(0).normal(np.array([0, 1, 6])[y])
    assert "conflicts" not in page_of(report(model, X, y, positive=0, draws=200), tmp_path)


def test_a_prevalence_of_zero_leaves_out_the_curves():
    X, y = classes(labels=[0, 1])
    result = report(BayesianDiscriminant(draws=25).fit(X, y), X, y, prevalence={0: 1, 1: 0})
    assert "auc" not in result.tables


def test_a_report_on_left_out_rows_says_so(fitted):
    X, y = classes()
    result = report(fitted.leave_one_out(X, y), None, y, positive="b", draws=100)
    assert "60 left-out training rows" in result.finding
    assert "each left out" in result.methods
