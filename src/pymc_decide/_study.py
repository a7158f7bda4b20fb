"""A worked study on the Wisconsin breast cancer data (Wolberg, Street and Mangasarian)."""

from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from pymc_decide._decision.loss import Loss
from pymc_decide._estimators.discriminant import BayesianDiscriminant
from pymc_decide._evaluation.compare import compare
from pymc_decide._reporting.report import report
from pymc_decide._rounding import quantity
from pymc_decide.priors import LKJ

FEATURES = ["mean radius", "mean texture", "mean smoothness", "mean concavity", "mean symmetry"]
TRAINING_ROWS = 40
COSTS = {
    "discharge": {"benign": 0, "malignant": 10},
    "biopsy": {"benign": 1, "malignant": 0},
    "rescan": 0.4,
}
_CASES_SHOWN = 10


def run(out: Path) -> None:
    data, loss = load_breast_cancer(as_frame=True), Loss(COSTS)
    X, y = data.data[FEATURES], data.target.map(dict(enumerate(data.target_names.tolist())))
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, train_size=TRAINING_ROWS, stratify=y, random_state=0
    )
    print(f"Wisconsin breast cancer: {len(X_train)} training rows, {len(X_test)} test rows.")
    print(f"Features: {', '.join(FEATURES)}.\n\n{loss!r}\n")
    print("Sampling with NUTS. The first run compiles the model, in about a minute.", flush=True)
    nuts = BayesianDiscriminant(prior=LKJ(), random_state=0).fit(X_train, y_train)
    exact = BayesianDiscriminant(random_state=0).fit(X_train, y_train)
    models: dict[str, Any] = {
        "plug-in": exact.plug_in(),
        "Bayes, exact": exact,
        "Bayes, NUTS": nuts,
    }
    predictions = {name: model.classify(X_test) for name, model in models.items()}
    result = compare(predictions, y_test, loss, positive="malignant")
    print(
        f"\nWith 95% credible intervals (exact: default prior; NUTS: LKJ prior):\n{_scores(result)}"
    )
    print(f"\n{_disagreements(result)}", flush=True)
    title = "Wisconsin breast cancer"
    report(nuts, X_test, y_test, loss, positive="malignant", title=title).save(out)
    print(f"\nThe report, with ROC bands, is in {out}")


def _scores(result: xr.Dataset) -> str:
    titles = {"risk": "cost a case", "risk_diff": "cost minus plug-in's", "auc": "AUC"}
    rows = {
        model: {title: quantity(result.sel(model=model), name) for name, title in titles.items()}
        for model in result["model"].values
    }
    return pd.DataFrame(rows).T.to_string()


def _disagreements(result: xr.Dataset) -> str:
    """Those that cost the most, to either side, come first."""
    cases = result.isel(obs=result["disagree"].values)
    cases = cases.sortby(cases["cost"].min("model") - cases["cost"].max("model"))
    table = cases["decision"].to_pandas().T.rename_axis(index="case", columns=None)
    table.insert(0, "truth", cases["truth"].values)
    heading = f"Plug-in and Bayes disagree on {len(table)} cases. Those with the most at stake:"
    return f"{heading}\n{table.head(_CASES_SHOWN).to_string()}"
