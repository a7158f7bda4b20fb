"""A discriminant as one PyMC model, and NUTS on it.

The marginal quadratic form of a row is the least that its whitened residual y can be over the
missing values: |y|² - |U y|², where the rows of U are orthonormal and span W's missing columns.

The breaks are independent beta variables, before and after the data, so the graph stays
elementwise and a rare class does not slow the sampler.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_decide._data.repeats import same_rows
from pymc_decide._data.rows import Schema
from pymc_decide._fitting import nuts
from pymc_decide._fitting.inference_data import CLASS
from pymc_decide._fitting.mixtures import apportion
from pymc_decide._fitting.nuts import NutsModel
from pymc_decide._fitting.posterior import level_names, link_names
from pymc_decide._kernels import DOF_SCALE, DOF_SHAPE, LEAST_DOF
from pymc_decide._models.discriminant.categorical import CategoricalBlock, LevelPosterior
from pymc_decide._models.discriminant.conjugate import NormalInverseWishart
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.gibbs import Chains
from pymc_decide._models.discriminant.graph_priors import (
    Parameters,
    Tensor,
    Whiten,
    Whitening,
    apply,
    believed_parameters,
    conjugate_parameters,
    data,
    lkj_parameters,
    multiply,
    portable_whitening,
    reference_parameters,
)
from pymc_decide._models.discriminant.posterior import parameter_dims
from pymc_decide._models.discriminant.problem import Problem
from pymc_decide._statistics.missing_values import MissingPatterns
from pymc_decide._statistics.moments import Moments, pool
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide.priors import LKJ

_RECORDED = ("factor", "shift", "class_breaks", "degrees_of_freedom")


def of_moments(parameters: Parameters, moments: Moments) -> Tensor:
    """Normal rows, through their counts, means and scatter matrices."""
    weight = np.sqrt(moments.count)[..., None]
    lead = weight * parameters.offsets(moments.mean, np.arange(len(weight)))
    residual = apply(parameters.factor, data("class_lead", lead))
    residual -= data("class_weight", weight) * parameters.shift
    roots = data("scatter_root", (parameters.basis @ _root(moments.scatter)).mT)
    squares = (multiply(parameters.factor, roots) ** 2).sum() + (residual**2).sum()
    rows = data("covariance_rows", pool(moments.count, len(moments.scatter)))
    return (rows * parameters.log_det).sum() - squares / 2


def of_patterns(parameters: Parameters, incomplete: MissingPatterns, whiten: Whiten) -> Tensor:
    """Incomplete normal rows. A group's mean and the root of its scatter are p + 1 vectors."""
    factor, log_det, shift = (
        part[:, 0] for part in _of_labels(parameters, incomplete.label, "gap")
    )
    weight = np.sqrt(incomplete.count)[:, None, None]
    lead = weight * parameters.offsets(incomplete.mean[:, None], incomplete.label)
    roots = (
        parameters.basis[incomplete.label % len(parameters.basis), 0] @ _root(incomplete.scatter)
    ).mT
    residuals = multiply(data("gap_vectors", np.concatenate([lead, roots], axis=1)), factor)
    first = np.eye(roots.shape[1] + 1)[:, :1]
    residuals -= data("gap_weight", weight * first) * shift[:, None]
    span, lost = _missing_span(parameters, factor, incomplete.label, incomplete.observed, whiten)
    squares = (residuals**2).sum() - (multiply(residuals, span) ** 2).sum()
    return (data("gap_rows", incomplete.count) * (log_det - lost)).sum() - squares / 2


def of_student_rows(
    parameters: Parameters, rows: FloatArray, codes: IntArray, counts: FloatArray, whiten: Whiten
) -> Tensor:
    """Multivariate Student-t rows, whose degrees of freedom are above 2 and shared."""
    excess = pm.Gamma("excess_freedom", DOF_SHAPE, 1 / DOF_SCALE)
    dof = pm.Deterministic("degrees_of_freedom", LEAST_DOF + excess)
    observed, shape = ~np.isnan(rows), (len(rows), *parameters.anchor.shape[1:])
    factor, log_det, shift = _of_labels(parameters, codes, "row")
    offsets = parameters.offsets(np.nan_to_num(rows).reshape(shape), codes)
    residuals = apply(factor, data("row_offsets", offsets)) - shift
    blocks = data("row_blocks", observed.reshape(shape).any(axis=-1).astype(float))
    squares = (blocks * (residuals**2).sum(axis=-1)).sum(axis=-1)
    weights = data("row_weights", counts)
    total = (weights[:, None] * blocks * log_det).sum()
    if shape[-1] > 1 and not observed.all():
        groups = same_rows(np.c_[codes, observed])
        first = np.unique(groups, return_index=True)[1]
        own = parameters.factor
        if len(parameters.basis) > 1:
            own = own[data("gap_label", codes[first])]
        span, lost = _missing_span(parameters, own[:, 0], codes[first], observed[first], whiten)
        group = data("row_group", groups)
        squares -= (apply(span[group], residuals[:, 0]) ** 2).sum(axis=-1)
        total -= (weights * lost[group]).sum()
    widths, place = np.unique(observed.sum(axis=1).astype(float), return_inverse=True)
    width = data("widths", widths)
    peak = pt.gammaln((dof + width) / 2) - pt.gammaln(dof / 2) - width / 2 * pt.log(dof)
    total += (data("width_rows", np.bincount(place, counts)) * peak).sum()
    power = (dof + data("row_width", observed.sum(axis=1, dtype=float))) / 2
    return total - (weights * power * pt.log1p(squares / dof)).sum()


def _root(scatter: FloatArray) -> FloatArray:
    """R with R R' = scatter, which may be singular."""
    values, vectors = np.linalg.eigh(scatter)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


def _of_labels(parameters: Parameters, labels: IntArray, name: str) -> list[Tensor]:
    """The factor, its log determinant and the shift of each of these labels."""
    index, parts = data(f"{name}_label", labels), [parameters.factor, parameters.log_det]
    own = parts if len(parameters.basis) == 1 else [part[index] for part in parts]
    return [*own, parameters.shift[index]]


def _missing_span(
    parameters: Parameters, factor: Tensor, labels: IntArray, observed: BoolArray, whiten: Whiten
) -> tuple[Tensor, Tensor]:
    """U (group, m, p), padded with zeros, and the log determinant that each group loses."""
    lacking = (~observed).sum(axis=1)
    order = np.argsort(observed, axis=1, kind="stable")[:, : lacking.max()]
    real = np.arange(lacking.max()) < lacking[:, None]
    basis = parameters.basis[labels % len(parameters.basis), 0]
    chosen = np.take_along_axis(basis.mT, order[..., None], axis=1) * real[..., None]
    columns, identity = multiply(data("gap_columns", chosen), factor), np.eye(real.shape[1])
    inverse = whiten(multiply(columns, columns) + data("gap_padding", ~real[..., None] * identity))
    return multiply(inverse, columns.mT), -pt.log((inverse * identity).sum(axis=-1)).sum(axis=-1)


def break_stick(concentration: FloatArray, rows: FloatArray) -> Tensor:
    own, later = data("concentration", concentration[:-1]), _later(concentration)
    breaks = pm.Beta("class_breaks", own, data("later_concentration", later))
    terms = data("class_rows", rows[:-1]) * pt.log(breaks)
    terms += data("later_rows", _later(rows)) * pt.log1p(-breaks)
    pm.Potential("label_likelihood", terms.sum())
    return breaks


def class_probabilities(breaks: Tensor, n_labels: int, xp: Any) -> Tensor:
    """(..., K - 1) -> (..., K), in the namespace `xp`: NumPy or PyTensor."""
    own, earlier = np.eye(n_labels, n_labels - 1), np.tri(n_labels, n_labels - 1, k=-1)
    return xp.exp(xp.log(breaks) @ own.T + xp.log1p(-breaks) @ earlier.T)


def _later(values: FloatArray) -> FloatArray:
    return np.cumsum(values[::-1])[::-1][1:]


def add_levels(model: pm.Model, block: CategoricalBlock, schema: Schema) -> None:
    """Each column's strength is held at its typical value: sampled, it would make a funnel."""
    with model:
        model.add_coord("level", level_names(schema))
        parents, marginals, linked = block.parents, {}, []
        for j, one in enumerate(block.posteriors):
            if j not in parents:
                marginals[j] = _shares(str(j), one)
        for j, parent in parents.items():
            each = [_shares(f"{j}_{u}", one) for u, one in enumerate(block.given_parent[j])]
            marginals[j] = (marginals[parent][:, :, None] * pt.stack(each, axis=1)).sum(axis=1)
            linked += each
        parts = [marginals[j] for j in sorted(marginals)]
        pm.Deterministic("level_prob", pt.concatenate(parts, axis=1), dims=(CLASS, "level"))
        if linked:
            model.add_coord("link", link_names(schema, parents))
            pm.Deterministic("linked_prob", pt.concatenate(linked, axis=1), dims=(CLASS, "link"))


def _shares(name: str, posterior: LevelPosterior) -> pt.TensorVariable:
    """(label, level), with 0 for the levels that no row has."""
    seen, n_labels = posterior.seen, len(posterior.counts)
    if seen.sum() == 1:
        return pt.as_tensor(np.tile(1.0 * seen, (n_labels, 1)))
    prior = posterior.typical_strength * posterior.weights @ posterior.centers[:, seen]
    shares = pm.Dirichlet(f"levels_{name}", np.tile(prior, (n_labels, 1)))
    counts = pm.Data(f"level_counts_{name}", np.ascontiguousarray(posterior.counts[:, seen]))
    pm.Potential(f"level_likelihood_{name}", (counts * pt.log(shares)).sum())
    return shares if seen.all() else shares @ np.eye(len(seen))[seen]


@dataclass(frozen=True)
class Graph:
    problem: Problem
    model: pm.Model
    parameters: Parameters

    @classmethod
    def of(
        cls,
        problem: Problem,
        prior: NormalInverseWishart | None,
        whiten: Whiten = portable_whitening,
    ) -> "Graph":
        """`prior` is one member of a conjugate prior, or None for the other kinds."""
        with pm.Model(model=None, check_bounds=False) as model:
            parameters = _parameters(problem, prior, whiten)
            break_stick(problem.concentration, problem.class_rows)
            pm.Potential("feature_likelihood", _likelihood(problem, parameters, whiten))
        return cls(problem, model, parameters)

    def target(self) -> NutsModel:
        """Record the least that `read` needs, and start at the origin of the sampler's space."""
        with self.model:
            pm.Deterministic("factor", self.parameters.factor)
            pm.Deterministic("shift", self.parameters.shift)
        own = [one for one in self.model.free_RVs if not one.name.startswith("stated_")]
        start = {one: np.full(one.type.shape, self._origin(one)) for one in own}
        # Stated distributions are part of the code, which is then compiled for this fit alone.
        key = self.parameters.basis.shape if len(own) == len(self.model.free_RVs) else None
        recorded = [name for name in _RECORDED if name in self.model.named_vars]
        return NutsModel(self.model, recorded, start, key)

    def _origin(self, variable: Any) -> float:
        if variable.name == "class_breaks":
            return 0.5
        return 0.0 if self.model.rvs_to_transforms[variable] is None else 1.0

    def read(self, draws: dict[str, FloatArray]) -> tuple[Gaussians, FloatArray]:
        """The classes and their probabilities, from arrays (draw, ...) of what was recorded."""
        mean, cov = self.parameters.recover(draws["factor"], draws["shift"], np.linalg.inv)
        shares = class_probabilities(draws["class_breaks"], mean.shape[1], np)
        return Gaussians(mean, cov, draws.get("degrees_of_freedom")), shares

    def for_user(self) -> pm.Model:
        """Record ``mu`` and ``cov`` in the user's units."""
        own, units = self.parameters, self.problem.units
        mean, cov = own.recover(own.factor, own.shift, pt.linalg.inv)
        width, pooled = len(units.scale), len(own.basis) == 1
        cov = cov[:, 0] if own.basis.shape[1] == 1 else cov[..., 0] * np.eye(width)
        cov, dims = cov * np.outer(units.scale, units.scale), parameter_dims(pooled, CLASS)
        labels, features = self.problem.labels.tolist(), self.problem.schema.features.tolist()
        with self.model as model:
            model.add_coords({CLASS: labels, "feature": features, "feature_bis": features})
            mean = mean.reshape((len(own.anchor), width)) * units.scale + units.center
            pm.Deterministic("mu", mean, dims=dims["mu"])
            pm.Deterministic("cov", cov[0] if pooled else cov, dims=dims["cov"])
            shares = class_probabilities(model["class_breaks"], len(labels), pt)
            pm.Deterministic("class_prob", shares, dims=dims["class_prob"])
            if (transforms := self.problem.coordinates.transforms) is not None:
                pm.Deterministic("gaussianized", pt.ones(()))  # so that the draws say so
                for name, knots in transforms.dataset(self.problem.schema.features).items():
                    pm.Data(name, knots.values, dims=knots.dims)
        model.check_bounds = True
        return model

    def prior_draws(self, size: int, seed: int) -> Gaussians:
        names = self.target().recorded
        variables = [self.model[name] for name in names]
        values = pm.draw(variables, size, random_seed=seed, mode="FAST_COMPILE")
        return self.read(dict(zip(names, values, strict=True)))[0]


def labels_only(labels: Array, concentration: FloatArray, rows: FloatArray) -> pm.Model:
    """The class probabilities alone, for a table with no numeric column."""
    with pm.Model(model=None, coords={CLASS: labels.tolist()}) as model:
        shares = class_probabilities(break_stick(concentration, rows), len(labels), pt)
        pm.Deterministic("class_prob", shares, dims=CLASS)
    return model


def _parameters(problem: Problem, prior: NormalInverseWishart | None, whiten: Whiten) -> Parameters:
    if prior is not None and problem.beliefs is not None:
        return believed_parameters(prior, problem.beliefs, problem.expected, whiten)
    if prior is not None:
        return conjugate_parameters(prior, problem.expected)
    if isinstance(problem.settings.prior, LKJ):
        return lkj_parameters(problem.settings.prior, problem, whiten)
    return reference_parameters(problem.expected)


def _likelihood(problem: Problem, parameters: Parameters, whiten: Whiten) -> Any:
    if problem.rows is not None:
        return of_student_rows(parameters, *problem.rows, whiten)
    own = problem.moments
    moments = Moments(own.count, own.mean, pool(own.scatter, len(parameters.basis)))
    total = of_moments(parameters, moments)
    if problem.incomplete is None:
        return total
    return total + of_patterns(parameters, problem.incomplete, whiten)


def sample(problem: Problem) -> Chains:
    """One graph for the whole mixture would be a funnel. Its members share compiled models."""
    run, n_covariances = problem.settings.run, len(problem.moments.scatter)
    prior = None if problem.prior is None else problem.prior.members
    lengths = apportion(np.ones(1) if prior is None else prior.weights, run.draws)
    whiten = portable_whitening if run.needs_pymc else Whitening()
    classes, shares, stats = [], [], []
    for turn, member in enumerate(np.flatnonzero(lengths).tolist()):
        graph = Graph.of(problem, None if prior is None else prior[member], whiten)
        shown = run.progressbar and lengths[member] == lengths.max()
        own = replace(run, draws=int(lengths[member]), seed=run.seed + turn, progressbar=shown)
        draws, own_stats = nuts.sample(graph.target(), own)
        found = graph.read({name: np.concatenate(values) for name, values in draws.items()})
        classes.append(found[0])
        shares.append(found[1])
        stats.append(own_stats)
    chain = np.concatenate([np.repeat(range(run.chains), length) for length in lengths])
    order = np.argsort(chain, kind="stable")
    joined = Gaussians.join(classes, n_covariances).take(order)
    if prior is not None:
        joined = prior.drifted(joined, lengths, np.random.default_rng([run.seed, 7]))
    return Chains.of(
        joined, np.concatenate(shares)[order], xr.concat(stats, "draw"), lengths, run.seed
    )
