"""scikit-learn's models get the design of a study as it would give it to them, or are refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler, TargetEncoder

from pymc_decide import BayesianLogistic, Recalibrated, Rule, Stack, evaluate, validate
from tests.simulation import classes

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")
X, y = classes(40)
X = (X - X.mean()) / X.std()
WEIGHTS = np.random.default_rng(0).uniform(0.1, 1.9, 80)
BOOSTED = AdaBoostClassifier(n_estimators=5, random_state=0)
STACKED = StackingClassifier([("linear", LogisticRegression()), ("naive", GaussianNB())])
BAGGED = BaggingClassifier(n_estimators=3, random_state=0)


@pytest.mark.parametrize("model", [LogisticRegressionCV(Cs=3), BOOSTED, STACKED, BAGGED])
def test_a_model_gets_the_weights_as_its_own_fit_takes_them(model):
    expected = clone(model).fit(X, y, sample_weight=WEIGHTS).predict_proba(X)
    assert_allclose(Rule(model).fit(X, y, WEIGHTS).classify(X).probability, expected, atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        BOOSTED,
        STACKED,
        make_pipeline(StandardScaler(), BOOSTED),
        make_pipeline(KBinsDiscretizer(3, encode="ordinal"), TargetEncoder(), GaussianNB()),
    ],
)
def test_a_model_is_validated_by_groups(model):
    held = validate(model, X, y, groups=np.arange(80) % 10, folds=2, repeats=1)
    assert evaluate(held, y, draws=20)["accuracy"] > 0.6


@pytest.mark.parametrize("scoring", [None, make_scorer(accuracy_score), ["accuracy"]])
def test_a_search_scores_its_candidates_by_the_weights(scoring):
    candidates = [LogisticRegression(), GaussianNB()]
    search = GridSearchCV(
        Pipeline([("last", LogisticRegression())]),
        {"last": candidates},
        scoring=scoring,
        refit="accuracy" if isinstance(scoring, list) else True,
    )
    results = Rule(search).fit(X, y, WEIGHTS).model_.cv_results_
    found = results.get("mean_test_score", results.get("mean_test_accuracy"))
    plain = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9]}).fit(X, y, sample_weight=WEIGHTS)
    assert found[1] == pytest.approx(plain.best_score_)
    assert found[1] != pytest.approx(cross_val_score(GaussianNB(), X, y).mean())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GridSearchCV(GaussianNB(), {}, scoring=lambda model, X, y: 0.0), "make_scorer"),
        (GridSearchCV(KNeighborsClassifier(), {}), "KNeighborsClassifier takes no sample_weight"),
    ],
)
def test_a_search_that_would_ignore_the_weights_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        validate(model, X, y, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    "model",
    [
        BernoulliNB(fit_prior=False),
        ComplementNB(),
        GridSearchCV(LogisticRegression(), {"class_weight": ["balanced"]}),
    ],
)
def test_a_model_that_ignores_the_class_shares_cannot_move_to_a_prevalence(model):
    with pytest.raises(ValueError, match="do not follow the class shares"):
        validate(model, X[18:] > 0, y[18:], prevalence={"a": 0.9, "b": 0.1}, folds=2, repeats=1)


@pytest.mark.parametrize(
    "levels", [["1", "2", "3"], ["a", "A", "a "], ["<5", "5 mg", "2024-01-31"]]
)
def test_a_recalibrated_pipeline_reads_its_own_table(levels):
    def table(seed):
        X, y = classes(60, seed=seed)
        return X.assign(stage=pd.Series(levels).take(np.digitize(X["x0"], [4.5, 5.5])).array), y

    columns = make_column_transformer((OneHotEncoder(), ["stage"]), (StandardScaler(), ["x1"]))
    old = make_pipeline(columns, LogisticRegression()).fit(*table(0))
    new, _ = table(2)
    old_odds, new_odds = (
        np.diff(model.predict_log_proba(new))[:, 0]
        for model in (old, Recalibrated(old).fit(*table(1)))
    )
    assert np.corrcoef(old_odds, new_odds)[0, 1] > 0.999


@pytest.mark.parametrize("member", [{"sampler": "nutz"}, {"prior": {"age": None}}, {"draws": 0}])
def test_a_mistake_in_a_members_settings_is_an_error(member):
    if "prior" in member:
        member = {"prior": {"age": pm.Normal.dist()}}
    with pytest.raises(ValueError, match="In the member 'wrong'"):
        Stack({"right": GaussianNB(), "wrong": BayesianLogistic(**member)}).fit(X, y)
