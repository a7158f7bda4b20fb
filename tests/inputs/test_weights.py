"""Large weights are counts only on lines that can be a frequency table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from pymc_decide import (
    BayesianDiscriminant,
    BayesianLogistic,
    Horizon,
    Rule,
    Stack,
    effects,
    learning_curve,
    validate,
)

RNG = np.random.default_rng(0)
NOISE = RNG.integers(0, 2, 300)
SURVEYS = {
    "measurements": RNG.normal(size=(300, 3)),
    "one measurement": RNG.normal(size=(300, 1)),
    "ages": RNG.integers(18, 80, (300, 1)),
    "20 questions": RNG.integers(0, 2, (300, 20)),
    "8 questions": RNG.integers(0, 2, (300, 8)),
    "3 questions": RNG.integers(0, 2, (300, 3)),
}
WEIGHTS = RNG.lognormal(0, 0.4, 300)
REFUSAL = r"sample_weight adds up to.*sample_weight / sample_weight.mean\(\).*repeat"
CALLS = {
    "fit": lambda X, y, w: BayesianLogistic().fit(X, y, w),
    "batch": lambda X, y, w: BayesianDiscriminant().partial_fit(X, y, sample_weight=w),
    "stack": lambda X, y, w: Stack().fit(X, y, w),
    "rule": lambda X, y, w: Rule(BayesianDiscriminant()).fit(X, y, w),
    "validate": lambda X, y, w: validate(BayesianDiscriminant(), X, y, sample_weight=w),
    "peer": lambda X, y, w: validate(LogisticRegression(), X, y, sample_weight=w),
    "curve": lambda X, y, w: learning_curve(BayesianDiscriminant(), X, y, sample_weight=w),
    "horizon": lambda X, y, w: BayesianLogistic().fit(X, Horizon(WEIGHTS, y, at=1), w),
}


@pytest.mark.parametrize("survey", SURVEYS)
@pytest.mark.parametrize(
    "weights", [30_000 * WEIGHTS, (30_000 * WEIGHTS).round(), np.full(300, 40)]
)
def test_survey_weights_as_they_come_are_refused(survey, weights):
    with pytest.raises(ValueError, match=REFUSAL):
        BayesianDiscriminant().fit(SURVEYS[survey], NOISE, weights)


@pytest.mark.parametrize("call", CALLS)
def test_they_are_refused_on_every_way_in(call):
    with pytest.raises(ValueError, match=REFUSAL):
        CALLS[call](SURVEYS["20 questions"], NOISE, (30_000 * WEIGHTS).round())


def test_once_they_are_scaled_noise_shows_no_effect():
    model = BayesianLogistic(random_state=0)
    model.fit(SURVEYS["measurements"], NOISE, WEIGHTS / WEIGHTS.mean())
    low, high = effects(model)["odds_ratio_ci"].values.T
    assert (low < 1).all()
    assert (high > 1).all()


def doses(keep_empty_lines):
    dose = np.arange(12.0)
    dead = np.array([0, 0, 0, 0, 4, 20, 38, 55, 60, 60, 60, 60])
    lines = pd.DataFrame({"dose": [*dose, *dose], "y": np.repeat([1, 0], 12)})
    lines["count"] = np.r_[dead, 60 - dead]
    return lines if keep_empty_lines else lines[lines["count"] > 0]


def cross_table(columns):
    rng = np.random.default_rng(1)
    cases = pd.DataFrame({name: rng.choice([*"xyz"], 2000, p=[0.8, 0.15, 0.05]) for name in "pqr"})
    lines = cases.assign(y=rng.integers(0, 2, 2000)).value_counts().reset_index()
    return lines[[*columns, "y", "count"]]


@pytest.mark.parametrize(
    "lines",
    [
        doses(True),
        doses(False),
        cross_table("pqr"),
        cross_table("p"),
        pd.DataFrame(
            {"p": [*"xxyy"], "q": [*"xyxy"], "y": [0, 1, 1, 0], "count": [90, 80, 70, 60]}
        ),
    ],
)
def test_real_counts_pass_and_give_what_their_rows_would(lines):
    rows, model = lines.loc[lines.index.repeat(lines["count"])], BayesianDiscriminant("shared")
    X = lines.iloc[:, :-2]
    counted = model.fit(X, lines["y"], lines["count"]).predict_proba(X)
    assert_allclose(counted, model.fit(rows.iloc[:, :-2], rows["y"]).predict_proba(X))
