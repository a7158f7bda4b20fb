"""Codes for a missing value, wild cells, and rounding error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import pymc_decide as pdc
from pymc_decide import (
    BayesianDiscriminant,
    BayesianLogistic,
    DataWarning,
    GaussianProcess,
    Stack,
    decide,
)
from tests import data
from tests.benchmarks.contest import split

MODELS = [BayesianDiscriminant, BayesianLogistic, GaussianProcess, Stack]


def table(n=100, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    columns = {"pressure": rng.normal(120 + 27 * y, 15).round(), "noise": rng.normal(size=n)}
    return pd.DataFrame(columns, [f"r{i}" for i in range(n)]), y


def spoiled(X, rows, value):
    X = X.copy()
    X.iloc[rows, 0] = value
    return X


X, y = table()


@pytest.mark.parametrize("code", [-999, -99, -9, -1, 999, 9999, 999.9, 888])
def test_a_code_in_training_is_named(code):
    for kind in MODELS:
        with pytest.raises(ValueError, match=rf"'pressure' has {code} in 8 rows.*'r3'.*na_values"):
            kind().fit(spoiled(X, slice(3, 11), code), y)


@pytest.mark.parametrize("kind", MODELS)
def test_a_code_in_a_new_row_is_named_also_after_saving(kind, tmp_path):
    kind(random_state=0).fit(X, y).save(tmp_path / "model.nc")
    for code in (-999, -9, 999):
        with pytest.raises(ValueError, match=rf"'pressure' has {code} in 1 row"):
            pdc.load(tmp_path / "model.nc").predict(spoiled(X, 0, code)[:1])


def test_a_code_is_named_in_a_later_batch_and_after_a_small_one():
    model = BayesianDiscriminant().partial_fit(X, y).partial_fit(X[:4], y[:4])
    with pytest.raises(ValueError, match="'pressure' has -999"):
        model.partial_fit(X[:5].assign(pressure=-999), y[:5])
    with pytest.raises(ValueError, match="'pressure' has -999"):
        model.predict(X[:1].assign(pressure=-999))


def test_a_far_cell_that_may_be_real_gets_a_warning():
    with pytest.warns(DataWarning, match=r"'pressure' has 700 in row 'r4'"):
        BayesianDiscriminant().fit(spoiled(X, 4, 700), y)


def test_a_value_that_only_looks_like_a_code_is_a_value():
    wide = spoiled(X.assign(pressure=X["pressure"] * 7), [0, 1], [999, 99])
    assert BayesianDiscriminant().fit(wide, y).score(wide, y) > 0.7


@pytest.mark.parametrize("value", [1500, 123_456, -5000])
def test_a_wild_cell_is_named_or_does_no_harm(value):
    wild, (new, truth) = spoiled(X, 4, value), table(4000, seed=1)
    for kind in (BayesianDiscriminant, BayesianLogistic):
        with pytest.raises(ValueError, match=rf"'pressure' has {value} in row 'r4'.*gaussianize"):
            kind().fit(wild, y)
    for model in (
        BayesianDiscriminant(gaussianize=True),
        BayesianLogistic(gaussianize=True),
        Stack(),
    ):
        found = model.set_params(random_state=0).fit(wild, y).predict_proba(new)[:, 1]
        assert roc_auc_score(truth, found) > 0.87


@pytest.mark.filterwarnings("ignore::pymc_decide.DecideWarning")
def test_no_real_table_is_refused_for_its_tails_codes_or_spellings():
    files = [one for one in data.path("data").rglob("*.csv") if "published" not in one.name]
    assert len(files) > 70
    for file in files:
        frame = pd.read_csv(file)
        X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
        if file.stem == "cushings_new":
            X, y = frame, pd.Series(np.arange(len(frame)) % 2)
        parts = [split(y, 50, seed)[0] for seed in range(3)] if file.parent.name == "tables" else []
        for rows in (slice(None), *parts):
            model = BayesianDiscriminant("diagonal").fit(X.iloc[rows], y.iloc[rows])
            assert np.isfinite(model.predict_proba(X)).all(), file


@pytest.mark.parametrize("kind", MODELS)
def test_a_slip_of_unit_gets_a_warning_alone_and_among_good_rows(kind):
    model, (new, _) = kind(random_state=0).fit(X, y), table(300, seed=1)
    new.iloc[0] *= 1000
    for rows, count in ((new[:1], "1 of 1 row"), (new, "1 of 300 rows")):
        with pytest.warns(DataWarning, match=count):
            assert decide(model.classify(rows), ci_prob=None)["typicality"].argmin("obs") == 0


def test_the_logistic_typicality_is_uniform_for_normal_rows_with_gaps():
    rng, mixing = np.random.default_rng(0), np.tri(4)
    X, new = rng.normal(size=(2, 1000, 4)) @ mixing
    new[::2, 1] = np.nan
    model = BayesianLogistic(random_state=0, draws=25).fit(X, np.arange(1000) % 2)
    found = decide(model.classify(new), ci_prob=None)["typicality"]
    assert_allclose(np.quantile(found, [0.05, 0.5, 0.9]), [0.05, 0.5, 0.9], atol=0.04)


@pytest.mark.filterwarnings("ignore::pymc_decide.ModelWarning")
@pytest.mark.slow
@pytest.mark.parametrize(
    "n_rows",
    [
        26,
        pytest.param(
            1,
            marks=pytest.mark.xfail(
                reason="Under one covariance for all kinds, its typicality is just over 0.01."
            ),
        ),
    ],
)
def test_oils_of_a_kind_never_seen_get_a_warning(n_rows):
    X, y = data.rows("tables/oils")
    model = Stack(random_state=0).fit(X[y != "sunflower"], y[y != "sunflower"])
    with pytest.warns(DataWarning, match="resemble no class"):
        decide(model.classify(X[y == "sunflower"][:n_rows]), ci_prob=None)


@pytest.mark.parametrize("twin", [0.1 + 0.2, float(np.float32(0.3))])
def test_doses_that_differ_by_rounding_are_one_dose(twin):
    rng, dose = np.random.default_rng(0), np.repeat([0.1, 0.3, 0.3, 0.6], 50)
    y, mixed = rng.random(200) < dose, np.r_[dose[:100], [twin] * 50, dose[150:]]
    one, other = (
        BayesianDiscriminant("shared", gaussianize=True).fit(x[:, None], y) for x in (dose, mixed)
    )
    assert_allclose(
        other.predict_proba([[0.3], [twin]]), one.predict_proba([[0.3], [0.3]]), atol=1e-6
    )


def test_a_score_that_differs_from_a_cut_or_a_score_by_rounding_is_a_tie():
    scores, y = np.array([0.1, 0.2, 0.7, 0.9], dtype="float32"), [0, 0, 1, 1]
    for given in (scores, pdc.Prediction.from_probability(scores, labels=[0, 1], positive=1)):
        assert pdc.operating_points(given, y, at=0.7, draws=2)["sensitivity"].sel(point="at") == 1
    assert pdc.roc([0.3, 0.1 + 0.2], [0, 1], draws=2)["auc"] == 0.5
    assert pdc.roc([1e-30, 1e-20], [0, 1], draws=2)["auc"] == 1


@pytest.mark.filterwarnings("ignore:.*lies so far out")
def test_a_lognormal_tail_is_never_refused():
    y = np.resize(["a", "b"], 60)
    for seed in range(150):
        X = np.random.default_rng(seed).lognormal(0, 3, (60, 1))
        assert BayesianDiscriminant("shared").fit(X, y).n_features_in_ == 1
