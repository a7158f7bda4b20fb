"""A discriminant as one PyMC model, and NUTS on it.

The priors on the means and covariances come from `graph_priors.py` and `graph_lkj.py`, and the
likelihood of the numeric features from `graph_likelihood.py`. Here they are joined with the class
probabilities and the categorical features.

The class probabilities break a stick. The breaks are independent beta variables, before and after
the data, so the graph stays elementwise and a rare class does not slow the sampler.
"""

from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_decide._data.rows import Schema
from pymc_decide._fitting import nuts
from pymc_decide._fitting.inference_data import CLASS
from pymc_decide._fitting.level_names import level_names, link_names
from pymc_decide._fitting.mixtures import apportion
from pymc_decide._fitting.nuts import NutsModel
from pymc_decide._models.discriminant.categorical import CategoricalBlock
from pymc_decide._models.discriminant.conjugate import NormalInverseWishart
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.gibbs import Chains
from pymc_decide._models.discriminant.graph_likelihood import log_likelihood
from pymc_decide._models.discriminant.graph_lkj import lkj_parameters
from pymc_decide._models.discriminant.graph_priors import (
    Parameters,
    Tensor,
    Whiten,
    Whitening,
    believed_parameters,
    conjugate_parameters,
    data,
    portable_whitening,
    reference_parameters,
)
from pymc_decide._models.discriminant.level_posterior import LevelPosterior
from pymc_decide._models.discriminant.posterior import parameter_dims
from pymc_decide._models.discriminant.problem import Problem
from pymc_decide._types import Array, FloatArray
from pymc_decide.priors import LKJ

_RECORDED = ("factor", "shift", "class_breaks", "degrees_of_freedom")
_DRIFT_STREAM = 7  #: beside the seed, it gives the draws of the centre a random stream of their own


@dataclass(frozen=True)
class Graph:
    """The PyMC model of a problem's labels and numeric features, in standard units."""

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
        """Build the model. `prior` is one member of a conjugate prior, or None for other kinds."""
        with pm.Model(model=None, check_bounds=False) as model:
            parameters = _parameters(problem, prior, whiten)
            _break_stick(problem.concentration, problem.class_rows)
            pm.Potential("feature_likelihood", log_likelihood(problem, parameters, whiten))
        return cls(problem, model, parameters)

    def target(self) -> NutsModel:
        """Record the least that `read` needs, and start at the origin of the sampler's space."""
        with self.model:
            pm.Deterministic("factor", self.parameters.factor)
            pm.Deterministic("shift", self.parameters.shift)
        recorded = [name for name in _RECORDED if name in self.model.named_vars]

        variables = self.model.free_RVs
        built_in = [variable for variable in variables if not variable.name.startswith("stated_")]
        start = {
            variable: np.full(variable.type.shape, self._origin(variable)) for variable in built_in
        }
        # Stated distributions are part of the code, which is then compiled for this fit alone.
        key = self.parameters.basis.shape if len(built_in) == len(variables) else None
        return NutsModel(model=self.model, recorded=recorded, start=start, key=key)

    def _origin(self, variable: Tensor) -> float:
        """Give the value that the variable's transform takes to 0: a logit, a log or none."""
        if variable.name == "class_breaks":
            return 0.5
        if self.model.rvs_to_transforms[variable] is None:
            return 0.0
        return 1.0

    def read(self, draws: dict[str, FloatArray]) -> tuple[Gaussians, FloatArray]:
        """Give the classes and their probabilities, from the recorded arrays (draw, ...)."""
        mean, cov = self.parameters.recover(draws["factor"], draws["shift"], np.linalg.inv)
        class_prob = _class_probabilities(draws["class_breaks"], mean.shape[1], np)
        return Gaussians(mean, cov, draws.get("degrees_of_freedom")), class_prob

    def for_user(self) -> pm.Model:
        """Give the model, with ``class_prob``, and with ``mu`` and ``cov`` in the user's units."""
        mean, cov = self._in_user_units()
        is_pooled = self.parameters.n_covariances == 1
        dims = parameter_dims(is_pooled, CLASS)
        labels = self.problem.labels.tolist()
        features = self.problem.schema.features.tolist()
        transforms = self.problem.coordinates.transforms

        with self.model as model:
            model.add_coords({CLASS: labels, "feature": features, "feature_bis": features})
            pm.Deterministic("mu", mean, dims=dims["mu"])
            pm.Deterministic("cov", cov[0] if is_pooled else cov, dims=dims["cov"])
            class_prob = _class_probabilities(model["class_breaks"], len(labels), pt)
            pm.Deterministic("class_prob", class_prob, dims=dims["class_prob"])
            if transforms is not None:
                pm.Deterministic("gaussianized", pt.ones(()))  # so that the draws say so
                for name, knots in transforms.dataset(self.problem.schema.features).items():
                    pm.Data(name, knots.values, dims=knots.dims)
        model.check_bounds = True
        return model

    def _in_user_units(self) -> tuple[Tensor, Tensor]:
        """Give the means (K, d) and the covariances (G, d, d) in the user's units."""
        parameters = self.parameters
        units = self.problem.units
        n_labels, n_blocks, _ = parameters.anchor.shape
        n_features = len(units.scale)

        mean, blocks = parameters.recover(parameters.factor, parameters.shift, pt.linalg.inv)
        components = self.problem.components
        if components is not None:
            loadings = pt.as_tensor(components.loadings)
            mean = mean @ loadings.T + components.residual_mean
            blocks = loadings @ blocks @ loadings.T + components.residual_cov
        cov = blocks[:, 0] if n_blocks == 1 else blocks[..., 0] * np.eye(n_features)
        cov = cov * np.outer(units.scale, units.scale)
        mean = mean.reshape((n_labels, n_features)) * units.scale + units.center
        return mean, cov

    def prior_draws(self, size: int, seed: int) -> Gaussians:
        """Draw the classes' parameters from the prior."""
        names = self.target().recorded
        variables = [self.model[name] for name in names]
        values = pm.draw(variables, size, random_seed=seed, mode="FAST_COMPILE")
        classes, _ = self.read(dict(zip(names, values, strict=True)))
        return classes


def _parameters(problem: Problem, prior: NormalInverseWishart | None, whiten: Whiten) -> Parameters:
    """Add the problem's kind of prior on the means and covariances to the model."""
    if prior is not None and problem.beliefs is not None:
        return believed_parameters(
            prior, beliefs=problem.beliefs, expected=problem.expected, whiten=whiten
        )
    if prior is not None:
        return conjugate_parameters(prior, problem.expected)
    if isinstance(problem.settings.prior, LKJ):
        return lkj_parameters(problem.settings.prior, problem, whiten)
    return reference_parameters(problem.expected)


def sample(problem: Problem) -> Chains:
    """Sample the posterior by NUTS, in one run for each member of the prior's mixture.

    One graph for the whole mixture would be a funnel. Each member gets its share of the draws, and
    the members share compiled models.
    """
    run = problem.settings.run
    members = None if problem.prior is None else problem.prior.members
    weights = np.ones(1) if members is None else members.weights
    lengths = apportion(weights, run.draws)
    whiten = portable_whitening if run.needs_pymc else Whitening()

    classes_by_run = []
    class_prob_by_run = []
    stats_by_run = []
    for turn, place in enumerate(np.flatnonzero(lengths).tolist()):
        member = None if members is None else members[place]
        graph = Graph.of(problem, member, whiten)
        is_longest = lengths[place] == lengths.max()
        member_run = replace(
            run,
            draws=int(lengths[place]),
            seed=run.seed + turn,
            progressbar=run.progressbar and is_longest,
        )
        draws, stats = nuts.sample(graph.target(), member_run)
        chains_joined = {name: np.concatenate(values) for name, values in draws.items()}
        classes, class_prob = graph.read(chains_joined)
        classes_by_run.append(classes)
        class_prob_by_run.append(class_prob)
        stats_by_run.append(stats)

    # The draws stand by member and then by chain. Put them by chain and then by member.
    chain_of_draw = np.concatenate([np.repeat(range(run.chains), length) for length in lengths])
    order = np.argsort(chain_of_draw, kind="stable")
    classes = Gaussians.join(classes_by_run, len(problem.moments.scatter)).take(order)
    if members is not None:
        rng = np.random.default_rng([run.seed, _DRIFT_STREAM])
        classes = members.drifted(classes, lengths, rng)
    return Chains.of(
        draws=classes,
        shares=np.concatenate(class_prob_by_run)[order],
        stats=xr.concat(stats_by_run, "draw"),
        lengths=lengths,
        seed=run.seed,
    )


def labels_only(labels: Array, concentration: FloatArray, rows: FloatArray) -> pm.Model:
    """Build a model of the class probabilities alone, for a table with no numeric column."""
    with pm.Model(model=None, coords={CLASS: labels.tolist()}) as model:
        breaks = _break_stick(concentration, rows)
        class_prob = _class_probabilities(breaks, len(labels), pt)
        pm.Deterministic("class_prob", class_prob, dims=CLASS)
    return model


def _break_stick(concentration: FloatArray, rows: FloatArray) -> Tensor:
    """Add a Dirichlet prior on the class probabilities, and the likelihood of the classes' `rows`.

    Give the breaks (K - 1,): each is a class's share of what the earlier classes left.
    """
    breaks = pm.Beta(
        "class_breaks",
        data("concentration", concentration[:-1]),
        data("later_concentration", _later_sums(concentration)),
    )
    log_terms = data("class_rows", rows[:-1]) * pt.log(breaks)
    log_terms += data("later_rows", _later_sums(rows)) * pt.log1p(-breaks)
    pm.Potential("label_likelihood", log_terms.sum())
    return breaks


def _later_sums(values: FloatArray) -> FloatArray:
    """Give, for each value but the last, the sum of those after it."""
    return np.cumsum(values[::-1])[::-1][1:]


def _class_probabilities(breaks: Tensor, n_labels: int, xp: ModuleType) -> Tensor:
    """Take breaks (..., K - 1) to probabilities (..., K). `xp` is NumPy or ``pytensor.tensor``."""
    is_its_break = np.eye(n_labels, n_labels - 1)
    is_earlier_break = np.tri(n_labels, n_labels - 1, k=-1)
    log_taken = xp.log(breaks) @ is_its_break.T
    log_left = xp.log1p(-breaks) @ is_earlier_break.T
    return xp.exp(log_taken + log_left)


def add_levels(model: pm.Model, block: CategoricalBlock, schema: Schema) -> None:
    """Add the categorical features to the model.

    ``level_prob`` has each level's probability in each class. For a column that is linked to a
    parent, ``linked_prob`` has those given each level of the parent.
    """
    with model:
        model.add_coord("level", level_names(schema))
        parents = block.parents
        marginals = {}
        for column, posterior in enumerate(block.posteriors):
            if column not in parents:
                marginals[column] = _level_probabilities(str(column), posterior)

        linked = []
        for column, parent in parents.items():
            conditionals = [
                _level_probabilities(f"{column}_{parent_level}", posterior)
                for parent_level, posterior in enumerate(block.given_parent[column])
            ]
            # (label, the parent's level, level)
            joint = marginals[parent][:, :, None] * pt.stack(conditionals, axis=1)
            marginals[column] = joint.sum(axis=1)
            linked += conditionals

        by_column = [marginals[column] for column in sorted(marginals)]
        pm.Deterministic("level_prob", pt.concatenate(by_column, axis=1), dims=(CLASS, "level"))
        if linked:
            model.add_coord("link", link_names(schema, parents))
            pm.Deterministic("linked_prob", pt.concatenate(linked, axis=1), dims=(CLASS, "link"))


def _level_probabilities(name: str, posterior: LevelPosterior) -> pt.TensorVariable:
    """Add one column's probabilities (label, level), with 0 for the levels that no row has.

    The column's strength is held at its typical value: sampled, it would make a funnel.
    """
    seen = posterior.seen
    n_labels = len(posterior.counts)
    if seen.sum() == 1:
        return pt.as_tensor(np.tile(1.0 * seen, (n_labels, 1)))

    concentration = posterior.typical_strength * posterior.weights @ posterior.centers[:, seen]
    probabilities = pm.Dirichlet(f"levels_{name}", np.tile(concentration, (n_labels, 1)))
    counts = pm.Data(f"level_counts_{name}", np.ascontiguousarray(posterior.counts[:, seen]))
    pm.Potential(f"level_likelihood_{name}", (counts * pt.log(probabilities)).sum())
    if seen.all():
        return probabilities
    return probabilities @ np.eye(len(seen))[seen]
