"""Say whether the classes' covariances differ, and which structure predicts best."""

import numpy as np
import xarray as xr
from sklearn.base import clone

from pymc_decide._data.arguments import (
    IntervalKind,
    OutcomeLike,
    Positive,
    PrevalenceLike,
    TableLike,
    VectorLike,
)
from pymc_decide._decision.loss import Loss
from pymc_decide._models.base import Model
from pymc_decide._models.discriminant.estimator import BayesianDiscriminant, require_discriminant
from pymc_decide._models.discriminant.known import generative_posterior
from pymc_decide._models.discriminant.posterior import gaussian_block
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables
from pymc_decide._runtime import gather, require_memory
from pymc_decide._scores.compare import compare
from pymc_decide._statistics.moments import STRUCTURES, whitening
from pymc_decide._statistics.normal_scores import GAUSSIANIZED
from pymc_decide._tools.validate import validate
from pymc_decide._types import FloatArray, Seed
from pymc_decide._warnings import ModelWarning, each_warning_once, warn


def covariance_difference(
    model: Model, *, ci_prob: float = 0.95, ci_kind: IntervalKind = "eti"
) -> xr.Dataset:
    """Measure how far the classes' covariances are from equal.

    A norm is never negative, so an uncertain one lies above 0 even where the covariances are
    equal. To choose a structure, use :func:`compare_covariances`.

    Parameters
    ----------
    model : BayesianDiscriminant or GaussianClasses
        A fitted model with numeric features. Fit a discriminant with ``covariance="full"``, since
        the other structures assume away all or part of the difference.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether the intervals have equal tails, or are the shortest.

    Returns
    -------
    xarray.Dataset
        Along ``pair``, with the coordinates ``first`` and ``second``: ``norm``, the spectral norm
        of the difference in your units, and ``relative_norm``, the same after whitening by the
        pooled covariance of all classes. Both are posterior means, with ``_ci``.

    See Also
    --------
    compare_covariances : Rank the covariance structures on held-out rows.
    predictive_check : Compare labelled rows with rows that the model simulates.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, covariance_difference
    >>> halves = {"a": 0.5, "b": 0.5}
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov={"a": 1, "b": 4}, prevalence=halves)
    >>> round(covariance_difference(model)["relative_norm"].item(), 6)
    1.2
    """
    posterior = generative_posterior(model)
    intervals = Intervals(ci_prob, ci_kind)
    labels = posterior.labels
    first, second = np.triu_indices(len(labels), 1)
    n_pairs = len(first)

    block = gaussian_block(posterior)
    if block is None:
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
    require_memory(4 * n_pairs * len(classes), f"{n_pairs:,} pairs", "Use fewer classes.")
    if classes.cov.shape[1] == 1 and len(classes) > 1:
        warn(
            "This model shares one covariance, so the difference is 0 by assumption. Fit with "
            "covariance='full' to measure it.",
            ModelWarning,
        )

    cov = np.broadcast_to(classes.cov, (len(classes), len(labels), *classes.cov.shape[2:]))
    pooled_cov = np.tensordot(cov, posterior.prevalence.mean, (1, 0))
    whiten = whitening(pooled_cov)

    def spectral_norms(pair: int) -> FloatArray:
        """Give the norms (2, draw) of one difference: in the user's units, and whitened."""
        difference = cov[:, first[pair]] - cov[:, second[pair]]
        in_user_units = block.coordinates.units.user_cov(difference)
        whitened = whiten @ difference @ whiten.mT
        eigenvalues = np.linalg.eigvalsh(np.stack([in_user_units, whitened]))
        return abs(eigenvalues).max(axis=(2, 3))

    norms = np.stack(gather(spectral_norms, range(n_pairs), "Comparing covariances"), axis=-1)
    variables: Variables = {}
    for name, draws in zip(("norm", "relative_norm"), norms, strict=True):
        variables |= intervals.variables(name, draws.mean(axis=0), draws, dims=("pair",))
    coords = {
        "pair": [f"{a} vs {b}" for a, b in zip(labels[first], labels[second], strict=True)],
        "first": ("pair", labels[first]),
        "second": ("pair", labels[second]),
    }
    attrs = {} if block.coordinates.transforms is None else GAUSSIANIZED
    return intervals.dataset(variables, coords, "uncertainty about the covariances", **attrs)


def compare_covariances(
    X: TableLike,
    y: OutcomeLike,
    loss: Loss | None = None,
    *,
    model: BayesianDiscriminant | None = None,
    positive: Positive | None = None,
    prevalence: PrevalenceLike | None = None,
    sample_weight: VectorLike | None = None,
    groups: VectorLike | None = None,
    n_jobs: int | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Rank the full, shared and diagonal structures by their validated log loss.

    A discriminant with each structure goes through :func:`validate`, and the three held-out
    predictions through :func:`compare`.

    Parameters
    ----------
    X : table or array-like of shape (n_rows, n_features)
        The training rows.
    y : array-like of shape (n_rows,) or Horizon
        Their labels.
    loss : Loss, optional
        The costs behind ``risk``; zero-one by default. They do not change the ranking.
    model : BayesianDiscriminant, optional
        Gives the prior and the other settings. It is cloned, and not changed.
    positive : label or list of labels, optional
        The label that the AUC is for, against all the rest. Several count as one.
    prevalence : mapping, priors.Dirichlet or xarray.Dataset, optional
        The class probabilities to predict for, and to reweight the scores to: by label, or the
        result of :func:`estimate_prevalence`.
    sample_weight : array-like of shape (n_rows,), optional
        How many rows each one stands for, in every fit and in the scores.
    groups : array-like of shape (n_rows,), optional
        The unit that is independent, such as the patient. Its rows stay in one fold.
    n_jobs : int, optional
        The number of processes for the folds, in scikit-learn's manner.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether the intervals have equal tails, or are the shortest.
    draws : int, default=4000
        The number of bootstrap draws behind the scores' intervals.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the folds, of the bootstrap, and of a model that has none.

    Returns
    -------
    xarray.Dataset
        What :func:`compare` gives, such as ``risk`` and ``log_loss``, with ``model`` running from
        the least ``log_loss`` to the most, so that ``log_loss_diff_ci`` is each one's paired
        distance from the best; and what :func:`covariance_difference` gives for the full model.
        The attribute ``best`` names the first structure.

    See Also
    --------
    covariance_difference : Measure how far the classes' covariances are from equal.
    compare : Compare any models on the same rows.

    Examples
    --------
    The two classes differ only in their spread, which a shared covariance cannot see:

    >>> from pymc_decide import GaussianClasses, compare_covariances
    >>> truth = GaussianClasses(
    ...     mean={0: [0, 0], 1: [0, 0]}, cov={0: 1, 1: 16}, prevalence={0: 0.5, 1: 0.5}
    ... )
    >>> result = compare_covariances(*truth.sample(40), draws=200)
    >>> result["model"].values.tolist()[-1]
    'shared'
    """
    seed = MonteCarlo.read(draws, random_state).seed
    template = clone(BayesianDiscriminant() if model is None else require_discriminant(model))
    if template.random_state is None:
        template.set_params(random_state=seed)

    with each_warning_once():
        candidates = {name: clone(template).set_params(covariance=name) for name in STRUCTURES}
        held_out = {
            name: validate(
                candidate,
                X,
                y,
                sample_weight=sample_weight,
                groups=groups,
                prevalence=prevalence,
                n_jobs=n_jobs,
                random_state=seed,
            )
            for name, candidate in candidates.items()
        }
        # The ranking needs only the estimates, and so the fewest draws.
        log_loss = compare(held_out, y, draws=2)["log_loss"].to_series()
        ranking = log_loss.sort_values(kind="stable").index
        result = compare(
            {name: held_out[name] for name in ranking},
            y,
            loss,
            positive=positive,
            ci_prob=ci_prob,
            ci_kind=ci_kind,
            draws=draws,
            random_state=seed,
        )
        full = candidates["full"].fit(X, y, sample_weight=sample_weight, groups=groups)
        result.update(covariance_difference(full, ci_prob=ci_prob, ci_kind=ci_kind))
    return result.assign_attrs(best=str(ranking[0]))
