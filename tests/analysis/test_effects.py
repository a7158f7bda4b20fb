import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import pymc_decide as pdc
from pymc_decide import BayesianLogistic, effects, plots
from tests.simulation import mixed


def study(rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.normal(60, 12, rows),
            "income": rng.lognormal(10, 0.5, rows),
            "treated": (rng.random(rows) < 0.15) * 1,
            "smoking": rng.choice(["never", "former", "$now$ <b>"], rows),
        }
    )
    odds = 0.05 * (X["age"] - 60) - 3e-5 * X["income"] + (X["smoking"] != "never") - X["treated"]
    return X, np.where(odds + rng.logistic(size=rows) > 0, "ill", "well")


X, y = study(2000)


@pytest.fixture(scope="module")
def model():
    return BayesianLogistic(random_state=0).fit(X, y)


def test_at_2000_rows_ratios_and_intervals_are_those_of_maximum_likelihood(model):
    design = pd.get_dummies(X, dtype=float).drop(columns="smoking_never") / [10, 1e4, 1, 1, 1]
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(design, y == "ill")
    whole, p = np.c_[np.ones(len(X)), design], expit(peer.decision_function(design))
    error = np.sqrt(np.diag(np.linalg.inv(whole.T * (p * (1 - p)) @ whole)))[1:]
    options = {"per": {"age": 10, "income": 1e4}, "reference": {"smoking": "never"}}
    result = effects(model, positive="ill", **options)
    assert result["term"].values.tolist()[2:] == [
        "treated",
        "smoking: $now$ <b>",
        "smoking: former",
    ]
    assert (abs(np.log(result["odds_ratio"]) - peer.coef_[0]) < 0.35 * error).all()
    assert_allclose(np.ptp(np.log(result["odds_ratio_ci"].values), 1), 3.92 * error, rtol=0.08)
    assert result["prob_above_one"].values.tolist() == [1, 0, 0, 1, 1]
    classical = effects(model.plug_in("mle"), positive="ill", **options)
    assert_allclose(np.log(classical["odds_ratio"]), peer.coef_[0], atol=1e-4)
    assert classical["odds_ratio_ci"].isnull().all()


def test_the_other_label_has_the_inverse_ratios(model):
    ill, well = (effects(model, positive=label) for label in ("ill", "well"))
    assert_allclose(ill["odds_ratio_ci"] * well["odds_ratio_ci"].values[:, ::-1], 1)
    assert ill.attrs["odds"] == "ill against well"


def test_a_transformed_number_is_compared_between_its_quartiles():
    model = BayesianLogistic(gaussianize=True, random_state=0).fit(X, y)
    result = effects(model, positive="ill")
    for name, ends in {"income": X["income"].quantile([0.25, 0.75]), "treated": [0, 1]}.items():
        rows = X.iloc[[0, 0]].assign(**{name: list(ends)})
        odds = np.diff(-np.diff(model.predict_log_proba(rows)).ravel())
        assert_allclose(np.log(result["odds_ratio"].sel(term=name)), odds, atol=0.02)
    assert result["compares"].sel(term="treated") == "1 against 0 (quartiles)"
    assert "quartiles" in pdc.summary(result)["compares"].iloc[0]
    with pytest.raises(ValueError, match="no one effect"):
        effects(model, positive="ill", per={"age": 10})


def test_more_labels_are_set_against_the_first_or_the_positive_one():
    model = BayesianLogistic(random_state=0).fit(*mixed(labels=list("abc")))
    plain, last = (effects(model, positive=one, shrunk=True)["odds_ratio"] for one in (None, "c"))
    slopes = model.idata_.posterior["coef"].sel(feature="x0").median(["chain", "draw"])
    assert_allclose(np.log(plain.sel(term="x0", label=["b", "c"])), slopes)
    assert_allclose(last.sel(label="a"), plain.sel(label="c"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": None}, "which label is positive"),
        ({"per": {"smoking": 2}}, "Use reference="),
        ({"per": {"weight": 2}}, "'weight', which X lacks"),
        ({"per": {"age": 0}}, "other than 0"),
        ({"reference": {"age": 60}}, "Use per="),
        ({"reference": {"smoking": "pipe"}}, "'pipe'"),
    ],
)
def test_bad_options_name_their_cause(model, options, message):
    with pytest.raises(ValueError, match=message):
        effects(model, **{"positive": "ill"} | options)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="BayesianLogistic"):
        effects(pdc.BayesianDiscriminant().fit(*mixed()))


def test_the_plot_the_summary_and_the_file_have_the_ratios(model, tmp_path):
    result = effects(model, positive="ill")
    ax = plots.plot_effects(result, ax=Figure().subplots())
    ax.figure.savefig(tmp_path / "plot.png")
    assert_allclose(ax.lines[-1].get_xdata(), result["odds_ratio"])
    assert_allclose(pdc.summary(result).loc["odds_ratio", "estimate"], result["odds_ratio"])
    result.to_netcdf(tmp_path / "effects.nc")


def test_the_report_has_their_table_in_units_that_can_be_read(model):
    new, truth = study(150)
    page = pdc.report(model, new, truth, positive="ill", draws=200)
    expected = effects(model, positive="ill", per={"income": 1e4})["odds_ratio"]
    assert_allclose(page.tables["effects"]["odds ratio"], expected)
    assert "per 10,000" in page._repr_html_()
    assert "smoking: never" in page._repr_html_()
    assert "$now$ <b>" not in page._repr_html_()
