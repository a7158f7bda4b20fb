"""Whether the rows look like the model's own."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._analysis.implied.nodes import DRAWS
from pymc_decide._data.names import listed
from pymc_decide._data.rows import Rows, read_rows_for
from pymc_decide._data.training import Training
from pymc_decide._estimators.gaussian_classes import generative_posterior
from pymc_decide._families.gaussian.blocks import GaussianBlock, gaussian_block
from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.structure import dense, flat, variances
from pymc_decide._families.product import Product
from pymc_decide._results import Sampling, spread_out
from pymc_decide._runtime.blocks import BLOCK_FLOATS, gather, slices
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import FloatArray, IntArray, Seed
from pymc_decide._warnings import ModelWarning, warn

_LEVEL = 0.05
FEWEST_ROWS = 3
_FINDINGS = {
    "tails": "heavier tails",
    "flatness": "flatter shapes, as from subgroups, bounds or few distinct values",
    "skew": "skewed features",
    "covariance": "other covariances",
}


def predictive_check(
    model: Any, X: Any, y: Any, *, draws: int = DRAWS, random_state: Seed = 0
) -> xr.Dataset:
    """Compare labelled rows with rows that the model simulates, and warn if they differ.

    Where the model does not fit, implied curves and per-case intervals mislead, while results on
    test rows still hold. X may be the training rows or new ones. Only the numeric columns are
    checked.

    Returns
    -------
    xarray.Dataset
        ``p_value(check, label)``, the share of simulated sets that are at least as extreme in
        their ``tails`` (the largest kurtosis of a feature), ``flatness`` (the smallest), ``skew``
        and ``covariance``. ``fits`` is false if any is below 0.05 divided by their number, and the
        attribute ``finding`` says it in words. A class with under three rows has NaN.
    """
    posterior, sampling = generative_posterior(model), Sampling.read(draws, random_state)
    given = Training.of(read_rows_for(X, posterior.schema).in_memory(), y)
    result = check_rows(posterior, given.rows, given.target.codes_among(posterior.labels), sampling)
    if not result["fits"]:
        warn(f"{result.attrs['finding']} Implied ROC curves and risks will mislead.", ModelWarning)
    return result


def check_rows(posterior: Product, given: Rows, codes: IntArray, sampling: Sampling) -> xr.Dataset:
    if (block := gaussian_block(posterior)) is None:
        raise ValueError("The check concerns numeric columns, and this model has none.")
    rows, labels = block.coordinates.standard(given.values), posterior.labels
    empty = np.isnan(rows).all(axis=1)
    require_memory(32 * rows.shape[1] ** 2, "A check of the covariances", "Use fewer features.")
    classes = block.draws.classes.thinned(sampling.size)
    each = [
        _p_values(classes, k, rows[(codes == k) & ~empty], sampling) for k in range(len(labels))
    ]
    p_value = np.column_stack(each)
    if not (tested := np.isfinite(p_value).sum()):
        raise ValueError(f"The check needs at least {FEWEST_ROWS} rows of some class.")
    failed = (p_value < _LEVEL / tested).any(axis=1)
    found = [check for check, bad in zip(_FINDINGS, failed, strict=True) if bad]
    finding = "No misfit was found."
    if found:
        faults = "; ".join(_FINDINGS[check] for check in found)
        finding = (
            f"The model does not fit: the rows have {faults}. {_advice(found, block, classes)}"
        )
    variables = {"p_value": (("check", "label"), p_value), "fits": not found}
    return xr.Dataset(variables, {"check": list(_FINDINGS), "label": labels}, {"finding": finding})


def _advice(failed: list[str], block: GaussianBlock, classes: Gaussians) -> str:
    """Only what this model does not have already."""
    full = classes.cov.shape[1] > 1 and (classes.cov.shape[-1] == classes.width)
    remedies = {
        "gaussianize=True": block.coordinates.maps is None and {"skew", "flatness"} & set(failed),
        "likelihood='student'": classes.dof is None and "tails" in failed,
        "covariance='full'": not full and "covariance" in failed,
    }
    apt = [remedy for remedy, helps in remedies.items() if helps]
    return f"Try {listed([*apt, 'Stack()'], 'or')}."


def _p_values(classes: Gaussians, label: int, rows: FloatArray, sampling: Sampling) -> FloatArray:
    if len(rows) < FEWEST_ROWS:
        return np.full(len(_FINDINGS), np.nan)
    seen, chosen = ~np.isnan(rows), spread_out(sampling.size, len(classes))

    def work(block: slice) -> FloatArray:
        draws = classes.take(chosen[block])
        simulated = draws.sample(label, len(rows), sampling.rng(label, block.start))
        real, copy = (_discrepancies(draws, label, one, seen) for one in (rows, simulated))
        return (copy >= real).sum(axis=1)

    blocks = slices(sampling.size, rows.size + rows.shape[1] ** 2, BLOCK_FLOATS // 4)
    return np.sum(gather(work, blocks, "Simulating rows"), axis=0) / sampling.size


def _discrepancies(draws: Gaussians, label: int, rows: FloatArray, seen: Any) -> FloatArray:
    """(check, draw): each is large where the rows are unusual under that draw."""
    cov = draws.cov[:, label % draws.cov.shape[1]]
    spread, count = np.sqrt(variances(cov))[:, None], np.maximum(seen.sum(axis=0), 1)
    z = np.where(seen, np.clip((rows - flat(draws.mean[:, [label]])) / spread, -1e30, 1e30), 0.0)
    centred = (z - z.sum(axis=1, keepdims=True) / count) * seen
    squares = centred * centred
    second, third, fourth = (
        v.sum(axis=1) / count for v in (squares, squares * centred, squares**2)
    )
    second = np.maximum(second, 1e-60)
    kurtosis = np.where(count >= FEWEST_ROWS, fourth / second**2, 3)
    pairs = seen.T.astype(float) @ seen
    expected = dense(cov) / (spread * spread.mT)
    if draws.dof is not None:
        expected *= (draws.dof / np.maximum(draws.dof - 2, 0.1))[:, None, None]
    gaps = ((z.mT @ z - pairs * expected) ** 2 / np.maximum(pairs, 1)).sum(axis=(1, 2))
    skew = (abs(third) / second**1.5).max(axis=1)
    return np.stack([kurtosis.max(axis=1), -kurtosis.min(axis=1), skew, gaps])
