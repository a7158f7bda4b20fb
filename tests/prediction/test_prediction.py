import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from pymc_decide import (
    BayesianDiscriminant,
    DataWarning,
    GaussianClasses,
    Loss,
    Prediction,
    SamplingWarning,
    compare,
    decide,
    roc,
)
from tests.simulation import STRUCTURES, D, classes

rng = np.random.default_rng(0)
LOGS = rng.normal(size=(2, 300, 5, 2)) * 0.7


def test_known_classes_give_the_textbook_posterior_and_gain():
    thirds = dict.fromkeys("abc", 1 / 3)
    model = GaussianClasses(mean={"a": 0, "b": 1, "c": 2}, cov=1, prevalence=thirds)
    prediction, expected = model.classify([[0]]), np.array([[0.574097, 0.348207, 0.077696]])
    assert_allclose(prediction.probability, expected, atol=1e-6)
    assert_allclose(prediction.gain, 3 * expected, atol=3e-6)


def test_generative_draws_are_averaged_before_normalising():
    found = Prediction.from_log_joint(LOGS, labels=["b", "a"]).probability.sel(label=["b", "a"])
    joint = np.exp(LOGS).mean(axis=(0, 1))
    assert_allclose(found, joint / joint.sum(axis=1, keepdims=True))


def test_discriminative_draws_have_equal_weights():
    p = softmax(LOGS, axis=-1)
    prediction = Prediction.from_probability(p, labels=[0, 1])
    assert_allclose(prediction.probability, p.mean(axis=(0, 1)))
    assert_allclose(decide(prediction)["weight_ess"], 600)
    expected = np.moveaxis(np.quantile(p, [0.05, 0.95], axis=(0, 1)), 0, -1)
    assert_allclose(prediction.interval(0.9), expected, atol=0.01)


def test_foreign_draws_follow_a_change_of_prevalence():
    p = xr.DataArray([0.5, 0.2], dims="case")
    options = {"labels": ["no", "yes"], "positive": "yes", "prevalence": {"no": 0.9, "yes": 0.1}}
    moved = Prediction.from_probability(p, training_prevalence={"no": 0.5, "yes": 0.5}, **options)
    assert_allclose(moved.probability.sel(label="yes"), [0.1, 1 / 37])
    with pytest.raises(ValueError, match="training_prevalence"):
        Prediction.from_probability(p, **options)


@pytest.mark.parametrize(
    ("p", "labels", "message"),
    [
        ([[0.5, 0.4]], "ab", "sum to 1"),
        ([[np.nan, 1]], "ab", "NaN"),
        ([[-1, 2]], "ab", "outside"),
        ([[0.5, 0.5]], None, "labels="),
        ([[0.5, 0.5]], "abc", "2 columns"),
    ],
)
def test_what_are_no_probabilities_is_refused(p, labels, message):
    with pytest.raises(ValueError, match=message):
        Prediction.from_probability(p, labels=labels and list(labels))


def test_degenerate_weights_give_one_warning_with_a_count():
    logs = LOGS.copy()
    logs[0, 0, :2] += 50
    with pytest.warns(SamplingWarning, match="2 of 5 rows") as caught:
        result = decide(Prediction.from_log_joint(logs, labels=[0, 1]))
    assert len(caught) == 1
    assert_allclose(result["weight_ess"][:2], 1)


@pytest.mark.parametrize("covariance", STRUCTURES)
def test_rows_far_out_stay_finite_and_atypical(covariance):
    model = BayesianDiscriminant(covariance, draws=50).fit(*D)
    for one in (model, model.plug_in()):
        prediction = one.classify([[1e3], [1e150], [-1e150]])
        with pytest.warns(DataWarning, match="3 of 3 rows have a typicality under"):
            result = decide(prediction)
        assert np.isfinite(prediction.log_probability).all()
        assert_allclose(prediction.probability.sum("label"), 1)
        assert np.isfinite(result["risk_ci"]).all()
        assert (result["typicality"] < 1e-6).all()


def test_a_rows_result_ignores_the_other_rows(fitted, triage):
    X = classes(500)[0]
    whole, part = decide(fitted.classify(X), triage), decide(fitted.classify(X[:3:-97]), triage)
    xr.testing.assert_allclose(whole.sel(obs=part["obs"]), part, rtol=1e-12)


def test_a_prediction_keeps_its_posterior_and_its_rows():
    X, y = classes()
    model, rows = BayesianDiscriminant().fit(X.to_numpy(), y), X.to_numpy(copy=True)
    expected, prediction = model.predict_proba(rows), model.classify(rows)
    model.fit(rows[::-1], y)
    rows[:] = 0
    assert_array_equal(prediction.probability, expected)


def test_any_scikit_learn_classifier_can_take_part(fitted):
    X, y = classes(seed=1)
    peer = LogisticRegression().fit(X, y)
    theirs = Prediction.from_probability(peer.predict_proba(X), labels=peer.classes_)
    result = compare({"logistic": theirs, "ours": fitted.classify(X)}, y)
    assert result["risk"][0] == pytest.approx(1 - peer.score(X, y))
    with pytest.raises(ValueError, match="no draws"):
        roc(theirs, y, positive="b", uncertainty="both")


def test_rounded_probabilities_are_renormalised():
    thirds = Prediction.from_probability([[0.3333] * 3], labels=list("abc"))
    assert_allclose(thirds.probability, 1 / 3, rtol=1e-14)
    with pytest.raises(ValueError, match="sum to 1"):
        Prediction.from_probability([[0.5, 0.3]], labels=list("ab"))


def test_bambis_dimensions_are_understood_and_its_row_numbers_are_no_index():
    coords = {"__obs__": range(5), "kind_dim": ["b", "a"]}
    p = xr.DataArray(softmax(LOGS, axis=-1), coords, ["chain", "draw", *coords])
    prediction = Prediction.from_probability(p)
    assert_allclose(prediction.probability.sel(label=["b", "a"]), p.mean(["chain", "draw"]))
    coords = {"obs": [2, 0, 1, 4, 3], "action": ["act"], "label": ["a", "b"]}
    costs = xr.DataArray(np.arange(5.0)[:, None, None] * np.ones(2), coords, list(coords))
    assert_allclose(decide(prediction, Loss(costs))["risk"][:, 0], range(5))


def test_an_unused_level_in_the_training_prevalence_is_ignored():
    shares = pd.Series(pd.Categorical(list("aaab"), list("abc"))).value_counts(normalize=True)
    found = Prediction.from_probability(
        [[0.75, 0.25]], labels=list("ab"), training_prevalence=shares
    )
    assert_allclose(found.gain, 1)


def test_some_rows_keep_their_index_and_their_answers(fitted):
    X = classes(seed=1)[0].rename(index=lambda row: f"case {row}")
    whole, mask = fitted.classify(X), X["x0"] > 6
    xr.testing.assert_allclose(decide(whole.isel(obs=mask)), decide(fitted.classify(X[mask])))
    assert whole.isel(obs=[3, 1]).probability["obs"].values.tolist() == ["case 3", "case 1"]
    with pytest.raises(ValueError, match="index"):
        whole.isel(obs=mask[::-1])
