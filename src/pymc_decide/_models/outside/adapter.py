"""Any other classifier as a model of ours: scikit-learn's, a pipeline, or one with `classify`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import get_tags

from pymc_decide._checks.table import require_independent_rows
from pymc_decide._data.labels import Outcome, sort_labels
from pymc_decide._data.names import locate
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.reader import read_training
from pymc_decide._data.rows import Rows, Schema, outline_of, read_rows, read_rows_for
from pymc_decide._data.tables import as_frame, is_lazy, length_and_index, take_rows
from pymc_decide._data.training import sampled_rows
from pymc_decide._fitting.effort import FULL_EFFORT, Effort, carrying
from pymc_decide._fitting.posterior import Description, Fit, Posterior, class_shares
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.refit import Refits, Solver, evenly_by_weight
from pymc_decide._models.base import Classifier, Model, cases_for
from pymc_decide._models.composites import final_step, parts_of, searched_settings
from pymc_decide._prediction.draws import Scorer, WeightedDraws, log_probability
from pymc_decide._prediction.prediction import Cases, Origin, cases_of
from pymc_decide._saving.record import Record
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import holding_warnings

#: A model is taken to be rebalanced if a class's mean probability exceeds its share so many times,
#: and by so much more.
_REBALANCED, _SLACK = 1.5, 0.05
#: The settings by which scikit-learn, imbalanced-learn and the boosting libraries give the classes
#: other shares, each with the values that leave the shares alone.
_NEUTRAL_SETTINGS: dict[str, tuple[Any, ...]] = {
    "class_weight": (None,),
    "class_weights": (None,),
    "auto_class_weights": (None,),
    "priors": (None,),
    "class_prior": (None,),
    "fit_prior": (True,),
    "sampling_strategy": (None,),
    "scale_pos_weight": (None, 1),
    "is_unbalance": (None, False),
}
_SAMPLED_ROWS = 200
_TIE = 1e-6  #: between two probabilities, which may be of single precision
#: From a block of rows, as a scorer gets them, to the table that the classifier takes.
ToTable = Callable[[Array], Any]


def require_classifier(model: Any, name: str = "model") -> None:
    if isinstance(model, type):
        raise TypeError(f"{name} is the class itself. Pass {model.__name__}(), with the brackets.")
    if getattr(model, "_is_rule", False):
        raise TypeError(f"{name} is a Rule, and this takes a classifier. Pass the rule's model.")
    if not hasattr(model, "fit") or not _gives_probabilities(model):
        raise TypeError(
            f"{name} must be a classifier with fit and predict_proba, such as Stack() or a "
            f"scikit-learn pipeline, not {model!r:.60}. For a PyMC model use PyMCClassifier, and "
            "for a Bambi formula BambiClassifier."
        )


def _gives_probabilities(model: Any) -> bool:
    """Say whether it does, or will once it is fitted.

    A stack of scikit-learn's shows `predict_proba` only after it has made its default last step.
    """
    if hasattr(model, "predict_proba") or hasattr(model, "classify"):
        return True
    return any(getattr(part, "final_estimator", "") is None for part in parts_of(model))


def _transformed(estimator: Any, table: Any) -> Any:
    """The table as it reaches the final step."""
    if not hasattr(estimator, "steps"):
        return table
    for _, step in estimator.steps[:-1]:
        if hasattr(step, "transform"):  # a resampler acts in training alone
            table = step.transform(table)
    return _transformed(estimator[-1], table)


def _rebalances(estimator: Any) -> bool:
    """Whether a setting or a step gives the classes other shares than its training rows have."""
    from sklearn.naive_bayes import ComplementNB

    for part in parts_of(estimator):
        if hasattr(part, "fit_resample") or isinstance(part, ComplementNB):  # it uses no shares
            return True
        params = part.get_params(deep=False) if hasattr(part, "get_params") else {}
        for key, value in [*params.items(), *searched_settings(part)]:
            neutral = _NEUTRAL_SETTINGS.get(key.split("__")[-1])
            is_plain = value is None or np.isscalar(value)
            if neutral is not None and not (is_plain and value in neutral):
                return True
    return False


def describe_outside(estimator: Any) -> Description:
    method = f"Class probabilities came from {' '.join(repr(estimator).split())}."
    return Description(f"a {type(final_step(estimator)).__name__}", method)


@dataclass(frozen=True)
class Outside(Posterior):
    """p(label | x) over the class shares stands in for the class densities."""

    labels: Array
    schema: Schema
    prevalence: Prevalence
    estimator: Any
    to_table: ToTable
    sample: Array  #: a few rows
    sample_codes: IntArray | None  #: their labels, if they are training rows
    seed: int = 0
    vouched: bool = False  #: its prevalence is known to be that of its training rows
    typicality = None

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        return WeightedDraws(self, prevalence or self.prevalence)

    @cached_property
    def n_draws(self) -> int:
        drawn = hasattr(final_step(self.estimator), "classify")
        return self._draws(self.sample[:1])[0].shape[2] if drawn else 1

    @property
    def floats_per_row(self) -> int:
        return max(len(self.labels) * self.n_draws, len(self.schema.features))

    def log_density(
        self, rows: Array, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        if not len(rows):
            return np.empty((0, len(self.labels), self.n_draws)), np.empty((0, self.n_draws))
        probability, weights = self._draws(rows)
        chosen = slice(None) if draws is None or self.n_draws == 1 else draws
        specific = log(probability[..., chosen]) - np.log(self.prevalence.mean)[:, None]
        return np.ascontiguousarray(specific), log(weights[:, chosen]) + np.zeros((len(rows), 1))

    @cached_property
    def unknown_prevalence(self) -> str | None:
        if self.vouched:
            return None
        if self.sample_codes is None:
            return (
                f"A fitted {type(self.estimator).__name__} does not say which class shares it was "
                "trained on. Use Prediction.from_probability with training_prevalence=."
            )
        probability, weights = self._draws(self.sample)
        mean = (probability * weights[:, None]).sum(axis=2).mean(axis=0)
        shares = np.bincount(self.sample_codes, minlength=len(mean)) / len(self.sample)
        if (mean <= _REBALANCED * shares + _SLACK).all() and not _rebalances(self.estimator):
            return None
        return (
            f"The probabilities of {type(final_step(self.estimator)).__name__} do not follow the "
            "class shares of its training rows, as after class_weight=, fit_prior=False or "
            "resampling. Remove that step, since prevalence= and the loss do its work."
        )

    def own_actions(self, rows: Array) -> IntArray | None:
        if self.n_draws > 1 or not hasattr(self.estimator, "predict") or not len(rows):
            return None
        found = self._draws(rows)[0][..., 0]
        named = np.searchsorted(self.labels, np.ravel(self.estimator.predict(self.to_table(rows))))
        lower = found[np.arange(len(found)), named] < found.max(axis=1) - _TIE
        return named if lower.any() else None

    def _draws(self, rows: Array) -> tuple[FloatArray, FloatArray]:
        """Probabilities (obs, label, draw), and the draws' weights (obs or 1, draw)."""
        table, final = self.to_table(rows), final_step(self.estimator)
        if hasattr(final, "classify"):
            cases = cases_of(final.classify(_transformed(self.estimator, table)))
            (found, weights), labels = cases.scorer.case_draws(cases.rows.values), cases.labels
        else:
            found = np.asarray(self.estimator.predict_proba(table), dtype=float)[..., None]
            weights, labels = np.ones((1, 1)), self.estimator.classes_
        if not np.isfinite(found).all():
            raise ValueError(f"{type(final).__name__} gave probabilities that are NaN.")
        return found[:, locate(self.labels, labels, "The model of a fold", "label")], weights


@dataclass(frozen=True)
class Transformed(Posterior):
    """A model of ours at the end of a pipeline, with all that it has on its own."""

    labels: Array
    schema: Schema
    prevalence: Prevalence
    seed: int
    inner: Posterior
    pipeline: Any
    to_table: ToTable

    @classmethod
    def of(
        cls, inner: Posterior, schema: Schema, pipeline: Any, to_table: ToTable
    ) -> "Transformed":
        return cls(inner.labels, schema, inner.prevalence, inner.seed, inner, pipeline, to_table)

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        return _TransformedScorer(self, prevalence or self.prevalence)

    @property
    def unknown_prevalence(self) -> str | None:
        return self.inner.unknown_prevalence

    def thinned(self, most: int) -> "Transformed":
        return self.of(self.inner.thinned(most), self.schema, self.pipeline, self.to_table)

    def inner_rows(self, rows: Array) -> FloatArray:
        """The table as the user gave it has been checked, so these rows are not."""
        if not len(rows):
            return np.empty((0, len(self.inner.schema.features)))
        with holding_warnings():
            table = _transformed(self.pipeline, self.to_table(rows))
            return read_rows_for(table, replace(self.inner.schema, bounds=None)).values


@dataclass
class _TransformedScorer(Scorer):
    posterior: Transformed
    prior: Prevalence

    @cached_property
    def _inner(self) -> Scorer:
        return self.posterior.inner.scorer(self.prior)

    @property
    def n_parameter_draws(self) -> int:
        return self._inner.n_parameter_draws

    @property
    def weighted(self) -> bool:
        return self._inner.weighted

    @property
    def least_ess(self) -> float:
        return self._inner.least_ess

    @property
    def floats_per_row(self) -> int:
        return self._inner.floats_per_row

    @property
    def knows_typicality(self) -> bool:
        return self._inner.knows_typicality

    def integrate(self, rows: Array) -> tuple[FloatArray, FloatArray]:
        return self._inner.integrate(self.posterior.inner_rows(rows))

    def case_draws(self, rows: Array) -> tuple[FloatArray, FloatArray]:
        return self._inner.case_draws(self.posterior.inner_rows(rows))

    def log_joint(self, rows: Array, draws: IntArray) -> FloatArray:
        return self._inner.log_joint(self.posterior.inner_rows(rows), draws)

    def typicality(self, rows: Array) -> FloatArray:
        return self._inner.typicality(self.posterior.inner_rows(rows))


@dataclass(frozen=True)
class OutsideFit(Fit):
    estimator: Any
    posterior: Posterior
    class_rows: FloatArray

    @classmethod
    def of(cls, model: Any, to_table: ToTable, prepared: Prepared, effort: Effort) -> "OutsideFit":
        training = prepared.as_given  # the design effect of any groups is for the model to find
        estimator = clone(model, safe=False)
        training = training.repeated() or training
        rows, labels, codes = training.rows, training.labels, training.codes
        if rows.values.ndim == 1 and _is_pairwise(estimator):
            to_table = partial(_against, to_table, rows.values)
        table = to_table(rows.values)
        y = _as_given(training.target, is_ours=isinstance(final_step(estimator), Classifier))
        with carrying(effort):
            if training.weights is None and training.groups is None:
                estimator.fit(table, y)
            else:
                from pymc_decide._models.outside.routing import fit_outside

                fit_outside(estimator, table, y, training.weights, training.groups)
        posterior: Posterior
        if isinstance(final := final_step(estimator), Model):
            locate(labels, final._posterior.labels, "The model of a fold", "label")
            posterior = Transformed.of(final._posterior, rows.schema, estimator, to_table)
        else:
            some = evenly_by_weight(training.counts, _SAMPLED_ROWS)
            shares, sample = class_shares(training.class_rows), (rows.values[some], codes[some])
            posterior = Outside(labels, rows.schema, shares, estimator, to_table, *sample)
        counted = final._fit if isinstance(final, Classifier) else training
        return cls(estimator, posterior, counted.class_rows)

    @property
    def _inner(self) -> Fit | None:
        final = final_step(self.estimator)
        return final._fit if isinstance(final, Classifier) else None

    @property
    def estimates(self) -> tuple[str, ...]:
        return () if self._inner is None else self._inner.estimates

    def plug_in(self, estimate: str) -> Posterior:
        if self._inner is None or not isinstance(outer := self.posterior, Transformed):
            raise TypeError(
                f"A {type(final_step(self.estimator)).__name__} has no posterior, so it has no "
                "plug-in to set against Bayes. Use scikit-learn's learning_curve."
            )
        return Transformed.of(
            self._inner.plug_in(estimate), outer.schema, outer.pipeline, outer.to_table
        )

    def record(self) -> Record:
        raise TypeError(f"A {type(self.estimator).__name__} has no saved form. Use joblib.dump.")

    def describe(self) -> Description:
        if self._inner is None:
            return describe_outside(self.estimator)
        inner, steps = self._inner.describe(), " ".join(repr(self.estimator[:-1]).split())
        return replace(inner, method=f"The features first passed through {steps}. {inner.method}")


def _is_pairwise(estimator: Any) -> bool:
    """Whether it takes a table of distances or a kernel, with a column for each training row."""
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise


def _against(to_table: ToTable, columns: IntArray, rows: Array) -> Any:
    table = to_table(rows)
    return table.iloc[:, columns] if isinstance(table, pd.DataFrame) else table[:, columns]


def _as_given(target: Outcome, is_ours: bool) -> Any:
    y = target.classes[target.codes]
    if target.ranks is not None:
        return pd.Categorical(y, target.classes[np.argsort(target.ranks)], ordered=True)
    return pd.Categorical(y) if target.typed and (is_ours or y.dtype.kind in "OU") else y


def require_refittable(model: Any, name: str = "model") -> None:
    """A frozen step that never saw a label, such as an encoder, gives none away."""
    from sklearn.frozen import FrozenEstimator

    for part in parts_of(model):
        if isinstance(part, FrozenEstimator) and get_tags(part).target_tags.required:
            raise ValueError(
                f"{name} is or holds a FrozenEstimator, which no fold refits, so it may be scored "
                "on its own training rows. Pass it unfrozen. If these rows are new to it, score "
                "Prediction.from_probability of its probabilities."
            )


def refits_for(
    model: Any, X: Any, y: Any, sample_weight: Any, groups: Any, draws: int
) -> tuple[Refits, Rows | None]:
    """Our models read the table once. Another gets its rows as they are, in whatever form.

    With them comes as much of the table as shows which rows repeat.
    """
    effort = FULL_EFFORT.for_refit(draws)
    if isinstance(model, Classifier):
        in_memory = X.compute() if is_lazy(X) else X
        training = model._read_training(in_memory, y, sample_weight, groups).in_memory("A refit")
        training.target.require_labels()
        model._require_rows_for_refits(training)
        return Refits(model._solve, training.copy(), effort), None

    training = read_training(None, X, y, sample_weight, groups).in_memory("A refit")
    training.target.require_classes()
    if (table := outline_of(X)) is not None:
        require_independent_rows(training, table)
    solve = partial(OutsideFit.of, model, partial(take_rows, X))
    return Refits(solve, training, effort), table


def solver_for(model: Any) -> Solver:
    """Give any model's solver for a table that has been read, as a stack's has."""
    return model._solve if isinstance(model, Classifier) else partial(_fit_to_rows, model)


def _fit_to_rows(model: Any, prepared: Prepared, effort: Effort) -> Fit:
    return OutsideFit.of(model, prepared.as_given.rows.schema.table, prepared, effort)


def posterior_of(model: Any, *tables: Any, like: Schema | None = None) -> Posterior:
    """Of any fitted classifier. Another library's does not know its levels, so those come from
    the `tables` that it is to classify, or from the schema that it is `like`."""
    if isinstance(model, Model):
        return model._posterior
    require_classifier(model)
    names = getattr(model, "feature_names_in_", None)
    frames = [as_frame(one) for one in tables]
    if not tables:
        numbered = np.arange(getattr(model, "n_features_in_", 1))
        schema = like or Schema.of(numbered if names is None else names)
        schema = schema if names is None else schema.using(names.tolist())
        return _fitted(model, schema, schema.table, np.zeros((1, len(schema.features))))
    table = tables[0] if any(one is None for one in frames) else pd.concat(frames, join="inner")
    if names is not None and (frame := as_frame(table)) is not None:
        table = frame.iloc[:, locate(names, frame.columns, "background", "column", extra=True)]
    rows = read_rows(table).in_memory()
    schema = replace(rows.schema, new_levels=("error",) * len(rows.schema.names))
    some = sampled_rows(length_and_index(tables[0])[0])
    found = _fitted(model, schema, schema.table, rows.values[some])
    given = _fitted(model, schema, partial(take_rows, table), some)
    read = log_probability(found.scorer(), rows.values[some])
    if not np.allclose(np.exp(read), np.exp(log_probability(given.scorer(), some)), atol=0.02):
        raise ValueError(
            "This model tells apart cells that are read as one here, such as text with and without "
            "outer spaces. Tidy the table, and fit again."
        )
    if isinstance(found, Outside):  # the class shares of those rows stand in for its own
        return replace(found, prevalence=class_shares(np.exp(read).sum(axis=0)))
    return found


def outside_cases(model: Any, X: Any, prevalence: Any, shares: Prevalence | None = None) -> Cases:
    """What `classify` would give. `shares` are those of its training rows, if they are known."""
    require_classifier(model)
    rows = Rows.positions(*length_and_index(X))
    if isinstance(final := final_step(model), Model):
        return cases_of(final.classify(_transformed(model, X), prevalence=prevalence))
    posterior = _fitted(model, rows.schema, partial(take_rows, X), rows.values)
    if shares is not None and isinstance(posterior, Outside):
        posterior = replace(posterior, prevalence=shares, vouched=True)
    return replace(
        cases_for(posterior, rows, prevalence), origin=Origin(partial(describe_outside, model))
    )


def _fitted(model: Any, schema: Schema, to_table: ToTable, sample: Array) -> Posterior:
    if isinstance(final := final_step(model), Model):
        return Transformed.of(final._posterior, schema, model, to_table)
    if not hasattr(model, "classes_"):
        raise ValueError(f"This {type(model).__name__} has no classes_, so it is not fitted yet.")
    labels = sort_labels(model.classes_, "The model")[0]
    return Outside(
        labels, schema, class_shares(np.ones(len(labels))), model, to_table, sample, None
    )
