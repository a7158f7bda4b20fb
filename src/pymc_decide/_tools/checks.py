"""Check a discriminant: its fit to the rows, and its covariance structure."""

from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone

from pymc_decide._data.names import listed
from pymc_decide._data.rows import Rows, read_rows_for
from pymc_decide._data.training import Training
from pymc_decide._decision.loss import Loss
from pymc_decide._models.discriminant.estimator import BayesianDiscriminant, require_discriminant
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.known import generative_posterior
from pymc_decide._models.discriminant.posterior import GaussianBlock, gaussian_block
from pymc_decide._models.discriminant.product import Product
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables, spread_out
from pymc_decide._runtime import BLOCK_FLOATS, gather, require_memory, slices
from pymc_decide._scores.compare import compare
from pymc_decide._statistics.moments import STRUCTURES, dense, flat, variances, whitening
from pymc_decide._statistics.normal_scores import GAUSSIANIZED
from pymc_decide._tools.integration import TRUTH_DRAWS
from pymc_decide._tools.validate import validate
from pymc_decide._types import FloatArray, IntArray, Seed
from pymc_decide._warnings import ModelWarning, each_warning_once, warn

_LEVEL = 0.05
FEWEST_ROWS = 3
_FINDINGS = {
    "tails": "heavier tails",
    "flatness": "flatter shapes, as from subgroups, bounds or few distinct values",
    "skew": "skewed features",
    "covariance": "other covariances",
}


def predictive_check(
    model: Any, X: Any, y: Any, *, draws: int = TRUTH_DRAWS, random_state: Seed = 0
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
    posterior, sampling = generative_posterior(model), MonteCarlo.read(draws, random_state)
    given = Training.of(read_rows_for(X, posterior.schema).in_memory(), y)
    given.target.require_no_censoring("A predictive check")
    result = check_rows(posterior, given.rows, given.target.codes_among(posterior.labels), sampling)
    if not result["fits"]:
        warn(f"{result.attrs['finding']} Implied ROC curves and risks will mislead.", ModelWarning)
    return result


def check_rows(
    posterior: Product, given: Rows, codes: IntArray, sampling: MonteCarlo
) -> xr.Dataset:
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
        "gaussianize=True": block.coordinates.transforms is None
        and {"skew", "flatness"} & set(failed),
        "likelihood='student'": classes.dof is None and "tails" in failed,
        "covariance='full'": not full and "covariance" in failed,
    }
    apt = [remedy for remedy, helps in remedies.items() if helps]
    return f"Try {listed([*apt, 'Stack()'], 'or')}."


def _p_values(classes: Gaussians, label: int, rows: FloatArray, sampling: MonteCarlo) -> FloatArray:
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


def covariance_difference(model: Any, *, ci_prob: float = 0.95, ci_kind: str = "eti") -> xr.Dataset:
    """How far the classes' covariances are from equal.

    A norm is never negative, so an uncertain one lies above 0 even where the covariances are
    equal. To choose a structure, use :func:`compare_covariances`.

    Returns
    -------
    xarray.Dataset
        Along ``pair``, with the coordinates ``first`` and ``second``: ``norm``, the spectral norm
        of the difference in your units, and ``relative_norm``, the same after whitening by the
        pooled covariance of all classes. Both are posterior means, with ``_ci``.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, covariance_difference
    >>> halves = {"a": 0.5, "b": 0.5}
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov={"a": 1, "b": 4}, prevalence=halves)
    >>> round(covariance_difference(model)["relative_norm"].item(), 6)
    1.2
    """
    posterior, intervals = generative_posterior(model), Intervals(ci_prob, ci_kind)
    labels, shares = posterior.labels, posterior.prevalence.mean
    first, second = np.triu_indices(len(labels), 1)
    if (block := gaussian_block(posterior)) is None:
        raise ValueError("This model has only categorical columns, so it has no covariances.")
    if (
        isinstance(model, BayesianDiscriminant)
        and model.covariance == "auto"
        and model.covariance_ != "full"
    ):
        raise ValueError(
            f"covariance='auto' chose {model.covariance_!r}, which assumes away all or part of the "
            "difference. Fit with covariance='full' to measure it."
        )
    classes = block.draws.classes.thinned(DRAWS)
    require_memory(4 * len(first) * len(classes), f"{len(first):,} pairs", "Use fewer classes.")
    if classes.cov.shape[1] == 1 and len(classes) > 1:
        warn(
            "This model shares one covariance, so the difference is 0 by assumption. Fit with "
            "covariance='full' to measure it.",
            ModelWarning,
        )
    cov = np.broadcast_to(classes.cov, (len(classes), len(labels), *classes.cov.shape[2:]))
    whiten = whitening(np.tensordot(cov, shares, (1, 0)))

    def norms(pair: int) -> FloatArray:
        gap = cov[:, first[pair]] - cov[:, second[pair]]
        both = np.stack([block.coordinates.units.user_cov(gap), whiten @ gap @ whiten.mT])
        return abs(np.linalg.eigvalsh(both)).max(axis=(2, 3))

    draws = np.stack(gather(norms, range(len(first)), "Comparing covariances"), axis=-1)
    variables: Variables = {}
    for name, values in zip(("norm", "relative_norm"), draws, strict=True):
        variables |= intervals.variables(name, values.mean(axis=0), values, ("pair",))
    pairs = [f"{a} vs {b}" for a, b in zip(labels[first], labels[second], strict=True)]
    coords = {"pair": pairs, "first": ("pair", labels[first]), "second": ("pair", labels[second])}
    scale = {} if block.coordinates.transforms is None else GAUSSIANIZED
    return intervals.dataset(variables, coords, "uncertainty about the covariances", **scale)


def compare_covariances(
    X: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    model: BayesianDiscriminant | None = None,
    positive: Any = None,
    prevalence: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Rank the full, shared and diagonal structures by their validated log loss.

    Parameters
    ----------
    X, y
        The training rows.
    model
        Gives the prior and the other settings. It is cloned, and not changed.
    sample_weight, groups, n_jobs
        As in :func:`validate`.
    loss, positive, prevalence, ci_prob, ci_kind, draws, random_state
        As in :func:`compare`.

    Returns
    -------
    xarray.Dataset
        What :func:`compare` gives, with ``model`` running from the least ``log_loss`` to the most,
        so that ``log_loss_diff_ci`` is each one's paired distance from the best; and what
        :func:`covariance_difference` gives for the full model.
    """
    sampling = MonteCarlo.read(draws, random_state)
    base = clone(BayesianDiscriminant() if model is None else require_discriminant(model))
    if base.random_state is None:
        base.set_params(random_state=sampling.seed)
    design: dict[str, Any] = {"sample_weight": sample_weight, "groups": groups}
    folds: dict[str, Any] = design | {"prevalence": prevalence, "n_jobs": n_jobs}
    options: dict[str, Any] = {"ci_prob": ci_prob, "ci_kind": ci_kind}
    with each_warning_once():
        models = {name: clone(base).set_params(covariance=name) for name in STRUCTURES}
        held = {
            name: validate(one, X, y, random_state=sampling.seed, **folds)
            for name, one in models.items()
        }
        order = compare(held, y, draws=2)["log_loss"].to_series().sort_values(kind="stable").index
        ranked = {name: held[name] for name in order}
        result = compare(
            ranked, y, loss, positive=positive, draws=draws, random_state=sampling.seed, **options
        )
        result.update(covariance_difference(models["full"].fit(X, y, **design), **options))
    return result.assign_attrs(best=str(order[0]))
