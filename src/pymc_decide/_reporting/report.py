"""One page that says how well the decisions do, and how sure that is."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from pymc_decide._decision.loss import Loss
from pymc_decide._estimators.gaussian_classes import generative_posterior
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._reporting import methods, prose
from pymc_decide._reporting.results import Results
from pymc_decide._reporting.tables import tables_of
from pymc_decide._results import DRAWS, Sampling
from pymc_decide._types import Seed


class Report:
    """What :func:`report` gives. It shows itself in a notebook.

    Attributes
    ----------
    finding, methods
        The opening and the closing paragraph, as text.
    tables
        The page's tables as DataFrames by name, whole and not rounded.
    """

    def __init__(self, results: Results, title: str) -> None:
        from pymc_decide._reporting.page import render

        self.finding: str = " ".join(prose.finding(results)).strip()
        self.methods: str = methods.methods(results)
        self.tables: dict[str, pd.DataFrame] = tables_of(results)
        self._page, self._body = render(results, self.tables, title)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one HTML file that stands alone."""
        Path(path).expanduser().write_text(self._page, encoding="utf-8")

    def _repr_html_(self) -> str:
        return self._body

    def __repr__(self) -> str:
        return f"<Report: {self.finding}>"


def report(
    model: Any,
    X: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    positive: Any = None,
    prevalence: Any = None,
    title: str = "Decision report",
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> Report:
    """Score a model's decisions on test rows, and write up the result.

    Parameters
    ----------
    model, X
        A fitted :class:`BayesianDiscriminant` or a :class:`GaussianClasses`, and the test rows; or
        a :class:`Prediction` from any model, and None.
    positive
        Without one, each label has a curve against the rest.
    prevalence
        What to predict for, and to weight the test rows to.
    y, loss, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.
    """
    if isinstance(model, Prediction):
        if X is not None or prevalence is not None:
            raise ValueError("A Prediction has its own rows and prevalence: pass None for both.")
        model, prediction = None, model
    else:
        generative_posterior(model)
        prediction = model.classify(X, prevalence=prevalence)
    intervals, sampling = (
        {"ci_prob": ci_prob, "ci_kind": ci_kind},
        Sampling.read(draws, random_state),
    )
    results = Results(model, X, y, prediction, loss, positive, prevalence, intervals, sampling)
    return Report(results, title)
