"""A model in another place: censored follow-up, sites that differ, and recalibration.

python -m tests.benchmarks.elsewhere [censoring] [sites] [small] [updating] [speed] [--runs 300]
"""

import argparse
import time
import tracemalloc
import warnings
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit, logit, ndtri
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import pymc_decide as pdc
from tests.benchmarks.posterior_coverage import holds
from tests.benchmarks.tables import print_table

AT, NEW_ROWS = 5, 20_000
TRUTH = pdc.GaussianClasses(mean={0: [0, 0], 1: [1, 0.5]}, cov=1, prevalence={0: 0.6, 1: 0.4})
SCORES = ["auc", "risk", "log_loss", "sensitivity", "calibration_slope", "observed_over_expected"]


def cohort(n_rows, rng, competing=False, rate=0.19):
    """X, the true labels and their Horizon. A higher risk means an earlier event too. At this
    `rate` half of the rows are censored before the horizon."""
    X, y = TRUTH.sample(n_rows, random_state=int(rng.integers(2**31)))
    X, y = np.asarray(X), np.asarray(y)
    other = competing & (y == 0) & (rng.random(n_rows) < 0.3)
    early = AT * rng.random(n_rows) ** np.exp(X[:, 0] / 2 - 0.75)
    times = np.where((y == 1) | other, early, AT + rng.exponential(3, n_rows))
    lost = rng.exponential(1 / rate, n_rows)
    return X, y, pdc.Horizon(np.minimum(times, lost), (times <= lost) * (1 + other), at=AT)


def true_scores(p, y):
    slope = LogisticRegression(C=np.inf).fit(logit(p)[:, None], y).coef_.item()
    errors, found = np.mean((p > 0.5) != y), np.mean(p[y == 1] > 0.5)
    return [roc_auc_score(y, p), errors, log_loss(y, p), found, slope, y.mean() / p.mean()]


def one_censored(n_rows, competing, validated, run):
    """For each score its error, whether it is held, and the width; and the fit's own error."""
    rng, model = np.random.default_rng([n_rows, run]), pdc.BayesianDiscriminant("shared")
    X, _, y = cohort(n_rows, rng, competing)
    new, truth, _ = cohort(NEW_ROWS, rng)
    if validated:
        held, p = pdc.validate(model, X, y, repeats=2), model.fit(X, y).predict_proba(new)[:, 1]
    else:
        held, p = TRUTH.classify(X), TRUTH.classify(new).probability.values[:, 1]
    area = pdc.compare({"model": held}, y, draws=500).isel(model=0, drop=True)[["auc", "auc_ci"]]
    result = pdc.evaluate(held, y, draws=500).assign(area)
    found = {
        name: (result[name].item() - value, holds(bounds, value), np.ptp(bounds.values))
        for name, value in zip(SCORES, true_scores(p, truth), strict=True)
        for bounds in [result[f"{name}_ci"]]
    }
    found["fit"] = np.mean(p - TRUTH.classify(new).probability.values[:, 1]), 0, 0
    found["censored"] = result.attrs["n_censored"] / n_rows, 0, 0
    return pd.DataFrame(found, ["error", "held", "width"], dtype=float)


def censored_study(n_rows, competing, validated, runs, jobs=1):
    work = (delayed(one_censored)(n_rows, competing, validated, run) for run in range(runs))
    every = pd.concat(Parallel(jobs)(work)).groupby(level=0)
    means = every.mean()
    means.loc["width"] /= 3.92 * every.std().loc["error"]
    return means


def censoring(options):
    rows = []
    for validated, competing in product((False, True), repeat=2):
        found = censored_study(400, competing, validated, options.runs, options.jobs)
        row = {"Scored": "validated" if validated else "test rows"}
        row |= {"Competing": "yes" if competing else "no", "Censored": found["censored"]["error"]}
        row["Fit"] = f"{found['fit']['error']:+.3f}" if validated else ""
        cell = "{error:+.3f}, {held:.2f} ({width:.1f})"
        rows.append(row | {f"`{name}`": cell.format(**found[name]) for name in SCORES})
    return rows


def pooled_scores(result, names):
    """Pool only these scores, which saves time."""
    kept = [f"{name}_draws" for name in names]
    others = [name for name in result if name.endswith("_draws") and name not in kept]
    with warnings.catch_warnings(action="ignore", category=pdc.DataWarning):
        return pdc.heterogeneity(result.drop_vars(others))


def one_of_sites(n_sites, spread, run):
    """Each site's AUC and miscalibration are drawn. Is a further site's within its range?"""
    rng = np.random.default_rng([n_sites, run])
    areas = expit(rng.normal(logit(0.75), spread, n_sites + 1))
    shifts, distances = rng.normal(0, spread, n_sites + 1), np.sqrt(2) * ndtri(areas)
    site = np.repeat(np.arange(n_sites), rng.integers(60, 400, n_sites))
    y = (rng.random(len(site)) < 0.3).astype(int)
    odds = distances[site] * (rng.normal(y * distances[site]) - distances[site] / 2) + logit(0.3)
    said = pdc.Prediction.from_probability(expit(odds - shifts[site]), labels=[0, 1], positive=1)
    areas_found = pdc.compare({"model": said}, y, by=site, draws=200).isel(model=0, drop=True)
    result = pdc.evaluate(said, y, by=site, draws=200)
    result = result.assign(areas_found[["auc", "auc_ci", "auc_draws"]])
    truth = {"auc": (areas[-1], 0.75), "calibration_intercept": (shifts[-1], 0)}
    pooled = pooled_scores(result, truth)
    found = {}
    for name, (new, typical) in truth.items():
        found[f"`{name}`: new"] = holds(pooled[f"{name}_new_ci"], new)
        found[f"`{name}`: typical"] = holds(pooled[f"{name}_ci"], typical)
    return found


def sites(options):
    rows = []
    for n_sites, spread in product((5, 10, 30), (0.15, 0.5)):
        work = (delayed(one_of_sites)(n_sites, spread, run) for run in range(options.runs))
        means = pd.DataFrame(Parallel(options.jobs)(work)).mean()
        rows.append({"Sites": n_sites, "Spread": f"{spread:g}"} | means.to_dict())
    return rows


def few_cases(n_rows, rng):
    """Each site has 10 ill and 20 well cases, of which a test gets 95% and 80% right."""
    y = 1 * (np.arange(n_rows) % 3 == 0)
    is_called = rng.random(n_rows) < np.where(y, 0.95, 0.2)
    return np.where(is_called, 0.475 / 0.675, 0.025 / 0.825), y


def rare_illness(n_rows, rng):
    """A calibrated model for an illness that 5% have."""
    y = 1 * (rng.random(n_rows) < 0.05)
    return expit(1.5 * rng.normal(1.5 * y) - 1.5**2 / 2 + logit(0.05)), y


SMALL_SITES = {"10 ill cases, 95% found": (few_cases, 30), "40 rows, 5% ill": (rare_illness, 40)}
POOLED = [
    *("sensitivity", "specificity", "precision", "positive_likelihood_ratio"),
    *("negative_likelihood_ratio", "auc", "risk", "risk_saved"),
    *("log_loss", "brier", "observed_over_expected"),
    *("calibration_slope", "calibration_intercept"),
]


def scored_sites(p, y, prevalence=None, **options):
    said = pdc.Prediction.from_probability(p, labels=[0, 1], positive=1)
    loss = pdc.Loss({0: {0: 0, 1: 5}, 1: {0: 1, 1: 0}})
    with warnings.catch_warnings(action="ignore", category=pdc.DataWarning):
        areas = pdc.roc(said, y, **options)[["auc", "auc_ci", "auc_draws"]]
        return pdc.evaluate(said, y, loss, prevalence=prevalence, **options).assign(areas)


def one_of_small_sites(design, truth, run):
    """Twenty sites that do not differ, so that the truth is the score of a very large sample."""
    make, size = design
    p, y = make(20 * size, np.random.default_rng(run))
    pooled = pooled_scores(scored_sites(p, y, by=np.arange(20 * size) // size, draws=400), truth)
    return pd.DataFrame(
        {
            name: (value, pooled[name].item(), holds(pooled[f"{name}_ci"], value))
            for name, value in truth.items()
        },
        ["Truth", "Mean", "Covered"],
        dtype=float,
    )


def small(options):
    rows = []
    for title, design in SMALL_SITES.items():
        large = scored_sites(*design[0](900_000, np.random.default_rng(10**6)), draws=2)
        truth = {name: large[name].item() for name in POOLED}
        work = (delayed(one_of_small_sites)(design, truth, run) for run in range(options.runs))
        means = pd.concat(Parallel(options.jobs)(work)).groupby(level=0, sort=False).mean()
        rows += [{"Sites": title, "Score": f"`{name}`"} | means[name].to_dict() for name in POOLED]
    return rows


def site_rows(n_rows, rng, intercept=0, slope=1):
    X = rng.normal(size=(n_rows, 4))
    p = expit(intercept + slope * (X @ [1, 0.7, 0.4, 0] - 0.7))
    return X, (rng.random(n_rows) < p).astype(int), p


def one_update(n_rows, intercept, slope, run):
    """The log loss at the new site, beyond that of the true probabilities."""
    rng = np.random.default_rng([n_rows, run])
    old = LogisticRegression().fit(*site_rows(3000, rng)[:2])
    (X, y, _), (new, _, p) = (site_rows(n, rng, intercept, slope) for n in (n_rows, 2000))
    models = {"Left as it was": old, "`Recalibrated`": pdc.Recalibrated(old).fit(X, y)}
    everything = [(np.arange(n_rows),) * 2]
    for method in ("sigmoid", "isotonic"):
        peer = CalibratedClassifierCV(FrozenEstimator(old), method=method, cv=everything)
        models[method] = peer.fit(X, y)
    truth = np.c_[1 - p, p]
    return {
        name: (truth * np.log(truth / one.predict_proba(new).clip(1e-15))).sum(axis=1).mean()
        for name, one in models.items()
    }


def updating(options):
    rows, changes = (
        [],
        {"nothing": (0, 1), "intercept 1": (1, 1), "intercept -0.7, slope 0.6": (-0.7, 0.6)},
    )
    for (title, change), n_rows in product(changes.items(), (30, 300)):
        work = (delayed(one_update)(n_rows, *change, run) for run in range(options.runs))
        means = pd.DataFrame(Parallel(options.jobs)(work)).mean()
        rows.append({"The site differs by": title, "Rows": n_rows} | means.to_dict())
    return rows


def speed(options):
    rows = []
    for n_rows in (1000, 25_000, 100_000):  # the first compiles
        X, labels, censored = cohort(n_rows, np.random.default_rng(0))
        prediction, row = TRUTH.classify(X), {"Rows": f"{n_rows:,}"}
        for name, y in {"Labels": labels, "Horizon": censored}.items():
            start = time.process_time()
            pdc.evaluate(prediction, y)
            row[f"{name}: seconds"] = f"{time.process_time() - start:.2f}"
            tracemalloc.start()
            pdc.evaluate(prediction, y)
            row[f"{name}: MB"] = round(tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()
        rows.append(row)
    return rows[1:]


def main():
    studies = {study.__name__: study for study in (censoring, sites, small, updating, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies))
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=pdc.DecideWarning):
        for name in options.studies:
            print_table(studies[name](options))


if __name__ == "__main__":
    from tests.benchmarks import (
        elsewhere,
    )  # the workers cannot unpickle scipy's ufuncs from __main__

    elsewhere.main()
