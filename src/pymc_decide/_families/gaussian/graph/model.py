"""A prior and a likelihood, put together as one PyMC model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._families.gaussian.blocks import parameter_dims
from pymc_decide._families.gaussian.conjugate import NormalInverseWishart
from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.graph import likelihood
from pymc_decide._families.gaussian.graph.lkj import lkj_parameters
from pymc_decide._families.gaussian.graph.parameters import Parameters
from pymc_decide._families.gaussian.graph.shares import break_stick, class_probabilities
from pymc_decide._families.gaussian.graph.whitening import Whiten, portable_whitening
from pymc_decide._families.gaussian.graph.wishart import conjugate_parameters, reference_parameters
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.problem import Problem
from pymc_decide._families.gaussian.structure import pool
from pymc_decide._sampling.nuts import Target
from pymc_decide._types import Array, FloatArray
from pymc_decide.priors import LKJ

_RECORDED = ("factor", "shift", "class_breaks", "degrees_of_freedom")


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

    def target(self) -> Target:
        """Record the least that `read` needs, and start at the origin of the sampler's space."""
        with self.model:
            pm.Deterministic("factor", self.parameters.factor)
            pm.Deterministic("shift", self.parameters.shift)
        own = [one for one in self.model.free_RVs if not one.name.startswith("stated_")]
        start = {one: np.full(one.type.shape, self._origin(one)) for one in own}
        # Stated distributions are part of the code, which is then compiled for this fit alone.
        key = self.parameters.basis.shape if len(own) == len(self.model.free_RVs) else None
        recorded = [name for name in _RECORDED if name in self.model.named_vars]
        return Target(self.model, recorded, start, key)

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
        cov, dims = cov * np.outer(units.scale, units.scale), parameter_dims(pooled)
        labels, features = self.problem.labels.tolist(), self.problem.schema.features.tolist()
        with self.model as model:
            model.add_coords({"label": labels, "feature": features, "feature_bis": features})
            mean = mean.reshape((len(own.anchor), width)) * units.scale + units.center
            pm.Deterministic("mu", mean, dims=dims["mu"])
            pm.Deterministic("cov", cov[0] if pooled else cov, dims=dims["cov"])
            shares = class_probabilities(model["class_breaks"], len(labels), pt)
            pm.Deterministic("class_prob", shares, dims=dims["class_prob"])
            if (maps := self.problem.coordinates.maps) is not None:
                pm.Deterministic("gaussianized", pt.ones(()))  # so that the draws say so
                for name, knots in maps.dataset(self.problem.schema.features).items():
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
    with pm.Model(model=None, coords={"label": labels.tolist()}) as model:
        shares = class_probabilities(break_stick(concentration, rows), len(labels), pt)
        pm.Deterministic("class_prob", shares, dims="label")
    return model


def _parameters(problem: Problem, prior: NormalInverseWishart | None, whiten: Whiten) -> Parameters:
    if prior is not None:
        return conjugate_parameters(prior, problem.expected)
    if isinstance(problem.settings.prior, LKJ):
        return lkj_parameters(problem.settings.prior, problem, whiten)
    return reference_parameters(problem.expected)


def _likelihood(problem: Problem, parameters: Parameters, whiten: Whiten) -> Any:
    if problem.rows is not None:
        return likelihood.of_student_rows(parameters, *problem.rows, whiten)
    own = problem.moments
    moments = Moments(own.count, own.mean, pool(own.scatter, len(parameters.basis)))
    total = likelihood.of_moments(parameters, moments)
    if problem.gaps is None:
        return total
    return total + likelihood.of_gaps(parameters, problem.gaps, whiten)
