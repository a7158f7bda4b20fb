"""Under the default prior, with truths that were not drawn from it: do 95% intervals hold them?

python -m tests.benchmarks.default_prior [--runs 300]
"""

import argparse
import warnings
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from scipy import stats

from pymc_decide import BayesianDiscriminant, DecideWarning, implied_risk
from tests.benchmarks.posterior_coverage import holds
from tests.benchmarks.tables import print_table
from tests.simulation import World


@dataclass(frozen=True)
class Setting:
    covariance: str  #: of the model
    rows: tuple[int, int]
    features: int
    distance: float  #: between the means, all of it in the first feature
    difference: str = "none"  #: between the true covariances

    def world(self, rng):
        d, steps = self.features, np.arange(self.features)
        lags, mean = abs(steps[:, None] - steps), self.distance * np.eye(d)[0]
        covs = {
            "none": [np.eye(d)] * 2,
            "size": [np.eye(d), 3 * np.eye(d)],
            "correlation": [0.6**lags, (-0.6) ** lags],
            "random": [
                np.atleast_2d(one) for one in stats.wishart(d + 4, np.eye(d) / (d + 4)).rvs(2, rng)
            ],
        }[self.difference]
        densities = [stats.multivariate_normal(k * mean, cov) for k, cov in enumerate(covs)]
        return World(None, densities, np.divide(self.rows, sum(self.rows)), rng)


SETTINGS = [
    *(Setting(c, (25, 25), 10, 0) for c in ("full", "shared")),
    Setting("full", (72, 41), 1, 0),
    Setting("shared", (25, 25), 10, 1.5),
    Setting("full", (15, 15), 3, 1.5),
    *(Setting("full", (30, 30), 5, 1, kind) for kind in ("size", "correlation", "random")),
    Setting("shared", (200, 10), 2, 0),
]


def one_run(setting, run, implied):
    world = setting.world(rng := np.random.default_rng([setting.features, run]))
    parts = [
        one.rvs(n, rng).reshape(n, -1) for one, n in zip(world.densities, setting.rows, strict=True)
    ]
    (new, _), (many, _) = world.rows(20), world.rows(10_000)
    model = BayesianDiscriminant(setting.covariance, draws=1000, chains=1, random_state=run)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DecideWarning)  # classes smaller than the features
        model.fit(np.vstack(parts), np.repeat([0, 1], setting.rows))
        cases = holds(model.classify(new).interval(), world.probability(new)).mean()
        if not implied:
            return cases, np.nan, np.nan
        error = 1 - world.probability(many)[range(len(many)), model.predict(many)].mean()
        claim = implied_risk(model, draws=100)
    return cases, holds(claim["risk_ci"], error), claim["risk"].item() - error


def study(setting, runs, implied=True, jobs=1):
    """The shares of per-case and of implied intervals that held, and the implied risk's bias."""
    found = Parallel(jobs)(delayed(one_run)(setting, run, implied) for run in range(runs))
    return np.mean(found, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--jobs", type=int, default=2)
    options, rows = parser.parse_args(), []
    for one in SETTINGS:
        cases, implied, bias = study(one, options.runs, jobs=options.jobs)
        row = {
            "Model": one.covariance,
            "Rows": "{} + {}".format(*one.rows),
            "Features": one.features,
        }
        row |= {"Distance": f"{one.distance:g}", "Covariances differ in": one.difference}
        row |= {"Per case": cases, "Implied risk": implied, "Its bias": bias}
        chosen = study(replace(one, covariance="auto"), options.runs, jobs=options.jobs)
        rows.append(row | {"auto: per case": chosen[0], "auto: implied risk": chosen[1]})
    print_table(rows)


if __name__ == "__main__":
    main()
