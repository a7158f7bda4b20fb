"""What the defaults' own choices cost: of a structure, and of which missing values are evidence.

python -m tests.benchmarks.defaults [--runs 100]
"""

import argparse
import warnings
from itertools import product
from unittest import mock

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import log_loss

from pymc_decide import BayesianDiscriminant, BayesianLogistic
from tests.benchmarks.default_prior import Setting
from tests.benchmarks.tables import print_table

TEST_ROWS = 1000
SHAPES = (15, 3), (30, 5), (30, 10), (100, 5)  #: rows of each class, and features
DIFFERENCES = "size", "correlation", "random"  #: between the two classes' covariances
#: From the features and the label, each cell's chance of being missing.
PATTERNS = {
    "15% of all cells, by chance": lambda X, y: np.full(X.shape, 0.15),
    "half of one column, by chance": lambda X, y: 0.5 * (np.arange(X.shape[1]) == 1) + 0 * X,
    "three columns, by a fourth": lambda X, y: np.outer(
        1 / (1 + np.exp(2 * X[:, 0] - 1)), np.isin(np.arange(X.shape[1]), [1, 2, 3])
    ),
    "one column, by the label": lambda X, y: np.outer(0.9 - 0.8 * y, np.arange(X.shape[1]) == 1),
}


def structure_run(setting, run):
    """The expected log loss under the true probabilities, of "auto" and of "full"."""
    warnings.simplefilter("ignore")
    world = setting.world(np.random.default_rng([1, run]))
    training, (new, _) = world.rows(sum(setting.rows)), world.rows(TEST_ROWS)
    models = (BayesianDiscriminant(name).fit(*training) for name in ("auto", "full"))
    return [-(world.probability(new) * m.predict_log_proba(new)).sum(1).mean() for m in models]


def missing_run(kind, pattern, n_rows, run):
    """The log loss as it is, and with no absence taken for evidence."""
    warnings.simplefilter("ignore")
    rng, total = np.random.default_rng([2, run]), n_rows + TEST_ROWS
    y, lags = np.arange(total) % 2, abs(np.arange(8)[:, None] - np.arange(8))
    X = rng.multivariate_normal(np.zeros(8), 0.4**lags, total) + np.outer(y, [1, 0.6, *[0.3] * 6])
    X[rng.random(X.shape) < PATTERNS[pattern](X, y)] = np.nan

    def score():
        model = kind(draws=100, random_state=run, progressbar=False).fit(X[:n_rows], y[:n_rows])
        return log_loss(y[n_rows:], model.predict_proba(X[n_rows:]))

    with mock.patch("pymc_decide._fitting.prepared.find_absences", return_value=()):
        ignoring = score()
    return score(), ignoring


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()

    def ratio(work, *arguments):
        found = Parallel(options.jobs)(
            delayed(work)(*arguments, run) for run in range(options.runs)
        )
        return float(np.divide(*np.mean(found, axis=0)))

    print_table(
        [
            {"Rows": 2 * n, "Features": d}
            | {
                kind: ratio(structure_run, Setting("auto", (n, n), d, 1, kind))
                for kind in DIFFERENCES
            }
            for n, d in SHAPES
        ]
    )
    print_table(
        [
            {"Missing": pattern, "Rows": n}
            | {
                kind.__name__: ratio(missing_run, kind, pattern, n)
                for kind in (BayesianDiscriminant, BayesianLogistic)
            }
            for pattern, n in product(PATTERNS, (60, 300))
        ]
    )


if __name__ == "__main__":
    main()
