"""What a ROC curve ranks: a prediction's log odds, or plain scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data.labels import find_positive, read_vector
from pymc_decide._data.names import counted, quote
from pymc_decide._data.prevalence import stated_prevalence
from pymc_decide._data.tables import row_name
from pymc_decide._evaluation.sample import Sample, read_truth, sample_for
from pymc_decide._prediction.prediction import Cases, Prediction, cases_of
from pymc_decide._prediction.scorer import log_odds
from pymc_decide._types import FloatArray


@dataclass(frozen=True)
class Scores:
    sample: Sample
    source: Cases | FloatArray

    @property
    def cases(self) -> Cases | None:
        return self.source if isinstance(self.source, Cases) else None

    @property
    def scale(self) -> str:
        return "score" if self.cases is None else "log odds"

    def positive(self, positive: Any, *, may_lack: bool = False) -> int | None:
        """The positive label's place. Only a prediction of three or more labels `may_lack` one."""
        labels = self.sample.labels
        optional = may_lack and self.cases is not None and len(labels) > 2
        return find_positive(positive, labels, required=not optional)

    def of(self, label: int) -> FloatArray:
        """A score for each row, high where it favours `label`."""
        self.sample.require_rows([label], "so that label has no curve")
        if not isinstance(self.source, Cases):
            return self.source
        if self.source.scorer.prior.mean[label] in (0, 1):
            raise ValueError(
                f"The prevalence settles the label {quote(self.sample.labels[[label]])} for every "
                "row, so there is nothing to rank. Classify with a prevalence between 0 and 1."
            )
        return log_odds(self.source.log_probability, label)


def read_scores(scores: Any, y: Any, prevalence: Any = None, *, reweigh: bool = False) -> Scores:
    """Read a prediction or plain scores. Only if it is to `reweigh` does the mix matter."""
    if isinstance(scores, Prediction):
        cases = cases_of(scores)
        if reweigh:
            return Scores(sample_for({"": cases}, y, prevalence), cases)
        sample = read_truth(y, len(cases), cases.rows.index, "The prediction", cases.labels)
        cases.warn_of_weights()
        return Scores(sample, cases)
    vector, index = read_vector(scores, "scores")
    column = pd.Series(vector).infer_objects()
    if (gaps := np.flatnonzero(column.isna())).size:
        raise ValueError(
            f"The scores have {counted(gaps.size, 'NaN')}; the first is in row "
            f"{row_name(index, gaps[0])}. No row is dropped for you: remove them from both sides."
        )
    if len(column) and column.dtype.kind not in "biuf":
        raise TypeError(f"Scores must be numbers, not {column.dtype} such as {column.iloc[0]!r}.")
    truth = read_truth(y, len(column), index, "The score vector")
    sample = Sample(truth.labels, truth.codes, stated_prevalence(prevalence, truth.labels))
    return Scores(sample, column.to_numpy(dtype=float))
