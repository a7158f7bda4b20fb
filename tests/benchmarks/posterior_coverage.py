"""With parameters drawn from the prior, how often do 95% intervals hold the truth?

python -m tests.benchmarks.posterior_coverage [--runs 1000]
"""

import argparse
import warnings

import numpy as np
from sklearn.metrics import roc_auc_score

from pymc_decide import BayesianDiscriminant, DecideWarning, Loss, decide, implied_risk, implied_roc
from tests.benchmarks.tables import print_table
from tests.simulation import World

COSTS = np.array([[0, 3], [1, 0]])
LOSS = Loss(COSTS, actions=[0, 1], labels=[0, 1])


def fits(covariance, d, n, runs, draws):
    for run in range(runs):
        world = World.draw(covariance, d, np.random.default_rng([d, n, run]))
        model = BayesianDiscriminant(
            covariance,
            prior=world.prior,
            concentration=world.CONCENTRATION,
            draws=draws,
            chains=1,
            random_state=run,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DecideWarning)  # classes smaller than the features
            model.fit(*world.rows(n))
        yield world, model


def holds(bounds, truth):
    return (bounds.values[..., 0] <= truth) & (truth <= bounds.values[..., 1])


def per_case(covariance, d, runs):
    held = []
    for world, model in fits(covariance, d, 40, runs, 1000):
        X = world.rows(20)[0]
        held.append(
            holds(decide(model.classify(X), LOSS)["risk_ci"], world.probability(X) @ COSTS.T)
        )
    return np.mean(held)


def implied(covariance, plug_in, runs, draws=500, test_rows=100_000):
    """The truth is a plain Monte Carlo mean over new rows."""
    held = []
    for world, model in fits(covariance, 3, 40, runs, draws):
        rule, (X, y) = model.plug_in() if plug_in else model, world.rows(test_rows)
        logs = rule.classify(X).log_probability.values
        risk = COSTS[np.argmin(np.exp(logs) @ COSTS.T, axis=1), y].mean()
        auc = roc_auc_score(y, logs[:, 1] - logs[:, 0])
        claims = implied_risk(model, LOSS, rule=rule), implied_roc(model, rule=rule)
        held.append([holds(claims[0]["risk_ci"], risk), holds(claims[1]["auc_ci"], auc)])
    return np.mean(held, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    print_table(
        [
            {"Covariance": name} | {f"{d} features": per_case(name, d, runs) for d in (3, 25)}
            for name in ("full", "shared")
        ]
    )
    rows = []
    for name, plug_in in (("shared", True), ("full", False)):
        risk, auc = implied(name, plug_in, runs)
        rule = "plug-in, closed form" if plug_in else "Bayes, integrated"
        rows.append({"Covariance": name, "Rule": rule, "Risk": risk, "AUC": auc})
    print_table(rows)


if __name__ == "__main__":
    main()
