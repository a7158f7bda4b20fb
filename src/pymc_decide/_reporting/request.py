"""What a report is asked to describe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pymc_decide._analysis.validation import validate
from pymc_decide._data.labels import read_labels
from pymc_decide._data.names import quote
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._estimators.base import Classifier, Model
from pymc_decide._estimators.left_out import FEW_FOLDS
from pymc_decide._evaluation.evaluate import read_decisions
from pymc_decide._evaluation.scoring import Weighting
from pymc_decide._prediction.prediction import OwnActions, Prediction, cases_of
from pymc_decide._results import Intervals, Sampling

OWN_NAME = "this rule"


@dataclass(frozen=True)
class Request:
    prediction: Prediction
    y: Any
    loss: Loss | None
    positive: Any
    weighting: Weighting
    rivals: Mapping[Any, Any]
    intervals: Intervals
    sampling: Sampling
    validated_instead: bool  #: a model came with its own training rows

    def __post_init__(self) -> None:
        if not isinstance(self.rivals, Mapping):
            raise TypeError("rivals must be a mapping: {name: prediction or marker}.")
        if OWN_NAME in self.rivals:
            raise ValueError(
                f"rivals cannot use the name {quote([OWN_NAME])}, which is the model's."
            )


def predict(
    model: Any, X: Any, y: Any, prevalence: Any, groups: Any, seed: int
) -> tuple[Prediction, bool]:
    """The prediction to report on, and whether the model had to be validated for it."""
    if isinstance(model, Prediction):
        if X is not None or prevalence is not None:
            raise ValueError(
                "A Prediction has its own rows and prevalence. Call report(prediction, y=y, "
                "loss=loss), with no X and no prevalence=."
            )
        return model, False
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be one of this package's fitted models, or a Prediction, not "
            f"{type(model).__name__}. For another library's model, pass validate(model, X, y)."
        )
    prediction = model.classify(X, prevalence=prevalence)
    cases = cases_of(prediction)
    target = read_labels(y, len(cases), cases.rows.index)
    target.require_labels()
    codes = target.codes_among(cases.labels)
    rows = cases.rows.in_memory()
    if not isinstance(model, Classifier) or not model._recogniser.same_table(rows, codes):
        return Prediction(replace(cases, rows=rows)), False
    checks = getattr(model._fit, "diagnostics", None)
    options: dict[str, Any] = {"groups": groups, "prevalence": prevalence, "random_state": seed}
    if checks is not None and checks.sampler == "NUTS":
        options["repeats"], options["folds"] = FEW_FOLDS
    try:
        held = validate(model, rows, y, **options)
    except ValueError as error:
        raise ValueError(
            f"These are the training rows, so the report must validate the model on them, and "
            f"cannot. {error}"
        ) from None
    return held, True


def with_decisions(prediction: Prediction, decisions: Any, loss: Loss | None) -> Prediction:
    """So that every score is of these actions."""
    cases = cases_of(prediction)
    rows = len(cases), cases.rows.index
    codes = read_decisions(decisions, costs_for(loss, cases.labels, rows), *rows)
    return Prediction(replace(cases, own=OwnActions(codes[None], given=True)))
