"""NUTS on the graph of each member of the prior."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_decide._families.gaussian.chains import Chains
from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.graph.model import Graph
from pymc_decide._families.gaussian.graph.whitening import Whitening, portable_whitening
from pymc_decide._families.gaussian.problem import Problem
from pymc_decide._families.mixture import allot
from pymc_decide._sampling import nuts


def sample(problem: Problem) -> Chains:
    """One graph for the whole mixture would be a funnel. Its members share compiled models."""
    run, n_covariances = problem.settings.run, len(problem.moments.scatter)
    prior = None if problem.prior is None else problem.prior.members
    lengths = allot(np.ones(1) if prior is None else prior.weights, run.draws)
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
        joined, np.concatenate(shares)[order], xr.concat(stats, "draw"), lengths, run.seed, "NUTS"
    )
