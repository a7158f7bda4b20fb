"""How often AUC intervals and simultaneous bands hold the truth.

python -m tests.benchmarks.roc_coverage [--runs 400]
"""

import argparse
import warnings
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import optimize, stats

from pymc_decide import roc
from tests.benchmarks.tables import print_table

FPR = np.arange(101) / 100
FAMILIES = {
    "normal": lambda shift: (stats.norm(), stats.norm(shift)),
    "skewed": lambda shift: (stats.gamma(2), stats.gamma(2, scale=np.exp(shift))),
    "heavy-tailed": lambda shift: (stats.t(3), stats.t(3, shift)),
    "tied": lambda shift: (stats.norm(), stats.norm(shift)),
}


@dataclass
class Population:
    """Tied scores are normal ones, rounded to whole numbers."""

    family: str
    shift: float

    @classmethod
    def with_auc(cls, family, auc):
        return cls(family, optimize.brentq(lambda s: cls(family, s).auc - auc, 0, 12))

    @property
    def corners(self):
        negative, positive = FAMILIES[self.family](self.shift)
        tied = self.family == "tied"
        cuts = np.arange(20.5, -10, -1) if tied else negative.isf(stats.norm.cdf(np.r_[-8:8:1e-3]))
        return np.r_[0, negative.sf(cuts), 1], np.r_[0, positive.sf(cuts), 1]

    @property
    def auc(self):
        return np.trapezoid(*self.corners[::-1])

    def scores(self, n, rng):
        both = np.r_[*(one.rvs(n, random_state=rng) for one in FAMILIES[self.family](self.shift))]
        return both.round() if self.family == "tied" else both


def delong(scores, n):
    wins = (1 + np.sign(scores[n:, None] - scores[:n])) / 2
    error = np.sqrt(sum(wins.mean(axis=axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)))
    return np.clip(wins.mean() + stats.norm.ppf([0.025, 0.975]) * error, 0, 1)


def rocci_band(scores, y, seed):
    import rocci

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        band = rocci.roc_band(y, scores, grid_size=len(FPR), random_state=seed)
    assert np.allclose(band.fpr, FPR)
    return np.c_[band.lower, band.upper]


def study(family, auc, n, runs, peer=True, draws=4000):
    """For each kind of interval, its coverage and its mean width."""
    population, y, found = Population.with_auc(family, auc), np.repeat([0, 1], n), {}
    rng = np.random.default_rng([list(FAMILIES).index(family), round(100 * auc), n])
    curve = np.interp(FPR, *population.corners)[1:-1]
    # On ties rocci bands the staircase of attainable points, so that is what it is held to.
    x, height = population.corners
    stairs = height[np.searchsorted(x, FPR[1:-1], "right") - 1] if family == "tied" else curve
    for run in range(runs):
        scores = population.scores(n, rng)
        ours = roc(scores, y, band="simultaneous", draws=draws, random_state=run)
        claims = {
            "AUC": (ours["auc_ci"].values, auc),
            "DeLong": (delong(scores, n), auc),
            "band": (ours["tpr_ci"].values[1:-1], curve),
        }
        if peer:
            claims["rocci"] = rocci_band(scores, y, run)[1:-1], stairs
        for name, (bounds, truth) in claims.items():
            held = np.all((bounds[..., 0] <= truth + 1e-9) & (truth - 1e-9 <= bounds[..., 1]))
            found.setdefault(name, []).append([held, np.diff(bounds).mean()])
    return {name: np.mean(pairs, axis=0) for name, pairs in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, rows = parser.parse_args().runs, []
    for family, n, auc in product(FAMILIES, (15, 50, 200), (0.7, 0.9, 0.99)):
        found = study(family, auc, n, runs)
        row = {"Scores": family, "Rows": f"{n} + {n}", "True AUC": f"{auc}"}
        for ours, theirs in (("AUC", "DeLong"), ("band", "rocci")):
            row |= {ours: found[ours][0], theirs: found[theirs][0]}
            row[f"Width / {theirs}"] = f"{found[ours][1] / found[theirs][1]:.2f}"
        rows.append(row)
    print_table(rows)
    print(f"Monte Carlo standard error at 93%: {np.sqrt(0.93 * 0.07 / runs):.3f}")


if __name__ == "__main__":
    main()
