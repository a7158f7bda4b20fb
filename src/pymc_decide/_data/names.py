"""Names of labels, levels and columns: held with their types, matched, and quoted in messages.

Two names can agree in three degrees: as they are typed, by their `identity`, or `loose`ly.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._types import Array, IntArray

BYTE_ORDER_MARK = "\ufeff"
#: What comes along with pasted text: terminal and HTML markup, bold marks, spaces, a full stop.
_TRIMMINGS = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+>|^\*\*(?=\w)|(?<=\w)\*\*$|[\s\0\u200b]|\.+$")


def plain(value: Any) -> Any:
    """Turn a NumPy scalar into the Python value that it stands for."""
    return value.item() if isinstance(value, np.generic) else value


def name_array(names: Iterable[Any]) -> Array:
    """Put names in an array that keeps each one's type, where NumPy would turn all into text."""
    items = [plain(name) for name in names]
    types = {type(item) for item in items}
    if types == {str}:
        fits_a_dtype = not any(item.endswith("\0") for item in items)  # NumPy drops those
    elif types == {int}:
        fits_a_dtype = max(map(abs, items)) < 2**63
    else:
        fits_a_dtype = types in ({bool}, {float})
    if fits_a_dtype:
        return np.array(items)
    return np.fromiter(items, dtype=object, count=len(items))


def quote(names: Iterable[Any], most: int = 12) -> str:
    """Write the names as they would be typed, cut short when there are many."""
    items = [repr(plain(name)) for name in names]
    text = ", ".join(items[:most])
    if len(items) > most:
        text += f" and {len(items) - most:,} more"
    return text


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" or "2,000 rows"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def listed(items: list[str], last: str = "and") -> str:
    """Join items as a sentence does: "a, b and c"."""
    all_but_last = ", ".join(items[:-1])
    phrases = [phrase for phrase in (all_but_last, *items[-1:]) if phrase]
    return f" {last} ".join(phrases)


def tidy(name: Any) -> Any:
    """Strip text and compose its Unicode, or rid a float of its rounding error."""
    if isinstance(name, str):
        return unicodedata.normalize("NFC", name.replace(BYTE_ORDER_MARK, "").strip())
    if isinstance(name, float) and not name.is_integer():
        return float(f"{name:.14g}")
    return name


def identity(name: Any) -> Any:
    """Give a key that is equal for two names that are one value, however each was typed."""
    name = tidy(plain(name))
    return unicodedata.normalize("NFKC", name) if isinstance(name, str) else name


def unified(names: Iterable[Any]) -> list[Any]:
    """Give each name in a tidy spelling, which is the same for all names of one identity."""
    tidied = [tidy(plain(name)) for name in names]
    by_preference = sorted(set(tidied), key=lambda name: (name != identity(name), str(name)))
    spelling: dict[Any, Any] = {}
    for name in by_preference:
        spelling.setdefault(identity(name), name)
    return [spelling[identity(name)] for name in tidied]


def merged(names: Iterable[Any]) -> list[Any]:
    """Unify only those names that come in several spellings.

    Any other name stays as it is, so that it still equals the user's, as scikit-learn's metrics
    need of a label.
    """
    originals = [plain(name) for name in names]
    n_spellings = Counter(identity(name) for name in set(originals))
    return [
        original if n_spellings[identity(original)] == 1 else common
        for original, common in zip(originals, unified(originals), strict=True)
    ]


def loose(name: Any) -> str:
    """Give what is left of a name when its type, letter case and trimmings are ignored too."""
    text = str(identity(name)).casefold()
    trimmed = _TRIMMINGS.sub("", text)
    return trimmed if trimmed else text


def require_one_spelling(names: Iterable[Any], owner: str) -> None:
    """Raise if some of the names differ only in their spelling."""
    if fault := misspelling(names, owner):
        raise ValueError(fault)


def misspelling(names: Iterable[Any], owner: str) -> str | None:
    """Give a message that names any values that differ only in their spelling.

    Letter case may be a slip, or may be meant, as in the genotypes "Aa" and "aa".
    """
    groups = defaultdict(list)
    for name in dict.fromkeys(unified(names)):
        groups[loose(name)].append(name)
    alike = [name for group in groups.values() if len(group) > 1 for name in group]
    if not alike:
        return None
    return (
        f"{owner} has the values {quote(alike)}, which differ only in letter case, type or "
        "stray marks. If they mean the same, spell them alike, as with .str.lower(). If they "
        "differ, say so with .astype('category')."
    )


def find(name: Any, place: Mapping[Any, int]) -> int | None:
    """Look up the place of a name: as it is typed, or else by its identity."""
    name = plain(name)
    if name in place:
        return place[name]
    wanted = identity(name)
    for candidate, position in place.items():
        if identity(candidate) == wanted:
            return position
    return None


def retyped(name: Any, known: Iterable[Any]) -> list[Any]:
    """List the `known` names that a file's reader, or a change of precision, may have made `name`.

    A reader turns "1" into 1 and "True" into True, or either way back.
    """
    value = _numeric_value(name)
    if value is None:
        return []
    if isinstance(name, str):  # two texts that differ are two names, as "1" and "01" are
        known = [candidate for candidate in known if not isinstance(candidate, str)]
    return [candidate for candidate in known if _numeric_value(candidate) == value]


def _numeric_value(name: Any) -> Decimal | float | None:
    """Read a name as a number: exactly if it is whole, and otherwise in single precision."""
    text = str(tidy(plain(name))).casefold()
    try:
        value = Decimal({"true": "1", "false": "0"}.get(text, text))
        if value == value.to_integral_value():
            return value
        return float(np.float32(value))
    except ArithmeticError:
        return None


def places_of(names: Iterable[Any]) -> dict[Any, int]:
    """Map each name to its position."""
    return {plain(name): i for i, name in enumerate(names)}


def in_declared_order(names: Array, declared: Iterable[Any]) -> IntArray:
    """Give the places of the `names` from first to last. Any that are not `declared` come last."""
    rank_of: dict[Any, int] = {}
    for name in declared:
        rank_of.setdefault(identity(name), len(rank_of))
    ranks = [rank_of.get(identity(name), len(rank_of)) for name in names.tolist()]
    return np.argsort(ranks, kind="stable")


def require_distinct(names: Iterable[Any], owner: str, noun: str) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{owner} names the {noun} {quote(repeated)} more than once.")


def locate(
    wanted: Iterable[Any], given: Iterable[Any], owner: str, noun: str, *, extra: bool = False
) -> IntArray:
    """Find where each wanted name stands among the given ones, and raise if any is lacking.

    `extra` allows others beside them. An error calls the given names `owner`, and each a `noun`.
    """
    wanted = [plain(name) for name in wanted]
    available = [plain(name) for name in given]
    if wanted == available:
        return np.arange(len(wanted))

    known = set(wanted)
    spelling = {identity(name): name for name in wanted}
    if not known <= set(available):
        available = [
            name if name in known else spelling.get(identity(name), name) for name in available
        ]
    require_distinct((name for name in available if name in known), owner, noun)

    place = {name: i for i, name in enumerate(available)}
    missing = [name for name in wanted if name not in place]
    unknown = [name for name in available if name not in known]
    faults = []
    if missing:
        faults.append(f"lacks the {noun} {quote(missing)}")
    if unknown and not extra:
        faults.append(f"names the unknown {noun} {quote(unknown)}")
    if not faults:
        return np.array([place[name] for name in wanted], dtype=int)

    loosely_missing = {loose(name) for name in missing}
    alike = [name for name in unknown if loose(name) in loosely_missing]
    hint = f" Check the case, spaces and type of {quote(alike)}." if alike else ""
    listing = f"It has {quote(available)}" if extra else f"It needs {quote(wanted)}"
    raise ValueError(f"{owner} {' and '.join(faults)}. {listing}.{hint}")


def locate_columns(
    wanted: Iterable[Any], given: Iterable[Any], owner: str, known: Iterable[Any] = ()
) -> IntArray:
    """Find the wanted columns among the given ones, which may have others too.

    A column may be spelled in another letter case or type, if only one fits it and it is not among
    the `known` columns of the training table.
    """
    wanted = [plain(name) for name in wanted]
    available = [plain(name) for name in given]
    if not set(wanted) <= set(available):
        available = _respelled(available, wanted, known)
    return locate(wanted, available, owner, "column", extra=True)


def _respelled(available: list[Any], wanted: list[Any], known: Iterable[Any]) -> list[Any]:
    """Give a spare column the name of a lacking one, where each is the other's only loose match."""
    present = {identity(name) for name in available}
    lacking = defaultdict(list)
    for name in wanted:
        if identity(name) not in present:
            lacking[loose(name)].append(name)

    taken = {identity(name) for name in (*wanted, *known)}
    spare = defaultdict(list)
    for place, name in enumerate(available):
        if identity(name) not in taken:
            spare[loose(name)].append(place)

    respelled = list(available)
    for spelling, names in lacking.items():
        places = spare[spelling]
        if len(names) == len(places) == 1:
            respelled[places[0]] = names[0]
    return respelled


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Give a mapping, Series or one-dimensional labelled DataArray as a mapping, or else None."""
    if isinstance(value, xr.DataArray) and value.ndim == 1 and value.indexes:
        value = value.to_series()
    if isinstance(value, pd.Series):
        require_distinct(value.index, "A Series", "entry")
        return value.to_dict()
    return value if isinstance(value, Mapping) else None


def by_label(mapping: Mapping[Any, Any], labels: Array, owner: str) -> list[Any]:
    """Give the mapping's values in the order of the labels, which it must name exactly."""
    values = list(mapping.values())
    return [values[i] for i in locate(labels, mapping, owner, "label")]
