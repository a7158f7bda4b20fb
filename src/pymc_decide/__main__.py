"""Run a worked study, and write its report; or, with `apply`, apply a saved rule to a CSV file.

All 569 tumours are used, and every score is validated, so no split is chosen. The main model is a
logistic regression, because these measurements are not normal within the classes.
"""

import argparse
import sys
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
from pymc_decide._rule.apply import apply
from pymc_decide._rule.csv_file import Dialect
from pymc_decide._tools.validate import validate

FEATURES = ["mean radius", "mean texture", "mean smoothness", "mean concavity", "mean symmetry"]
COSTS = {
    "discharge": {"benign": 0, "malignant": 10},
    "biopsy": {"benign": 1, "malignant": 0},
    "rescan": 0.4,
}
_CASES_SHOWN = 10
_INTERRUPTED = 130  #: the status that a shell gives for Ctrl-C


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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m pymc_decide", description=__doc__)
    parser.add_argument(
        "--out", type=Path, dest="report", default="report.html", help="where to write the report"
    )
    command = parser.add_subparsers(dest="command").add_parser(
        "apply",
        help="apply a saved rule to a CSV file",
        description="Decide each row of a CSV file by a saved Rule. The output has the file's "
        "columns, then decision, reason, each label's probability with its 95% interval, and "
        "prob_best, the chance that the decision is the one of least risk. It is written with the "
        "same separator, decimal mark and encoding.",
    )
    command.add_argument("rule", type=Path, help="what Rule.save wrote")
    command.add_argument("cases", type=Path, help="a CSV file whose header names the features")
    command.add_argument("--out", type=Path, help="where to write (default: standard output)")
    command.add_argument("--sep", default=",", help="the separator, or \\t for a tab (default: ,)")
    command.add_argument("--decimal", default=".", help="the decimal mark (default: .)")
    command.add_argument("--encoding", default="utf-8", help="such as cp1252 (default: utf-8)")
    return parser


def main() -> None:
    try:
        _run_command()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED)


def _run_command() -> None:
    options = (parser := _parser()).parse_args()
    out = options.out if options.command else options.report
    if (out := out and out.expanduser()) and (out.is_dir() or not out.parent.is_dir()):
        parser.error(f"--out must name a file in a folder that exists, not {out}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", category=FutureWarning)  # libraries' plans are no finding
        if options.command is None:
            run(out)
        else:
            try:
                dialect = Dialect(
                    options.sep.replace("\\t", "\t"), options.decimal, options.encoding
                )
                apply(options.rule, options.cases, out, dialect)
            except (ValueError, LookupError, OSError) as error:
                sys.exit(f"Error: {' '.join(str(error).split())}")
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {message}", file=sys.stderr if options.command else sys.stdout)


if __name__ == "__main__":
    main()
