"""A prior and a likelihood, put together as one PyMC model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._models.compat import let_summaries_take_labels
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.graph import likelihood
from pymc_decide._models.graph.lkj import lkj_parameters
from pymc_decide._models.graph.parameters import Parameters
from pymc_decide._models.graph.shares import break_stick, class_probabilities
from pymc_decide._models.graph.whitening import Whiten, portable_whitening
from pymc_decide._models.graph.wishart import conjugate_parameters, reference_parameters
from pymc_decide._models.posterior import parameter_dims
from pymc_decide._models.problem import Problem
from pymc_decide._types import FloatArray
from pymc_decide.priors import LKJ

_RECORDED = ("factor", "shift", "class_breaks", "degrees_of_freedom")


@dataclass(frozen=True)
class Graph:
    problem: Problem
    model: pm.Model
    parameters: Parameters

    @classmethod
    def of(cls, problem: Problem, whiten: Whiten = portable_whitening) -> "Graph":
        with pm.Model(model=None, check_bounds=False) as model:
            parameters = _parameters(problem, whiten)
            break_stick(problem.concentration, problem.statistics.rows)
            pm.Potential("feature_likelihood", _likelihood(problem, parameters, whiten))
        return cls(problem, model, parameters)

    def for_sampling(self) -> list[str]:
        """Record the least that `read` needs, and give its names."""
        with self.model:
            pm.Deterministic("factor", self.parameters.factor)
            pm.Deterministic("shift", self.parameters.shift)
        return [name for name in _RECORDED if name in self.model.named_vars]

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
        labels, features = self.problem.labels.tolist(), self.problem.columns.features.tolist()
        with self.model as model:
            model.add_coords({"label": labels, "feature": features, "feature_bis": features})
            mean = mean.reshape((len(own.anchor), width)) * units.scale + units.center
            pm.Deterministic("mu", mean, dims=dims["mu"])
            pm.Deterministic("cov", cov[0] if pooled else cov, dims=dims["cov"])
            shares = class_probabilities(model["class_breaks"], len(labels), pt)
            pm.Deterministic("class_prob", shares, dims=dims["class_prob"])
        model.check_bounds = True
        let_summaries_take_labels()
        return model

    def prior_draws(self, size: int, seed: int) -> tuple[Gaussians, FloatArray]:
        names = self.for_sampling()
        variables = [self.model[name] for name in names]
        values = pm.draw(variables, size, random_seed=seed, mode="FAST_COMPILE")
        return self.read(dict(zip(names, values, strict=True)))


def _parameters(problem: Problem, whiten: Whiten) -> Parameters:
    if isinstance(prior := problem.settings.prior, LKJ):
        return lkj_parameters(prior, problem, whiten)
    if problem.conjugate is None:
        return reference_parameters(problem.guide)
    return conjugate_parameters(problem.conjugate, problem.guide)


def _likelihood(problem: Problem, parameters: Parameters, whiten: Whiten) -> Any:
    if problem.rows is not None:
        return likelihood.of_student_rows(parameters, *problem.rows, whiten)
    total = likelihood.of_moments(parameters, problem.moments)
    return (
        total
        if problem.gaps is None
        else total + likelihood.of_gaps(parameters, problem.gaps, whiten)
    )
