"""What a user's own PyMC model costs in validation, and in predicting many rows.

python -m tests.benchmarks.own_model
"""

import logging
import resource
import time
import warnings

import pymc as pm
from sklearn.model_selection import StratifiedKFold

from pymc_decide import PyMCClassifier, decide, validate
from tests.benchmarks.tables import print_table
from tests.own_models import logistic
from tests.simulation import classes

X, y = classes(100, 5)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def by_hand():
    for train, _ in StratifiedKFold(10).split(X, y):
        with logistic(X.iloc[train], 1 * (y[train] == "b")):
            pm.sample(chains=4, random_seed=0, progressbar=False, compute_convergence_checks=False)


def main():
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel("ERROR")
    model = PyMCClassifier(logistic, progressbar=False, random_state=0)
    first, again = (seconds(lambda: validate(model, X, y, repeats=1)) for _ in range(2))
    peer = seconds(by_hand)
    print_table(
        [{"Ten folds, s": first, "Again, s": again, "pm.sample, s": peer, "Ratio": first / peer}]
    )
    model.fit(X, y)
    rows, found = X.sample(100_000, replace=True, random_state=0), []
    jobs = {"predict_proba": model.predict_proba, "decide": lambda X: decide(model.classify(X))}
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for name, job in jobs.items():
        taken = seconds(lambda job=job: job(rows))
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        found.append({"Job": name, "Seconds": taken, "Growth of the peak, MB": grown // 1000})
    print_table(found)


if __name__ == "__main__":
    main()
