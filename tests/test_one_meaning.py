"""One table means the same, whichever way it comes in."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import pymc_decide as pdc
from pymc_decide import BayesianDiscriminant, Horizon, Rule, Stack, evaluate, report, validate
from pymc_decide.__main__ import main
from pymc_decide._prediction.prediction import cases_of
from tests.simulation import classes, mixed

pytestmark = pytest.mark.filterwarnings("ignore::pymc_decide.DecideWarning")
#: Rows that must leave no trace when they have no weight: each a change of X, and a label.
SPOILED = {
    "a level": ({"ward": "roof"}, "a"),
    "a label": ({}, "c"),
    "no label": ({}, None),
    "infinity": ({"x1": np.inf}, "b"),
    "a code": ({"x1": -999.0}, "b"),
    "text": ({"x0": "<0.5"}, "a"),
}


def with_spoiled_rows(X, y, weights, kinds):
    for kind in kinds:
        cells, label = SPOILED[kind]
        X = pd.concat([X[:1].assign(**cells), X], ignore_index=True)
        y, weights = np.r_[np.array([label], object), y], np.r_[0, weights]
    return X, y, weights


def through_the_command(rule, new, folder):
    rule.save(folder / "rule.nc")
    new.to_csv(folder / "cases.csv", index=False)
    files = [folder / "rule.nc", folder / "cases.csv", "--out", folder / "out.csv"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["pymc_decide", "apply", *map(str, files)])
        main()
    return pd.read_csv(folder / "out.csv")[["probability_a", "probability_b"]]


@given(
    seed=st.integers(0, 99),
    covariance=st.sampled_from(["full", "shared", "diagonal"]),
    weighting=st.sampled_from(["even", "counts", "shares"]),
    kinds=st.lists(st.sampled_from(sorted(SPOILED)), max_size=3, unique=True),
)
@settings(max_examples=10)
def test_a_table_means_the_same_on_every_way_in(
    tmp_path_factory, seed, covariance, weighting, kinds
):
    (clean, labels), new = mixed(25, seed=seed), mixed(3, seed=seed + 100)[0]
    rng = np.random.default_rng(seed)
    clean_weights = {
        "even": np.ones(50),
        "counts": rng.integers(1, 4, 50),
        "shares": rng.uniform(0.5, 1.5, 50),
    }[weighting]
    X, y, weights = with_spoiled_rows(clean, labels, clean_weights, kinds)
    model = BayesianDiscriminant(covariance, draws=20, random_state=0)
    expected = clone(model).fit(clean, labels, clean_weights).predict_proba(new)

    batches = clone(model)
    for half in (slice(0, None, 2), slice(1, None, 2)):
        batches.partial_fit(X[half], y[half], sample_weight=weights[half])
    rule, folder = Rule(model).fit(X, y, weights), tmp_path_factory.mktemp("ways")
    from_the_command = through_the_command(rule, new, folder)
    held = validate(model, X, y, sample_weight=weights, folds=2, repeats=1)
    validated = cases_of(held).origin.posterior
    ways = {
        "fit": clone(model).fit(X, y, weights).predict_proba(new),
        "validate": clone(model)._keep(cases_of(held).origin.fit).predict_proba(new),
        "rule": rule.classify(new).probability,
        "stack": Stack({"only": model}).fit(X, y, weights).predict_proba(new),
        "batches": batches.predict_proba(new),
        "file": pdc.load(folder / "rule.nc").classify(new).probability,
        "command": from_the_command,
    }
    for way, probability in ways.items():
        assert_allclose(probability, expected, rtol=1e-5, atol=1e-11, err_msg=way)
    assert validated.labels.tolist() == ["a", "b"]
    assert b"roof" not in (folder / "rule.nc").read_bytes()


@pytest.mark.parametrize("model", [BayesianDiscriminant("shared"), LogisticRegression()])
@pytest.mark.parametrize("bound", [None, 0.6])
def test_a_row_of_no_weight_changes_no_validated_score(model, bound):
    clean, labels = classes()
    X, y, weights = with_spoiled_rows(clean, labels, np.ones(60), ["a label", "infinity"])
    rule = Rule(model, positive="b", min_sensitivity=bound)
    expected = evaluate(validate(rule, clean, labels, folds=3, repeats=1), labels, draws=20)
    held = validate(rule, X, y, sample_weight=weights, folds=3, repeats=1)
    scores = evaluate(held, y, draws=20)
    assert len(held) == 62
    assert scores["confusion"].identical(expected["confusion"])
    assert scores["log_loss"] == pytest.approx(expected["log_loss"].item())
    assert report(held, y=y, draws=20).tables["classes"]["rows"].tolist() == [30, 30]


def test_a_level_that_only_a_censored_row_has_is_in_no_rule(tmp_path):
    X, y = mixed()
    X.loc[0, "ward"] = "roof"
    outcome = Horizon(np.r_[1, np.where(y == "b", 3, 9)[1:]], np.r_[0, (y == "b")[1:]], at=5)
    model = BayesianDiscriminant("shared", random_state=0)
    rule = Rule(model).fit(X, outcome)
    rule.save(tmp_path / "rule.nc")
    assert b"roof" not in (tmp_path / "rule.nc").read_bytes()
    assert_allclose(rule.classify(X[1:]).probability, model.fit(X, outcome).predict_proba(X[1:]))


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_later_batch_is_not_taken_for_new_rows(is_saved, tmp_path):
    first, second = classes(), classes(seed=1)
    model = BayesianDiscriminant("shared", random_state=0).fit(*first).partial_fit(*second)
    if is_saved:
        model.save(tmp_path / "model.nc")
        model = pdc.load(tmp_path / "model.nc")
    assert "cannot tell" in report(model, *second, positive="b", draws=20).finding
    with pytest.raises(ValueError, match="training rows"):
        evaluate(model.classify(first[0]), first[1])
    with pytest.raises(ValueError, match="not the training rows"):
        model.leave_one_out(*first)
    whole = pd.concat([first[0], second[0]]), np.r_[first[1], second[1]]
    assert len(model.leave_one_out(*whole)) == 120
