"""Run NUTS on a graph. Compiling dominates, so a compiled model is kept and its data swapped."""

import threading
import warnings
from collections import OrderedDict
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import xarray as xr

from pymc_decide._models.compat import group_of
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.graph.model import Graph
from pymc_decide._models.graph.whitening import Whitening
from pymc_decide._models.problem import Problem
from pymc_decide._types import FloatArray

_NUTPIE_ARGUMENTS = {"tune", "target_accept", "cores", "maxdepth"}
_MODELS_KEPT = 8
_compiled: OrderedDict[Any, Any] = OrderedDict()
_compiling = threading.Lock()


def sample(problem: Problem) -> tuple[Gaussians, FloatArray, xr.Dataset]:
    """Draws of the classes and their probabilities, chain after chain, and sampler statistics."""
    settings = problem.settings
    if set(settings.sample_kwargs) <= _NUTPIE_ARGUMENTS:
        graph, run = Graph.of(problem, Whitening()), _with_nutpie
    else:
        graph, run = Graph.of(problem), _with_pymc
    names = graph.for_sampling()
    trace = run(graph, names)
    posterior, stats = group_of(trace, "posterior"), group_of(trace, "sample_stats")
    if posterior["shift"].shape[:2] != (settings.chains, settings.draws):
        raise KeyboardInterrupt("Sampling stopped early.")  # pm.sample swallows the real one
    draws = {name: np.concatenate(posterior[name].values) for name in names}
    kept = {
        name: (variable.dims, variable.values)
        for name, variable in stats.items()
        if variable.dims == ("chain", "draw") and variable.dtype.kind in "biuf"
    }
    return *graph.read(draws), xr.Dataset(kept)


def _with_nutpie(graph: Graph, names: list[str]) -> Any:
    settings = graph.problem.settings
    running = nutpie.sample(
        _compile(graph, names),
        draws=settings.draws,
        chains=settings.chains,
        seed=settings.seed + 1,  # some versions read 0 as no seed
        progress_bar=settings.progressbar,
        save_warmup=False,
        blocking=False,  # when it blocks, it swallows an interrupt
        **settings.sample_kwargs,
    )
    try:
        return running.wait()
    except KeyboardInterrupt:
        running.cancel()
        raise


def _with_pymc(graph: Graph, names: list[str]) -> Any:
    settings = graph.problem.settings
    return pm.sample(
        settings.draws,
        chains=settings.chains,
        random_seed=settings.seed,
        progressbar=settings.progressbar,
        model=graph.model,
        **{"compute_convergence_checks": False} | settings.sample_kwargs,
    )


def _compile(graph: Graph, names: list[str]) -> Any:
    model = graph.model
    values = {variable.name: variable.get_value() for variable in model.data_vars}
    stated = any(variable.name.startswith("stated_") for variable in model.free_RVs)
    shapes = [(name, value.shape) for name, value in values.items()]
    key = (*model.named_vars, *shapes, graph.parameters.basis.shape)
    with _compiling:
        if stated or key not in _compiled:
            # The only C that nutpie would compile finds the starting point.
            with pytensor.config.change_flags(cxx=""), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Loop fusion failed")  # it costs only speed
                compiled = nutpie.compile_pymc_model(
                    model, var_names=names, initial_points=_start(model), freeze_model=False
                )
            if stated:  # its distributions are part of the code
                return compiled
            _compiled[key] = compiled
        _compiled.move_to_end(key)
        if len(_compiled) > _MODELS_KEPT:
            _compiled.popitem(last=False)
        return _compiled[key].with_data(**values)


def _start(model: pm.Model) -> dict[Any, FloatArray]:
    """The origin of the sampler's space. A start that used the data would outlive their swap."""
    start = {}
    for variable in model.free_RVs:
        if not variable.name.startswith("stated_"):
            shape, bounded = variable.type.shape, model.rvs_to_transforms[variable] is not None
            value = 0.5 if variable.name == "class_breaks" else float(bounded)
            start[variable] = np.full(shape, value)
    return start
