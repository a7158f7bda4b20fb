import subprocess
import sys
from itertools import product

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pymc_decide import BayesianDiscriminant, SamplingWarning, decide, load, priors
from tests.benchmarks import posterior_coverage
from tests.models.test_nuts import assert_same_posterior
from tests.simulation import STRUCTURES, classes, mixed, with_gaps

X, y = classes()
SAMPLE = ["chain", "draw"]


def fit(X, y, covariance="full", **settings):
    return BayesianDiscriminant(covariance, random_state=0, **settings).fit(X, y)


@pytest.mark.parametrize("covariance", STRUCTURES)
@pytest.mark.parametrize("prior", [None, priors.Reference()])
def test_without_gaps_it_draws_the_closed_form(covariance, prior):
    models = [fit(X, y, covariance, prior=prior, sampler=s) for s in ("gibbs", "exact")]
    assert_same_posterior(*models)
    assert_allclose(*(model.predict_proba(X) for model in models), atol=1e-3)


def test_gaps_in_one_column_give_the_posterior_of_a_regression():
    """Under Geisser's prior the slope has a Student-t posterior from the complete rows alone."""
    X, y = classes(60, 2)
    X.loc[X["x0"] > X["x0"].groupby(y).transform("median"), "x1"] = np.nan
    cov = fit(X, y, prior=priors.Reference(), draws=10_000).idata_.posterior["cov"].values
    slopes, line = (
        (cov[..., 0, 0, 1] / cov[..., 0, 0, 0]).ravel(),
        stats.linregress(*X[:60].dropna().values.T),
    )
    expected = stats.t(29, line.slope, line.stderr * np.sqrt(28 / 29))
    assert stats.kstest(slopes[::40], expected.cdf).pvalue > 0.01


@pytest.mark.parametrize(("covariance", "likelihood"), [("full", "normal"), ("shared", "student")])
@pytest.mark.slow
def test_per_case_intervals_cover_under_the_prior(covariance, likelihood):
    assert 0.92 <= posterior_coverage.with_gaps(covariance, likelihood, runs=120) <= 0.98


def test_twenty_features_with_gaps_mix_well_and_rest_on_most_imputations():
    import arviz as az

    X, y = classes(150, 20)
    model = fit(holed := with_gaps(X), y)
    assert min(float(one.min()) for one in az.ess(model.idata_, var_names=["mu"]).values()) > 400
    assert decide(model.classify(holed[:20]))["weight_ess"].min() > 50  # of 128


@pytest.mark.filterwarnings("ignore::pymc_decide.DataWarning")
def test_a_row_that_rests_on_few_imputations_says_so(tmp_path):
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 40)
    X = with_gaps(pd.DataFrame(rng.normal(size=(80, 6)) + 0.7 * y[:, None]))
    models = [BayesianDiscriminant("full", random_state=seed).fit(X, y) for seed in range(4)]
    far = 4 * rng.normal(size=(200, 6))
    with pytest.warns(SamplingWarning, match="weight_ess"):
        by_seed = np.array([model.predict_proba(far)[:, 1] for model in models])
    is_rough = np.ptp(by_seed, axis=0) > 0.3
    models[0].save(tmp_path / "model.nc", disclose=True)
    with pytest.warns(SamplingWarning, match="weight_ess"):
        ess = decide(load(tmp_path / "model.nc").classify(far))["weight_ess"].values
    assert is_rough.sum() > 10
    assert (ess[is_rough] < 16).mean() > 0.9
    assert decide(models[0].classify(np.full((1, 6), 0.3)))["weight_ess"] > 100


@pytest.mark.slow
def test_it_needs_no_pymc():
    code = """
import sys
from pymc_decide import BayesianDiscriminant
from tests.simulation import classes, with_gaps
X, y = classes()
for likelihood in ("normal", "student"):
    BayesianDiscriminant(likelihood=likelihood).fit(with_gaps(X), y).idata_
print({"pymc", "pytensor"} & set(sys.modules))"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert output.strip() == b"set()"


def test_a_program_written_for_nuts_keeps_working():
    model = fit(with_gaps(X), y, sample_kwargs={"tune": 300})
    assert not hasattr(model.idata_, "sample_stats")
    for table, setting in ((with_gaps(X), {"target_accept": 0.95}), (X, {"tune": 300})):
        with pytest.raises(ValueError, match=f'{next(iter(setting))}.*sampler="nuts"'):
            fit(table, y, sample_kwargs=setting)


def test_a_short_chain_gives_a_warning():
    with pytest.warns(SamplingWarning, match=r"Gibbs.*effective sample size.*more draws"):
        fit(with_gaps(X), y, draws=20)


def test_chunks_with_gaps_give_the_same_posterior():
    holed = with_gaps(X).to_numpy()
    assert_same_posterior(fit(da.from_array(holed, (25, 3)), y), fit(holed, y))


@pytest.mark.parametrize("likelihood", ["normal", "student"])
def test_a_saved_fit_keeps_its_draws_and_its_answers(tmp_path, likelihood):
    X, y = mixed()
    model = fit(holed := with_gaps(X), y, likelihood=likelihood, gaussianize=True)
    model.save(tmp_path / "model.nc")
    loaded = load(tmp_path / "model.nc")
    assert decide(loaded.classify(holed)).identical(decide(model.classify(holed)))
    assert_array_equal(*(one.idata_.posterior["level_prob"] for one in (loaded, model)))
    assert_array_equal(*(one.plug_in().classify(X).probability for one in (loaded, model)))


@pytest.mark.filterwarnings("ignore::pymc_decide.SamplingWarning")
@pytest.mark.slow
def test_every_combination_of_options_fits_or_is_refused_by_name():
    X, y = mixed()
    options = {
        "covariance": STRUCTURES,
        "prior": [None, priors.Reference(), priors.Conjugate(cov=2), priors.LKJ()],
        "likelihood": ["normal", "student"],
        "sampler": ["auto", "exact", "gibbs"],
        "gaussianize": [False, True],
    }
    for rows, *values in product([X, with_gaps(X, 0.1)], *options.values()):
        settings = dict(zip(options, values, strict=True))
        if isinstance(settings["prior"], priors.LKJ) and settings["sampler"] == "auto":
            continue  # NUTS has tests of its own
        try:
            found = fit(rows, y, draws=20, chains=2, **settings).predict_proba(rows)
        except ValueError as error:
            found = str(error)
        if isinstance(found, str):
            assert any(f"{name}=" in found for name in ("sampler", "gaussianize")), settings
        else:
            assert_allclose(found.sum(axis=1), 1)
