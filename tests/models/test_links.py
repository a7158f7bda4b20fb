"""Categorical columns that repeat each other."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import pymc_decide as pdc
from pymc_decide import BayesianDiscriminant, GaussianClasses, decide


def copies(n=2000, slips=0.0, seed=0):
    """One sign, which 75% of the ill and 25% of the well have, recorded four times."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    sign = rng.random(n) < np.where(y, 0.75, 0.25)
    columns = {f"c{j}": np.where(sign ^ (rng.random(n) < slips), "on", "off") for j in range(4)}
    return pd.DataFrame(columns), y


def rows(*cells):
    return pd.DataFrame(cells, columns=[f"c{j}" for j in range(4)])


EVERY = rows(*product(["on", "off", None], repeat=4))


def test_copies_count_once_whichever_are_missing():
    X, y = copies()
    model, one = (BayesianDiscriminant(random_state=0).fit(table, y) for table in (X, X[["c0"]]))
    new, alone = rows(*product(["on", None], repeat=4))[:-1], one.classify(rows(["on"] * 4))
    assert alone.probability[0, 1] == pytest.approx(0.75, abs=0.02)
    assert_allclose(model.predict_proba(new), alone.probability.values.repeat(15, axis=0))
    assert_allclose(
        model.classify(new).interval(), alone.interval().values.repeat(15, 0), atol=0.004
    )
    assert pdc.implied_roc(model, draws=30)["auc"] == pytest.approx(0.75, abs=0.02)


def test_noisy_and_recoded_copies_get_the_probability_of_the_best_tree():
    """That is 0.79, where the truth is 0.75 and independent columns would give 0.98."""
    X, y = copies(slips=0.05)
    X["c3"] = X["c3"].map({"on": "A", "off": "B"})
    found = BayesianDiscriminant().fit(X, y).predict_proba(rows(["on", "on", "on", "A"]))
    one, two = (np.array([[0.75, 0.25], [0.25, 0.75]]) @ [0.95**k, 0.05**k] for k in (1, 2))
    ill, well = one * (two / one) ** 3
    assert found[0, 1] == pytest.approx(ill / (ill + well), abs=0.015)


def test_columns_that_are_independent_given_the_class_each_count():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    X = rows(*np.where(rng.random((2000, 4)) < np.where(y, 0.75, 0.25)[:, None], "on", "off"))
    found = BayesianDiscriminant().fit(X, y).predict_proba(rows(["on"] * 4))
    assert found[0, 1] == pytest.approx(81 / 82, abs=0.005)


def test_a_region_adds_nothing_to_its_towns():
    rng, y = np.random.default_rng(0), np.arange(3000) % 2
    region = 1 * (rng.random(3000) < np.where(y, 0.75, 0.25))
    X = pd.DataFrame({"town": 5 * region + rng.integers(5, size=3000), "region": region})
    model = BayesianDiscriminant(categorical=["town", "region"]).fit(X, y)
    assert_allclose(model.predict_proba(X[region == 1])[:, 1], 0.75, atol=0.05)


@pytest.fixture(scope="module")
def chained():
    """Each column is a noisy copy of the one before."""
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    flips = rng.random((300, 4)) < np.c_[np.where(y, 0.7, 0.3), np.outer(0.1 + 0.1 * y, [1, 1, 1])]
    X = rows(*np.where(flips.cumsum(axis=1) % 2, "on", "off"))
    return BayesianDiscriminant(draws=5000, random_state=0).fit(X, y), X, y


def test_a_missing_column_is_summed_over_its_levels(chained):
    posterior = chained[0]._posterior
    assert len(chained[0]._fit.levels.links) == 3
    whole = np.array(list(product([0.0, 1.0], repeat=4)))
    logs = posterior.log_predictive(whole)
    for row in product([0.0, 1.0, np.nan], repeat=4):
        fits = ((whole == row) | np.isnan(row)).all(axis=1)
        assert_allclose(
            posterior.log_predictive(np.array([row]))[0], logsumexp(logs[fits], 0), atol=1e-12
        )


def test_per_case_draws_agree_with_weighted_whole_draws(chained):
    model = chained[0]
    exact, weighted = (
        decide(m.classify(EVERY)) for m in (model, GaussianClasses.from_posterior(model.idata_))
    )
    assert_allclose(exact["risk"], weighted["risk"], atol=0.005)
    assert_allclose(exact["risk_ci"], weighted["risk_ci"], atol=0.015)


def test_batches_and_a_saved_file_keep_the_links(chained, tmp_path):
    model, X, y = chained
    BayesianDiscriminant().partial_fit(X[:200], y[:200]).save(tmp_path / "model.nc")
    again = pdc.load(tmp_path / "model.nc").partial_fit(X[200:], y[200:])
    assert_allclose(again.predict_proba(EVERY), model.predict_proba(EVERY))


def test_the_graph_has_the_links(chained):
    import pymc as pm

    model, X, y = chained
    graph = model.build_model(X, y)
    assert list(graph.coords["link"]) == model.idata_.posterior["link"].values.tolist()
    shares, linked = pm.draw(
        [graph["level_prob"], graph["linked_prob"]], random_seed=0, mode="FAST_COMPILE"
    )
    parent, child = (int(column) for column in re.findall(r"c(\d)", graph.coords["link"][0]))
    shares, first = shares.reshape(2, 4, 2), linked[:, :4].reshape(2, 2, 2)
    assert_allclose(shares[:, child], np.einsum("ku,kuv->kv", shares[:, parent], first))


def test_the_order_of_linked_columns_does_not_matter():
    X, y = copies(200, slips=0.1)
    one, other = (BayesianDiscriminant().fit(table, y) for table in (X, X[X.columns[::-1]]))
    assert_allclose(one.predict_proba(EVERY), other.predict_proba(EVERY), atol=1e-9)
