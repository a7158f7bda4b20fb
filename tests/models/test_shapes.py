"""The one model of the features, on skewed ones: what it imputes, and what it finds atypical."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import pymc_decide as pdc
from pymc_decide import BayesianDiscriminant, BayesianLogistic, GaussianProcess, Rule, Stack, decide
from tests import data
from tests.benchmarks import shapes
from tests.simulation import spectra

MODELS = [BayesianDiscriminant, BayesianLogistic, GaussianProcess, Stack]


def typicality(model, rows):
    return decide(model.classify(rows), ci_prob=None)["typicality"].values


@pytest.fixture(scope="module")
def diabetes():
    X, y = data.rows("diabetes")
    return X, y == "Overt"


def skewed(n_rows, seed=0):
    """Two log-normal features whose logarithms correlate by 0.7, and a risk linear in the first."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(np.exp(rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], n_rows)))
    return X.add_prefix("x"), rng.random(n_rows) < expit(1.5 * X[0] - 4)


@pytest.mark.parametrize("kind", MODELS)
def test_a_row_with_nothing_measured_gets_the_prevalence(kind, diabetes):
    X, y = diabetes
    model = kind(random_state=0).fit(X, y)
    assert_allclose(model.predict_proba(X[:1] * np.nan)[0, 1], y.mean(), atol=0.025)


@pytest.mark.parametrize("kind", [BayesianLogistic, GaussianProcess])
def test_a_skewed_feature_is_imputed_as_its_true_distribution_has_it(kind):
    model = kind(random_state=0).fit(*skewed(1500))
    known = np.array([0.3, 1, 3])
    logs = 0.7 * np.log(known)[:, None] + np.sqrt(0.51) * np.random.default_rng(0).normal(size=9999)
    truth = expit(1.5 * np.exp(logs) - 4).mean(axis=1)
    found = model.predict_proba(pd.DataFrame({"x0": np.nan, "x1": known}))[:, 1]
    assert_allclose(found, truth, atol=0.04)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_a_feature_that_is_mostly_nought_keeps_the_mean_prediction(share):
    rng = np.random.default_rng(0)
    dose = rng.lognormal(size=800) * (rng.random(800) < share)
    X = pd.DataFrame({"dose": dose, "age": rng.normal(size=800)})
    y = rng.random(800) < expit(2 * dose - 2)
    model = BayesianLogistic(draws=250, random_state=0).fit(X, y)
    hidden = model.predict_proba(X[:200].assign(dose=np.nan))[:, 1]
    assert_allclose(hidden.mean(), y.mean(), atol=0.015)


@pytest.mark.parametrize("kind", [BayesianDiscriminant, BayesianLogistic])
def test_the_typicality_of_skewed_rows_is_about_uniform(kind):
    found = typicality(kind(draws=25, random_state=0).fit(*skewed(500)), skewed(4000, seed=1)[0])
    assert 0.02 < np.mean(found < 0.05) < 0.07
    assert np.mean(found < 0.001) < 0.004


@pytest.mark.parametrize("kind", [BayesianDiscriminant, BayesianLogistic])
def test_glucose_in_another_unit_is_referred(kind, diabetes):
    X, y = diabetes[0][["glucose", "sspg"]], diabetes[1]
    rule = Rule(kind(draws=100, random_state=0), if_atypical="refer").fit(X, y)
    assert (rule.predict(X[y].assign(glucose=X["glucose"] / 18)) == "refer").all()
    assert np.mean(rule.predict(X) == "refer") < 0.02


def test_a_row_between_two_classes_is_atypical_for_a_regression():
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 2)) + np.outer(y, [12, 0])
    with pytest.warns(pdc.DataWarning, match="resemble no class"):
        assert typicality(BayesianLogistic(draws=25, random_state=0).fit(X, y), [[6, 0]]) < 1e-4


@pytest.mark.filterwarnings("ignore:.*resemble no class")
def test_a_spectrum_with_a_stray_peak_is_atypical():
    X, y = (one.values for one in data.rows("meats"))
    is_training = np.random.default_rng(0).permutation(len(y)) < 120
    model = BayesianDiscriminant(random_state=0).fit(X[is_training], y[is_training])
    peak = 0.05 * np.exp(-(((np.arange(100) - 60) / 2) ** 2))
    assert 0.35 < np.median(typicality(model, X[~is_training])) < 0.7
    assert typicality(model, X[~is_training] + peak).max() < 0.001


def test_as_many_features_as_rows_can_have_a_rule_for_atypical_ones():
    X, y = spectra(420, width=120)
    rule = Rule(BayesianDiscriminant(random_state=0), if_atypical="refer").fit(X[:120], y[:120])
    assert np.mean(rule.predict(X[120:]) == "refer") < 0.04
    assert (rule.predict(X[120:] + 0.05 * (np.arange(120) == 60)) == "refer").all()


def test_replicates_do_not_make_new_samples_atypical():
    X, y = spectra(230, noise=0.01)
    sample = np.repeat(np.arange(30), 3)
    scans = X[sample] + np.random.default_rng(0).normal(0, 0.001, (90, 100))
    model = BayesianDiscriminant(random_state=0).fit(scans, y[sample], groups=sample)
    assert 0.3 < np.median(typicality(model, X[30:])) < 0.75


@pytest.mark.slow
def test_sound_halves_of_real_tables_get_no_warning():
    warned = [
        shapes.quietly(shapes.judge_sound_half, name)["Warned"] for name in shapes.real_tables()
    ]
    assert sum(warned) <= 1
