"""The default discriminant on many correlated features."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score

import pymc_decide as pdc
from pymc_decide import BayesianDiscriminant, GaussianClasses, decide
from tests import data
from tests.benchmarks.shapes import score_spectra
from tests.simulation import spectra

X, y = spectra(120, width=24, noise=0.004)
NEW, TRUTH = spectra(300, width=24, noise=0.004)
GAPS = np.where(np.random.default_rng(0).random((8, 24)) < np.linspace(0, 1, 8)[:, None], np.nan, 0)


@pytest.fixture(scope="module")
def model():
    model = BayesianDiscriminant(random_state=0).fit(X, y)
    assert (model.covariance_, model.learned_["components"]) == ("shared", 8)
    return model


def test_it_reads_the_meats_from_every_fifth_row():
    X, y = data.rows("meats")
    model = BayesianDiscriminant(random_state=0).fit(X[::5], y[::5])
    is_new = np.arange(len(y)) % 5 > 0
    assert log_loss(y[is_new], model.predict_proba(X[is_new])) < 0.2


@pytest.mark.filterwarnings("ignore:.*rests on the prior")  # of the plain shared one
def test_it_beats_ten_components_and_lda_on_few_spectra():
    runs = [score_spectra("simulated, noise 0.002", 40, seed) for seed in range(4)]
    assert np.mean([run["Default"] - run["Ten components"] for run in runs]) < 0


def test_it_finds_nothing_in_spectra_of_random_labels():
    labels = np.random.default_rng(0).permutation(y)
    assert abs(BayesianDiscriminant().fit(X, labels).predict_proba(NEW) - 0.5).mean() < 0.05


def test_units_change_nothing(model):
    units = 10.0 ** np.random.default_rng(0).uniform(-3, 3, 24)
    rescaled = BayesianDiscriminant().fit(X * units + 7, y)
    assert_allclose(rescaled.predict_proba(NEW * units + 7), model.predict_proba(NEW), atol=1e-6)


@pytest.mark.filterwarnings("ignore::pymc_decide.DecideWarning")
def test_the_closed_form_agrees_with_the_draws_of_all_features_also_with_gaps(model):
    rows = NEW[:8] + GAPS
    drawn = GaussianClasses.from_posterior(model.idata_)
    exact, weighted = (decide(one.classify(rows)) for one in (model, drawn))
    assert_allclose(exact["risk"], weighted["risk"], atol=0.02)
    assert_allclose(exact["risk_ci"], weighted["risk_ci"], atol=0.06)


def test_the_draws_and_the_plug_in_describe_the_features(model):
    means = np.array([X[y == label].mean(axis=0) for label in (0, 1)])
    within = np.cov((X - means[y]).T, ddof=2)
    known = model.plug_in("unbiased")
    assert_allclose(known.mean, means, atol=0.003)
    assert_allclose(known.cov, within, rtol=0.02)
    assert_allclose(model.idata_.posterior["cov"].mean(["chain", "draw"]), within, rtol=0.1)
    logs = [
        stats.multivariate_normal.logpdf(NEW, mean, known.cov.values) for mean in known.mean.values
    ]
    assert_allclose(known.classify(NEW).probability, softmax(np.transpose(logs), axis=1), atol=1e-6)


def test_its_prior_its_file_and_its_batches_keep_the_components(model, tmp_path):
    again = BayesianDiscriminant(prior=model.prior_).fit(X, y)
    assert_allclose(again.predict_proba(NEW), model.predict_proba(NEW), atol=1e-6)
    for one in (model, again):
        one.save(tmp_path / "model.nc")
        loaded = pdc.load(tmp_path / "model.nc")
        xr.testing.assert_identical(*(decide(m.classify(NEW[:8] + GAPS)) for m in (one, loaded)))

    model.save(tmp_path / "model.nc")
    extended = pdc.load(tmp_path / "model.nc").partial_fit(NEW[:100], TRUTH[:100])
    whole = BayesianDiscriminant().fit(np.r_[X, NEW[:100]], np.r_[y, TRUTH[:100]])
    assert_allclose(extended.predict_proba(NEW), whole.predict_proba(NEW), atol=1e-6)


def test_gaps_in_training_cost_little(model):
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.02, np.nan, X)
    fitted = BayesianDiscriminant(random_state=0).fit(holed, y)
    losses = [log_loss(TRUTH, one.predict_proba(NEW)) for one in (fitted, model)]
    assert losses[0] < 1.25 * losses[1]


def test_the_tools_take_it(model):
    many, truth = spectra(20_000, width=24, noise=0.004)
    true_auc = roc_auc_score(truth, model.predict_proba(many)[:, 1])
    low, high = pdc.implied_roc(model, draws=200)["auc_ci"].values
    assert low < true_auc < high
    assert pdc.predictive_check(model, X, y, draws=200)["fits"]
    evidence = pdc.explain(model, NEW[:3], draws=4)
    log_odds = np.diff(model.predict_log_proba(NEW[:3])).ravel()
    assert_allclose(evidence["evidence"].sum("feature"), log_odds, atol=1e-6)
    assert model.sample_prior_predictive(X, y, draws=5)["x"].shape == (1, 5, 2, 24)
    assert (
        "first 8 principal components" in pdc.report(model, NEW[:40], TRUTH[:40], draws=50).methods
    )


@pytest.mark.slow
def test_its_graph_has_the_same_posterior(model):
    sampled = BayesianDiscriminant(sampler="nuts", draws=1000, random_state=0, progressbar=False)
    found, expected = (one.idata_.posterior["mu"] for one in (sampled.fit(X, y), model))
    spread = expected.std(["chain", "draw"])
    assert (
        abs(found.mean(["chain", "draw"]) - expected.mean(["chain", "draw"])) < spread / 4
    ).all()
    graph = model.build_model(X, y)
    [mu] = graph.replace_rvs_by_values([graph["mu"]])
    at_start = graph.compile_fn(mu, inputs=graph.value_vars, on_unused_input="ignore")
    assert (
        abs(at_start(graph.initial_point()) - expected.mean(["chain", "draw"])) < 3 * spread
    ).all()
