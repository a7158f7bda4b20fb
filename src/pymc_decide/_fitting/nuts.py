"""Run NUTS on a graph. Compiling dominates, so a compiled model is kept and its data swapped."""

import threading
import warnings
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import xarray as xr

from pymc_decide._data.names import quote
from pymc_decide._fitting.inference_data import group_of
from pymc_decide._fitting.run import Run
from pymc_decide._runtime import notice, thread_limit
from pymc_decide._types import FloatArray

_MODELS_KEPT = 8
_PATIENCE = "Compiling and sampling with NUTS. The first fit of a shape can take minutes."
_compiled: OrderedDict[Any, Any] = OrderedDict()
_compiling = threading.Lock()


@dataclass(frozen=True)
class NutsModel:
    """A graph that takes its numbers as ``pm.Data``."""

    model: pm.Model
    recorded: list[str]
    start: dict[Any, FloatArray]  #: it must not depend on the data, or it would outlive their swap
    key: Any  #: what tells its code from that of a graph with the same names; None if unique
    portable: bool = False  #: only pm.sample has a sampler for it


def sample(target: NutsModel, run: Run) -> tuple[dict[str, FloatArray], xr.Dataset]:
    """The recorded variables (chain, draw, ...), and the sampler's statistics."""
    with notice(_PATIENCE if run.progressbar else None, seconds=5):
        trace = (_with_pymc if run.needs_pymc or target.portable else _with_nutpie)(target, run)
    posterior, stats = group_of(trace, "posterior"), group_of(trace, "sample_stats")
    draws = {name: posterior[name].values for name in target.recorded}
    # pm.sample swallows an interrupt, and gives fewer draws, or pads its statistics with NaN.
    short = any(values.shape[:2] != (run.chains, run.draws) for values in draws.values())
    last = [
        one[:, -1].isnull() for one in stats.values() if one.ndim == 2 and one.dtype.kind == "f"
    ]
    if short or (last and np.all(last, axis=0).any()):
        raise KeyboardInterrupt("Sampling stopped early.")
    if faulty := [name for name, values in draws.items() if np.isnan(values).any()]:
        raise ValueError(
            f"NUTS gave NaN in the draws of {quote(faulty)}. Check the model for a division by 0, "
            "or the logarithm or root of a negative number."
        )
    kept = {
        name: (variable.dims, variable.values)
        for name, variable in stats.items()
        if variable.dims == ("chain", "draw") and variable.dtype.kind in "biuf"
    }
    return draws, xr.Dataset(kept)


def _with_nutpie(target: NutsModel, run: Run) -> Any:
    running = nutpie.sample(
        _compile(target),
        draws=run.draws,
        chains=run.chains,
        seed=run.seed + 1,  # some versions read 0 as no seed
        progress_bar=run.progressbar,
        save_warmup=False,
        blocking=False,  # when it blocks, it swallows an interrupt
        **{"cores": min(run.chains, thread_limit())} | run.sample_kwargs,
    )
    try:
        return running.wait()
    except KeyboardInterrupt:
        running.cancel()
        raise


def _with_pymc(target: NutsModel, run: Run) -> Any:
    return pm.sample(
        run.draws,
        chains=run.chains,
        random_seed=run.seed,
        progressbar=run.progressbar,
        model=target.model,
        **{"compute_convergence_checks": False} | run.sample_kwargs,
    )


def _compile(target: NutsModel) -> Any:
    model = target.model
    values = {variable.name: variable.get_value() for variable in model.data_vars}
    key = (*model.named_vars, *((one.name, one.type.shape) for one in model.data_vars), target.key)
    with _compiling:
        if target.key is None or key not in _compiled:
            # The only C that nutpie would compile finds the starting point.
            with pytensor.config.change_flags(cxx=""), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Loop fusion failed")  # it costs only speed
                compiled = nutpie.compile_pymc_model(
                    model,
                    var_names=target.recorded,
                    initial_points=target.start,
                    freeze_model=False,
                )
            if target.key is None:
                return compiled
            _compiled[key] = compiled
        _compiled.move_to_end(key)
        if len(_compiled) > _MODELS_KEPT:
            _compiled.popitem(last=False)
        return _compiled[key].with_data(**values)
