"""Levels as text for a coordinate, such as "sex: 'f'", from which column and level can be read."""

import ast
import keyword
from typing import Any

from pymc_decide._data.names import plain
from pymc_decide._data.rows import Schema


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
