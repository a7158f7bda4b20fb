"""Run a worked study, and write its report; or, with `apply`, apply a saved rule to a CSV file.

All 569 tumours are used, and every score is validated, so no split is chosen. The main model is a
logistic regression, because these measurements are not normal within the classes.
"""

import argparse
import sys
import warnings
from pathlib import Path
from textwrap import fill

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
_FOLDS = 5
_REPEATS = 2
_CASES_SHOWN = 10
_LINE_WIDTH = 100
_INTERRUPTED = 130  #: the status that a shell gives for Ctrl-C


def run_study(out: Path) -> None:
    """Validate a model of the Wisconsin tumours, print the findings, and save the report."""
    tumours = load_breast_cancer(as_frame=True)
    X = tumours.data[FEATURES]
    y = tumours.target.map(dict(enumerate(tumours.target_names.tolist())))
    loss = Loss(COSTS)
    print(f"Wisconsin breast cancer: {len(X)} tumours. Features: {', '.join(FEATURES)}.")
    print(f"\n{loss!r}\n\nThe costs are an example, and no clinical advice.\n")

    print("Validating a PyMC model with NUTS. It takes a minute or two.", flush=True)
    logistic = BayesianLogistic(
        gaussianize=True, sampler="nuts", progressbar=False, sample_kwargs={"target_accept": 0.9}
    )
    discriminant = BayesianDiscriminant(gaussianize=True)
    rivals = {
        "discriminant": validate(discriminant, X, y, folds=_FOLDS, repeats=_REPEATS),
        "mean radius": X["mean radius"],
    }
    held_out = validate(logistic, X, y, folds=_FOLDS, repeats=_REPEATS)
    page = report(
        held_out,
        y=y,
        loss=loss,
        positive="malignant",
        rivals=rivals,
        title="Wisconsin breast cancer",
    )
    page.save(out)

    print(f"\n{fill(page.finding, _LINE_WIDTH)}\n\n{_format_scores(page.tables['rivals'])}")
    differing = page.tables["plug_in_differs"]
    print(f"\nPlug-in and Bayes disagree on {len(differing)} cases. Those with the most at stake:")
    print(f"{differing.head(_CASES_SHOWN).to_string()}\n\nThe report is in {out}")


def _format_scores(rivals: pd.DataFrame) -> str:
    """Lay out each model's cost and AUC, with their intervals, as a table of text."""
    columns = {}
    for score in ("cost for each case", "AUC"):
        rows = rivals[[score, f"{score} lower", f"{score} upper"]].to_numpy()
        columns[score] = [with_interval(estimate, lower, upper) for estimate, lower, upper in rows]
    return pd.DataFrame(columns, index=rivals.index.rename(None)).to_string()


def _apply_rule(options: argparse.Namespace, out: Path | None) -> None:
    """Run the command `apply`. A fault in a file or an option ends it with a one-line message."""
    try:
        dialect = Dialect(
            sep=options.sep.replace("\\t", "\t"), decimal=options.decimal, encoding=options.encoding
        )
        apply(options.rule, options.cases, out, dialect)
    except (ValueError, LookupError, OSError) as error:
        message = " ".join(str(error).split())
        sys.exit(f"Error: {message}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m pymc_decide", description=__doc__)
    parser.add_argument(
        "--out", type=Path, dest="report", default="report.html", help="where to write the report"
    )
    commands = parser.add_subparsers(dest="command")
    command = commands.add_parser(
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
    """Run the command line, and end without a traceback if it is interrupted."""
    try:
        _run_command()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED)


def _run_command() -> None:
    """Run the study or apply a rule, and then print each distinct warning once."""
    parser = _parser()
    options = parser.parse_args()
    is_study = options.command is None
    out = options.report if is_study else options.out
    if out is not None:
        out = out.expanduser()
        if out.is_dir() or not out.parent.is_dir():
            parser.error(f"--out must name a file in a folder that exists, not {out}")

    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", category=FutureWarning)  # libraries' plans are no finding
        if is_study:
            run_study(out)
        else:
            _apply_rule(options, out)

    # The standard output of `apply` may be the CSV file itself.
    stream = sys.stdout if is_study else sys.stderr
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {message}", file=stream)


if __name__ == "__main__":
    main()
