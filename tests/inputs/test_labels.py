import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pymc_decide import BayesianDiscriminant, decide, evaluate, priors
from tests.simulation import classes

X, y = classes()


@pytest.mark.parametrize("pair", [("健康", "患者"), (False, True), (-7, 2**40), ("<b>", "_a")])
@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pd.Categorical])
def test_labels_come_back_with_their_type(pair, wrap):
    model = BayesianDiscriminant(draws=10).fit(X, wrap([pair[0]] * 30 + [pair[1]] * 30))
    for found in (model.predict(X), decide(model.classify(X))["decision"].values):
        assert {(type(label), label) for label in found.tolist()} == {(type(p), p) for p in pair}


def test_an_unused_level_is_no_class():
    model = BayesianDiscriminant().fit(X, pd.Categorical(y, ["z", "b", "a"]))
    assert model.classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize("sampler", ["exact", "nuts"])
@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X, ["a"] * 60, "one class"),
        (X[:0], y[:0], "no rows"),
        (X, np.linspace(0, 1, 60), "continuous"),
        (X, np.arange(60), "distinct"),
        (X, y[1:], "60 rows.*59"),
        (X, pd.Series(y).mask(X.index.isin([4, 9])), "2 missing labels.*row 4"),
        (X, pd.Series(y)[::-1], "index"),
        (X, ["a", 1] * 30, "mixes"),
    ],
)
def test_what_cannot_be_labels_is_explained(X, y, message, sampler):
    with pytest.raises(ValueError, match=message):
        BayesianDiscriminant(sampler=sampler).fit(X, y)


def test_scoring_refuses_a_label_that_the_model_never_saw(fitted):
    with pytest.raises(ValueError, match="'c', which the model never saw"):
        evaluate(fitted.classify(X), ["c", *y[1:]])


def test_a_prevalence_moves_the_log_odds_and_nothing_else(fitted):
    def log_odds(prevalence):
        return fitted.classify(X, prevalence=prevalence).log_probability.diff("label")

    equal = log_odds({"a": 0.5, "b": 0.5})
    assert_allclose(log_odds({"b": 0.9, "a": 0.1}) - equal, np.log(9))
    assert_allclose(log_odds(priors.Dirichlet({"b": 18, "a": 2})) - equal, np.log(9))


def test_a_prevalence_of_zero_is_allowed(fitted):
    result = decide(fitted.classify(X, prevalence={"a": 0, "b": 1}))
    assert (result["decision"] == "b").all()
    assert (result["risk_ci"].sel(action="b") == 0).all()


@pytest.mark.parametrize(
    ("prevalence", "message"),
    [
        ({"a": -0.1, "b": 1.1}, "'a' is negative"),
        ({"a": 1}, "lacks the label 'b'"),
        ({"a": 0.5, "b": 0.4, "c": 0.1}, "unknown label 'c'"),
        ({"a": 0.5, "b": 0.4}, "sums to 0.9"),
    ],
)
def test_a_wrong_prevalence_is_explained(fitted, prevalence, message):
    with pytest.raises(ValueError, match=message):
        fitted.classify(X, prevalence=prevalence)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"covariance": "tied"}, ValueError, "covariance must be one of"),
        ({"prior": [0.5, 0.5]}, TypeError, "concentration="),
        ({"draws": 2.5}, TypeError, "whole number"),
        ({"concentration": {"a": 1}}, ValueError, "lacks the label 'b'"),
        ({"sampler": "exact", "likelihood": "student"}, ValueError, "no exact sampler"),
        ({"sample_kwargs": {"draws": 5}}, ValueError, "cannot set 'draws'"),
        ({"prior": priors.Conjugate(mean=[1, 2])}, ValueError, "2 features.*expecting 3"),
        ({"prior": priors.Conjugate(cov=-np.eye(3))}, ValueError, "positive definite"),
    ],
)
def test_a_wrong_setting_is_explained(settings, error, message):
    with pytest.raises(error, match=message):
        BayesianDiscriminant(**settings).fit(X, y)


def test_huge_whole_labels_keep_their_values():
    model = BayesianDiscriminant(draws=10).fit(X, [1] * 30 + [2**63 + 1] * 30)
    assert model.classes_.tolist() == [1, 2**63 + 1]
    assert set(decide(model.classify(X))["decision"].values.tolist()) == {1, 2**63 + 1}
