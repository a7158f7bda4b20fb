"""Are the odds ratios of `effects` unbiased, and do their 95% intervals cover?

python -m tests.benchmarks.ratios [design ...] [--runs 1000] [--jobs 2] [--shrunk]

Most of a fit's time goes into the chains, of which the unshrunk ratios need only a start. So these
fits run one short chain, unless --shrunk asks for the ratios that come from it.
"""

import argparse
import warnings
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm
from joblib import Parallel, delayed
from scipy.special import logit, ndtr, softmax

from pymc_decide import BayesianLogistic, effects
from pymc_decide._models.logistic import fit, graph, sampler
from tests.benchmarks import coefficients
from tests.benchmarks.coefficients import labels
from tests.benchmarks.tables import print_table


def columns(rng, n_rows, width):
    return pd.DataFrame(rng.normal(size=(n_rows, width))).add_prefix("x")


def moderate(rng):
    X = columns(rng, 300, 9).assign(exposed=1 * (rng.random(300) < 0.25))
    return X, labels(np.log(2) * X["exposed"] - 1, rng), {"exposed": np.log(2)}


def confounded(rng):
    X = columns(rng, 300, 8)
    y = labels(0.25 * X.sum(axis=1) - 0.5, rng)
    return X.assign(exposed=labels(0.5 * X.sum(axis=1), rng)), y, {"exposed": 0}


def rare_exposure(rng):
    X = columns(rng, 300, 4).assign(exposed=1 * (np.arange(300) < 12))
    return X, labels(np.log(4) * X["exposed"] - 1, rng), {"exposed": np.log(4)}


def separated(rng):
    """In about a third of the runs every exposed row is an event."""
    X = columns(rng, 100, 2).assign(exposed=1 * (np.arange(100) < 12))
    return X, labels(2.5 * X["exposed"] + 0.5 * X["x0"], rng), {"exposed": 2.5, "x0": 0.5}


def three_labels(rng):
    X = columns(rng, 300, 5).assign(kind=rng.choice(list("pqr"), 300))
    logits = np.c_[np.zeros(300), 0.7 * X["x0"], (X["kind"] == "r") - 0.5 * X["x0"]]
    y = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((300, 1))).sum(axis=1)
    return X, y, {("x0", 1): 0.7, ("x0", 2): -0.5, ("kind: r", 2): 1}


def strong_effects(rng):
    """Three labels that a few columns all but separate."""
    X = columns(rng, 70, 5)
    logits = np.c_[np.zeros(70), 4 * X["x0"] + 2 * X["x2"], 5 * X["x1"] - 3 * X["x0"]]
    y = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((70, 1))).sum(axis=1)
    return X, y, {("x0", 1): 4, ("x3", 2): 0}


def bounded_prior(rng):
    """The truth is drawn from the prior, under which a posterior interval must cover."""
    X = columns(rng, 150, 4)
    X["x1"] += X["x0"]
    truth = abs(rng.normal(0, 0.5))
    y = labels(truth * X["x0"] + 0.5 * X["x1"], rng)
    return X, y, {"x0": truth, "x1": 0.5}, {"prior": {"x0": pm.HalfNormal.dist(0.5)}}


def visits(rng):
    """Sixty patients have five visits each. The truth is the ratio in the population."""
    patient = np.repeat(np.arange(60), 5)
    X = columns(rng, 300, 5).assign(treated=patient % 2)
    noise = np.sqrt(0.6) * rng.normal(size=60)[patient] + np.sqrt(0.4) * rng.normal(size=300)
    y = 1 * (0.7 * X["treated"] + 0.5 * X["x0"] + logit(ndtr(noise)) > 0.3)
    return X, y, {"treated": 0.7, "x0": 0.5}, {"groups": patient}


def many_sites(rng):
    site = np.repeat(np.arange(30), 15)
    X = columns(rng, 450, 3).assign(urban=site % 2, site=pd.Categorical(site))
    odds = 0.7 * X["x0"] + 0.7 * X["urban"] + rng.normal(0, 0.7, 30)[site]
    return X, labels(odds, rng), {"x0": 0.7, "urban": 0.7}


def skewed_confounder(rng):
    severity = rng.lognormal(0, 0.7, 400)
    X = pd.DataFrame({"severity": severity, "exposed": labels(severity - 1.3, rng)})
    y = labels(severity - 1.5, rng)
    X["severity"] = X["severity"].mask(rng.random(400) < 0.3)
    return X, y, {"severity": 1, "exposed": 0}


def crowded(rng):
    X = columns(rng, 60, 19)
    return X, labels(X["x0"], rng), {"x0": 1, "x1": 0}


DESIGNS = {
    "moderate": moderate,
    "one among noise": coefficients.one_among_noise,
    "confounded": confounded,
    "rare exposure": rare_exposure,
    "all alike": coefficients.all_alike,
    "rare class": coefficients.rare_class,
    "separated": separated,
    "three labels": three_labels,
    "strong effects": strong_effects,
    "bounded prior": bounded_prior,
    "visits": visits,
    "many sites": many_sites,
    "missing by chance": coefficients.missing_by_chance,
    "missing by label": coefficients.missing_by_label,
    "skewed confounder": skewed_confounder,
    "crowded": crowded,
}


def short_chain(problem, run, diagnose):
    return sampler.sample(problem, n_chains=1, n_draws=run.draws, seed=run.seed, diagnose=None)


def short_chain_for_nuts(regression, prior, run):
    """NUTS would compile for each fit. A chain under a normal prior gives as good a start."""
    normal = tuple(replace(one, distribution=pm.Normal.dist(0, 1)) for one in prior.stated)
    prior = replace(prior, stated=normal)
    problem = sampler.LogisticProblem(regression, prior, prior.normal_factors(regression))
    return short_chain(problem, run, None), None


def one_run(design, run, shrunk=False):
    X, y, truth, *rest = design(np.random.default_rng(run))
    options = dict(*rest)
    model = BayesianLogistic(prior=options.pop("prior", None), random_state=run, progressbar=False)
    with warnings.catch_warnings(action="ignore"):
        if shrunk:
            model.fit(X, y, **options)
        else:
            with (
                patch.object(fit, "_sample_until_converged", short_chain),
                patch.object(graph, "sample", short_chain_for_nuts),
            ):
                model.set_params(chains=1, draws=100).fit(X, y, **options)
        result = np.log(effects(model, shrunk=shrunk)[["odds_ratio", "odds_ratio_ci"]])
    found = []
    for key, value in truth.items():
        place = dict(zip(("term", "label"), key if isinstance(key, tuple) else [key], strict=False))
        ratio = result.sel(place)
        low, high = ratio["odds_ratio_ci"].values
        error = ratio["odds_ratio"].item() - value
        found.append((", ".join(map(str, place.values())), error, low <= value <= high, high - low))
    return found


def study(design, runs, jobs=1, shrunk=False):
    found = Parallel(jobs)(delayed(one_run)(design, run, shrunk) for run in range(runs))
    rows = [row for run in found for row in run]
    return pd.DataFrame(rows, columns=["Term", "Bias", "Covered", "Width"]).groupby("Term").mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--shrunk", action="store_true")
    options = parser.parse_args()
    rows = []
    for title in options.designs:
        found = study(DESIGNS[title], options.runs, options.jobs, options.shrunk).reset_index()
        rows += [{"Design": title} | row for row in found.to_dict("records")]
    print_table(rows)


if __name__ == "__main__":
    from tests.benchmarks import ratios  # the workers cannot unpickle scipy's ufuncs from __main__

    ratios.main()
