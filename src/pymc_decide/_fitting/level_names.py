"""Write a categorical column's levels as the names of a dimension, and read them back."""

import ast
import keyword
from typing import Any

from pymc_decide._data.names import plain
from pymc_decide._data.rows import Schema


def level_names(schema: Schema) -> list[str]:
    """Name each level of each categorical feature, as in "ward: 'east'"."""
    return [name for column_names in _level_names_by_column(schema) for name in column_names]


def link_names(schema: Schema, parents: dict[int, int]) -> list[str]:
    """Name each level of a child after each of its parent, as in "ward: 'east', floor: 2"."""
    names = _level_names_by_column(schema)
    return [
        f"{parent_level}, {child_level}"
        for child, parent in parents.items()
        for parent_level in names[parent]
        for child_level in names[child]
    ]


def read_levels_named(text: str) -> list[tuple[Any, Any]]:
    """Read a name from `level_names` or `link_names` back into pairs of a column and its level."""
    try:
        # Between braces the text is a dict in Python's syntax. It is parsed, and never run.
        entries: Any = ast.parse(f"{{{text}}}", mode="eval").body
        columns = [_read_column_name(key) for key in entries.keys]
        levels = [ast.literal_eval(value) for value in entries.values]
        return list(zip(columns, levels, strict=True))
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(
            f"Each 'level' must name a column and a level, as in \"sex: 'f'\", not {text!r}."
        ) from None


def _level_names_by_column(schema: Schema) -> list[list[str]]:
    names = []
    for feature, levels in zip(schema.features.tolist(), schema.feature_levels, strict=True):
        if levels is not None:
            column = _write_column_name(feature)
            names.append([f"{column}: {plain(level)!r}" for level in levels])
    return names


def _write_column_name(feature: object) -> str:
    """Give the name bare if it could be a Python variable's, and otherwise as a literal."""
    if not isinstance(feature, str):
        return repr(feature)
    is_bare = feature.isascii() and feature.isidentifier() and not keyword.iskeyword(feature)
    return feature if is_bare else repr(feature)


def _read_column_name(node: ast.expr) -> Any:
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)
