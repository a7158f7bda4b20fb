"""What the tools may ask of a fitted model."""

import ast
import keyword
from typing import Any, Protocol

from pymc_decide._data.names import plain
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._models.saving import Record
from pymc_decide._prediction.draws import Scorer
from pymc_decide._types import Array, FloatArray


class Degenerate(ValueError):
    """An estimate or a posterior does not exist for these data."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause


class Posterior(Protocol):
    """Any fitted family: it classifies."""

    @property
    def labels(self) -> Array: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def prevalence(self) -> Prevalence: ...

    @property
    def seed(self) -> int: ...

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer: ...


class Fit(Protocol):
    """What a family's fit offers to its estimator."""

    @property
    def posterior(self) -> Posterior: ...

    @property
    def class_rows(self) -> FloatArray: ...

    def plug_in(self, estimate: str) -> Posterior: ...

    def record(self) -> Record: ...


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
