import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

import pymc_decide as pdc
from pymc_decide import BayesianDiscriminant, BayesianLogistic, Stack, decide, priors
from pymc_decide._models.stack.pool import stacking_weights
from tests.benchmarks.logistic import on_noise
from tests.simulation import classes, mixed, with_gaps

X, y = mixed()
TWO = {"shared": BayesianDiscriminant("shared"), "logistic": BayesianLogistic(draws=100)}


@pytest.fixture(scope="module")
def stack():
    return Stack(random_state=0).fit(with_gaps(X, 0.05), y)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("models", [TWO, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_scikit_learns_checks_pass(models):
    assert {result["status"] for result in check_estimator(Stack(models))} <= {"passed", "skipped"}


def test_the_weights_maximise_the_log_score_with_their_prior():
    chances = np.random.default_rng(0).beta([[5], [2], [1]], 2, (3, 80))

    def minus_score(free):
        return -np.log(softmax(free) @ chances).sum() - 0.5 * np.log(softmax(free)).sum()

    expected = softmax(optimize.minimize(minus_score, np.zeros(3)).x)
    assert_allclose(stacking_weights(np.log(chances), np.ones(80)), expected, atol=1e-4)


def test_the_weight_goes_to_the_member_that_can_see_the_difference():
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 80)
    first = rng.normal(size=160)
    model = Stack(random_state=0).fit(
        np.c_[first, (2 * y - 1) * first + rng.normal(0, 0.4, 160)], y
    )
    assert model.weights_[["full", "full, gaussianized", "process"]].sum() > 0.9


def test_its_probabilities_are_the_members_weighted_and_its_draws_agree(stack):
    expected = sum(w * stack.models_[name].predict_proba(X) for name, w in stack.weights_.items())
    assert_allclose(stack.predict_proba(X), expected)
    rare = stack.classify(X, prevalence={"a": 0.9, "b": 0.1})
    assert_allclose(
        rare.log_probability.diff("label")[:, 0],
        np.diff(np.log(expected))[:, 0] - np.log(9),
        atol=1e-2,
    )
    result = decide(rare)
    assert ((result["prob_best"].max("action") > 0.99) <= (result["evpi"] < 0.005)).all()
    assert "typicality" in result
    assert all(
        name in repr(stack) and name in stack._repr_html_() for name in ("held-out", "shared")
    )


def test_noise_costs_little_more_than_the_prior_only_rule():
    assert on_noise(0, features=40) < 1.05


def test_a_member_that_cannot_fit_is_left_out_and_each_warning_comes_once():
    models = TWO | {"strict": BayesianDiscriminant(prior=priors.Reference())}
    with pytest.warns(pdc.DecideWarning) as caught:
        model = Stack(models).fit(X.assign(copy=X["x0"], flat=1.0), y)
    constant, left_out = sorted(str(one.message) for one in caught)
    assert "'flat' is constant" in constant
    assert "'strict' is left out" in left_out
    assert list(model.weights_.index) == list(TWO)
    with pytest.raises(ValueError, match=r"member 'peer'.*'north'"):
        Stack({"peer": LogisticRegression()}).fit(X, y)


@pytest.mark.parametrize("model", [Stack, BayesianLogistic])
def test_bad_input_gets_what_the_discriminant_gives(model):
    for rows, labels in [
        (X.assign(odd="3,14"), y),
        (X, ["a"] * 80),
        (X.assign(x1=np.inf), y),
        (X, y[1:]),
    ]:
        with pytest.raises(ValueError, match=r"\w") as expected:
            BayesianDiscriminant().fit(rows, labels)
        with pytest.raises(ValueError, match=r"\w") as found:
            model().fit(rows, labels)
        assert str(found.value) == str(expected.value)


def test_a_saved_stack_opens_whole(stack, tmp_path):
    stack.save(tmp_path / "model.nc")
    loaded, new = pdc.load(tmp_path / "model.nc"), with_gaps(X[::9])
    assert repr(loaded) == repr(stack)
    for use in (lambda m: m.classify(new), lambda m: m.plug_in().classify(new)):
        assert decide(use(loaded)).identical(decide(use(stack)))


@pytest.mark.slow
def test_leaving_one_out_refits_the_weights_too():
    X, y = classes(8)
    members = {name: BayesianDiscriminant(name) for name in ("shared", "diagonal")}
    model = Stack(members, random_state=0)
    expected = model.fit(X.drop(3), np.delete(y, 3)).predict_proba(X.loc[[3]])[0]
    assert_allclose(model.fit(X, y).leave_one_out(X, y).probability[3], expected)
