"""Choose how the posterior of the numeric columns is found, and find it that way."""

from collections.abc import Callable
from dataclasses import dataclass

import xarray as xr

from pymc_decide._fitting.diagnostics import Diagnostics
from pymc_decide._models.discriminant import gibbs
from pymc_decide._models.discriminant.conjugate import Conjugates, NormalInverseWishart
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.problem import Problem
from pymc_decide._types import FloatArray


@dataclass(frozen=True)
class Solution:
    """What every method gives: a mixture of closed forms, draws of the parameters, or both."""

    members: Conjugates | None = None
    draws: Gaussians | None = None
    #: (draw, label), where the class probabilities were sampled along with the rest.
    class_probabilities: FloatArray | None = None
    sample_stats: xr.Dataset | None = None
    diagnostics: Diagnostics | None = None

    @classmethod
    def of_chains(cls, chains: gibbs.Chains, members: Conjugates | None) -> "Solution":
        return cls(
            members=members,
            draws=chains.draws,
            class_probabilities=chains.shares,
            sample_stats=chains.stats,
            diagnostics=chains.diagnostics,
        )


def choose_method(problem: Problem) -> Callable[[Problem], Solution]:
    """Take the quickest method that serves the problem's sampler, and the effort of its run."""
    if problem.sampler == "nuts":
        return _nuts
    if problem.sampler == "exact":
        return _reference_update if problem.prior is None else _conjugate_update

    effort = problem.settings.run.effort
    # Then the missing values alone stand between the problem and its closed form.
    only_imputes = not problem.settings.student and problem.beliefs is None
    if effort.is_rough and only_imputes and problem.prior is not None:
        return _conjugate_update
    if effort.is_refit:
        return _one_short_chain
    if effort.is_member and only_imputes:
        return _imputed_posteriors
    return _gibbs


def _conjugate_update(problem: Problem) -> Solution:
    """Update the prior in closed form. Any missing values stand at the moments that EM expects."""
    assert problem.prior is not None
    return Solution(members=problem.prior.members.updated(problem.expected))


def _reference_update(problem: Problem) -> Solution:
    posterior = NormalInverseWishart.from_reference(problem.moments)
    return Solution(members=Conjugates.single(posterior))


def _one_short_chain(problem: Problem) -> Solution:
    draws, members = gibbs.sample_briefly(problem)
    return Solution(draws=draws) if members is None else Solution(members=members)


def _imputed_posteriors(problem: Problem) -> Solution:
    diagnostics, members = gibbs.impute(problem)
    return Solution(members=members, diagnostics=diagnostics)


def _gibbs(problem: Problem) -> Solution:
    return Solution.of_chains(*gibbs.sample(problem))


def _nuts(problem: Problem) -> Solution:
    from pymc_decide._models.discriminant.graph import sample

    return Solution.of_chains(sample(problem), members=None)
