"""The prior of a regression: a scale for each column under a common one, and what was stated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_decide._data.names import quote
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._models.regression.model import INTERCEPT_SD, SIGNAL
from pymc_decide._models.regression.terms import Terms
from pymc_decide._types import FloatArray, IntArray

Factors = tuple[FloatArray, FloatArray]  #: A and a, where A point - a is standard normal
#: Of the half-t prior on a column's scale over the common one. Of 1, 3, 5 and 10, the benchmarks
#: found little to choose between the last three; 1 predicts worse.
COLUMN_DOF = 5.0


@dataclass(frozen=True)
class Stated:
    """One entry of ``prior=``. It holds for each further label against the first."""

    distribution: Any
    term: int
    contrast: FloatArray  #: (term,): gives the log odds that it is about


@dataclass(frozen=True)
class Widened:
    """A value for ``prior=``: this one, with the scales of all other columns times `factor`."""

    given: Any
    factor: float


@dataclass(frozen=True)
class Prior:
    """A term that has a column is normal around 0, with that column's scale over its `spread`."""

    column: IntArray  #: (term,): its place among `names`; -1 for the constant and stated terms
    spread: FloatArray  #: (term,)
    names: list[str]
    center: float  #: the mean of the common scale's logarithm
    stated: tuple[Stated, ...]
    #: (K - 1, contrast): gives the log odds that a stated prior is about. They are those of each
    #: further label against the first, in the order of y's type if it has one.
    to_stated_odds: FloatArray

    @classmethod
    def of(
        cls, given: Any, terms: Terms, regression: Regression, label_order: IntArray | None = None
    ) -> "Prior":
        given, factor = (given.given, given.factor) if isinstance(given, Widened) else (given, 1.0)
        stated, owners = _read(given, terms), terms.owners.copy()
        owners[[one.term for one in stated]] = -1
        kept, column = np.unique(owners, return_inverse=True)
        design, counts = regression.design, regression.counts
        center = np.log(SIGNAL) - np.log(regression.total_variance) / 2
        spread, numeric = np.ones(terms.width), slice(1, terms.edges[0])
        spread[numeric] = _share_of_spread(design[:, numeric], counts)
        names = [terms.column_names[j] for j in kept[1:]]
        logits = regression.to_logits[slice(None) if label_order is None else label_order]
        return cls(
            column=column - 1,
            spread=spread,
            names=names,
            center=float(center + np.log(factor)),
            stated=stated,
            to_stated_odds=logits[1:] - logits[0],
        )

    def normal_factors(self, regression: Regression) -> Factors | None:
        """The intercepts' and the stated priors. None if a stated one is not normal."""
        parts = [_intercepts(regression)]
        for one in self.stated:
            if (normal := _normal(one.distribution)) is None:
                return None
            links = np.kron(one.contrast, self.to_stated_odds) / normal[1]
            parts.append((links, np.full(len(links), normal[0] / normal[1])))
        return joined(*parts)

    def mode(self, regression: Regression, factors: Factors | None = None) -> FloatArray:
        """Roughly, with every scale at the centre. Without `factors`, stated terms have it too."""
        free = (self.column >= 0) | ((np.arange(len(self.column)) > 0) & (factors is None))
        links, observed = factors or _intercepts(regression)
        own = np.repeat(free * (self.spread / np.exp(self.center)) ** 2, regression.shape[1])
        precision, start = links.T @ links + np.diag(own), np.zeros(regression.size)
        return regression.mode(precision, observed @ links, start, 0.1)


def joined(*parts: Factors) -> Factors:
    return np.vstack([one[0] for one in parts]), np.concatenate([one[1] for one in parts])


def _intercepts(regression: Regression) -> Factors:
    n_contrasts = regression.shape[1]
    return np.eye(n_contrasts, regression.size) / INTERCEPT_SD, np.zeros(n_contrasts)


def _share_of_spread(numbers: FloatArray, counts: FloatArray) -> FloatArray:
    """Each column's standard deviation without its most remote row, over that with it. So one wild
    cell cannot tighten the prior on all the others."""
    total = counts.sum()
    squares = (numbers - counts @ numbers / total) ** 2
    whole, remote = counts @ squares, np.minimum(counts[squares.argmax(axis=0)], 1)
    with np.errstate(all="ignore"):
        rest = whole - remote * squares.max(axis=0, initial=0) * total / (total - remote)
        share = rest / whole * total / (total - remote)
    return np.sqrt(np.where(share > 1e-12, share, 1))


def _read(given: Any, terms: Terms) -> tuple[Stated, ...]:
    if given is None:
        return ()
    if not isinstance(given, Mapping):
        raise TypeError(
            "prior must be a mapping from a column to a distribution, such as "
            f"{{'age': pm.Normal.dist(0.03, 0.02)}}, not {given!r}."
        )
    found = [_entry(key, distribution, terms) for key, distribution in given.items()]
    stated = tuple(one for one in found if one is not None)
    if len({one.term for one in stated}) < len(stated):
        raise ValueError(f"prior names a coefficient more than once: {quote(given)}.")
    return stated


def _entry(key: Any, distribution: Any, terms: Terms) -> Stated | None:
    """None for a column that the model leaves out, of which the fit has warned."""
    op = getattr(getattr(distribution, "owner", None), "op", None)
    if getattr(op, "ndim_supp", None) != 0 or not distribution.dtype.startswith("float"):
        raise TypeError(
            f"The prior for {key!r} must be a continuous PyMC distribution made with .dist(), such "
            f"as pm.Normal.dist(0, 1), not {distribution!r}."
        )
    if _has_random_parameters(distribution):
        raise ValueError(f"The parameters of the prior for {key!r} must be numbers.")
    if distribution.ndim:
        raise ValueError(f"The prior for {key!r} must be for one number, so it takes no shape.")
    paired = isinstance(key, tuple) and len(key) == 2 and key not in terms.schema.names.tolist()
    column = key[0] if paired else key
    if (feature := terms.feature_named(column, "prior")) is None:
        return None
    own, levels = np.flatnonzero(terms.owners == feature), terms.schema.feature_levels[feature]
    if levels is None:
        if paired:
            raise ValueError(f"prior names a level of {column!r}, which is numeric: {key!r}.")
        if terms.coordinates.transforms is not None:
            raise ValueError(
                f"Under gaussianize=True a unit of {column!r} has no one effect, so it can have no "
                "prior. Transform the columns yourself, and leave gaussianize off."
            )
        return Stated(distribution, own[0], terms.to_user[own[0]])
    first = terms.first(feature)
    others = levels[terms.schema.level_order(feature)[1:]].tolist()
    if not paired:
        raise ValueError(
            f"The column {column!r} is categorical, so prior needs a level, as in "
            f"{(column, others[-1])!r}. It is set against {quote(levels[[first]])}."
        )
    if (level := terms.level_named(feature, key[1], "prior")) == first:
        raise ValueError(
            f"{key!r} is the level that the others are set against, so it has no coefficient. "
            f"State the prior of {quote(others)}, or order the levels with pandas.Categorical."
        )
    return Stated(distribution, own[level], terms.to_user[own[level]] - terms.to_user[own[first]])


def _has_random_parameters(distribution: Any) -> bool:
    from pymc.pytensorf import rvs_in_graph

    node = distribution.owner
    return hasattr(node.op, "rng_fn") and bool(rvs_in_graph(list(node.op.dist_params(node))))


def widened(given: Any, factor: float) -> Widened:
    """Each stated normal prior widens too. Any other stays, since it has no one scale."""
    import pymc as pm

    stated = dict(given or {})
    for key, distribution in stated.items():
        if normal := _normal(distribution):
            stated[key] = pm.Normal.dist(normal[0], factor * normal[1])
    return Widened(stated, factor)


def _normal(distribution: Any) -> tuple[float, float] | None:
    """The mean and the standard deviation, if it is normal."""
    import pymc as pm

    node = distribution.owner
    if type(node.op) is not pm.Normal.rv_type:
        return None
    mean, sd = (one.eval(mode="FAST_COMPILE").item() for one in node.op.dist_params(node))
    if not (np.isfinite(mean) and 0 < sd < np.inf):
        raise ValueError(f"A normal prior needs a finite mu and a sigma above 0: {mean}, {sd}.")
    return mean, sd


def in_words(distribution: Any) -> str:
    """As in "Normal(0, 1)"."""
    from pymc.printing import str_for_dist

    return str_for_dist(distribution).split("~")[-1].strip()
