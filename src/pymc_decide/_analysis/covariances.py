"""LDA or QDA?"""

from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone

from pymc_decide._analysis.validation import validate
from pymc_decide._decision.loss import Loss
from pymc_decide._estimators.discriminant import BayesianDiscriminant, require_discriminant
from pymc_decide._estimators.gaussian_classes import generative_posterior
from pymc_decide._evaluation.compare import compare
from pymc_decide._families.gaussian.blocks import GAUSSIANIZED, gaussian_block
from pymc_decide._families.gaussian.structure import STRUCTURES, whitening
from pymc_decide._results import DRAWS, Intervals, Sampling, Variables
from pymc_decide._runtime.blocks import gather
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import FloatArray, Seed
from pymc_decide._warnings import ModelWarning, each_warning_once, warn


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
    scale = {} if block.coordinates.maps is None else GAUSSIANIZED
    return intervals.dataset(variables, coords, "uncertainty about the covariances", **scale)


def compare_covariances(
    X: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    model: BayesianDiscriminant | None = None,
    positive: Any = None,
    prevalence: Any = None,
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
    groups, n_jobs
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
    sampling = Sampling.read(draws, random_state)
    base = clone(BayesianDiscriminant() if model is None else require_discriminant(model))
    if base.random_state is None:
        base.set_params(random_state=sampling.seed)
    folds: dict[str, Any] = {"groups": groups, "prevalence": prevalence, "n_jobs": n_jobs}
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
        result.update(covariance_difference(models["full"].fit(X, y), **options))
    return result.assign_attrs(best=str(order[0]))
