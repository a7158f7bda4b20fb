"""The LKJ prior as a part of a PyMC graph, with the distributions that the user states beside it.

A correlation's Cholesky factor is a unit lower triangular matrix t with its rows normalised. The
LKJ density is then the product over rows of |t_i|^-(2η + p - 1): each row is a multivariate t. The
entries of t below its diagonal are called slopes.

The shapes K, G, B, p and d are those of `_statistics/moments.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import Transform

from pymc_decide._data.names import locate
from pymc_decide._fitting.inference_data import default_transform
from pymc_decide._models.discriminant.graph_priors import (
    Parameters,
    Tensor,
    Whiten,
    data,
    matvec,
    strictly_lower,
    times_transposed,
)
from pymc_decide._models.discriminant.prior_values import (
    by_some_labels,
    place_features,
    refuse_difference_by_label,
)
from pymc_decide._models.discriminant.problem import Problem
from pymc_decide._statistics.normal_scores import NormalScores
from pymc_decide._statistics.spread import Spread
from pymc_decide._types import BoolArray, FloatArray, IntArray
from pymc_decide.priors import LKJ

# The default priors beside LKJ are weak on the scale of the data.
_MEAN_WIDTH = 2.5  #: in total standard deviations
_LOG_SD_WIDTH = 1  #: it allows a standard deviation a factor of 7 either way


def lkj_parameters(prior: LKJ, problem: Problem, whiten: Whiten) -> Parameters:
    """Add priors on the means, the standard deviations and the correlations to the model."""
    anchor = problem.expected.mean
    shape = problem.expected.scatter.shape[:3]  # (G, B, p)
    p = shape[-1]

    total_spread = Spread.of(problem.expected.by_feature()).total
    mean_width = _MEAN_WIDTH * np.maximum(total_spread, 1)
    if prior.mean is None:
        spread = data("mean_spread", mean_width.reshape(shape[1:]))
        mean = pm.Normal("standard_mean", 0, spread, shape=anchor.shape)
    else:
        mean = _stated_means(prior.mean, problem, mean_width).reshape(anchor.shape)

    if prior.sd is None:
        log_sd = pm.Normal("standard_log_sd", 0, _LOG_SD_WIDTH, shape=shape)
    else:
        log_sd = pt.log(_stated_standard_deviations(prior.sd, problem)).reshape(shape)

    if p == 1:
        factor = pt.exp(-log_sd)[..., None]
        log_diagonal = -log_sd
    else:
        # The factor is t⁻¹, with each column multiplied by |t_i| / sd_i.
        triangle = _unit_triangle(_correlation_slopes(float(prior.eta), shape), shape)
        log_diagonal = pt.log((triangle**2).sum(axis=-1)) / 2 - log_sd
        inverse_triangle = whiten(times_transposed(triangle[:, 0], triangle[:, 0]))[:, None]
        factor = inverse_triangle * pt.exp(log_diagonal)[..., None, :]

    shift = matvec(factor, mean - data("mean_anchor", anchor))
    return Parameters(
        anchor=anchor,
        basis=np.broadcast_to(np.eye(p), (*shape, p)),
        factor=factor,
        log_det=log_diagonal.sum(axis=-1),
        shift=shift,
    )


def _correlation_slopes(eta: float, shape: tuple[int, ...]) -> Tensor:
    """Add the slopes of all the correlation matrices to the model, as one vector."""
    p = shape[-1]
    n_slopes = int(np.prod(shape)) * (p - 1) // 2
    return pm.CustomDist(
        "correlation_slopes",
        data("lkj_power", np.array(2 * eta + p - 1)),
        np.zeros(n_slopes),
        logp=partial(_log_density, shape),
        random=partial(_draw, shape),
        support_point=lambda rv, size, power, zeros: zeros,
        signature="(),(n)->(n)",
    )


def _unit_triangle(slopes: Tensor, shape: tuple[int, ...]) -> Tensor:
    return strictly_lower(slopes, shape) + np.eye(shape[-1])


def _log_density(shape: tuple[int, ...], slopes: Tensor, power: Tensor, zeros: Tensor) -> Tensor:
    """Give the log density of the slopes, less a constant. `zeros` only tell PyMC their number."""
    squared_lengths = (_unit_triangle(slopes, shape) ** 2).sum(axis=-1)
    return -power / 2 * pt.log(squared_lengths).sum()


def _draw(
    shape: tuple[int, ...], power: Any, zeros: Any, rng: np.random.Generator, size: Any
) -> FloatArray:
    """Draw the slopes: each row is a normal vector over the root of one chi-square variable."""
    p = shape[-1]
    row_divisors = np.sqrt(rng.chisquare(power - np.arange(p), shape))
    row_of_slope = np.tril_indices(p, -1)[0]
    divisors = row_divisors[..., row_of_slope].ravel()
    return rng.standard_normal(divisors.size) / divisors


def _stated_means(stated: Any, problem: Problem, width: FloatArray) -> Tensor:
    """Add the stated distributions of the means, and give the means (K, d) in standard units.

    Features that a dict leaves out are normal with this `width`.
    """
    center = problem.units.center
    scale = problem.units.scale

    def default(feature: int) -> Tensor:
        return pm.Normal.dist(center[feature], width[feature] * scale[feature])

    argument = _LkjArgument("mean", problem, default)
    means, is_stated = argument.add(stated, n_rows=len(problem.labels))
    transforms = problem.coordinates.transforms
    if transforms is not None:  # the defaults are on the scale of the transforms already
        means = pt.where(is_stated, _normal_scores(means, transforms), means)
    return (means - center) / scale


def _normal_scores(values: Tensor, transforms: NormalScores) -> Tensor:
    """Pass values (..., d) through the transforms: each is a line that bends at its inner knots."""
    gradients = np.diff(transforms.scores) / np.diff(transforms.knots)
    from_knots = values[..., None] - transforms.knots[:, :-1]
    bends = (pt.maximum(from_knots[..., 1:], 0) * np.diff(gradients)).sum(axis=-1)
    return transforms.scores[:, 0] + gradients[:, 0] * from_knots[..., 0] + bends


def _stated_standard_deviations(stated: Any, problem: Problem) -> Tensor:
    """Add the stated distributions of the standard deviations; give (G, d), in standard units."""
    scale = problem.units.scale

    def default(feature: int) -> Tensor:
        return pm.LogNormal.dist(np.log(scale[feature]), _LOG_SD_WIDTH)

    argument = _LkjArgument("sd", problem, default)
    standard_deviations, _ = argument.add(stated, n_rows=len(problem.expected.scatter))
    return standard_deviations / scale


@dataclass(frozen=True)
class _LkjArgument:
    """Turns the distributions in an argument of `LKJ` into variables of the current model."""

    kind: Literal["mean", "sd"]
    problem: Problem
    default: Callable[[int], Tensor]  #: gives the distribution of a feature that is left out

    @property
    def title(self) -> str:
        """What errors call the argument."""
        return f"The prior's {self.kind}"

    def add(self, stated: Any, n_rows: int) -> tuple[Tensor, BoolArray]:
        """Give the values (n_rows, d), and a mask of the stated ones that broadcasts to them.

        There is a row for each label, or a single row for a covariance that all labels share.
        """
        labels = self.problem.labels
        name = f"stated_{self.kind}"
        entries = by_some_labels(
            stated, labels, features=self.problem.schema.names, name=self.title
        )
        if all(entry is stated for entry in entries):
            return self._add_entry(stated, name, n_rows)
        if n_rows < len(labels):
            refuse_difference_by_label(self.title.lower())

        rows = []
        masks = []
        for k, entry in enumerate(entries):
            row, is_stated = self._add_entry(entry, f"{name}_{k}", n_rows=1)
            rows.append(row)
            masks.append(is_stated)
        return pt.concatenate(rows), np.array(masks)

    def _add_entry(self, entry: Any, name: str, n_rows: int) -> tuple[Tensor, BoolArray]:
        """Give the values (n_rows, d) of one entry, and which features (d,) it states.

        The entry is one distribution for all features, a mapping by feature, or None.
        """
        schema = self.problem.schema
        if entry is None:
            entry = {}
        if not isinstance(entry, Mapping):
            values = self._add_variable(entry, name, n_rows=n_rows, feature=None, is_stated=True)
            return values, np.ones(len(schema.features), bool)

        locate(entry, schema.names, "X", "column", extra=True)  # raises for an unknown column
        columns = []
        mask = []
        for feature, feature_name in enumerate(schema.features.tolist()):
            dist = entry.get(feature_name)
            is_stated = dist is not None
            if not is_stated:
                dist = self.default(feature)
            column = self._add_variable(
                dist, f"{name}_{feature}", n_rows=n_rows, feature=feature, is_stated=is_stated
            )
            columns.append(column)
            mask.append(is_stated)
        return pt.concatenate(columns, axis=1), np.array(mask)

    def _add_variable(
        self, dist: Any, name: str, n_rows: int, feature: int | None, is_stated: bool
    ) -> Tensor:
        """Add a variable (n_rows, features) like `dist`: for one `feature`, or for all if None."""
        self._require_univariate(dist, feature)
        n_features = len(self.problem.units.scale)
        features = np.arange(n_features) if feature is None else np.array([feature])

        # A distribution with a value for each column has values for the unused ones too.
        n_columns = len(features)
        places: IntArray = np.arange(n_columns)
        length = int(dist.shape.eval(mode="FAST_COMPILE")[0]) if dist.ndim else 1
        if length > 1:
            n_columns = length
            places = place_features(None, length, self.problem.schema, self.title)

        variable = change_dist_size(dist, (n_rows, n_columns))
        transform = default_transform(variable)
        if transform is None:
            if self.kind == "sd":
                raise ValueError(
                    f"{self.title} must be positive: use pm.HalfNormal, pm.TruncatedNormal or such."
                )
            feature_center, feature_scale = self._center_and_scale(is_stated)
            center = np.zeros(n_columns)
            center[places] = feature_center[features]
            scale = np.ones(n_columns)
            scale[places] = feature_scale[features]
            transform = _StandardUnits(center, scale)
        model = pm.modelcontext(None)
        return model.register_rv(variable, name, default_transform=transform)[:, places]

    def _require_univariate(self, dist: Any, feature: int | None) -> None:
        """Raise unless `dist` is a continuous distribution of one value, or one by feature."""
        node = getattr(dist, "owner", None)
        op = getattr(node, "op", None)
        if getattr(op, "ndim_supp", None) != 0 or not dist.dtype.startswith("float"):
            raise TypeError(
                f"{self.title} must be a continuous, univariate PyMC distribution made with "
                f".dist(), such as pm.LogNormal.dist(3, 1), not {dist!r}."
            )
        most_dimensions = 1 if feature is None else 0
        if dist.ndim > most_dimensions:
            wanted = "one value for each feature" if feature is None else "one value"
            raise ValueError(
                f"{self.title} may have at most {wanted}. For each label its own, pass a dict."
            )

    def _center_and_scale(self, is_stated: bool) -> tuple[FloatArray, FloatArray]:
        """Give each feature's centre and scale (d,), in the units of a distribution.

        A stated distribution stays in the user's units, even where the features are transformed.
        """
        units = self.problem.units
        coordinates = self.problem.coordinates
        if not is_stated or coordinates.transforms is None:
            return units.center, units.scale
        one_unit_wide = np.outer([-0.5, 0, 0.5], np.ones(len(units.scale)))
        low, middle, high = coordinates.user(one_unit_wide)
        return middle, high - low


class _StandardUnits(Transform):
    """Lets the sampler move in standard units, while the variable stays in the user's."""

    name = "standard"

    def __init__(self, center: FloatArray, scale: FloatArray) -> None:
        self.center = center
        self.scale = scale

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value - self.center) / self.scale

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * self.scale + self.center

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value) + np.log(self.scale)
