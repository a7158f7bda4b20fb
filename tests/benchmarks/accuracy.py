"""The default model against scikit-learn's classifiers, on small training sets.

python -m tests.benchmarks.accuracy [--splits 100]

Errors on the last class cost 5 and the others 1, and the classes are weighted equally.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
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

from pymc_decide import BayesianDiscriminant
from tests import data
from tests.benchmarks.tables import print_table

PEERS = {
    "LDA": LDA(),
    "GaussianNB": GaussianNB(),
    "shrunk LDA": make_pipeline(StandardScaler(), LDA(solver="lsqr", shrinkage="auto")),
    "shrunk QDA": make_pipeline(StandardScaler(), QDA(solver="eigen", shrinkage="auto", tol=0)),
}
MODELS = PEERS | {
    "ours": BayesianDiscriminant(),
    "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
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


def one_split(X, y, size, rng):
    """A class gives at most two thirds of its rows, so that some are left to test."""
    members = [np.flatnonzero(y == k) for k in range(y.max() + 1)]
    train = np.r_[*(rng.choice(m, min(size, 2 * len(m) // 3), replace=False) for m in members)]
    test = np.setdiff1d(np.arange(len(y)), train)
    costs = (1 - np.eye(len(members))) * np.r_[np.ones(len(members) - 1), 5]
    weights, scores = compute_sample_weight("balanced", y[test]), {}
    for name, model in MODELS.items():
        try:
            p = clone(model).fit(X[train], y[train]).predict_proba(X[test])
        except np.linalg.LinAlgError:
            scores[name] = np.nan, np.nan
            continue
        p = p / np.bincount(y[train])
        p /= p.sum(axis=1, keepdims=True)
        cost = np.average(costs[np.argmin(p @ costs.T, axis=1), y[test]], weights=weights)
        scores[name] = cost, log_loss(y[test], p, sample_weight=weights)
    return pd.DataFrame(scores, ["cost", "log loss"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=100)
    splits, results = parser.parse_args().splits, {}
    warnings.simplefilter("ignore")
    for name, (X, y) in data_sets().items():
        for size in (10, 30):
            rng = np.random.default_rng(size)
            results[name, size] = sum(one_split(X, y, size, rng) for _ in range(splits)) / splits
    for metric in ("cost", "log loss"):
        table = pd.DataFrame({key: result.loc[metric] for key, result in results.items()}).T
        means = {size: table.xs(size, level=1).apply(gmean) for size in (10, 30)}
        for size, mean in (means | {"both": table.apply(gmean)}).items():
            table.loc[("geometric mean", size), :] = mean
        ratio = table["ours"] / table[list(PEERS)].min(axis=1)
        table = table.assign(**{"ours / best peer": ratio.map("{:.2f}".format)})
        print(metric)
        print_table(table.rename_axis(["Data", "Rows a class"]).reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
