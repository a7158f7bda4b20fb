"""Gaussian posteriors applied to rows in the user's units, each with its own missing features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import xarray as xr
from scipy.special import chdtri, ndtri

from pymc_decide._data.maps import Maps
from pymc_decide._data.rows import Schema
from pymc_decide._families.gaussian.case_draws import CaseDraws, Variates
from pymc_decide._families.gaussian.conjugate import NormalInverseWishart
from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.members import Conjugates
from pymc_decide._families.gaussian.structure import dense, flat, variances
from pymc_decide._families.gaussian.units import Coordinates, Units
from pymc_decide._families.product import Product
from pymc_decide._prediction.jobs import group_positions, patterns
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import BoolArray, FloatArray, IntArray

GAUSSIANIZED = {"scale": "gaussianized: each feature after its monotone map, not the user's units"}
_PATTERNS_KEPT = 4
Model = TypeVar("Model", CaseDraws, Conjugates, Gaussians, NormalInverseWishart)


@dataclass(frozen=True)
class Marginals(Generic[Model]):
    """A model, and its latest marginals. Rows arrive sorted by their pattern, so few are kept."""

    coordinates: Coordinates
    whole: Model
    _kept: dict[bytes, Model] = field(default_factory=dict)

    def groups(self, rows: FloatArray) -> Iterator[tuple[Model, FloatArray, IntArray]]:
        """For each pattern of gaps: the marginal, its rows in standard units, and their places."""
        rows = self.coordinates.standard(rows)
        if not (missing := np.isnan(rows)).any():
            yield self.whole, rows, np.arange(len(rows))
            return
        for group in group_positions(patterns(missing)):
            observed = ~missing[group[0]]
            yield self._marginal(observed), rows[group].compress(observed, axis=1), group

    def apply(self, work: Callable[[Model, FloatArray], Any], rows: FloatArray) -> Any:
        """`work(marginal, standardised rows)` gives an array, or a tuple of them, rows first."""
        done = [(work(model, own), places) for model, own, places in self.groups(rows)]
        if len(done) == 1:
            return done[0][0]
        parts, places = zip(*done, strict=True)
        order = np.argsort(np.concatenate(places))
        if isinstance(parts[0], tuple):
            return tuple(np.concatenate(side)[order] for side in zip(*parts, strict=True))
        return np.concatenate(parts)[order]

    def _marginal(self, observed: BoolArray) -> Model:
        if observed.all():
            return self.whole
        if (model := self._kept.get(observed.tobytes())) is None:
            if len(self._kept) >= _PATTERNS_KEPT:
                self._kept.clear()
            model = self._kept[observed.tobytes()] = self.whole.marginal(observed)
        return model


@dataclass(frozen=True)
class GaussianDraws:
    """Normal or Student-t classes, known through draws of their parameters."""

    coordinates: Coordinates
    classes: Gaussians
    closed_form = None

    @classmethod
    def of(
        cls,
        columns: IntArray,
        mean: FloatArray,
        cov: FloatArray,
        dof: FloatArray | None = None,
        maps: Maps | None = None,
    ) -> "GaussianDraws":
        """From mean (draw, K, d) and cov (draw, G, d, d), before standardising."""
        mean, cov = mean[:, :, None], cov[:, :, None]
        center, variance = (np.median(one, axis=(0, 1)) for one in (flat(mean), variances(cov)))
        units = Units(center, np.sqrt(variance))
        return cls(
            Coordinates(columns, units, maps), Gaussians(units.mean(mean), units.cov(cov), dof)
        )

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def draws(self) -> "GaussianDraws":
        return self

    @property
    def floats_per_row(self) -> int:
        classes = self.classes
        if len(classes) == 1:
            return classes.width + classes.n_labels * classes.mean.shape[2]
        return max(classes.n_labels * len(classes) // 2, classes.cov[0, 0].size)

    @property
    def n_uniforms(self) -> int:
        return self.classes.width + 1

    @cached_property
    def _marginals(self) -> Marginals[Gaussians]:
        return Marginals(self.coordinates, self.classes)

    def take(self, draws: Any) -> "GaussianDraws":
        return replace(self, classes=self.classes.take(draws))

    def average(self) -> "GaussianDraws":
        return replace(self, classes=self.classes.average())

    @cached_property
    def typical(self) -> tuple[FloatArray, FloatArray]:
        """One mean and covariance for each class, in standard units and block layout."""
        return self.classes.mean.mean(axis=0), self.classes.cov.mean(axis=0)

    def outline(self) -> tuple[FloatArray, FloatArray]:
        """Roughly, each class's means (K, d) and deviations (G, d), in standard units."""
        cov = np.median(self.classes.cov, axis=0)
        return flat(self.classes.mean.mean(axis=0)), np.sqrt(variances(cov))

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self._marginals.apply(Gaussians.log_density, rows)

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        return self._marginals.apply(Gaussians.relative_log_density, rows)

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        return self.coordinates.log_jacobian(rows)

    def typicality(self, rows: FloatArray) -> FloatArray:
        return self._marginals.apply(Gaussians.typicality, rows)

    def from_uniform(self, label: int, uniform: FloatArray, out: FloatArray) -> None:
        classes, normal, mixing = self.classes, ndtri(uniform[..., :-1]), np.ones(())
        if classes.dof is not None:
            mixing = chdtri(classes.dof[:, None], uniform[..., -1]) / classes.dof[:, None]
        if len(classes) == 1:
            normal = classes.aligned(normal[0], label)[None]
        points = classes.simulate(label, normal, mixing)
        out[..., self.coordinates.columns] = self.coordinates.user(points)

    def dataset(self, schema: Schema) -> xr.Dataset:
        classes, units = self.classes, self.coordinates.units
        require_memory(
            2 * len(classes) * classes.cov.shape[1] * classes.width**2,
            f"{len(classes):,} draws of the covariance matrices of {classes.width:,} features",
            "Fit with fewer draws= or features.",
        )
        cov = dense(units.user_cov(classes.cov))
        arrays = {
            "mu": flat(units.user_mean(classes.mean)),
            "cov": cov[:, 0] if cov.shape[1] == 1 else cov,
        }
        attrs = {} if self.coordinates.maps is None else GAUSSIANIZED
        dims = parameter_dims(cov.shape[1] == 1)
        features = schema.features[self.coordinates.columns]
        variables: dict[str, Any] = {
            name: (("sample", *dims[name]), values, attrs) for name, values in arrays.items()
        }
        if classes.dof is not None:
            variables["degrees_of_freedom"] = ("sample", classes.dof.copy())
        return xr.Dataset(variables, {"feature": features, "feature_bis": features}, attrs)


@dataclass(frozen=True)
class ConjugateBlock:
    """Normal classes in closed form. Whole draws are made on first use, unless sampled."""

    coordinates: Coordinates
    members: Conjugates
    size: int
    seed: int
    sampled: Gaussians | None = None

    @property
    def closed_form(self) -> "ConjugateBlock":
        return self

    @cached_property
    def draws(self) -> GaussianDraws:
        rng = np.random.default_rng([self.seed, 0])
        return GaussianDraws(self.coordinates, self.sampled or self.members.draw(self.size, rng))

    @property
    def floats_per_row(self) -> int:
        return self.members.stack.mean[0, 0].size + self.members.stack.kappa.size

    @cached_property
    def typical(self) -> tuple[FloatArray, FloatArray]:
        average = self.members.average
        return average.mean, average.psi / average.nu[..., None, None]

    def outline(self) -> tuple[FloatArray, FloatArray]:
        return flat(self.typical[0]), np.sqrt(variances(self.typical[1]))

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        return self._marginals.apply(Conjugates.log_predictive, rows)

    def typicality(self, rows: FloatArray) -> FloatArray:
        return self._average.apply(NormalInverseWishart.typicality, rows)

    def case_sampler(self, rng: np.random.Generator) -> "_CaseSampler":
        draws = CaseDraws(self.members, Variates(self.size, rng))
        return _CaseSampler(Marginals(self.coordinates, draws))

    @cached_property
    def _marginals(self) -> Marginals[Conjugates]:
        return Marginals(self.coordinates, self.members)

    @cached_property
    def _average(self) -> Marginals[NormalInverseWishart]:
        return Marginals(self.coordinates, self.members.average)


@dataclass(frozen=True)
class _CaseSampler:
    marginals: Marginals[CaseDraws]

    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        for draws, own, places in self.marginals.groups(rows):
            draws.add(own, edges[places], places, out)


GaussianBlock = ConjugateBlock | GaussianDraws


def gaussian_block(posterior: Product) -> GaussianBlock | None:
    """The block of the numeric columns, if there are any."""
    return next((one for one in posterior.blocks if isinstance(one, GaussianBlock)), None)


def parameter_dims(pooled: bool) -> dict[str, tuple[str, ...]]:
    return {
        "mu": ("label", "feature"),
        "cov": ("feature", "feature_bis") if pooled else ("label", "feature", "feature_bis"),
        "class_prob": ("label",),
        "degrees_of_freedom": (),
    }
