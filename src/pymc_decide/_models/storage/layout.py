"""Which parts of a fitted model go under which names in the file.

Every name is spelled out here, so that renaming a field elsewhere cannot change the format.
"""

from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any

import xarray as xr

from pymc_decide._inputs.features import Columns
from pymc_decide._inputs.prevalence import Prevalence
from pymc_decide._models.batches import Batches
from pymc_decide._models.conjugate import NormalInverseWishart
from pymc_decide._models.data.gaps import Gaps
from pymc_decide._models.data.moments import Moments
from pymc_decide._models.data.statistics import Statistics
from pymc_decide._models.diagnostics import Diagnostics
from pymc_decide._models.fit import Fit
from pymc_decide._models.gaussians import Gaussians
from pymc_decide._models.posterior import Posterior
from pymc_decide._models.scorers import ExactPosterior
from pymc_decide._models.settings import Settings
from pymc_decide._models.storage.container import read_file, write_file
from pymc_decide._models.storage.values import decode, encode
from pymc_decide._models.units import Units

_MOMENTS = Moments, ("count", "mean", "scatter")
_CONJUGATE = NormalInverseWishart, ("mean", "kappa", "nu", "psi")
_PARTS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "units": (Units, ("center", "scale")),
    "posterior": _CONJUGATE,
    "draws": (Gaussians, ("mean", "cov", "dof")),
    "prevalence": (Prevalence, ("mean", "counts", "samples")),
    "prior": _CONJUGATE,
    "features": _MOMENTS,
    "sample": _MOMENTS,
    "batches": _MOMENTS,
    "gaps": (Gaps, ("label", "observed", "count", "mean", "scatter")),
}
_STATS = "sample_stats."


@dataclass(frozen=True)
class Saved:
    params: dict[str, Any]  #: the estimator's now, which may have been set since the fit
    fit: Fit
    batches: Batches | None


def write_model(path: str | PathLike[str], saved: Saved) -> None:
    fit, batches, params = saved.fit, saved.batches, saved.params
    posterior, known = fit.posterior, fit.posterior.parameters
    parts = {
        "units": posterior.units,
        "posterior": known.family if isinstance(known, ExactPosterior) else None,
        "draws": known if isinstance(known, Gaussians) else None,
        "prevalence": posterior.prevalence,
        "prior": fit.prior,
        "features": fit.by_feature,
        "sample": fit.sample,
        "batches": batches and batches.statistics.moments,
        "gaps": batches and batches.statistics.gaps,
    }
    arrays = {"rows": fit.rows, "used": posterior.columns.used}
    for name, part in parts.items():
        fields = () if part is None else _PARTS[name][1]
        arrays |= {f"{name}.{f}": a for f in fields if (a := getattr(part, f)) is not None}
    arrays |= {f"{_STATS}{name}": one.values for name, one in (fit.sample_stats or {}).items()}
    if not isinstance(params["random_state"], Integral | None):
        params = params | {"random_state": fit.settings.seed}
    checks = fit.diagnostics
    header = {
        "params": params,
        "fitted_with": fit.settings.arguments(),
        "labels": posterior.labels,
        "columns": posterior.columns.names,
        "named": posterior.columns.named,
        "declared": batches is not None and batches.declared,
        "learned": fit.learned,
        "diagnostics": checks and [checks.divergences, checks.r_hat, checks.ess],
    }
    write_file(path, {name: encode(value) for name, value in header.items()}, arrays)


def read_model(path: str | PathLike[str]) -> Saved:
    encoded, arrays = read_file(path)
    header = {name: decode(value) for name, value in encoded.items()}

    def part(name: str) -> Any:
        kind, fields = _PARTS[name]
        values = {field: arrays.get(f"{name}.{field}") for field in fields}
        return None if values[fields[0]] is None else kind(**values)

    settings, labels, rows = Settings.read(header["fitted_with"]), header["labels"], arrays["rows"]
    columns, batches = Columns(header["columns"], header["named"], arrays["used"]), None
    known = part("draws") or ExactPosterior(part("posterior"), settings.size, settings.seed)
    stats = {
        name.removeprefix(_STATS): (("chain", "draw"), values)
        for name, values in arrays.items()
        if name.startswith(_STATS)
    }
    fit = Fit(
        settings,
        Posterior(labels, columns, part("units"), known, part("prevalence"), settings.seed),
        rows,
        part("features"),
        part("sample"),
        part("prior"),
        header["learned"],
        xr.Dataset(stats) if stats else None,
        header["diagnostics"] and Diagnostics(*header["diagnostics"]),
    )
    if (moments := part("batches")) is not None:
        statistics = Statistics(settings.structure, labels, rows, moments, part("gaps"))
        names = columns.names if columns.named else None
        batches = Batches(settings, statistics, names, header["declared"])
    return Saved(header["params"], fit, batches)
