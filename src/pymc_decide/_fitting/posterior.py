"""What the tools may ask of a fitted model."""

import ast
import keyword
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_decide._checks.recognition import named_individuals
from pymc_decide._data.names import counted, plain, quote
from pymc_decide._data.prevalence import Prevalence, stated_prevalence
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._fitting.confusion import Confusion
from pymc_decide._fitting.diagnostics import Diagnostics
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._prediction.draws import Scorer
from pymc_decide._runtime import BeyondTheRows
from pymc_decide._saving.record import Record
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

_LABELS_LISTED = 12


class Degenerate(BeyondTheRows):
    """An estimate or a posterior does not exist for these data."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause


class Posterior(ABC):
    """Any fitted model. It must classify; of the rest, it gives what it can.

    Rows are (obs, feature) in the user's units, with codes for levels.
    """

    labels: Array
    schema: Schema
    prevalence: Prevalence  #: the class probabilities that its own probabilities hold
    seed: int

    @abstractmethod
    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        """What classifies rows: for its own prevalence, or for this one."""

    @property
    def unknown_prevalence(self) -> str | None:
        """Why `prevalence` is only nominal, so that the probabilities cannot move to another."""
        return None

    def own_actions(self, rows: FloatArray) -> IntArray | None:
        """The labels that it names, if those are not always the most probable ones."""
        return None

    def leaving_out(self, features: BoolArray) -> "Posterior":
        """For rows in which a NaN in these features is a value that is not known yet. It is
        marginalised, and its absence says nothing about the label."""
        if features.any():
            raise ValueError(
                "This model, or a member of it, cannot leave a feature out. Pass background=, rows "
                "that show how the features are distributed, such as the training rows."
            )
        return self

    def informative_absences(self) -> BoolArray:
        """The features in which a missing value may be evidence."""
        return np.ones(len(self.schema.features), bool)

    def feature_model(self) -> FeatureModel | None:
        """One that can leave features out must have it."""
        return None

    def thinned(self, most: int) -> "Posterior":
        """With so many draws at most, where each one costs time."""
        return self

    def generative_part(self) -> Any:
        """A `Product` that simulates rows: itself, or a stack's member of most weight; or None."""
        return None

    def as_generative(self) -> Any:
        """Itself, if it simulates rows; otherwise None."""
        return self if self.generative_part() is self else None

    def as_linear(self) -> Any:
        """Itself, if its log odds are linear in its terms, so that it has odds ratios; or None."""
        return None

    def require_known_prevalence(self, lost: str = "The prevalence cannot be changed.") -> None:
        if why := self.unknown_prevalence:
            raise ValueError(f"{lost} {why}")

    def read_prevalence(self, value: Any) -> Prevalence | None:
        """The argument prevalence=."""
        if value is not None:
            self.require_known_prevalence()
        return stated_prevalence(value, self.labels)


@dataclass(frozen=True)
class Description:
    """A model in its own words, for a report."""

    kind: str  #: as in "The probability of each label comes from ..."
    method: str  #: sentences for the methods paragraph
    sampler: str = "How its draws were made, if it has any, is not known to this report."
    chains: tuple[Diagnostics, ...] = ()


class Fit:
    """What a model learned from its training rows."""

    posterior: Posterior
    class_rows: FloatArray  #: (label,)

    @property
    def estimates(self) -> tuple[str, ...]:
        """Those that `plug_in` takes. A report shows the first."""
        return ()

    def plug_in(self, estimate: str) -> Posterior:
        raise TypeError("This model has no parameters to estimate, so it has no plug-in.")

    def describe(self) -> Description:
        kind = f"a model of the kind {type(self).__name__}"
        return Description(kind, f"Class probabilities came from {kind}. {self.fitted_to()}")

    def record(self) -> Record:
        raise TypeError("This model has no saved form.")

    def disclosure(self) -> str | None:
        """What its record would tell of single rows, if anything."""
        return named_individuals(self.posterior.schema, int(self.class_rows.sum()))

    def held_out(self) -> "tuple[Posterior, Confusion] | None":
        """A classifier that was tried on held-out rows, and what it said of them."""
        return None

    def was_fitted_to(self, rows: FloatArray, codes: IntArray) -> bool:
        """Whether what it learned shows these to be its training rows, where no digest does."""
        return False

    def was_built_on(self, rows: Rows, codes: IntArray, counts: FloatArray | None) -> bool:
        """Whether these rows trained an earlier model within it, and so are no test rows."""
        return False

    def fitted_to(self) -> str:
        labels, total = self.posterior.labels, counted(round(self.class_rows.sum()), "row")
        pairs = zip(labels[:_LABELS_LISTED], self.class_rows, strict=False)
        sizes = ", ".join(f"{label}: {rows:,.0f}" for label, rows in pairs)
        others = ", and others" if len(labels) > _LABELS_LISTED else ""
        return f"The model was fitted to {total} ({sizes}{others})."


def class_shares(rows: FloatArray) -> Prevalence:
    """Of a model that has no class probabilities of its own. A refit may lack a class."""
    shares = np.maximum(rows, 0.5)
    return Prevalence(shares / shares.sum())


def describe_absences(names: Array) -> str:
    if not len(names):
        return ""
    return f" Whether {quote(names)} was missing depended on the label, and counted as evidence."


def level_names(schema: Schema) -> list[str]:
    return [name for own in _by_column(schema) for name in own]


def link_names(schema: Schema, parents: dict[int, int]) -> list[str]:
    """Each level of a child after each of its parent, as in "ward: 'east', floor: 2"."""
    names = _by_column(schema)
    return [f"{u}, {v}" for j, parent in parents.items() for u in names[parent] for v in names[j]]


def read_levels_named(text: str) -> list[tuple[Any, Any]]:
    """The columns and their levels."""
    try:
        entry: Any = ast.parse(f"{{{text}}}", mode="eval").body
        columns = [
            key.id if isinstance(key, ast.Name) else ast.literal_eval(key) for key in entry.keys
        ]
        return list(zip(columns, map(ast.literal_eval, entry.values), strict=True))
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(
            f"Each 'level' must name a column and a level, as in \"sex: 'f'\", not {text!r}."
        ) from None


def _by_column(schema: Schema) -> list[list[str]]:
    names = []
    for feature, levels in zip(schema.features.tolist(), schema.feature_levels, strict=True):
        bare = isinstance(feature, str) and feature.isascii() and feature.isidentifier()
        column = feature if bare and not keyword.iskeyword(feature) else repr(feature)
        if levels is not None:
            names.append([f"{column}: {plain(level)!r}" for level in levels])
    return names
