import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

from pymc_decide import BayesianDiscriminant, GaussianClasses, decide, priors
from tests import data
from tests.benchmarks.posterior_coverage import per_case
from tests.simulation import STRUCTURES, D, classes

each_structure = pytest.mark.parametrize("covariance", STRUCTURES)


def rows_of(source, features):
    name, _, part = source.partition(".csv")
    frame = data.table(name)
    frame = frame.iloc[int(part[1]) :: 2] if part else frame
    return frame[features], frame.iloc[:, -1]


@each_structure
@pytest.mark.parametrize("name", ["pima", "cushings", "iris", "crabs"])
def test_probabilities_equal_mass_and_geissers(name, covariance):
    expected = data.expected(name)
    train, test = (rows_of(expected[part], expected["features"]) for part in ("train", "test"))
    model = BayesianDiscriminant(covariance, prior=priors.Reference()).fit(*train)
    prevalence = dict(zip(expected["classes"], expected["class_prior"], strict=True))
    for kind, values in expected[covariance].items():
        one = model if kind == "reference_predictive" else model.plug_in(kind.split("_")[-1])
        found = one.classify(test[0], prevalence=prevalence).probability
        assert_allclose(found.sel(label=expected["classes"]), values, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("covariance", "estimate", "expected"),
    [
        ("shared", None, 0.802031),
        ("full", None, 0.798096),
        ("diagonal", None, 0.798096),
        ("shared", "mle", 0.952574),
        ("shared", "unbiased", 0.880797),
    ],
)
def test_six_rows_worked_by_hand(covariance, estimate, expected):
    model = BayesianDiscriminant(covariance, prior=priors.Reference()).fit(*D)
    found = (model.plug_in(estimate) if estimate else model).classify([[0]]).probability
    assert found[0, 0] == pytest.approx(expected, abs=1e-6)


def test_a_stated_prior_gives_scipys_student_t():
    (X, y), means, cov = classes(8), {"b": [6, 0, 30], "a": [5, 5, 5]}, np.diag([1, 90, 8000]) + 0.5
    prior = priors.Conjugate(mean=means, mean_strength={"b": 3, "a": 2}, cov=cov, cov_strength=2.5)
    model = BayesianDiscriminant(prior=prior, concentration={"b": 5, "a": 1}).fit(X, y)
    logs = []
    for label, kappa, count in (("a", 2, 9), ("b", 3, 13)):
        own = X[y == label].to_numpy()
        gap, dof = own.mean(axis=0) - means[label], 2.5 + 8 + 2
        psi = 2.5 * cov + 7 * np.cov(own.T) + 8 * kappa / (8 + kappa) * np.outer(gap, gap)
        shape = psi * (kappa + 9) / ((kappa + 8) * dof)
        student = stats.multivariate_t(means[label] + 8 * gap / (8 + kappa), shape, df=dof)
        logs.append(student.logpdf(X) + np.log(count))
    assert_allclose(model.predict_proba(X), softmax(logs, axis=0).T, atol=1e-10)


@each_structure
@pytest.mark.parametrize("d", [1, 5])
def test_per_case_draws_agree_with_weighted_whole_draws(covariance, d):
    X, y = classes(12, d, list("abc"))
    model = BayesianDiscriminant(covariance, draws=10_000, random_state=0).fit(X, y)
    new = X[::6].copy()
    new.iloc[0, 0] = np.nan
    exact, weighted = (
        decide(one.classify(new)) for one in (model, GaussianClasses.from_posterior(model.idata_))
    )
    for name, tolerance in {
        "risk": 0.01,
        "risk_ci": 0.025,
        "prob_best": 0.02,
        "evpi": 0.005,
    }.items():
        assert_allclose(exact[name], weighted[name], atol=tolerance, err_msg=name)

    # After batches, as from draws, the classes themselves judge typicality.
    in_batches = BayesianDiscriminant(covariance).partial_fit(X, y)
    typicality = decide(in_batches.classify(new), ci_prob=None)["typicality"]
    assert_allclose(typicality, weighted["typicality"], atol=0.03)


@pytest.mark.parametrize("covariance", ["full", "shared"])
@pytest.mark.parametrize("d", [3, 25])
@pytest.mark.slow
def test_per_case_intervals_cover_under_the_prior(covariance, d):
    assert 0.93 <= per_case(covariance, d, runs=250) <= 0.97


@each_structure
@pytest.mark.filterwarnings("ignore:1 of 1 row")  # as one row in a hundred should
@pytest.mark.slow
def test_typicality_is_uniform_for_rows_of_the_model(covariance):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        X = rng.normal(size=(17, 3)) + np.repeat([0, 1e3], [9, 8])[:, None]
        model = BayesianDiscriminant(covariance, prior=priors.Reference()).fit(
            X[1:], [0] * 8 + [1] * 8
        )
        found.append(decide(model.classify(X[:1]), ci_prob=None)["typicality"].item())
    assert stats.kstest(found, "uniform").pvalue > 0.01


@each_structure
def test_the_learned_prior_can_be_passed_again(covariance):
    X, y = classes(labels=list("abc"))
    model = BayesianDiscriminant(covariance).fit(X, y)
    again = BayesianDiscriminant(covariance, prior=model.prior_).fit(X[["x2", "x0", "x1"]], y)
    assert_allclose(again.predict_proba(X), model.predict_proba(X))
    assert model.learned_["cov_strength"] == pytest.approx(model.prior_.cov_strength)
    assert again.learned_ == {}


def test_the_default_prior_moves_between_lda_and_qda():
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 300)
    first, second = rng.normal(size=(2, 600))
    strengths = []
    for sign in (1, 2 * y - 1):
        X = np.c_[first, sign * first + second / 2]
        strengths.append(BayesianDiscriminant("full").fit(X, y).learned_["cov_strength"])
    assert strengths[0] > 2 * strengths[1]


def test_prior_draws_have_the_stated_moments():
    prior = priors.Conjugate(mean=[1, 2, 3], mean_strength=4, cov=[4, 9, 16], cov_strength=20)
    draws = BayesianDiscriminant(prior=prior).sample_prior_predictive(*classes(), draws=20_000)
    over = ["chain", "draw", "label"]
    assert_allclose(draws["cov"].mean(over), np.diag([4, 9, 16]), atol=0.12)
    assert_allclose(draws["x"].mean(over), [1, 2, 3], atol=0.08)
    assert_allclose(draws["x"].var(over), np.array([4, 9, 16]) * 1.25, rtol=0.03)


@each_structure
def test_arviz_takes_the_draws_in_the_users_units(covariance):
    import arviz as az

    X, y = classes(200)
    idata = BayesianDiscriminant(covariance, draws=200, random_state=0).fit(X, y).idata_
    summary = az.summary(idata, var_names=["mu"], round_to=5)
    assert summary.loc["mu[b, x1]", "mean"] == pytest.approx(X["x1"][y == "b"].mean(), abs=0.6)
    assert ("class" in idata.posterior["cov"].dims) == (covariance != "shared")
    assert az.plot_forest(idata, var_names=["class_prob"]) is not None
