"""A loss as a scikit-learn scorer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pymc_decide._data.labels import read_labels
from pymc_decide._decision.costs import Costs
from pymc_decide._types import Array, FloatArray

CostsFor = Callable[[Array], Costs]  #: lays the loss out against some labels


class LossScorer:
    """Called, it reads the labels from any classifier's ``classes_``. For all else that
    scikit-learn asks of a scorer, as in tuning a threshold, it stands for ``make_scorer``'s."""

    def __init__(self, costs_for: CostsFor, labels: Array | None) -> None:
        from sklearn.metrics import make_scorer

        self._costs_for = costs_for
        self._made = make_scorer(
            _of_response,
            response_method="predict_proba",
            greater_is_better=False,
            mean_loss=partial(_mean_loss, costs_for),
            classes=labels,
        )

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        probability, labels = estimator.predict_proba(X), np.asarray(estimator.classes_)
        return -_mean_loss(self._costs_for, labels, y, probability, sample_weight)

    def __getattr__(self, name: str) -> Any:
        if name == "_made" or name.startswith("__"):  # as while it is unpickled
            raise AttributeError(name)
        return getattr(self._made, name)


def _mean_loss(
    costs_for: CostsFor, labels: Array, y: Any, probability: FloatArray, weights: Any
) -> float:
    target, costs = read_labels(y, len(probability), None), costs_for(labels)
    target.require_labels()
    incurred = costs.incurred(costs.choose(probability), target.codes_among(labels))
    return float(np.average(incurred, weights=weights))


def _of_response(
    y: Any, response: Array, *, mean_loss: Any, classes: Array | None, sample_weight: Any = None
) -> float:
    """scikit-learn gives the probabilities; of two labels only the second's; or, where it has
    applied a threshold, the labels."""
    labels = read_labels(y, len(response), None).classes if classes is None else classes
    if response.ndim == 1 and np.isin(response, labels).all():
        response = 1.0 * (response[:, None] == labels)
    elif response.ndim == 1:
        response = np.c_[1 - response, response]
    return mean_loss(labels, y, response, sample_weight)
