import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from pymc_decide import BayesianDiscriminant, DataWarning, ModelWarning, decide, priors
from tests.simulation import STRUCTURES, classes

X, y = classes()
each_structure = pytest.mark.parametrize("covariance", STRUCTURES)


def proba(X, y=y, new=None, covariance="full", **settings):
    return (
        BayesianDiscriminant(covariance, **settings)
        .fit(X, y)
        .predict_proba(X if new is None else new)
    )


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda X: xr.DataArray(X, dims=["obs", "feature"]),
        lambda X: xr.DataArray(X.T, dims=["feature", "obs"]),
        lambda X: xr.Dataset.from_dataframe(X.rename_axis("obs")).assign_coords(batch=("obs", y)),
        lambda X: X.to_numpy(),
        lambda X: np.asfortranarray(X),
        lambda X: X.to_numpy().tolist(),
        lambda X: X.astype(object),
        lambda X: X.convert_dtypes(),
    ],
)
def test_every_container_gives_the_same_result(convert):
    assert_allclose(proba(convert(X)), proba(X), atol=1e-12)


def test_one_feature_as_a_series():
    assert_array_equal(proba(X["x0"]), proba(X[["x0"]]))


@each_structure
@pytest.mark.parametrize("prior", [None, priors.Reference()])
@pytest.mark.parametrize(
    ("change", "tolerance"),
    [
        (lambda X: X * [1e-12, 1, 1e12], 1e-11),
        (lambda X: X + np.array([1e9, 0, 0]), 1e-5),
        (lambda X: X.astype("float32"), 1e-4),
        (lambda X: (X * 1e6).round().astype(int), 1e-4),
    ],
)
def test_units_offsets_and_types_change_nothing(covariance, prior, change, tolerance):
    settings = {"covariance": covariance, "prior": prior}
    assert_allclose(proba(change(X), **settings), proba(X, **settings), atol=tolerance)


@each_structure
def test_a_constant_column_is_named_and_ignored_whatever_it_holds_later(covariance):
    with pytest.warns(DataWarning, match="'flat' is constant"):
        found = proba(X.assign(flat=0.1), new=X.assign(flat=np.arange(60)), covariance=covariance)
    assert_allclose(found, proba(X, covariance=covariance), atol=1e-12)


@each_structure
def test_a_leak_is_named_and_used(covariance):
    with pytest.warns(DataWarning, match=r"'ward'.*leak"):
        found = proba(X.assign(ward=(y == "b") * 0.1), covariance=covariance)
    assert_array_equal(found[:, 1].round(), y == "b")


LINE = pd.DataFrame([[0, 0], [1, 2], [2, 4], [3, 1], [4, 0], [6, 3]], columns=["u", "v"])
SINGULAR = [
    (X.assign(x1=X["x1"].where(y == "b", 3.0)), y, "class 'a'.*'x1' is constant"),
    (X.assign(copy=X["x0"]), y, "class 'a'.*'x0', 'copy' are collinear"),
    (LINE, list("aaabbb"), "class 'a'.*'u', 'v' are collinear"),
]


@pytest.mark.parametrize(("X", "y", "cause"), SINGULAR)
def test_singular_classes_fit_by_default_and_are_explained_otherwise(X, y, cause):
    for covariance in STRUCTURES:
        assert np.isfinite(BayesianDiscriminant(covariance).fit(X, y).predict_log_proba(X)).all()
    with pytest.raises(ValueError, match=f"{cause}.*default prior"):
        BayesianDiscriminant("full").fit(X, y).plug_in()
    for sampler in ("exact", "nuts"):
        with pytest.raises(ValueError, match=f"{cause}.*default prior"):
            BayesianDiscriminant(prior=priors.Reference(), sampler=sampler).fit(X, y)


@each_structure
def test_a_class_of_one_row_rests_on_the_prior(covariance):
    with pytest.warns(ModelWarning, match=r"'b'.*prior"):
        assert np.isfinite(proba(X[:31], y[:31], covariance=covariance)).all()


def test_fewer_rows_than_features_rest_on_the_prior():
    with pytest.warns(ModelWarning, match=r"'a', 'b'.*prior"):
        assert np.isfinite(proba(*classes(4, 30))).all()


@pytest.mark.parametrize("sampler", ["exact", "nuts"])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("3,14", "'odd'.*'3,14'.*decimal"),
        (np.where(np.arange(60) == 7, "high", "2.5"), "'odd'.*'high'"),
        (pd.Timestamp("2020-01-02"), "'odd'.*2020-01-02"),
        (np.where(np.arange(60) % 20 == 7, np.inf, 1), "3 infinite.*row 7.*'odd'"),
    ],
)
def test_what_is_no_measurement_is_named(column, message, sampler):
    with pytest.raises(ValueError, match=message):
        proba(X.assign(odd=column), sampler=sampler)


def test_columns_are_matched_by_name(fitted):
    shuffled = X[["x2", "x0", "x1"]].assign(note="text")
    assert_array_equal(fitted.predict_proba(shuffled), fitted.predict_proba(X))
    with pytest.raises(ValueError, match="lacks the column 'x1'"):
        fitted.classify(X.drop(columns="x1"))
    with pytest.warns(DataWarning, match="no column names"):
        fitted.classify(X.to_numpy())


@each_structure
@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_a_missing_feature_is_marginalised(covariance, gap):
    def model(columns):
        prior = priors.Conjugate(mean=5, mean_strength=2, cov=9, cov_strength=3)
        return BayesianDiscriminant(covariance, prior=prior).fit(X[columns][:50], y[:50])

    whole, holed = model(["x0", "x1", "x2"]), X.astype(object).assign(x1=gap)
    assert_allclose(whole.predict_proba(holed), model(["x0", "x2"]).predict_proba(X))
    empty = whole.classify(holed.assign(x0=gap, x2=gap)[:1])
    assert_allclose(empty.probability, [[31 / 52, 21 / 52]])
    assert decide(empty)["typicality"] == 1


def test_no_rows_give_an_empty_result(fitted, triage):
    result = decide(fitted.classify(X[:0]), triage)
    assert result["risk_ci"].shape == (0, 3, 2)
    assert fitted.predict(X[:0]).shape == (0,)


def as_text(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def read_and_fit(text):
    frame = pd.read_csv(io.StringIO(text))
    return BayesianDiscriminant().fit(frame.iloc[:, :-1], frame.iloc[:, -1])


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda f: as_text(f, sep=";"), "separator"),
        (lambda f: as_text(f, decimal=","), "'bmi'.*decimal"),
        (lambda f: "Pima women,,,,,,,\n" + as_text(f), "skiprows"),
        (lambda f: as_text(f.assign(empty=None).drop(columns="type")), "trailing separator"),
        (lambda f: as_text(f).replace("30.2", "#DIV/0!", 1), "'bmi'.*DIV.*Correct the value"),
        (lambda f: "Pima women\n" + as_text(f), "title"),
    ],
)
def test_a_misread_file_is_refused_with_its_likely_cause(pima, save, cause):
    with pytest.raises(ValueError, match=cause):
        read_and_fit(save(pima[0].assign(type=pima[1])))


@pytest.mark.parametrize("mark", [";", "\t", "|"])
def test_a_wide_file_with_another_separator_is_refused_too(mark):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 200))).add_prefix("x")
    table = pd.read_csv(io.StringIO(as_text(wide, sep=mark)))
    with pytest.raises(ValueError, match="another separator"):
        BayesianDiscriminant().fit(table, np.arange(20) % 2)


def test_a_row_number_that_says_nothing_is_fitted_with_a_warning(pima):
    with pytest.warns(DataWarning, match=r"'Unnamed: 0'.*index"):
        read_and_fit(as_text(pima[0].assign(type=pima[1]), index=True))


@each_structure
def test_wholly_empty_rows_are_ignored(covariance):
    frame = X.assign(label=y).reindex([-1, *range(30), -2, *range(30, 60)])
    found = proba(frame.iloc[:, :-1], frame["label"], X, covariance)
    assert_allclose(found, proba(X, covariance=covariance), atol=1e-12)


def test_one_row_as_a_series(fitted):
    assert_array_equal(fitted.predict_proba(X.iloc[3]), fitted.predict_proba(X.iloc[[3]]))
