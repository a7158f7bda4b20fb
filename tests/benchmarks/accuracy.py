"""Our models against scikit-learn's classifiers, on small training sets.

python -m tests.benchmarks.accuracy [--splits 8] [--jobs 2] [model ...]

Errors on the last class cost 5 and the others 1, and the classes are weighted equally.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import gmean
from sklearn import datasets
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from pymc_decide import BayesianDiscriminant, BayesianLogistic, Stack
from tests import data
from tests.benchmarks.contest import standings
from tests.benchmarks.tables import print_table

PEERS = {
    "LDA": LDA(),
    "GaussianNB": GaussianNB(),
    "shrunk LDA": make_pipeline(StandardScaler(), LDA(solver="lsqr", shrinkage="auto")),
    "shrunk QDA": make_pipeline(StandardScaler(), QDA(solver="eigen", shrinkage="auto", tol=0)),
    "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
}
OURS = {
    "default discriminant": BayesianDiscriminant(),
    "BayesianLogistic": BayesianLogistic(random_state=0),
    "Stack": Stack(random_state=0),
}


def data_sets():
    pima = pd.concat([data.table("pima_train"), data.table("pima_test")])
    sets = {"pima": (pima.iloc[:, :-1], pima.iloc[:, -1])}
    sets |= {name: data.rows(name) for name in ("crabs", "fgl", "diabetes", "iris")}
    sets["wine"] = datasets.load_wine(return_X_y=True)
    sets["breast cancer"] = datasets.load_breast_cancer(return_X_y=True)
    return {
        name: (np.asarray(X, dtype=float), np.unique(y, return_inverse=True)[1])
        for name, (X, y) in sets.items()
    }


def one_split(X, y, size, rng, models):
    """A class gives at most two thirds of its rows, so that some are left to test."""
    members = [np.flatnonzero(y == k) for k in range(y.max() + 1)]
    train = np.r_[*(rng.choice(m, min(size, 2 * len(m) // 3), replace=False) for m in members)]
    test = np.setdiff1d(np.arange(len(y)), train)
    costs = (1 - np.eye(len(members))) * np.r_[np.ones(len(members) - 1), 5]
    weights, scores = compute_sample_weight("balanced", y[test]), {}
    for name, model in models.items():
        try:
            p = clone(model).fit(X[train], y[train]).predict_proba(X[test])
        except np.linalg.LinAlgError:
            scores[name] = np.nan, np.nan, np.nan
            continue
        p = p / np.bincount(y[train])
        p /= p.sum(axis=1, keepdims=True)
        cost = np.average(costs[np.argmin(p @ costs.T, axis=1), y[test]], weights=weights)
        error = np.average(p.argmax(axis=1) != y[test], weights=weights)
        scores[name] = cost, log_loss(y[test], p, sample_weight=weights), error
    return pd.DataFrame(scores, ["cost", "log loss", "balanced error"])


def one_row(X, y, size, splits, models):
    rng = np.random.default_rng(size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return (sum(one_split(X, y, size, rng, models) for _ in range(splits)) / splits).stack()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(OURS))
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    models, sets = PEERS | {name: OURS[name] for name in options.models}, data_sets()
    keys = pd.MultiIndex.from_product([list(sets), [10, 30]], names=["Data", "Rows a class"])
    jobs = (delayed(one_row)(*sets[name], size, options.splits, models) for name, size in keys)
    scores = pd.DataFrame(Parallel(options.jobs)(jobs), keys)
    cost, peers = scores["cost"], list(PEERS)
    rows = standings(scores, peers)
    for row in rows:
        own = cost[row["Model"]]
        row["Cost"] = gmean(own)
        row["Cost over the row's best"] = gmean(own / cost[peers].min(axis=1))
    print_table(rows)
    print_table(scores["log loss"].reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
