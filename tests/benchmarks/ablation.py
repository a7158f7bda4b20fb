"""Each piece of the default covariance prior: the log loss without it, over that with it.

python -m tests.benchmarks.ablation [--splits 3] [--runs 12]

The pieces are patched out in this process, so it takes no other jobs.
"""

import argparse
from itertools import product
from unittest import mock

import numpy as np
from scipy.stats import gmean

from pymc_decide import BayesianDiscriminant
from pymc_decide._statistics import covariance_prior
from tests.benchmarks import contest, defaults
from tests.benchmarks.default_prior import Setting
from tests.benchmarks.tables import print_table

STRUCTURES = ["auto", "full"]  #: in the order of `defaults.structure_run`
#: The constants that take each piece out. A member's share goes to the others in proportion.
WITHOUT = {
    "the further pooling": {"_HEDGE": 0},
    "the member that follows the data": {"_SHARES": (0.75, 0, 0.25)},
    "the member that keeps classes apart": {"_SHARES": (0.75, 0.25, 0)},
    "all of step 4": {"_HEDGE": 0, "_SHARES": (0, 1, 0)},
    "the fading of a class's spread": {"_LOG_VARIANCE_NOISE": 1e-300},
}


def log_losses(splits, runs):
    """For each kind of data, (row, structure). Tables with missing values get one short chain."""
    models = {
        name: BayesianDiscriminant(name, draws=100, chains=1, random_state=0) for name in STRUCTURES
    }
    designs = [
        Setting("auto", (n, n), d, 1, kind)
        for (n, d), kind in product(defaults.SHAPES, defaults.DIFFERENCES)
    ]
    normal = [[defaults.structure_run(one, run) for run in range(runs)] for one in designs]
    return {
        "Tables": contest.run(models, splits, jobs=1)["log loss"][STRUCTURES].to_numpy(),
        "Normal": np.mean(normal, axis=1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--runs", type=int, default=12)
    options, rows = parser.parse_args(), []
    whole = log_losses(options.splits, options.runs)
    for piece, constants in WITHOUT.items():
        with mock.patch.multiple(covariance_prior, **constants):
            found = log_losses(options.splits, options.runs)
        cells = {
            f"{kind}, {name}": f"{gmean(ratios):.3f} ({ratios.max():.2f})"
            for kind in whole
            for name, ratios in zip(STRUCTURES, (found[kind] / whole[kind]).T, strict=True)
        }
        rows.append({"Without": piece} | cells)
    print_table(rows)


if __name__ == "__main__":
    main()
