import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

import pymc_decide as pdc
from pymc_decide import BayesianLogistic, decide
from tests import data
from tests.benchmarks.logistic import TABLES, against_nuts
from tests.simulation import classes, mixed, with_gaps


def fit(X, y, **settings):
    return BayesianLogistic(random_state=0, **settings).fit(X, y)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_pass():
    results = check_estimator(BayesianLogistic(draws=50))
    assert {result["status"] for result in results} <= {"passed", "skipped"}


@pytest.mark.parametrize("y", [[0, 0, 1, 0, 0, 1, 1, 1], [0, 0, 0, 0, 1, 1, 1, 1]])
def test_one_feature_agrees_with_importance_sampling_from_the_prior(y):
    """The second set is separated."""
    rng, x, new = np.random.default_rng(0), np.arange(8.0), np.array([-2, 2, 3, 6.0])
    standard = [(values - x.mean()) / x.std() for values in (x, new)]
    scale = 1.5 * np.exp(1.25 * rng.normal(size=(400_000, 1)))
    intercept, slope = np.sqrt(2) * rng.normal(size=(2, 400_000, 1)) * [10 + 0 * scale, scale]
    logs = stats.logistic.logcdf((2 * np.array(y) - 1) * (intercept + slope * standard[0]))
    expected = softmax(logs.sum(axis=1)) @ expit(intercept + slope * standard[1])
    assert_allclose(fit(x[:, None], y).predict_proba(new[:, None])[:, 1], expected, atol=0.02)


@pytest.mark.slow
@pytest.mark.oracle
@pytest.mark.parametrize("name", TABLES)
def test_the_approximation_agrees_with_nuts(name):
    assert against_nuts(name)["Largest difference"] < 0.02


def test_the_plug_in_and_the_coefficients_are_scikit_learns_in_the_users_units():
    X, y = classes(400, labels=list("abc"))
    model, peer = (
        fit(X, y),
        LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(X, y),
    )
    assert_allclose(model.plug_in("mle").classify(X).probability, peer.predict_proba(X), atol=1e-5)
    coef, over = model.idata_.posterior["coef"], ["chain", "draw"]
    assert (abs(coef.mean(over) - (peer.coef_[1:] - peer.coef_[0])) < 0.5 * coef.std(over)).all()


def test_separated_classes_give_finite_answers_and_no_maximum():
    X, y = data.rows("iris")
    model = fit(X, y == "setosa")
    assert np.isfinite(model.predict_log_proba(X)).all()
    assert model.diagnostics_["efficiency"] < 0.97
    assert model.diagnostics_["ess"] > 400
    with pytest.raises(ValueError, match=r"separate.*posterior_mean"):
        model.plug_in("mle")


def test_the_doubt_about_a_gap_reaches_the_interval():
    X, y = classes(1000)
    model, row = fit(X, y), X.mean().to_frame().T
    whole, holed = (
        np.ptp(model.classify(one).interval().values[0, 1]) for one in (row, row.assign(x1=np.nan))
    )
    assert holed > 5 * whole


def test_a_prevalence_moves_the_odds_from_the_training_rows_own():
    X, y = classes()
    model = fit(X[:45], y[:45])
    own, even = (
        model.classify(X, prevalence=one).log_probability.diff("label")
        for one in (None, {"a": 0.5, "b": 0.5})
    )
    assert_allclose(even - own, np.log(2))


def test_a_saved_fit_of_a_mixed_table_opens_whole(tmp_path):
    X, y = mixed(labels=list("abc"))
    model = fit(holed := with_gaps(X), y, gaussianize=True)
    model.save(tmp_path / "model.nc")
    loaded = pdc.load(tmp_path / "model.nc")
    assert decide(loaded.classify(holed)).identical(decide(model.classify(holed)))
    assert (loaded.get_params(), loaded.diagnostics_) == (model.get_params(), model.diagnostics_)
    assert "ward: 'east'" in loaded.idata_.posterior["feature"]


@pytest.mark.slow
def test_the_users_graph_has_the_same_posterior():
    import pymc as pm

    X, y = mixed()
    with BayesianLogistic().build_model(X, y):
        idata = pm.sample(
            nuts_sampler="nutpie", random_seed=1, target_accept=0.9, progressbar=False
        )
    found = pdc.Prediction.from_probability(idata.posterior["p"]).probability
    assert_allclose(found, pd.DataFrame(fit(X, y).predict_proba(X)), atol=0.02)
