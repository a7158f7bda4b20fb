import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, log_expit, logit
from sklearn.gaussian_process.kernels import Matern
from sklearn.utils.estimator_checks import check_estimator

import pymc_decide as pdc
from pymc_decide import BayesianLogistic, GaussianProcess, decide
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._models.process import fit, relevance, sites
from pymc_decide._models.process.basis import Expansion, Scales
from pymc_decide._models.regression.gaps import Gaps
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._models.regression.model import RegressionSettings
from tests.benchmarks.process import TRUTHS, against_nuts, covered, simulate
from tests.simulation import mixed, with_gaps

FEW = {"draws": 100, "random_state": 0}


def prepared(X, y):
    model = GaussianProcess(random_state=0)
    return fit.prepare(
        RegressionSettings.read(vars(model)), Prepared(model._read_training(X, y)), keep_order=True
    )


def excess_log_loss(model, truth, n, seed=0):
    rng = np.random.default_rng(seed)
    (X, y, _), (new, _, chances) = simulate(truth, n, rng), simulate(truth, 2000, rng)
    return stats.entropy(chances, model.fit(X, y).predict_proba(new), axis=1).mean()


@pytest.mark.parametrize("name", ["a parabola", "a product", "a bump", "three classes"])
def test_it_learns_what_a_line_cannot(name):
    ours, line = (
        excess_log_loss(kind(**FEW), TRUTHS[name], 300)
        for kind in (GaussianProcess, BayesianLogistic)
    )
    assert ours < 0.5 * line


@pytest.mark.parametrize("name", ["a line", "noise"])
def test_it_invents_little(name):
    assert excess_log_loss(GaussianProcess(**FEW), TRUTHS[name], 300) < 0.02


def test_beyond_the_rows_that_are_searched_all_rows_count():
    few, many = (
        excess_log_loss(GaussianProcess(**FEW), TRUTHS["a rare class"], n) for n in (600, 6000)
    )
    assert many < min(few, 0.003)


def test_many_repeated_rows_do_not_make_the_labels_seem_certain():
    rng = np.random.default_rng(0)
    X = rng.integers(5, size=(10_000, 4)) - 2
    truth = expit(X @ [0.5, -0.3, 0.2, 0])
    model = GaussianProcess(**FEW).fit(X, rng.random(10_000) < truth)
    assert (model.predict_proba(X[:500])[:, 1] - truth[:500]).std() < 0.025


def test_a_row_of_next_to_no_weight_counts_for_nothing():
    X, y, _ = simulate(TRUTHS["a line"], 150, np.random.default_rng(0))
    weights, model = 5 * 0.75 ** np.arange(150), GaussianProcess(random_state=0)
    found = model.fit(X, y, weights).predict_proba(X)
    assert_allclose(found, model.fit(X[:40], y[:40], weights[:40]).predict_proba(X), atol=0.05)


@pytest.mark.parametrize("name", ["a wave", "a product"])
def test_intervals_cover_and_are_not_vague(name):
    found = [covered(GaussianProcess(draws=100), TRUTHS[name], 200, seed) for seed in range(10)]
    share, width = np.mean(found, axis=0)
    assert 0.88 < share < 0.995
    assert width < 0.65


def test_the_relevant_columns_and_the_right_part_stand_out():
    X, y, _ = simulate(TRUTHS["a product"], 400, np.random.default_rng(0))
    model = GaussianProcess(random_state=0).fit(X, y)
    found = model.idata_.posterior["relevance"].median(("chain", "draw")).values
    assert found[:2].min() > 2 * found[2:].max()
    assert max(model.learned_, key=model.learned_.get) == "joint"
    assert model.diagnostics_["distinct_draws"] == 32


def test_a_curve_may_differ_by_a_level():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=300), "arm": rng.choice(["a", "b"], 300)})
    y = rng.random(300) < expit(np.where(X["arm"] == "a", 2, -2) * X["dose"])
    new = pd.DataFrame({"dose": [1, 1, -1, -1], "arm": list("abab")})
    found = GaussianProcess(**FEW).fit(X, y).predict_proba(new)[:, 1]
    assert_allclose(found, expit([2, -2, -2, 2]), atol=0.12)


def test_a_missing_value_is_averaged_over_and_not_filled_in():
    X, y, _ = simulate(lambda x: [3 * x[0] ** 2 - 2], 500, np.random.default_rng(0), 2)
    model, grid = (
        GaussianProcess(random_state=0).fit(X, y),
        stats.norm.ppf(np.arange(0.5, 200) / 200),
    )
    each = model.predict_proba(np.c_[grid, 0 * grid])[:, 1]
    unknown = model.classify([[np.nan, 0]])
    assert each[100] < 0.25
    assert unknown.probability[0, 1] == pytest.approx(each.mean(), abs=0.04)
    assert unknown.interval().diff("ci_bound").max() < 0.2  # it is about the parameters
    few = model.set_params(draws=2).fit(X, y).predict_proba([[np.nan, 0]])
    assert few[0, 1] == pytest.approx(each.mean(), abs=0.12)


def test_the_waves_are_a_sample_of_the_matern_kernel():
    X, y, _ = simulate(TRUTHS["a line"], 12, np.random.default_rng(0))
    terms, rows, basis, _ = prepared(X, y)
    rng, stretch, total = np.random.default_rng(1), np.array([0.2, 0.5, 1, 0.1]), 0
    for _ in range(100):
        waves = type(basis).draw(terms, X, rng).waves(rows.design, stretch)
        total += waves @ waves.T / (waves.shape[1] / 2) / 100
    assert_allclose(total, Matern(1 / stretch, nu=1.5)(rows.design[:, 1:]), atol=0.03)


def test_the_sites_give_the_normal_of_least_divergence(monkeypatch):
    monkeypatch.setattr(sites, "_SETTLED", 1e-5)
    x, y = np.array([1.0, 2, 3, -1, -2, -0.5]), np.array([1, 1, 1, 0, 0, 0])
    rows, signed = Regression(x[:, None], y, np.ones(6), 2, Gaps.of([])), x * (2 * y - 1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def divergence(point):
        mean, sd = point[0], np.exp(point[1])
        logs = log_expit(np.outer(mean + sd * nodes, signed) * 2 * rows.to_odds.item())
        return (mean**2 + sd**2) / 2 - point[1] - weights @ logs.sum(axis=1) / weights.sum()

    mean, log_sd = optimize.minimize(divergence, [0, 0]).x
    design, first = 2 * x[:, None], sites.Sites.at(rows, sites.Marginals.first(rows))
    given = sites.weights_given(design, sites.settled_sites(rows, design, first))
    found = given.mean.item(), np.sqrt(given.marginals().cov[0].item()) / 2
    assert_allclose(found, [mean, np.exp(log_sd)], rtol=0.04)  # 32 points miss the tails


@pytest.fixture
def three_classes():
    _, rows, basis, prior = prepared(*mixed(10, list("abc")))
    return rows, basis, prior, sites.Sites.at(rows, sites.Marginals.first(rows))


def test_both_ways_to_the_weights_agree(three_classes):
    own, rng = three_classes[3], np.random.default_rng(0)
    design = rng.normal(size=(30, 3))
    one, other = sites.WeightsByRows(design, own), sites.WeightsByFunctions(design, own)
    precision = np.eye(6) + np.einsum("ni,nab,nj->iajb", design, own.precision, design).reshape(
        6, 6
    )
    cov = np.linalg.inv(precision)
    for given in (one, other):
        assert_allclose(given.mean.ravel(), cov @ (design.T @ own.shift).ravel())
        assert_allclose(np.cov(given.residuals(20_000, rng).reshape(6, -1)), cov, atol=0.01)
    assert_allclose(one.marginals().cov, other.marginals().cov)


def test_the_gradient_is_that_of_the_evidence(three_classes):
    rows, basis, prior, own = three_classes

    def at(logs):
        return relevance._Evidence(Expansion(basis, rows), Scales.of(np.exp(logs)), own)

    def evidence(logs):
        root = np.zeros((30, 2, 30, 2))
        root[np.arange(30), :, np.arange(30)] = own.root
        root, kernel = root.reshape(60, 60), np.kron(at(logs).given.kernel, np.eye(2))
        return stats.multivariate_normal.logpdf(
            own.observed, cov=root.T @ kernel @ root + np.eye(60)
        )

    logs = np.random.default_rng(0).normal(-0.5, 0.3, len(prior.offset))
    assert_allclose(at(logs).gradient(), optimize.approx_fprime(logs, evidence, 1e-6), atol=1e-4)


def test_the_plug_in_is_the_mean_of_the_log_odds():
    X, y = mixed()
    model = GaussianProcess(**FEW).fit(X, y)
    drawn = model.with_log_likelihood(X, y).log_likelihood["y"].values
    odds = np.where(y == "b", 1, -1) * logit(np.exp(drawn)).mean(axis=(0, 1))
    assert_allclose(model.plug_in().classify(X).probability[:, 1], expit(odds), atol=1e-6)


def test_it_opens_whole(tmp_path):
    X, y = mixed(labels=list("abc"))
    model = GaussianProcess(prior=2, gaussianize=True, **FEW).fit(holed := with_gaps(X, 0.05), y)
    model.save(tmp_path / "model.nc")
    loaded = pdc.load(tmp_path / "model.nc")
    assert loaded.get_params() == model.get_params()
    assert loaded.idata_.posterior.identical(model.idata_.posterior)
    for use in (lambda m: m.classify(holed), lambda m: m.plug_in().classify(holed)):
        assert decide(use(loaded)).identical(decide(use(model)))


def test_a_smaller_prior_shrinks_the_probabilities():
    X, y = mixed(10)
    found = pdc.prior_sensitivity(GaussianProcess(**FEW).fit(X, y), X, y, X)["probability"]
    spread = found.std("obs").isel(label=0).to_series()
    assert spread["stronger"] < spread["fitted"] < spread["weaker"]


@pytest.mark.parametrize(
    ("options", "shape", "why"),
    [
        ({"prior": {"x": 1}}, (20, 2), "multiplies the default"),
        ({"sample_kwargs": {"tune": 5}}, (20, 2), "cannot honour"),
        ({}, (20, 1200), "up to 1,000 numbers"),
    ],
)
def test_what_it_cannot_do_is_refused(options, shape, why):
    with pytest.raises(ValueError, match=why):
        GaussianProcess(**options).fit(np.random.default_rng(0).normal(size=shape), [0, 1] * 10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_pass():
    found = check_estimator(GaussianProcess(draws=25))
    assert {result["status"] for result in found} <= {"passed", "skipped"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pymc_decide.SamplingWarning")
def test_the_approximation_agrees_with_nuts():
    found = against_nuts(TRUTHS["a wave"], 80, 0.03, draws=300)
    assert found["Mean"] < 0.04  # a quarter of a posterior sd; these chains alone err by about 0.02
    assert 0.85 < found["Width"] < 1.15
