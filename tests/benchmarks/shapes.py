"""Real shapes: a hidden column, atypical rows, slips of unit, and spectra.

python -m tests.benchmarks.shapes [hidden] [sound] [slips] [spectra] [implied] [--jobs 2]
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pymc_decide as pdc
from tests import data
from tests.benchmarks.contest import split
from tests.benchmarks.posterior_coverage import holds
from tests.benchmarks.tables import print_table
from tests.simulation import spectra

REGRESSIONS = (pdc.BayesianLogistic, pdc.GaussianProcess)
MOST_TRAINING_ROWS = 300
FAR = 3  #: a slip counts if all new values lie under the least training value by this factor


def halves(name, seed=0):
    X, y = data.rows(name)
    train, test = split(y, min(len(y) // 2, MOST_TRAINING_ROWS), seed)
    return X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]


def quietly(function, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def on_tables(function, names, jobs):
    return Parallel(jobs)(delayed(quietly)(function, name) for name in names)


def real_tables():
    return [f"tables/{name}" for name in data.tables()]


def best_column(X, y):
    """The column that alone gives a discriminant the least log loss."""

    def loss_of(name):
        if X[name].nunique() < 2:
            return np.inf
        model = pdc.BayesianDiscriminant("shared", gaussianize=True).fit(X[[name]], y)
        return log_loss(y, model.predict_proba(X[[name]]))

    return min(X, key=loss_of)


def hide_best_column(name, seed, kinds=(*REGRESSIONS, pdc.Stack)):
    X, y, new, truth = halves(name, seed)
    best = best_column(X, y)
    hidden = new.assign(**{best: new[best].mask(np.ones(len(new), bool))})
    row = {"Table": name.removeprefix("tables/")}
    for kind in kinds:
        model = kind(random_state=0).fit(X, y)
        without = kind(random_state=0).fit(X.drop(columns=best), y)
        whole, partial = model.predict_proba(new), model.predict_proba(hidden)
        rival = without.predict_proba(new.drop(columns=best))
        losses = [log_loss(truth, p, labels=model.classes_) for p in (partial, rival)]
        row[f"{kind.__name__}: moved"] = abs(partial.mean(axis=0) - whole.mean(axis=0)).max()
        row[f"{kind.__name__}: loss"], row[f"{kind.__name__}: without"] = losses
    return row


def hidden(jobs):
    """Each table's figures are means over three splits."""
    work = (delayed(quietly)(hide_best_column, *task) for task in product(real_tables(), range(3)))
    table = pd.DataFrame(Parallel(jobs)(work)).groupby("Table").mean()
    rows = []
    for kind in (*REGRESSIONS, pdc.Stack):
        moved, loss, without = (
            table[f"{kind.__name__}: {c}"] for c in ("moved", "loss", "without")
        )
        rows.append(
            {
                "Model": kind.__name__,
                "Moved": moved.mean(),
                "At most": moved.max(),
                "Log loss": loss.mean(),
                "Without the column": without.mean(),
                "Mean ratio": (loss / without).mean(),
                "Worst ratio": (loss / without).max(),
            }
        )
    return rows


def judge_sound_half(name):
    X, y, new, _ = halves(name)
    model = pdc.BayesianDiscriminant(random_state=0).fit(X, y)
    with warnings.catch_warnings(record=True, action="always") as caught:
        typicality = pdc.decide(model.classify(new), ci_prob=None)["typicality"].values
    return {
        "Table": name,
        "Warned": float(any("resemble no class" in str(one.message) for one in caught)),
        "Median": np.median(typicality),
        "Under 0.05": np.mean(typicality < 0.05),
        "Under 0.001": np.mean(typicality < 0.001),
    }


def sound(jobs):
    """The sixteen tables, and then those of PMLBmini."""
    small = [f"tabmini/{name}" for name in data.table("tabmini_published")["table"]]
    rows = []
    for title, names in {"sixteen tables": real_tables(), "PMLBmini": small}.items():
        table = pd.DataFrame(on_tables(judge_sound_half, names, jobs)).set_index("Table")
        warned = ", ".join(table.index[table.pop("Warned") > 0]) or "none"
        rows.append({"Tables": title, "Warned": warned} | table.mean().to_dict())
    return rows


def refer_slips(name, kind=pdc.BayesianDiscriminant):
    """Divide each positive column by the least usual factor that puts it far below the rows."""
    X, y, new, _ = halves(name)
    if y.value_counts().min() < 2:
        return []
    rule = pdc.Rule(kind(random_state=0), if_atypical="refer").fit(X, y)

    def referred(rows):
        return float((rule.decide(rows, ci_prob=None)["reason"] == "atypical").mean())

    found = []
    for column in X.select_dtypes("number"):
        factors = [f for f in (10, 18, 100, 1000) if FAR * new[column].max() / f < X[column].min()]
        if factors and X[column].min() > 0:
            rows = new[new[column].notna()]
            slipped = referred(rows.assign(**{column: rows[column] / factors[0]}))
            found.append({"Table": name.removeprefix("tables/"), "Referred": slipped})
    as_it_is = referred(new)
    return [row | {"Of sound rows": as_it_is} for row in found]


def slips(jobs):
    found = pd.DataFrame(
        [row for rows in on_tables(refer_slips, real_tables(), jobs) for row in rows]
    )
    by_table = found.groupby("Table").agg(
        Columns=("Referred", "size"),
        Referred=("Referred", "mean"),
        Least=("Referred", "min"),
        Sound=("Of sound rows", "mean"),
    )
    by_table.loc["all"] = (
        len(found),
        *found["Referred"].agg(["mean", "min"]),
        by_table["Sound"].mean(),
    )
    return by_table.reset_index().to_dict("records")


def some_spectra(source, n_rows, seed):
    if source == "meats":
        X, y = data.rows("meats")
        train, test = split(y, n_rows, seed)
        return X.values[train], y.values[train], X.values[test], y.values[test]
    X, y = spectra(n_rows + 1000, noise=float(source.split()[-1]), seed=seed)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


SOURCES = ("meats", "simulated, noise 0.002", "simulated, noise 0.02")


def score_spectra(source, n_rows, seed):
    X, y, new, truth = some_spectra(source, n_rows, seed)
    models = {
        "Default": pdc.BayesianDiscriminant(random_state=0),
        "Shared": pdc.BayesianDiscriminant("shared", random_state=0),
        "Ten components": make_pipeline(PCA(10), LinearDiscriminantAnalysis()),
        "Scaled first": make_pipeline(StandardScaler(), PCA(10), LinearDiscriminantAnalysis()),
    }
    return {name: log_loss(truth, one.fit(X, y).predict_proba(new)) for name, one in models.items()}


def check_implied(source, n_rows, seed):
    X, y, new, truth = some_spectra(source, n_rows, seed)
    model = pdc.BayesianDiscriminant(random_state=0).fit(X, y)
    positive = model.classes_[1]
    true_auc = roc_auc_score(truth == positive, model.predict_log_proba(new) @ [-1, 1])
    implied = pdc.implied_roc(model, positive=positive, draws=200)
    covers = holds(implied["auc_ci"], true_auc)
    misfit = not pdc.predictive_check(model, X, y, draws=400)["fits"]
    return {
        "True AUC": true_auc,
        "Implied": implied["auc"].item(),
        "Covered": float(covers),
        "Misfit found": float(misfit),
        "Either": float(covers or misfit),
    }


def over_spectra(function, runs, jobs):
    rows = []
    for source in SOURCES:
        for n_rows in (40, 100):
            work = (delayed(quietly)(function, source, n_rows, seed) for seed in range(runs))
            means = pd.DataFrame(Parallel(jobs)(work)).mean()
            rows.append({"Spectra": source, "Rows": n_rows} | means.to_dict())
    return rows


STUDIES = {
    "hidden": hidden,
    "sound": sound,
    "slips": slips,
    "spectra": lambda jobs: over_spectra(score_spectra, 20, jobs),
    "implied": lambda jobs: over_spectra(check_implied, 20, jobs),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    for name in options.studies:
        print_table(STUDIES[name](options.jobs))


if __name__ == "__main__":
    main()
