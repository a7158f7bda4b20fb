"""Names and plain arguments: held with their types, checked, matched, and quoted in messages."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._types import Array, FloatArray, IntArray, Seed

BYTE_ORDER_MARK = "\ufeff"
#: What comes along with pasted text: terminal and HTML markup, bold marks, spaces, a full stop.
_TRIMMINGS = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+>|^\*\*(?=\w)|(?<=\w)\*\*$|[\s\0\u200b]|\.+$")


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that it stands for."""
    return value.item() if isinstance(value, np.generic) else value


def name_array(names: Iterable[Any]) -> Array:
    """Names in an array that keeps each one's type, where NumPy would turn all into text."""
    items = [plain(name) for name in names]
    kinds = {type(item) for item in items}
    text = kinds == {str} and not any(item.endswith("\0") for item in items)  # NumPy drops those
    if text or kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, items)) < 2**63):
        return np.array(items)
    return np.fromiter(items, dtype=object, count=len(items))


def quote(names: Iterable[Any], most: int = 12) -> str:
    """The names as they would be typed, cut short when there are many."""
    items = [repr(plain(name)) for name in names]
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: list[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def tidy(name: Any) -> Any:
    """Text without outer spaces and in composed Unicode; a float without its rounding error."""
    if isinstance(name, str):
        return unicodedata.normalize("NFC", name.replace(BYTE_ORDER_MARK, "").strip())
    return float(f"{name:.14g}") if isinstance(name, float) and not name.is_integer() else name


def identity(name: Any) -> Any:
    """Equal for two names that are one value, however each was typed."""
    name = tidy(plain(name))
    return unicodedata.normalize("NFKC", name) if isinstance(name, str) else name


def unified(names: Iterable[Any]) -> list[Any]:
    """Each name in one tidy spelling, which is the same for all names of one identity."""
    tidied = [tidy(plain(name)) for name in names]
    spelling: dict[Any, Any] = {}
    for name in sorted(set(tidied), key=lambda name: (name != identity(name), str(name))):
        spelling.setdefault(identity(name), name)
    return [spelling[identity(name)] for name in tidied]


def merged(names: Iterable[Any]) -> list[Any]:
    """As `unified`, but a name that has only one spelling keeps it, so that it still equals the
    user's own, as scikit-learn's metrics need of a label."""
    given = [plain(name) for name in names]
    spellings = Counter(identity(name) for name in set(given))
    pairs = zip(given, unified(given), strict=True)
    return [own if spellings[identity(own)] == 1 else common for own, common in pairs]


def loose(name: Any) -> str:
    """What is left of a name when its type, letter case and trimmings are ignored too."""
    text = str(identity(name)).casefold()
    return _TRIMMINGS.sub("", text) or text


def require_one_spelling(names: Iterable[Any], owner: str) -> None:
    if fault := misspelling(names, owner):
        raise ValueError(fault)


def misspelling(names: Iterable[Any], owner: str) -> str | None:
    """Name any values that differ only in their spelling.

    Letter case may be a slip, or may be meant, as in the genotypes "Aa" and "aa".
    """
    groups = defaultdict(list)
    for name in dict.fromkeys(unified(names)):
        groups[loose(name)].append(name)
    if not (alike := [name for group in groups.values() if len(group) > 1 for name in group]):
        return None
    return (
        f"{owner} has the values {quote(alike)}, which differ only in letter case, type or "
        "stray marks. If they mean the same, spell them alike, as with .str.lower(). If they "
        "differ, say so with .astype('category')."
    )


def find(name: Any, place: Mapping[Any, int]) -> int | None:
    """Where a name stands: as it is typed, or else by its identity."""
    if (name := plain(name)) in place:
        return place[name]
    wanted = identity(name)
    return next((i for other, i in place.items() if identity(other) == wanted), None)


def retyped(name: Any, known: Iterable[Any]) -> list[Any]:
    """The known names that a file's reader, or a change of precision, may have turned into this
    one: "1" into 1, "True" into True, or either way back."""
    if (value := _value_of(name)) is None:
        return []
    others = (one for one in known if not (isinstance(one, str) and isinstance(name, str)))
    return [one for one in others if _value_of(one) == value]


def _value_of(name: Any) -> Decimal | float | None:
    """Exactly if it is whole, and otherwise in single precision."""
    text = str(tidy(plain(name))).casefold()
    try:
        value = Decimal({"true": "1", "false": "0"}.get(text, text))
        return value if value == value.to_integral_value() else float(np.float32(value))
    except ArithmeticError:
        return None


def places_of(names: Iterable[Any]) -> dict[Any, int]:
    return {plain(name): i for i, name in enumerate(names)}


def in_declared_order(names: Array, declared: Iterable[Any]) -> IntArray:
    """Give the places of the `names` from first to last. Any that are not `declared` come last."""
    ranks: dict[Any, int] = {}
    for name in declared:
        ranks.setdefault(identity(name), len(ranks))
    rank_of_each = [ranks.get(identity(name), len(ranks)) for name in names.tolist()]
    return np.argsort(rank_of_each, kind="stable")


def require_distinct(names: Iterable[Any], owner: str, noun: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{owner} names the {noun} {quote(repeated)} more than once.")


def locate(
    wanted: Iterable[Any], given: Iterable[Any], owner: str, noun: str, *, extra: bool = False
) -> IntArray:
    """Where each wanted name stands among the given ones. `extra` allows others beside them."""
    wanted, given = [plain(name) for name in wanted], [plain(name) for name in given]
    if wanted == given:
        return np.arange(len(wanted))
    known, spelling = set(wanted), {identity(name): name for name in wanted}
    if not known <= set(given):
        given = [name if name in known else spelling.get(identity(name), name) for name in given]
    require_distinct((name for name in given if name in known), owner, noun)
    place = {name: i for i, name in enumerate(given)}
    missing = [name for name in wanted if name not in place]
    unknown = [name for name in given if name not in known]
    faults = [f"lacks the {noun} {quote(missing)}"] if missing else []
    if unknown and not extra:
        faults.append(f"names the unknown {noun} {quote(unknown)}")
    if not faults:
        return np.array([place[name] for name in wanted], dtype=int)
    alike = [name for name in unknown if loose(name) in {loose(lost) for lost in missing}]
    hint = f" Check the case, spaces and type of {quote(alike)}." if alike else ""
    listing = f"It has {quote(given)}" if extra else f"It needs {quote(wanted)}"
    raise ValueError(f"{owner} {' and '.join(faults)}. {listing}.{hint}")


def locate_columns(
    wanted: Iterable[Any], given: Iterable[Any], owner: str, known: Iterable[Any] = ()
) -> IntArray:
    """Find the wanted columns among the given ones, which may have others too.

    A column may be spelled in another letter case or type, if only one fits it and it is not among
    the `known` columns of the training table.
    """
    wanted, given = [plain(name) for name in wanted], [plain(name) for name in given]
    if not set(wanted) <= set(given):
        present = {identity(name) for name in given}
        taken = {identity(name) for name in (*wanted, *known)}
        lacking, spare = defaultdict(list), defaultdict(list)
        for name in wanted:
            if identity(name) not in present:
                lacking[loose(name)].append(name)
        for place, name in enumerate(given):
            if identity(name) not in taken:
                spare[loose(name)].append(place)
        for spelling, names in lacking.items():
            if len(names) == len(spare[spelling]) == 1:
                given[spare[spelling][0]] = names[0]
    return locate(wanted, given, owner, "column", extra=True)


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """A mapping, Series or one-dimensional labelled DataArray as a mapping; otherwise None."""
    if isinstance(value, xr.DataArray) and value.ndim == 1 and value.indexes:
        value = value.to_series()
    if isinstance(value, pd.Series):
        require_distinct(value.index, "A Series", "entry")
        return value.to_dict()
    return value if isinstance(value, Mapping) else None


def by_label(mapping: Mapping[Any, Any], labels: Array, owner: str) -> list[Any]:
    """The mapping's values in the order of the labels, which it must name exactly."""
    values = list(mapping.values())
    return [values[i] for i in locate(labels, mapping, owner, "label")]


def one_of(value: Any, options: Iterable[str], name: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {quote(options)}, not {value!r}.")
    return value


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def number(value: Any, name: str) -> float:
    if getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not np.isfinite(float(value)):
        raise ValueError(f"{name} must be finite, not {'NaN' if value != value else value}.")
    return float(value)


def positive_number(value: Any, name: str) -> float:
    if (result := number(value, name)) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}.")
    return result


def fraction(value: Any, name: str) -> float:
    if not 0 <= (result := number(value, name)) <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value}.")
    return result


def finite_array(value: Any, name: str) -> FloatArray:
    """A new array of finite floats."""
    array = np.asarray(value)
    if array.dtype.kind == "O":
        return np.reshape([number(item, name) for item in array.flat], array.shape)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {quote(array.flat[:1])}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a NaN or an infinite value.")
    return array.astype(float)


def fix_seed(random_state: Seed) -> int:
    """One integer that stands for `random_state` from now on."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    seed = whole_number(random_state, "random_state", least=0)
    # scikit-learn takes 32 bits, and nutpie 64.
    return seed if seed < 2**32 else int(np.random.default_rng(seed).integers(2**31))
