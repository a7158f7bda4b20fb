"""A model with all that turns it into actions."""

from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from pymc_decide._data.prevalence import Dirichlet, Prevalence, stated_prevalence
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss, LossTable, costs_for, from_table, table_of
from pymc_decide._decision.policy import Policy
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.refit import common_prior
from pymc_decide._models.base import Classifier, from_record, seeded, write_model
from pymc_decide._models.composites import final_step
from pymc_decide._models.outside.adapter import (
    outside_cases,
    refits_for,
    require_classifier,
    require_refittable,
)
from pymc_decide._prediction.prediction import Cases, Prediction, cases_of
from pymc_decide._rule.requirements import Requirements
from pymc_decide._saving.record import PREVALENCE, Record
from pymc_decide._saving.registry import saved_as
from pymc_decide._types import Array

SEED = 0  #: of the folds behind the cuts, and of a model that has none
_TELLING_COLUMNS = 3


@saved_as("Rule")
class Rule(BaseEstimator):
    """A model, its costs and its cut-offs, to be validated, saved and handed over as one.

    Parameters
    ----------
    model
        Any classifier. ``fit`` fits a clone, which is ``model_``.
    loss
        With none, the actions are the labels.
    positive
        The label that the bounds refer to, or a list of labels, which then count as one.
    prevalence
        The one to decide for, as in ``classify``.
    min_sensitivity, max_fpr, confidence
        With the probability `confidence`, the rule meets these bounds on new rows, at the least
        cost. A miss is a positive case that gets another label's action, and a false alarm is
        another case that gets a positive one's. A referral is neither. A sensitivity of 0.95
        with a confidence of 0.95 needs 59 positive rows.
    if_atypical, atypical_rate
        The action for a row that resembles no class, and the share of ordinary rows that may get
        it for that reason. With no `loss` it may be a new action, which is scored at the cost of
        a blind guess. An unseen class that looks like a known one is not found.

    References
    ----------
    Bates, S., Candès, E., Lei, L., Romano, Y. and Sesia, M. (2023). Testing for outliers with
    conformal p-values. Annals of Statistics 51, 149-178.

    Tong, X., Feng, Y. and Li, J. J. (2018). Neyman-Pearson classification algorithms and NP
    receiver operating characteristics. Science Advances 4, eaao1659.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from pymc_decide import BayesianDiscriminant, Rule
    >>> X, y = load_iris(return_X_y=True)
    >>> rule = Rule(BayesianDiscriminant(), if_atypical="refer").fit(X, y)
    >>> rule.predict([[5.1, 3.5, 1.4, 0.2], [5.1, 3.5, 6.0, 0.2]]).tolist()
    [0, 'refer']
    """

    _is_rule = True
    _priced: pd.DataFrame | None = None  #: some numbers of the training rows, if each has its costs

    def __init__(
        self,
        model: Any,
        loss: Loss | None = None,
        *,
        positive: Any = None,
        prevalence: Any = None,
        min_sensitivity: float | None = None,
        max_fpr: float | None = None,
        confidence: float = 0.95,
        if_atypical: Any = None,
        atypical_rate: float = 0.01,
    ) -> None:
        self.model = model
        self.loss = loss
        self.positive = positive
        self.prevalence = prevalence
        self.min_sensitivity = min_sensitivity
        self.max_fpr = max_fpr
        self.confidence = confidence
        self.if_atypical = if_atypical
        self.atypical_rate = atypical_rate

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the model to all rows, and choose any cuts from five-fold held-out scores.

        `sample_weight` and `groups` are as in the model's ``fit``.
        """
        require_classifier(self.model)
        require_refittable(self.model)
        fresh = seeded(self.model, SEED)
        refits, table = refits_for(fresh, X, y, sample_weight, groups, 1)
        training = refits.training
        terms, stated = (
            Requirements.read(vars(self), training.labels),
            stated_prevalence(self.prevalence, training.labels),
        )
        costs = costs_for(terms.loss, training.labels, (len(training.rows), training.rows.index))
        terms.require_enough(training)
        whole: Any = refits.fit_whole()
        if stated is not None:
            whole.posterior.require_known_prevalence()
        shared = isinstance(final_step(fresh), Classifier) and training.units is None
        prior = common_prior(whole.posterior, stated) if shared else stated
        policy = terms.learn(refits, table, costs, prior, SEED)
        model = (
            fresh._keep(whole, Prepared(training))
            if isinstance(fresh, Classifier)
            else whole.estimator
        )
        self._priced = _first_numbers(X) if costs.per_case else None
        return self._keep(model, terms, policy, stated, whole.posterior.prevalence)

    def classify(self, X: Any) -> Prediction:
        """The model's prediction with this rule's actions, which the scores and the report take."""
        check_is_fitted(self)
        cases, terms = self._cases(X), self._terms
        cases = replace(cases, rows=cases.rows.in_memory())
        costs = costs_for(terms.loss, terms.labels, (len(cases), cases.rows.index))
        self._require_the_priced_cases(X)
        typicality = terms.typicality(cases.scorer, cases.rows.values)
        actions, reasons = self._policy.act(costs, cases.log_probability, typicality)
        return Prediction(
            replace(cases, own=terms.own_actions(self._policy, costs, actions[None], reasons[None]))
        )

    def decide(self, X: Any, *, ci_prob: float | None = 0.95, ci_kind: str = "eti") -> xr.Dataset:
        """What :func:`decide` gives, with each decision's ``reason``.

        That is ``"least risk"``, ``"bound on sensitivity"``, ``"bound on false alarms"`` or
        ``"atypical"``. ``prob_best`` and ``evpi`` concern the risk alone.
        """
        return decide(self.classify(X), ci_prob=ci_prob, ci_kind=ci_kind)

    def predict(self, X: Any) -> Array:
        """Each row's action."""
        own = cases_of(self.classify(X)).own
        assert own is not None
        assert own.rule is not None
        return own.rule.actions[own.codes[0]]

    def save(self, path: str | PathLike[str], *, disclose: bool = False) -> None:
        """Write one file, that :func:`load` and ``python -m pymc_decide apply`` open.

        `disclose` is as in the model's ``save``.
        """
        check_is_fitted(self)
        if not isinstance(self.model_, Classifier):
            raise TypeError(
                f"A rule of a {type(self.model_).__name__} has no saved form. Use joblib.dump."
            )
        write_model(path, self._record(), self.model_._disclosure(), disclose)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        parts = [
            f"{k}={v!r}"
            for k, v in self._arguments().items()
            if v is not None and k != "prevalence"
        ]
        call = f"Rule({', '.join([type(self.model).__name__, *parts])})"
        if not self.__sklearn_is_fitted__():
            return call
        terms = self._terms
        table = None if terms.loss is None else table_of(terms.loss)
        rows = None if table is None else (len(table.values), table.index)
        return f"{call}\n{terms.words(self._policy, costs_for(terms.loss, terms.labels, rows))}"

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """In words, and not as scikit-learn's diagram."""
        return {"text/plain": repr(self)}

    _repr_html_ = None

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def _arguments(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_params(deep=False).items() if k not in ("model", "loss")}

    def _keep(
        self,
        model: Any,
        terms: Requirements,
        policy: Policy,
        stated: Prevalence | None,
        shares: Prevalence,
    ) -> Self:
        self.model_, self.classes_ = model, terms.labels.copy()
        self._terms, self._policy, self._stated, self._shares = terms, policy, stated, shares
        self._fitted_with = self._arguments() | {"loss": self.loss}
        return self

    def _require_the_priced_cases(self, X: Any) -> None:
        """A new file is numbered from 0 as the training table was, and would get its costs."""
        if self._priced is None or (found := _first_numbers(X, self._priced.columns)) is None:
            return
        own, found = self._priced.align(found, "inner")
        if not np.allclose(own, found, equal_nan=True):
            raise ValueError(
                "These rows have the index of training rows, but other values, so the costs that "
                "the loss has for that index are not theirs. Give every case an index of its own, "
                "and build the loss from all of them."
            )

    def _cases(self, X: Any) -> Cases:
        prevalence = self._stated and _as_given(self._stated, self.classes_)
        if isinstance(self.model_, Classifier):
            return cases_of(self.model_.classify(X, prevalence=prevalence))
        return outside_cases(self.model_, X, prevalence, self._shares)

    def _record(self) -> Record:
        record, policy, params = Record(), self._policy, dict(self._fitted_with)
        if (loss := params.pop("loss")) is not None:
            if (table := table_of(loss)).varies_by == "obs":
                raise ValueError(
                    "This loss has costs for each of the cases at hand, and none for new ones, so "
                    "the rule cannot be handed over. Save one with a single table of costs."
                )
            record.values["loss"] = table.actions, table.labels, table.varies_by
            record.arrays["costs"] = table.values
        record.include("classifier", self.model_._record())
        record.put("prevalence", self._stated, PREVALENCE)
        record.values.update(model="Rule", params=params | {"prevalence": None})
        record.values.update(cuts=policy.cuts, typical_from=policy.typical_from)
        return record

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        values, model = record.values, from_record(record.part("classifier"))
        stated, loss = record.get("prevalence", PREVALENCE), None
        if "loss" in values:
            loss = from_table(LossTable(record.arrays["costs"], *values["loss"]))
        prevalence = stated and _as_given(stated, model.classes_)
        rule = cls(clone(model), loss, **values["params"] | {"prevalence": prevalence})
        terms = Requirements.read(vars(rule), model.classes_)
        policy = terms.uncut(costs_for(terms.loss, terms.labels))
        policy = replace(policy, cuts=values["cuts"], typical_from=values["typical_from"])
        return rule._keep(model, terms, policy, stated, model._posterior.prevalence)


def _first_numbers(X: Any, names: Any = None) -> pd.DataFrame | None:
    """Enough of a table to tell its rows from others."""
    if not isinstance(X, pd.DataFrame | np.ndarray) or X.ndim != 2:
        return None
    numbers = pd.DataFrame(X).select_dtypes("number")
    numbers = numbers.iloc[:, :_TELLING_COLUMNS] if names is None else numbers.filter(names)
    return numbers[~numbers.index.duplicated()].astype(float)


def _as_given(prevalence: Prevalence, labels: Array) -> Any:
    values = prevalence.mean if prevalence.counts is None else prevalence.counts
    by_label = dict(zip(labels.tolist(), values.tolist(), strict=True))
    return by_label if prevalence.counts is None else Dirichlet(by_label)
