"""The posterior of the numeric columns, applied to rows that may each lack other features."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeVar

import numpy as np
import xarray as xr
from scipy.special import chdtri, ndtri, softmax

from pymc_decide import _kernels
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.mixtures import boundaries
from pymc_decide._models.discriminant.conjugate import (
    Conjugates,
    NormalInverseWishart,
    bartlett_factor,
)
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.product import Product
from pymc_decide._prediction.draws import group_positions, patterns
from pymc_decide._runtime import require_memory, slices
from pymc_decide._statistics.moments import dense, flat, variances
from pymc_decide._statistics.normal_scores import GAUSSIANIZED, Coordinates, NormalScores, Units
from pymc_decide._types import BoolArray, FloatArray, IntArray

_FLOATS_KEPT = 2**23
Arrays = tuple[FloatArray, ...]
_PATTERNS_KEPT = 4
_FLOATS_DRAWN = 2**22
_USUAL_DRAWS = 500  #: what could not be held so many times takes too long to draw, too
_DRAWS_A_MEMBER = 8  #: at least, where few draws are asked for to save time
_FEW_MEMBERS = 12  #: above the ten that the default prior may have, which so stay whole


@dataclass(frozen=True)
class Variates:
    """Standard variates, which depend on the degrees of freedom and the shapes alone.

    Each set starts from the same state of the generator, so none depends on which came before.
    """

    size: int
    rng: np.random.Generator
    _kept: dict[Any, tuple[Any, ...]] = field(default_factory=dict)

    def for_members(
        self, make: Callable[..., Arrays], nu: FloatArray, *shape: int
    ) -> tuple[Any, ...]:
        """Which variant each member takes, and the variants' arrays."""
        key = (make.__name__, nu.tobytes(), *shape)
        if (arrays := self._kept.get(key)) is None:
            distinct, variant = np.unique(nu, axis=0, return_inverse=True)
            n_labels, width = shape[:2]
            require_memory(
                6 * len(distinct) * n_labels * (width + 1) * self.size,
                f"{self.size:,} draws a case, of {n_labels:,} labels and "
                f"{shape[2] * nu.shape[2]:,} features,",
                "Pass ci_prob=None for the decisions alone, or fit with fewer draws=.",
            )
            if sum(a.size for kept in list(self._kept.values()) for a in kept) > _FLOATS_KEPT:
                self._kept.clear()
            made = make(distinct, *shape, self.size, deepcopy(self.rng))
            arrays = self._kept[key] = (variant.ravel(), *made)
        return arrays


def _separate(
    nu: FloatArray, n_labels: int, n_blocks: int, p: int, size: int, rng: np.random.Generator
) -> Arrays:
    """Bartlett's diagonal has nu down to nu - p + 1 degrees of freedom, and one more each with the
    row. A draw uses one of the two for each label, so they share what they have in common."""
    shape = (n_labels, n_blocks, size)

    def chi_square(freedom: FloatArray) -> FloatArray:
        return rng.chisquare(freedom[..., None], (len(nu), *shape))

    squares = np.stack([chi_square(nu), chi_square(nu + 1)], axis=1)
    log_chi = np.log(squares)
    if p > 1:
        log_chi[:, 1] += log_chi[:, 0]
        log_chi[:, 0] += np.log(chi_square(nu - p + 1))
    for i in range(1, p - 1):
        log_chi += np.log(chi_square(nu - i))[:, None]
    rest = rng.standard_gamma((p - 1) / 2, shape).sum(axis=1)
    return log_chi.sum(axis=3) / 2, np.sqrt(squares), rng.standard_normal(shape), rest


def _pooled(
    nu: FloatArray, n_labels: int, rank: int, p: int, size: int, rng: np.random.Generator
) -> Arrays:
    rest = rng.standard_gamma((p - rank) / 2, (n_labels, size))
    factor = bartlett_factor(nu[:, 0, 0] + 1, rank, size, rng)
    noise = rng.standard_normal((n_labels, rank, size))
    return np.ascontiguousarray(np.moveaxis(factor, 0, -1)), noise, rest


@dataclass(frozen=True)
class CaseDraws:
    members: Conjugates
    variates: Variates

    def marginal(self, observed: BoolArray) -> "CaseDraws":
        return CaseDraws(self.members.marginal(observed), self.variates)

    def add(self, rows: FloatArray, edges: IntArray, places: IntArray, out: FloatArray) -> None:
        """Among the draws that suppose a label, each member has its share given that label."""
        members, stack = self.members, self.members.stack
        if rows.shape[1] == 0:
            return
        distances = members.distances(rows)
        shares = softmax(members.log_joint(distances), axis=0).T
        cuts = (edges[:, :-1, None] + boundaries(shares, np.diff(edges))).mT
        spans = np.stack([cuts[:, :-1], cuts[:, 1:]], axis=-1)
        n_labels, n_blocks, p = stack.mean.shape[1:]
        if (own := self._pooled).any():
            points, means = self._coordinates(rows)
            variates = self.variates.for_members(
                _pooled, stack.nu[own], n_labels, means.shape[2], p
            )
            kappa = np.ascontiguousarray(stack.kappa[own, :, 0])
            _kernels.normal.pooled(points, means, kappa, variates, _some(spans, own), places, out)
        if (own := ~self._pooled).any():
            variates = self.variates.for_members(_separate, stack.nu[own], n_labels, n_blocks, p)
            parameters = stack.kappa[own], stack.log_det[own].sum(axis=-1), members.tied[own]
            _kernels.normal.separate(
                _some(distances, own), *parameters, variates, _some(spans, own), places, out
            )

    @property
    def _pooled(self) -> BoolArray:
        return self.members.tied & (self.members.stack.mean.shape[2] == 1)

    @cached_property
    def _span(self) -> Arrays:
        """The whitening, the first whitened mean, and a basis for the others' offsets from it."""
        whiten = self.members.stack.whiten[self._pooled, 0, 0]
        means = self.members.stack.mean[self._pooled, :, 0] @ whiten.mT
        basis = np.linalg.qr((means[:, 1:] - means[:, :1]).mT)[0]
        return whiten, means[:, :1], basis, (means - means[:, :1]) @ basis

    def _coordinates(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Rows and means in the whitened space of the means, plus one axis for what is left."""
        whiten, origin, basis, means = self._span
        offsets = rows @ whiten.mT - origin
        offsets *= 1e140 / abs(offsets).max(axis=2, keepdims=True, initial=1e140)
        inside = offsets @ basis
        if basis.shape[2] == rows.shape[1]:
            return inside, means
        rest = np.linalg.norm(offsets - inside @ basis.mT, axis=2, keepdims=True)
        return np.concatenate([inside, rest], 2), np.concatenate([means, 0 * means[..., :1]], 2)


def _some(values: Any, members: BoolArray) -> Any:
    return np.ascontiguousarray(values[:, members])


Model = TypeVar("Model", CaseDraws, Conjugates, Gaussians, NormalInverseWishart)


@dataclass(frozen=True)
class Marginals(Generic[Model]):
    """A model, and its latest marginals. Rows arrive sorted by their pattern, so few are kept."""

    coordinates: Coordinates
    whole: Model
    _kept: dict[bytes, Model] = field(default_factory=dict)

    def groups(self, rows: FloatArray) -> Iterator[tuple[Model, FloatArray, IntArray]]:
        """For each pattern of missing values: the marginal, its rows in standard units, and their
        places."""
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


class _Numbers:
    def leaving_out(self, features: BoolArray) -> Self:
        return self

    def added_to(self: Any, features: FeatureModel) -> FeatureModel:
        mean, cov = self.typical
        return replace(features, coordinates=self.coordinates, mean=flat(mean), cov=dense(cov))


@dataclass(frozen=True)
class GaussianDraws(_Numbers):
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
        transforms: NormalScores | None = None,
    ) -> "GaussianDraws":
        """From mean (draw, K, d) and cov (draw, G, d, d), before standardising."""
        mean, cov = mean[:, :, None], cov[:, :, None]
        center, variance = (np.median(one, axis=(0, 1)) for one in (flat(mean), variances(cov)))
        units = Units(center, np.sqrt(variance))
        return cls(
            Coordinates(columns, units, transforms),
            Gaussians(units.mean(mean), units.cov(cov), dof),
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
        """Roughly, each class's means (K, d) and standard deviations (G, d), in standard units."""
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
        attrs = {} if self.coordinates.transforms is None else GAUSSIANIZED
        dims = parameter_dims(cov.shape[1] == 1)
        features = schema.features[self.coordinates.columns]
        variables: dict[str, Any] = {
            name: (("sample", *dims[name]), values, attrs) for name, values in arrays.items()
        }
        if classes.dof is not None:
            variables["degrees_of_freedom"] = ("sample", classes.dof.copy())
        return xr.Dataset(variables, {"feature": features, "feature_bis": features}, attrs)


@dataclass(frozen=True)
class ConjugateBlock(_Numbers):
    """Normal classes in closed form. Whole draws are made on first use, unless sampled."""

    coordinates: Coordinates
    members: Conjugates
    size: int
    seed: int
    sampled: Gaussians | None = None
    #: The members are a sample of imputed data sets, and so have a Monte Carlo error.
    is_imputed: bool = False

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

    def drawing(self, size: int) -> "ConjugateBlock":
        members = self.members.fewer(max(size // _DRAWS_A_MEMBER, _FEW_MEMBERS))
        sampled = self.sampled and self.sampled.thinned(size)
        return replace(self, members=members, size=size, sampled=sampled)

    def log_density_under(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        """(obs, label, draw). Where all draws would be too large to keep, these are made anew, a
        few at a time, from seeds that their numbers fix."""
        floats = self.members.stack.psi[0].size
        if self.sampled is not None or self.size * floats <= _FLOATS_DRAWN:
            return self.draws.take(draws).relative_log_density(rows)
        self.members.stack.require_room_for(min(self.size, _USUAL_DRAWS), len(self.members))
        found = []
        for some in (draws[part] for part in slices(len(draws), floats, _FLOATS_DRAWN // 8)):
            rng = np.random.default_rng([self.seed, 0, *some.tolist()])
            drawn = GaussianDraws(self.coordinates, self.members.draw(len(some), rng, by_lot=True))
            found.append(drawn.relative_log_density(rows))
        return np.concatenate(found, axis=2)

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        return self._marginals.apply(Conjugates.log_predictive, rows)

    def predictive_with_ess(
        self, rows: FloatArray, prevalence: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        work = partial(Conjugates.predictive_with_ess, prevalence=prevalence)
        return self._marginals.apply(work, rows)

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


def with_few_members(posterior: Product) -> Product:
    """For a rule that classifies very many points. Gibbs sampling leaves a mixture of over 100."""
    blocks = (
        replace(one, members=one.members.fewer(_FEW_MEMBERS))
        if isinstance(one, ConjugateBlock)
        else one
        for one in posterior.blocks
    )
    return replace(posterior, blocks=tuple(blocks))


def parameter_dims(pooled: bool, label: str = "label") -> dict[str, tuple[str, ...]]:
    return {
        "mu": (label, "feature"),
        "cov": ("feature", "feature_bis") if pooled else (label, "feature", "feature_bis"),
        "class_prob": (label,),
        "degrees_of_freedom": (),
    }
