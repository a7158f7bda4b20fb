"""Public data sets and reference values, which are under the GPL and so kept outside the project.

PYMC_DECIDE_DATA names a folder that holds data/ and expected/.
"""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(os.environ.get("PYMC_DECIDE_DATA", Path(__file__).parents[2] / "shared"))


def path(name):
    if not (found := FOLDER / name).exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"The reference file {name} is not in {FOLDER}; set PYMC_DECIDE_DATA.")
    return found


def table(name):
    return pd.read_csv(path(f"data/{name}.csv"))


def rows(name):
    """X and y. The label is the last column."""
    frame = table(name)
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def expected(name):
    return json.loads(path(f"expected/{name}.json").read_text())


def tables():
    """The names of the real tables, which have text columns, gaps and skew."""
    return sorted(one.stem for one in path("data/tables").glob("*.csv"))
