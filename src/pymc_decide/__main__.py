"""Run the worked study."""

import argparse
import warnings
from pathlib import Path

from pymc_decide._study import run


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
