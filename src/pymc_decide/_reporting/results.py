"""Run every analysis that a report shows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._analysis.checks import FEWEST_ROWS, check_rows
from pymc_decide._analysis.implied.nodes import DRAWS
from pymc_decide._analysis.implied.roc import implied_roc
from pymc_decide._data.labels import find_positive
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._estimators.discriminant import BayesianDiscriminant
from pymc_decide._estimators.gaussian_classes import from_product, generative_posterior
from pymc_decide._evaluation.compare import compare
from pymc_decide._evaluation.cost_curves import cost_curve
from pymc_decide._evaluation.evaluate import evaluate
from pymc_decide._evaluation.roc import roc
from pymc_decide._evaluation.sample import Sample
from pymc_decide._evaluation.scoring import Scoring, Weighting
from pymc_decide._families.discriminant import Discriminant
from pymc_decide._families.product import Product
from pymc_decide._families.protocols import Degenerate
from pymc_decide._prediction.prediction import Cases, Prediction, cases_of
from pymc_decide._results import Sampling
from pymc_decide._runtime.memory import TooLarge
from pymc_decide._types import IntArray

Curves = dict[Any, xr.Dataset]  #: by positive label


@dataclass
class Results:
    model: Any  #: None for a bare prediction
    X: Any
    y: Any
    prediction: Prediction
    loss: Loss | None
    positive: Any
    prevalence: Any
    intervals: dict[str, Any]
    sampling: Sampling
    notes: dict[str, str] = field(default_factory=dict)  #: why a part is missing

    @property
    def cases(self) -> Cases:
        return cases_of(self.prediction)

    @property
    def posterior(self) -> Product | None:
        return None if self.model is None else generative_posterior(self.model)

    @property
    def fit(self) -> Discriminant | None:
        return self.model._fit if isinstance(self.model, BayesianDiscriminant) else None

    @property
    def options(self) -> dict[str, Any]:
        return self.intervals | {"draws": self.sampling.size, "random_state": self.sampling.seed}

    @cached_property
    def sample(self) -> Sample:
        return Scoring.of_one(self.prediction, self.y, Weighting()).sample

    @cached_property
    def costs(self) -> Costs:
        return costs_for(self.loss, self.cases.labels, (len(self.cases), self.cases.rows.index))

    @cached_property
    def chosen(self) -> IntArray:
        return self.costs.choose(np.exp(self.cases.log_probability))

    @cached_property
    def place(self) -> int | None:
        return find_positive(self.positive, self.cases.labels)

    @cached_property
    def scores(self) -> xr.Dataset:
        return evaluate(self.prediction, self.y, self.loss, positive=self.positive, **self.options)

    @cached_property
    def decisions(self) -> xr.Dataset:
        return decide(self.prediction, self.loss, **self.intervals).compute()

    @cached_property
    def predictions(self) -> dict[str, Prediction]:
        """The plug-in comes first, where there is one."""
        if self.fit is None:
            return {"model": self.prediction}
        try:
            shortcut, name = self.model.plug_in(), "plug-in"
        except Degenerate as error:
            self.notes["plug_in"] = error.cause
            shortcut, name = self.model.plug_in("posterior_mean"), "posterior-mean plug-in"
        return {
            name: shortcut.classify(self.X, prevalence=self.prevalence),
            "Bayes": self.prediction,
        }

    @cached_property
    def comparison(self) -> xr.Dataset | None:
        if len(self.predictions) == 1:
            return None
        positive = self.positive if "sample" in self.curves else None
        return compare(self.predictions, self.y, self.loss, positive=positive, **self.options)

    @cached_property
    def cost_curve(self) -> xr.Dataset | None:
        if self.place is None or not self.sample.class_mass[self.place]:
            return None
        return cost_curve(self.predictions, self.y, positive=self.positive, **self.options)

    @cached_property
    def curves(self) -> dict[str, Curves]:
        """By kind of uncertainty."""
        on_rows = partial(roc, self.prediction, self.y)
        fewer: dict[str, Any] = self.options | {"draws": min(self.sampling.size, DRAWS)}
        kinds = {"sample": self._by_label(partial(on_rows, **self.options))}
        try:
            if self.cases.scorer.n_parameter_draws > 1 and not (
                self.cases.left_out or self.cases.folds
            ):
                kinds["both"] = self._by_label(partial(on_rows, uncertainty="both", **fewer))
            if (posterior := self.posterior) is not None:
                # On the test rows "the rest" has their own mix, so it must have that here too.
                mixes = (
                    Prevalence(self.sample.class_mass / len(self.cases)),
                    self.cases.scorer.prior,
                )
                judge, rule = (from_product(replace(posterior, prevalence=mix)) for mix in mixes)
                kinds["implied"] = self._by_label(partial(implied_roc, judge, rule=rule, **fewer))
        except TooLarge as error:
            self.notes["draws"] = str(error)
        return {kind: curves for kind, curves in kinds.items() if curves}

    @cached_property
    def check(self) -> xr.Dataset | None:
        if self.posterior is None or "implied" not in self.curves:
            return None
        if self.sample.class_mass.max() < FEWEST_ROWS or not self.posterior.schema.numeric.any():
            return None
        return check_rows(self.posterior, self.X, self.y, Sampling(DRAWS, self.sampling.seed))

    @cached_property
    def on_training_rows(self) -> bool:
        if self.fit is None or not np.array_equal(self.fit.class_rows, self.sample.class_mass):
            return False
        return self.fit.was_fitted_to(self.cases.rows.in_memory().values, self.sample.codes)

    def _by_label(self, curve: Callable[..., xr.Dataset]) -> Curves:
        """The positive label's curve; without one, that of each label that has any."""
        labels, prior = self.cases.labels.tolist(), self.cases.scorer.prior.mean
        drawable = (self.sample.class_mass > 0) & (prior > 0) & (prior < 1)
        if self.place is None and len(labels) > 2 and drawable.all():
            whole = curve()
            return {label: whole.isel(label=k) for k, label in enumerate(labels)}
        wanted = [k for k in np.flatnonzero(drawable) if self.place in (None, k)]
        return {labels[k]: curve(positive=labels[k]) for k in wanted}
