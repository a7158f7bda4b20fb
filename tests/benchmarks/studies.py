"""Simulated studies of independent rows, each validated with two models, and their true scores."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from pymc_decide import (
    BayesianDiscriminant,
    BayesianLogistic,
    DecideWarning,
    Prediction,
    Stack,
    validate,
)
from pymc_decide._fitting.effort import FULL_EFFORT, carrying
from pymc_decide._prediction.prediction import cases_of

SCORES = ["auc", "risk", "log_loss"]
NEW_ROWS = 12_000
FEWEST = 6  #: rows of a class, below which a study is drawn again
MODELS = {
    **{name: BayesianDiscriminant(name) for name in ("full", "shared", "diagonal")},
    "gaussianized": BayesianDiscriminant("shared", gaussianize=True),
    "logistic": BayesianLogistic(draws=100),
    "ridge": LogisticRegression(solver="liblinear"),
    "forest": RandomForestClassifier(25, min_samples_leaf=3),
    "Stack": Stack(),
}


@dataclass(frozen=True)
class Study:
    rows: tuple[int, ...]  #: expected, of each class
    features: int
    distance: float  #: between neighbouring classes, spread over the first three features
    kind: str = "normal"
    models: tuple[str, str] = ("full", "shared")

    @property
    def mix(self):
        return np.array(self.rows) / sum(self.rows)

    def sample(self, sizes, rng):
        y, steps = np.repeat(range(len(sizes)), sizes), np.arange(self.features)
        direction = (steps < 3) / np.sqrt(min(self.features, 3))
        X = rng.normal(size=(len(y), self.features))
        if self.kind == "correlated":
            X = X @ np.linalg.cholesky(0.7 ** abs(steps[:, None] - steps)).T
        if self.kind == "unequal":
            X *= 1 + 0.6 * y[:, None]
        if self.kind == "heavy-tailed":
            X /= np.sqrt(rng.chisquare(4, (len(y), 1)) / 4)
        X += self.distance * np.outer(y, direction)
        return np.exp(0.8 * X) if self.kind == "skewed" else X, y

    def training(self, run):
        rng = np.random.default_rng([self.features, *self.rows, run])
        while (sizes := rng.multinomial(sum(self.rows), self.mix)).min() < FEWEST:
            pass
        return *self.sample(sizes, rng), rng

    def title(self):
        rows, kind = " + ".join(map(str, self.rows)), self.kind if self.distance else "noise"
        models = ", ".join(self.models)
        return {"Rows": rows, "Features": f"{self.features}, {kind}", "Models": models}


#: Those that were in view when the rule was fixed.
FIXING = [
    Study((25, 25), 10, 0),
    Study((200, 10), 40, 0, models=("diagonal", "shared")),
    Study((72, 41), 1, 0),
    Study((15, 15), 50, 2.5, models=("shared", "diagonal")),
    Study((15, 15), 3, 1),
    Study((25, 25), 10, 1.2),
    Study((25, 25), 10, 2.2),
    Study((50, 50), 5, 0.6, "skewed"),
    Study((50, 50), 10, 1.8, "correlated", ("full", "diagonal")),
    Study((200, 10), 5, 1.5, models=("shared", "full")),
    Study((200, 200), 5, 1.2, "skewed"),
    Study((30, 30, 30), 5, 0.9),
]
#: Those that were first scored afterwards.
JUDGING = [
    Study((40, 40), 8, 1.0, "skewed", ("gaussianized", "ridge")),
    Study((140, 12), 6, 1.3, models=("ridge", "shared")),
    Study((180, 20), 12, 0, models=("shared", "ridge")),
    Study((60, 30), 4, 1.0, "unequal"),
    Study((20, 20), 25, 1.8, "correlated", ("ridge", "shared")),
    Study((120, 120), 6, 1.5, "heavy-tailed", ("diagonal", "ridge")),
    Study((50, 50), 6, 1.3, "skewed", ("forest", "shared")),
    Study((90, 15), 8, 1.5, models=("logistic", "diagonal")),
    Study((40, 30), 4, 1.2, "skewed", ("Stack", "ridge")),
]


def model_named(name, run):
    from sklearn.base import clone

    return clone(MODELS[name]).set_params(random_state=run)


def row_losses(probability, y):
    """(row, 2): each one's error and log loss."""
    own = np.maximum(probability[np.arange(len(y)), y], np.finfo(float).eps)
    return np.c_[probability.argmax(axis=1) != y, -np.log(own)]


def simulate(study, run):
    """The validated predictions, the labels, and the true AUC, risk and log loss of each model."""
    X, y, rng = study.training(run)
    new, truth = study.sample([NEW_ROWS // len(study.rows)] * len(study.rows), rng)
    weights, held, true = study.mix[truth], {}, []
    for name in study.models:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DecideWarning)  # classes smaller than the features
            held[name] = without_fits(validate(MODELS[name], X, y, random_state=run))
            probability = model_named(name, run).fit(X, y).predict_proba(new)
        area = roc_auc_score(truth != 0, probability[:, 1:].sum(axis=1), sample_weight=weights)
        true.append([area, *np.average(row_losses(probability, truth), 0, weights)])
    return held, y, np.array(true).T


def without_fits(held):
    """All that a score needs, and small enough to keep."""
    cases = cases_of(held)
    return Prediction(replace(cases, scorer=replace(cases.scorer, behind=None), origin=None))


def refitted_losses(study, X, y, run):
    """For the published methods: the first model's two losses, and the second's less those."""

    def losses(train, test):
        with carrying(FULL_EFFORT.for_refit(200)), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fits = (model_named(name, run).fit(X[train], y[train]) for name in study.models)
            first, second = (row_losses(one.predict_proba(X[test]), y[test]) for one in fits)
        return np.c_[first, second - first]

    return losses
