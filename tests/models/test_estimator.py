import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from pymc_decide import (
    BayesianDiscriminant,
    BayesianLogistic,
    decide,
    evaluate,
    priors,
    roc,
    validate,
)
from pymc_decide._models.discriminant.conjugate import NormalInverseWishart
from tests.simulation import STRUCTURES, classes, with_gaps

X, y = classes()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("covariance", STRUCTURES)
@pytest.mark.slow
def test_scikit_learns_checks_pass(covariance):
    results = check_estimator(BayesianDiscriminant(covariance, progressbar=False))
    assert {result["status"] for result in results} <= {"passed", "skipped"}


def test_a_grid_search_over_a_pipeline_scores_the_mean_loss(triage):
    grid = {"bayesiandiscriminant__covariance": STRUCTURES}
    pipeline = make_pipeline(StandardScaler(), BayesianDiscriminant())
    search = GridSearchCV(pipeline, grid, scoring=triage.scorer(), cv=3).fit(X, y)
    best = BayesianDiscriminant(*search.best_params_.values()).fit(X, y)
    new, truth = classes(seed=1)
    expected = evaluate(best.classify(new), truth, triage)["risk"]
    assert -search.score(new, truth) == pytest.approx(expected)


def test_an_unseeded_fit_keeps_its_seed_through_pickling():
    model = BayesianDiscriminant(draws=20).fit(X, y)
    assert decide(pickle.loads(pickle.dumps(model)).classify(X)).identical(
        decide(model.classify(X))
    )


def test_no_training_row_is_kept():
    # The rows take 960,000 bytes, and the three tables of their shapes 4,608.
    assert len(pickle.dumps(BayesianDiscriminant().fit(*classes(20_000)))) < 15_000


def test_showing_and_deciding_make_no_whole_draws(monkeypatch):
    monkeypatch.delattr(NormalInverseWishart, "draw")
    model = BayesianDiscriminant().fit(X, y)
    assert "BayesianDiscriminant" in model._repr_html_()
    assert decide(model.classify(X))["risk_ci"].notnull().all()


def test_a_failed_or_interrupted_fit_leaves_the_model_as_it_was(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    model = BayesianDiscriminant().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="one class"):
        model.fit(X[["x0"]], ["z"] * 60)
    monkeypatch.setattr(NormalInverseWishart, "updated", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[["x0"]], y == "a")
    assert_array_equal(model.predict_proba(X), before)
    assert (model.classes_.tolist(), model.n_features_in_) == (["a", "b"], 3)


def test_batches_continue_a_fit_and_may_bring_new_labels():
    X, y = classes(labels=list("cba"))
    model = (
        BayesianDiscriminant("full")
        .fit(X[:45], y[:45])
        .partial_fit(X[45:][["x1", "x2", "x0"]], y[45:])
    )
    assert_allclose(model.predict_proba(X), BayesianDiscriminant("full").fit(X, y).predict_proba(X))


def test_what_a_batch_cannot_take_is_refused_and_changes_nothing():
    model = BayesianDiscriminant().partial_fit(X, y, classes=["a", "b"])
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="label 'c'"):
        model.partial_fit(X[:1], ["c"])
    with pytest.raises(ValueError, match=r"missing values.*Use fit"):
        model.partial_fit(with_gaps(X), y)
    with pytest.raises(ValueError, match="exact sampler"):
        BayesianDiscriminant(prior=priors.LKJ()).partial_fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


def test_diagonal_fits_use_every_observed_value():
    holed = with_gaps(X)
    known = BayesianDiscriminant("diagonal").fit(holed, y).plug_in()
    assert_allclose(known.mean, holed.groupby(y).mean())
    assert_allclose(np.diagonal(known.cov, axis1=1, axis2=2), holed.groupby(y).var(ddof=0))


@pytest.mark.parametrize("covariance", STRUCTURES)
@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.slow
def test_leaving_one_out_equals_refitting(covariance, reference):
    X, y = classes(9, labels=list("abc"))
    X = with_gaps(X) if covariance == "diagonal" else X
    prior = priors.Reference() if reference else BayesianDiscriminant(covariance).fit(X, y).prior_
    model = BayesianDiscriminant(covariance, prior=prior, draws=5000, random_state=0)
    left_out = decide(model.fit(X, y).leave_one_out(X, y))
    for row in (0, 10, 26):
        refit = decide(model.fit(X.drop(row), np.delete(y, row)).classify(X.loc[[row]]))
        for name, tolerance in {"risk": 1e-10, "typicality": 1e-10, "risk_ci": 0.02}.items():
            assert_allclose(left_out[name][[row]], refit[name], atol=tolerance)


def test_leave_one_out_refuses_what_it_cannot_answer(fitted):
    with pytest.raises(ValueError, match="not the training rows"):
        fitted.leave_one_out(*classes(seed=1))
    with pytest.raises(ValueError, match="only uncertainty='sample'"):
        roc(fitted.leave_one_out(X, y), y, positive="b", uncertainty="both")
    few = classes(4)
    with pytest.raises(ValueError, match="Without row 0"):
        BayesianDiscriminant(prior=priors.Reference()).fit(*few).leave_one_out(*few)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arviz_loo_takes_rows_that_are_certain_in_every_draw():
    import arviz as az
    from sklearn.datasets import load_iris

    X, y = load_iris(return_X_y=True)
    for model in (BayesianDiscriminant(random_state=0), BayesianLogistic(random_state=0)):
        loo = az.loo(model.fit(X, y).with_log_likelihood(X, y))
        expected = -150 * evaluate(validate(model, X, y, repeats=1), y, draws=2)["log_loss"].item()
        assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(
            expected, abs=2.5
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arviz_loo_agrees_with_the_exact_one():
    import arviz as az
    from scipy.stats import multivariate_normal

    models = {c: BayesianDiscriminant(c, random_state=0).fit(X, y) for c in ("full", "shared")}
    idatas = {name: model.with_log_likelihood(X, y) for name, model in models.items()}
    loo = az.loo(idatas["full"])
    exact = -60 * evaluate(models["full"].leave_one_out(X, y), y)["log_loss"].item()
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(exact, abs=0.3)
    assert set(az.compare(idatas).index) == set(models)
    joint = models["full"].with_log_likelihood(X, y, joint=True)
    one = joint.posterior.isel({"chain": 1, "draw": 2, "class": 0})
    expected = multivariate_normal(one["mu"].values, one["cov"].values).logpdf(X[:30]) + np.log(
        one["class_prob"].item()
    )
    assert_allclose(joint.log_likelihood["y"][1, 2, :30], expected)
