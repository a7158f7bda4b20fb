"""What a report is asked to describe, and every analysis that it shows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._checks.recognition import Recogniser
from pymc_decide._data.follow_up import FollowUp
from pymc_decide._data.labels import find_side, read_groups, read_labels, side_name
from pymc_decide._data.names import counted, locate, plain, quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Rows
from pymc_decide._decision.costs import Costs, case_actions, own_actions
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._fitting.posterior import Degenerate, Description, Posterior
from pymc_decide._fitting.refit import FEW_FOLDS, evenly_by_weight
from pymc_decide._models.base import Classifier, Model
from pymc_decide._models.discriminant.known import from_product
from pymc_decide._models.discriminant.posterior import with_few_members
from pymc_decide._models.discriminant.product import Product
from pymc_decide._models.outside.adapter import outside_cases
from pymc_decide._prediction.draws import of_side, patterns
from pymc_decide._prediction.prediction import Cases, Origin, OwnActions, Prediction, cases_of
from pymc_decide._results import Intervals, MonteCarlo
from pymc_decide._rule.rule import Rule
from pymc_decide._runtime import TooLarge
from pymc_decide._scores.compare import compare
from pymc_decide._scores.cost_curves import cost_curve, decision_curve
from pymc_decide._scores.evaluate import evaluate, read_decisions
from pymc_decide._scores.roc import roc
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._scores.scoring import Evaluation
from pymc_decide._scores.table import shown_in
from pymc_decide._scores.weighting import Weighting
from pymc_decide._tools.checks import FEWEST_ROWS, check_rows
from pymc_decide._tools.effects import odds_ratios
from pymc_decide._tools.explain import rough_evidence
from pymc_decide._tools.heterogeneity import FEWEST_SUBGROUPS, heterogeneity
from pymc_decide._tools.implied import implied_roc
from pymc_decide._tools.integration import TRUTH_DRAWS
from pymc_decide._tools.validate import validate
from pymc_decide._types import FloatArray, IntArray, Side
from pymc_decide._warnings import holding_warnings

OWN_NAME = "this rule"
ByLabel = dict[Any, xr.Dataset]  #: by positive label
MOST_PANELS = 9
FEWEST_SHOWN = 5  #: rows behind a subgroup, a level or a median that a page shows
PLUG_INS = {"plug-in": "mle", "posterior-mean plug-in": "posterior_mean"}
_USUAL_SPREAD = 0.1, 100  #: standard deviations for which the odds ratio of one unit can be read
_MOST_EXPLAINED = 200  #: features
#: Each pass over the rows marginalises the model anew for each pattern of missing values, so fewer
#: rows are explained where those are many.
_EXPLAINED_ROWS, _PATTERNS_TIMES_FEATURES = (200, 100, 50, 25), 1500


@dataclass(frozen=True)
class Request:
    prediction: Prediction
    y: Any
    loss: Loss | None
    positive: Any
    weighting: Weighting
    rivals: Mapping[Any, Any]
    intervals: Intervals
    sampling: MonteCarlo
    validated_instead: bool  #: a model came with its own training rows

    def __post_init__(self) -> None:
        if not isinstance(self.rivals, Mapping):
            raise TypeError("rivals must be a mapping: {name: prediction or marker}.")
        if OWN_NAME in self.rivals:
            raise ValueError(
                f"rivals cannot use the name {quote([OWN_NAME])}, which is the model's."
            )


def predict(
    model: Any, X: Any, y: Any, prevalence: Any, weighting: Weighting, seed: int
) -> tuple[Prediction, bool]:
    """The prediction to report on, and whether the model had to be validated for it."""
    if isinstance(model, Prediction):
        if X is not None or prevalence is not None:
            raise ValueError(
                "A Prediction has its own rows and prevalence. Call report(prediction, y=y, "
                "loss=loss), with no X and no prevalence=."
            )
        return model, False
    given = model
    if isinstance(given, Rule):
        if prevalence is not None:
            raise ValueError("A rule decides for its own prevalence. Pass prevalence= to the Rule.")
        prediction, model = given.classify(X), given.model_
        if not isinstance(model, Model):
            return prediction, False
    elif isinstance(model, Model):
        prediction = model.classify(X, prevalence=prevalence)
    else:
        return Prediction(outside_cases(model, X, prevalence)), False
    cases = cases_of(prediction)
    target = read_labels(y, len(cases), cases.rows.index)
    target.require_labels()
    codes = target.codes_among(cases.labels)
    rows = cases.rows.in_memory()
    if not isinstance(model, Classifier) or not (
        options := _as_fitted(model, rows, codes, weighting, target.follow_up)
    ):
        return Prediction(replace(cases, rows=rows)), False
    options |= {"prevalence": prevalence, "random_state": seed}
    if any(checks.sampler == "NUTS" for checks in model._fit.describe().chains):
        options["repeats"], options["folds"] = FEW_FOLDS
    try:
        held = validate(given, rows, y, **options)
    except ValueError as error:
        raise ValueError(
            f"These are the training rows, so the report must validate the model on them, and "
            f"cannot. {error}"
        ) from None
    return held, True


def _as_fitted(
    model: Classifier, rows: Rows, codes: IntArray, given: Weighting, follow_up: FollowUp | None
) -> dict[str, Any] | None:
    """The weights and groups to validate with, if these are the training rows."""
    recogniser, design = model._recogniser, model._design
    counts, weights = given.amounts(len(rows), rows.index)
    if follow_up is None:
        fitted_with = [
            one for one in (counts, weights) if recogniser.same_weights(rows, codes, one)
        ]
        known = recogniser.same_table(rows, codes, counts)
    else:
        kept = np.flatnonzero(~follow_up.unknown)
        rows, codes, fitted_with = rows.take(kept), codes[kept], []
        for one in (counts, weights, None):
            own = follow_up.weights_for_a_fit(np.ones(len(follow_up.time)) if one is None else one)
            fitted_with += [one] * recogniser.same_weights(rows, codes, own[kept])
        known = recogniser.same_table(rows, codes)
    if not fitted_with and not known:
        return None
    if design and (
        (design.weighted and not fitted_with) or (design.n_groups and given.groups is None)
    ):
        raise ValueError(
            f"These are the training rows of a model that was fitted with {design.arguments}, and "
            "the report must validate it likewise. Pass the same groups=, and the sample_weight as "
            "counts= or weights=."
        )
    if counts is None and design and design.weighted:
        counts = fitted_with[0]
    return {"sample_weight": counts, "groups": given.groups}


def with_decisions(prediction: Prediction, decisions: Any, loss: Loss | None) -> Prediction:
    """So that every score is of these actions."""
    cases = cases_of(prediction)
    rows = len(cases), cases.rows.index
    codes = read_decisions(decisions, costs_for(loss, cases.labels, rows), *rows)
    return Prediction(replace(cases, own=OwnActions(codes[None], given=True)))


@dataclass
class Results:
    request: Request
    notes: dict[str, str] = field(default_factory=dict)  #: why a part is missing

    @property
    def cases(self) -> Cases:
        return cases_of(self.request.prediction)

    @property
    def origin(self) -> Origin:
        return self.cases.origin or Origin()

    @property
    def posterior(self) -> Posterior | None:
        return self.origin.posterior

    @property
    def generative(self) -> Product | None:
        """The model, if it can simulate its rows."""
        return None if self.posterior is None else self.posterior.as_generative()

    @cached_property
    def description(self) -> Description:
        if self.origin.describe is not None:
            return self.origin.describe()
        n_draws = self.cases.scorer.n_parameter_draws
        source = counted(n_draws, "posterior draw") if n_draws > 1 else "fixed parameters"
        return Description(
            "a model whose fit is not part of this report",
            f"Class probabilities came from a model with {source}.",
            "The fit is not part of this report, so its sampler's diagnostics are not known.",
        )

    @cached_property
    def rows(self) -> Rows | None:
        """The features of the cases, where they are known."""
        cases, origin = self.cases, self.cases.origin
        if origin is None or cases.shares_draws:
            return None if self.posterior is None else cases.rows.in_memory()
        rows = origin.rows and origin.rows.take(cases.rows.values)
        return rows and (rows.used_by(self.posterior.schema) if self.posterior else rows)

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation.of_one(self.request.prediction, self.request.y, self.request.weighting)

    @property
    def sample(self) -> ScoredRows:
        return self.evaluation.sample

    @cached_property
    def counts(self) -> IntArray:
        """(obs,): how many of the scored cases each row is."""
        everyone = self.sample.everyone
        return np.bincount(everyone.rows, everyone.counts, len(self.cases)).astype(int)

    @property
    def has_areas(self) -> bool:
        return self.cases.folds is None or self.cases.folds.has_pairs

    @cached_property
    def costs(self) -> Costs:
        rows = len(self.cases), self.cases.rows.index
        return costs_for(self.request.loss, self.cases.labels, rows)

    @cached_property
    def chosen(self) -> IntArray:
        return case_actions(self.cases, self.costs)

    @property
    def by_least_risk(self) -> bool:
        """Whether the actions follow from the probabilities and the costs."""
        return own_actions(self.cases, self.costs) is None

    @cached_property
    def place(self) -> Side | None:
        return find_side(self.request.positive, self.cases.labels)

    @property
    def positives(self) -> list[int]:
        return [] if self.place is None else np.atleast_1d(self.place).tolist()

    @property
    def known_to_be_new(self) -> bool:
        """Whether the rows were checked against each of the model's training rows."""
        recogniser = self.cases.trained_on
        return (
            isinstance(recogniser, Recogniser)
            and recogniser.knows_rows
            and not self.cases.rows.lazy
        )

    @cached_property
    def scores(self) -> xr.Dataset:
        return self._score(evaluate, self.request.prediction, loss=self.request.loss)

    @cached_property
    def _subgroups_by_size(self) -> tuple[pd.Categorical, int]:
        """Each row's subgroup, and how many are large enough for a page. Those come first."""
        index = self.cases.rows.index
        codes, names = read_groups(self.request.weighting.by, "by", len(self.cases), index)
        is_small = np.bincount(codes, self.counts, len(names)) < FEWEST_SHOWN
        order = np.argsort(is_small, kind="stable")
        by = pd.Categorical.from_codes(np.argsort(order)[codes], names[order])
        return by, int((~is_small).sum())

    @cached_property
    def all_subgroups(self) -> xr.Dataset | None:
        """The scores of every subgroup, for the tables that stay with the user."""
        request = self.request
        if request.weighting.by is None:
            return None
        by, _ = self._subgroups_by_size
        result = self._score(evaluate, request.prediction, loss=request.loss, by=by)
        if self.place is None or self.place not in self.drawable:
            return result
        areas = self._score(roc, request.prediction, by=by)
        return result.assign({name: one for name, one in areas.items() if "auc" in str(name)})

    @cached_property
    def subgroups(self) -> xr.Dataset | None:
        """The scores that a page may show. Those of a small subgroup tell its cases' labels."""
        if self.all_subgroups is None or not (n_shown := self._subgroups_by_size[1]):
            return None
        return self.all_subgroups.isel(subgroup=slice(n_shown))

    @property
    def n_small_subgroups(self) -> int:
        if self.all_subgroups is None:
            return 0
        return self.all_subgroups.sizes["subgroup"] - self._subgroups_by_size[1]

    @cached_property
    def heterogeneity(self) -> xr.Dataset | None:
        if (each := self.subgroups) is None or each.sizes["subgroup"] < FEWEST_SUBGROUPS:
            return None
        names = [name for name in shown_in("subgroups") if name in each]
        names = [name for name in names if each[name].dims == ("subgroup",)]
        shown = each[[f"{name}{end}" for name in names for end in ("", "_ci", "_draws")]]
        intervals = self.request.intervals
        with holding_warnings():  # the page names the subgroups that are left out
            return heterogeneity(shown, ci_prob=intervals.prob, ci_kind=intervals.kind)

    @cached_property
    def decisions(self) -> xr.Dataset:
        intervals = self.request.intervals
        options: dict[str, Any] = {"ci_prob": intervals.prob, "ci_kind": intervals.kind}
        return decide(self.request.prediction, self.request.loss, **options).compute()

    @cached_property
    def plug_ins(self) -> dict[str, Prediction]:
        """The classical one, where it exists, and that of the posterior means."""
        fit, found = self.origin.fit, {}
        for name, estimate in PLUG_INS.items() if fit and self.by_least_risk else ():
            try:
                if estimate in fit.estimates:
                    found[name] = self._plug_in(estimate)
            except Degenerate as error:
                self.notes.setdefault("plug_in", error.cause)
        return found

    @cached_property
    def comparison(self) -> xr.Dataset | None:
        """Of the plug-ins and Bayes, which comes last. Differences are from the first."""
        return (
            self._compare(self.plug_ins | {"Bayes": self.request.prediction})
            if self.plug_ins
            else None
        )

    @cached_property
    def integration(self) -> xr.Dataset | None:
        """Bayes against the posterior means, where the classical plug-in is there too."""
        if len(self.plug_ins) < 2:
            return None
        return self._compare(
            {"means": [*self.plug_ins.values()][-1], "Bayes": self.request.prediction}
        ).isel(model=1)

    @cached_property
    def evidence(self) -> tuple[FloatArray, FloatArray] | None:
        """Some of the rows (obs, feature), and each feature's evidence about them: for the positive
        label, or else for their own."""
        posterior, rows, sample = self.posterior, self.rows, self.sample
        if posterior is None or rows is None or len(rows.schema.features) > _MOST_EXPLAINED:
            return None
        try:
            posterior.leaving_out(np.ones(len(rows.schema.features), bool))
        except ValueError:
            return None
        for size in _EXPLAINED_ROWS:
            some = evenly_by_weight(sample.shares * size, size)
            missing = np.isnan(rows.values[sample.rows[some]])
            if patterns(missing).max() * missing.shape[1] <= _PATTERNS_TIMES_FEATURES:
                break
        labels = (
            sample.codes[some] if self.explained is None else np.full(len(some), self.explained)
        )
        values = rows.values[sample.rows[some]]
        return values, rough_evidence(posterior, values, labels)

    @cached_property
    def effects(self) -> xr.Dataset | None:
        """Of a regression. A number of a very small or large spread gets a power of ten as its
        unit."""
        if self.posterior is None or (linear := self.posterior.as_linear()) is None:
            return None
        coordinates, per = linear.terms.coordinates, {}
        names = linear.schema.features[coordinates.columns].tolist()
        for name, spread in zip(names, coordinates.units.scale, strict=True):
            if coordinates.transforms is None and not _USUAL_SPREAD[0] < spread < _USUAL_SPREAD[1]:
                per[name] = 10.0 ** np.floor(np.log10(spread))
        return odds_ratios(linear, self.explained, self.request.intervals, per, None)

    @property
    def explained(self) -> int | None:
        if isinstance(self.place, tuple):
            return None
        if self.place is None and len(self.cases.labels) == 2:
            order = self.evaluation.order
            return 1 if order is None else int(order[-1])
        return self.place

    @cached_property
    def rivalry(self) -> xr.Dataset | None:
        rivals = self.request.rivals
        return self._compare({OWN_NAME: self.request.prediction, **rivals}) if rivals else None

    @cached_property
    def drawable(self) -> list[Side]:
        """The positive label; without one, each label that has a curve."""
        order, prior = self.evaluation.order, self.cases.scorer.prior.mean
        every = [*range(len(prior))] if order is None else order.tolist()
        sides: list[Any] = every if self.place is None else [self.place]
        return [k for k in sides if self._has_rows(k) and 0 < of_side(prior, k) < 1]

    def _has_rows(self, side: Side) -> bool:
        return bool(self.sample.class_mass.take(side).any())

    def _for_each(self, score: Callable[..., xr.Dataset], sides: list[Side]) -> ByLabel:
        labels = self.cases.labels
        names = (side_name(labels, k) if isinstance(k, tuple) else plain(labels[k]) for k in sides)
        return {
            name: score(positive=labels.take([k]).ravel())
            for name, k in zip(names, sides, strict=True)
        }

    @cached_property
    def benefits(self) -> ByLabel:
        curve = partial(self._score, decision_curve, self._models())
        return self._for_each(curve, self.drawable[:MOST_PANELS])

    @cached_property
    def cost_curve(self) -> xr.Dataset | None:
        if self.place is None or not self._has_rows(self.place):
            return None
        return self._score(cost_curve, self._models())

    @cached_property
    def rival_curves(self) -> dict[Any, xr.Dataset]:
        if self.place is None or not self.drawable or not self.has_areas:
            return {}
        return {
            name: self._score(roc, one, **self._design_for(one))
            for name, one in self.request.rivals.items()
        }

    def _design_for(self, rival: Any) -> dict[str, Any]:
        """One that was not validated does not bring the validation's groups and weights along."""
        sample, n_rows = self.sample.everyone, len(self.cases)
        if isinstance(rival, Prediction) and cases_of(rival).folds is not None:
            return {}
        found: dict[str, Any] = {"counts": self.counts}
        for name, values in (("weights", sample.weights), ("groups", sample.groups)):
            if values is not None:
                found[name] = np.zeros(n_rows, values.dtype)
                found[name][sample.rows] = values
        return found

    @cached_property
    def curves(self) -> dict[str, ByLabel]:
        """By kind of uncertainty."""
        on_rows, cases = partial(self._score, roc, self.request.prediction), self.cases
        if not self.has_areas:
            return {}
        draws = min(self.request.sampling.size, TRUTH_DRAWS)
        kinds = {"sample": self._by_label(on_rows)}
        try:
            if cases.scorer.n_parameter_draws > 1 and cases.shares_draws:
                kinds["both"] = self._by_label(partial(on_rows, uncertainty="both", draws=draws))
            if (posterior := self.generative) is not None:
                # On the rows "the rest" has this mix, so it must have it here too.
                truth = from_product(replace(posterior, prevalence=Prevalence(self.sample.mix)))
                rule = from_product(
                    replace(with_few_members(posterior), prevalence=cases.scorer.prior)
                )
                options: dict[str, Any] = self._options | {"rule": rule, "draws": draws}
                kinds["implied"] = self._by_label(partial(implied_roc, truth, **options))
        except TooLarge as error:
            self.notes["draws"] = str(error)
        return {kind: curves for kind, curves in kinds.items() if curves}

    @cached_property
    def check(self) -> xr.Dataset | None:
        posterior, codes = self.generative, self.evaluation.codes
        if posterior is None or self.rows is None or "implied" not in self.curves:
            return None
        if not self.sample.plain or (self.counts != 1).any():  # it simulates plain rows
            return None
        measured = ~np.isnan(self.rows.values[:, posterior.schema.numeric]).all(axis=1)
        if np.bincount(codes[measured]).max(initial=0) < FEWEST_ROWS:
            return None
        return check_rows(
            posterior, self.rows, codes, MonteCarlo(TRUTH_DRAWS, self.request.sampling.seed)
        )

    @property
    def _options(self) -> dict[str, Any]:
        intervals, sampling = self.request.intervals, self.request.sampling
        return {
            "ci_prob": intervals.prob,
            "ci_kind": intervals.kind,
            "draws": sampling.size,
            "random_state": sampling.seed,
        }

    def _score(self, function: Callable[..., xr.Dataset], what: Any, **changes: Any) -> xr.Dataset:
        request, weighting = self.request, self.request.weighting
        rows = {name: getattr(weighting, name) for name in ("counts", "weights", "groups")}
        options = self._options | rows | {"positive": request.positive} | changes
        found = function(what, request.y, **options)
        if (order := self.evaluation.order) is None or "label" not in found.dims:
            return found
        found = found.isel(label=np.argsort(order))  # sorted again, as the codes are
        if "action" not in found.dims:
            return found
        return found.isel(action=locate(self.costs.actions, found["action"].values, "", "action"))

    def shown(self, result: xr.Dataset) -> xr.Dataset:
        """In the order of y, for a table or a figure."""
        return self.evaluation.in_order(result, self.costs if "action" in result.dims else None)

    def _compare(self, predictions: dict[Any, Any]) -> xr.Dataset:
        positive = self.request.positive if self.drawable else None
        return self._score(compare, predictions, loss=self.request.loss, positive=positive)

    def _models(self) -> dict[Any, Prediction]:
        rivals = self.request.rivals.items()
        others = {name: one for name, one in rivals if isinstance(one, Prediction)}
        return {OWN_NAME: self.request.prediction} | others

    def _plug_in(self, estimate: str) -> Prediction:
        cases = self.cases
        if cases.origin is not None and cases.origin.plug_in is not None:
            shortcut = cases.origin.plug_in(estimate).take(cases.rows.values)
            return Prediction(replace(shortcut, rows=cases.rows))
        scorer = self.origin.fit.plug_in(estimate).scorer(cases.stated)
        return Prediction(replace(cases, scorer=scorer, trained_on=None))

    def _by_label(self, curve: Callable[..., xr.Dataset]) -> ByLabel:
        labels = self.cases.labels.tolist()
        if len(self.drawable) == len(labels) > 2:
            whole = curve()
            return {labels[k]: whole.isel(label=k) for k in map(int, np.ravel(self.drawable))}
        return self._for_each(curve, self.drawable)
