"""Fits of one shape share a compiled model, so most of these use the same small data."""

import _thread
import signal
import threading
from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from pymc_decide import (
    BayesianDiscriminant,
    DataWarning,
    SamplingWarning,
    decide,
    implied_risk,
    load,
    priors,
    report,
)
from pymc_decide._fitting.inference_data import group_of
from pymc_decide._fitting.nuts import NutsModel, sample
from pymc_decide._fitting.run import Run
from tests.simulation import STRUCTURES, at_its_average, classes, with_gaps

X, y = classes()
pytestmark, oracle = pytest.mark.slow, pytest.mark.oracle
STATED = priors.Conjugate(mean=5, mean_strength=0.1, cov=[1, 100, 1e4], cov_strength=3)


def nuts(covariance="full", **settings):
    defaults = {"sampler": "nuts", "draws": 2000, "random_state": 0, "progressbar": False}
    return BayesianDiscriminant(covariance, **defaults | settings)


@pytest.fixture(scope="module")
def sampled():
    return nuts().fit(X, y)


def assert_same_posterior(one, other):
    """Means and standard deviations, within 4.5 Monte Carlo errors."""
    draws = [group_of(model.idata_, "posterior") for model in (one, other)]
    for name in draws[0].data_vars:
        values = [d[name] for d in draws]
        for parts in (values, [(v - v.mean(["chain", "draw"])) ** 2 for v in values]):
            with np.errstate(all="ignore"):  # the zeros of a diagonal covariance
                errors = [az.mcse(part.to_dataset(name="v"))["v"].fillna(0) for part in parts]
            gap = abs((parts[0] - parts[1]).mean(["chain", "draw"]))
            assert (gap <= 4.5 * np.hypot(*errors)).all(), name


@pytest.mark.parametrize("covariance", ["full", "shared", pytest.param("diagonal", marks=oracle)])
@pytest.mark.parametrize("prior", [None, pytest.param(priors.Reference(), marks=oracle)])
def test_nuts_and_the_exact_sampler_agree(covariance, prior):
    models = [nuts(covariance, prior=prior, sampler=s).fit(X, y) for s in ("nuts", "exact")]
    assert_same_posterior(*models)
    assert_allclose(*(model.predict_proba(X) for model in models), atol=0.015)


@pytest.mark.parametrize(
    ("covariance", "likelihood"),
    [
        pytest.param(*pair, marks=[oracle] * (pair != ("full", "student")))
        for pair in product(STRUCTURES, ["normal", "student"])
    ],
)
def test_nuts_and_gibbs_agree(covariance, likelihood):
    rows = with_gaps(X + 3 * X.std().values * (np.arange(60) % 17 == 0)[:, None])
    settings = {"likelihood": likelihood, "prior": STATED}
    models = [nuts(covariance, sampler=s, **settings).fit(rows, y) for s in ("nuts", "gibbs")]
    assert_same_posterior(*models)
    assert_allclose(*(model.predict_proba(with_gaps(X)) for model in models), atol=0.02)


def test_a_reused_compiled_model_forgets_the_data_before(sampled):
    other = classes(3000, seed=5)
    assert_same_posterior(nuts().fit(*other), nuts(sampler="exact").fit(*other))
    assert_array_equal(nuts().fit(X, y).predict_proba(X), sampled.predict_proba(X))


def test_units_and_constant_columns_change_nothing(sampled):
    odd = (X * [1e-12, 1, 1e12] + [0, 1e9, 0]).assign(flat=0.1)
    with pytest.warns(DataWarning, match="'flat'"):
        assert_allclose(nuts().fit(odd, y).predict_proba(odd), sampled.predict_proba(X), atol=0.02)


def test_rows_far_out_or_empty_stay_finite(sampled):
    rows = X[:3] * np.array([[1e3], [1e150], [np.nan]])
    prediction = sampled.classify(rows)
    with pytest.warns(DataWarning), pytest.warns(SamplingWarning, match="2 of 3 rows"):
        result, logs = decide(prediction), prediction.log_probability
    assert np.isfinite(logs).all()
    assert_allclose(np.exp(logs[2]), 0.5, atol=0.01)
    assert_allclose(result["typicality"], [0, 0, 1], atol=1e-6)


def test_poor_sampling_gives_one_warning_with_a_remedy():
    with pytest.warns(SamplingWarning, match=r"effective sample size.*more draws") as caught:
        nuts(draws=20, sample_kwargs={"tune": 30}).fit(X, y)
    assert sum(issubclass(one.category, SamplingWarning) for one in caught) == 1


def test_an_interrupt_stops_sampling_and_keeps_the_last_fit(sampled, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    model = nuts().fit(X, y).set_params(sample_kwargs={"tune": 500_000})
    threading.Timer(1.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y == "a")
    assert_array_equal(model.predict(X), sampled.predict(X))


@pytest.mark.filterwarnings("ignore:.*lies so far out")
def test_smoothed_leave_one_out_agrees_with_the_exact_one(sampled):
    prior = at_its_average(sampled.prior_)
    models = [nuts(sampler=s, prior=prior).fit(X, y) for s in ("nuts", "exact")]
    smoothed, exact = (model.leave_one_out(X, y) for model in models)
    assert_allclose(smoothed.probability, exact.probability, atol=0.02)
    assert (smoothed.pareto_k < 0.7).all()
    wild = X.copy()
    wild.iloc[4] += [30, 0, 0]
    with pytest.warns(SamplingWarning, match="1 of 60 rows the Pareto k"):
        assert nuts().fit(wild, y).leave_one_out(wild, y).pareto_k.argmax("obs") == 4


def test_saving_keeps_the_draws_and_their_statistics(sampled, tmp_path):
    sampled.save(tmp_path / "model.nc")
    loaded = load(tmp_path / "model.nc")
    for group in ("posterior", "sample_stats"):
        xr.testing.assert_identical(group_of(loaded.idata_, group), group_of(sampled.idata_, group))


def test_implied_risk_and_the_report_work_from_draws(sampled):
    found, exact = (
        implied_risk(m, draws=300)["risk"].item()
        for m in (sampled, nuts(sampler="exact").fit(X, y))
    )
    assert found == pytest.approx(exact, abs=0.01)
    text = report(sampled, *classes(seed=1), positive="b", draws=100).methods
    assert "4 chains of 2,000 draws" in text
    assert "0 divergences" in text


def test_a_seed_of_128_bits_runs(sampled):
    found = nuts(random_state=2**127).fit(X, y).predict_proba(X)
    assert_allclose(found, sampled.predict_proba(X), atol=0.02)


def test_nan_draws_are_an_error_and_no_interrupt():
    with pm.Model() as model:
        pm.Deterministic("root", pm.math.sqrt(pm.Normal("x")))
    run = Run.read(vars(nuts(draws=50, chains=1, sample_kwargs={"tune": 50})))
    with pytest.raises(ValueError, match="NaN in the draws of 'root'"):
        sample(NutsModel(model, ["x", "root"], {}, None), run)
