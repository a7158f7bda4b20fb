"""Run a worked study, and write its report.

All 569 tumours are used, and every score is validated, so no split is chosen. The main model is a
logistic regression, because these measurements are not normal within the classes.
"""

import argparse
import warnings
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd
from sklearn.datasets import load_breast_cancer

from pymc_decide._decision.loss import Loss
from pymc_decide._models.discriminant.estimator import BayesianDiscriminant
from pymc_decide._models.logistic.estimator import BayesianLogistic
from pymc_decide._report.report import report
from pymc_decide._results import with_interval
from pymc_decide._tools.validate import validate

FEATURES = ["mean radius", "mean texture", "mean smoothness", "mean concavity", "mean symmetry"]
COSTS = {
    "discharge": {"benign": 0, "malignant": 10},
    "biopsy": {"benign": 1, "malignant": 0},
    "rescan": 0.4,
}
_CASES_SHOWN = 10


def run(out: Path) -> None:
    data, loss = load_breast_cancer(as_frame=True), Loss(COSTS)
    X, y = data.data[FEATURES], data.target.map(dict(enumerate(data.target_names.tolist())))
    print(f"Wisconsin breast cancer: {len(X)} tumours. Features: {', '.join(FEATURES)}.")
    print(f"\n{loss!r}\n\nThe costs are an example, and no clinical advice.\n")
    print("Validating a PyMC model with NUTS. It takes a minute or two.", flush=True)
    sampled = BayesianLogistic(
        gaussianize=True, sampler="nuts", progressbar=False, sample_kwargs={"target_accept": 0.9}
    )
    folds: dict[str, Any] = {"folds": 5, "repeats": 2}
    rivals = {
        "discriminant": validate(BayesianDiscriminant(gaussianize=True), X, y, **folds),
        "mean radius": X["mean radius"],
    }
    held, title = validate(sampled, X, y, **folds), "Wisconsin breast cancer"
    page = report(held, y=y, loss=loss, positive="malignant", rivals=rivals, title=title)
    page.save(out)
    print(f"\n{fill(page.finding, 100)}\n\n{_scores(page.tables['rivals'])}")
    differing = page.tables["plug_in_differs"]
    print(f"\nPlug-in and Bayes disagree on {len(differing)} cases. Those with the most at stake:")
    print(f"{differing.head(_CASES_SHOWN).to_string()}\n\nThe report is in {out}")


def _scores(table: pd.DataFrame) -> str:
    columns = {
        n: [with_interval(*row) for row in table[[n, f"{n} lower", f"{n} upper"]].to_numpy()]
        for n in ("cost for each case", "AUC")
    }
    return pd.DataFrame(columns, table.index.rename(None)).to_string()


def main() -> None:
    parser = argparse.ArgumentParser("python -m pymc_decide", description=__doc__)
    parser.add_argument("--out", type=Path, default="report.html", help="where to write the report")
    out = parser.parse_args().out.expanduser()
    if out.is_dir() or not out.parent.is_dir():
        parser.error(f"--out must name a file in a folder that exists, not {out}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", category=FutureWarning)  # libraries' plans are no finding
        run(out)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"\nWarning: {message}")


if __name__ == "__main__":
    main()
