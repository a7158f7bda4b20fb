"""The saved form of a Gaussian fit."""

import numpy as np

from pymc_decide._data.rows import Schema
from pymc_decide._families.gaussian.blocks import ConjugateBlock, GaussianBlock, GaussianDraws
from pymc_decide._families.gaussian.conjugate import NormalInverseWishart
from pymc_decide._families.gaussian.default_prior import Prior
from pymc_decide._families.gaussian.fit import GaussianFit
from pymc_decide._families.gaussian.gaps import Gaps
from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.members import Conjugates
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.units import Coordinates, Units
from pymc_decide._families.record import MAPS, Layout, Record
from pymc_decide._sampling.diagnostics import Diagnostics
from pymc_decide._sampling.run import Run

MOMENTS: Layout = Moments, ("count", "mean", "scatter")
GAPS: Layout = Gaps, ("label", "observed", "count", "mean", "scatter")
_UNITS: Layout = Units, ("center", "scale")
_DRAWS: Layout = Gaussians, ("mean", "cov", "dof")
_STACK: Layout = NormalInverseWishart, ("mean", "kappa", "nu", "psi")


def record_fit(fit: GaussianFit) -> Record:
    block, checks = fit.block, fit.diagnostics
    diagnostics = checks and [checks.divergences, checks.r_hat, checks.ess, checks.sampler]
    record = Record({"learned": fit.learned, "diagnostics": diagnostics})
    record.values["exposes_a_row"] = fit.exposes_a_row
    record.put("units", block.coordinates.units, _UNITS)
    record.put("maps", block.coordinates.maps, MAPS)
    if isinstance(block, ConjugateBlock):
        _put_members(record, "posterior", block.members)
        record.put("draws", block.sampled, _DRAWS)
    else:
        record.put("draws", block.classes, _DRAWS)
    if fit.prior is not None:
        _put_members(record, "prior", fit.prior.members)
        record.put("prior_average", fit.prior.average, _STACK)
    record.put("features", fit.by_feature, MOMENTS)
    record.put("sample", fit.sample, MOMENTS)
    record.put_statistics(fit.sample_stats)
    return record


def read_fit(record: Record, schema: Schema, run: Run) -> GaussianFit:
    units, maps = record.get("units", _UNITS), record.get("maps", MAPS)
    coordinates = Coordinates(np.flatnonzero(schema.numeric), units, maps)
    members, draws = _get_members(record, "posterior"), record.get("draws", _DRAWS)
    block: GaussianBlock = GaussianDraws(coordinates, draws)
    if members is not None:
        block = ConjugateBlock(coordinates, members, run.size, run.seed, draws)
    prior, average = _get_members(record, "prior"), record.get("prior_average", _STACK)
    return GaussianFit(
        block,
        record.get("features", MOMENTS),
        record.get("sample", MOMENTS),
        None if prior is None else Prior(prior, average, record.values["learned"]),
        record.get_statistics(),
        record.values["diagnostics"] and Diagnostics(*record.values["diagnostics"]),
        record.values.get("exposes_a_row", False),
    )


def _put_members(record: Record, name: str, members: Conjugates) -> None:
    record.put(name, members.stack, _STACK)
    record.put(name, members, (Conjugates, ("weights", "tied", "drift")))


def _get_members(record: Record, name: str) -> Conjugates | None:
    if (stack := record.get(name, _STACK)) is None:
        return None
    own = record.part(name).arrays
    return Conjugates(own["weights"], stack, own["tied"], own.get("drift"))
