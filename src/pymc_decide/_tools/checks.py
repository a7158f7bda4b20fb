"""Check a discriminant: its fit to the rows, and its covariance structure."""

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
from pymc_decide._data.names import listed
from pymc_decide._data.rows import Rows, read_rows_for
from pymc_decide._data.training import Training
from pymc_decide._decision.loss import Loss
from pymc_decide._models.base import Model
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
from pymc_decide._types import BoolArray, FloatArray, IntArray, Seed
from pymc_decide._warnings import ModelWarning, each_warning_once, warn

FEWEST_ROWS = 3  #: of a class, for it to be checked
_SIGNIFICANCE_LEVEL = 0.05  #: for all p-values together
#: Each check, and what rows have that fail it.
_FINDINGS = {
    "tails": "heavier tails",
    "flatness": "flatter shapes, as from subgroups, bounds or few distinct values",
    "skew": "skewed features",
    "covariance": "other covariances",
}
_NORMAL_KURTOSIS = 3  #: it stands in for that of a feature with too few values
#: These bounds on a z-score and a variance keep the fourth moment and the kurtosis finite.
_LARGEST_Z = 1e30
_LEAST_VARIANCE = 1e-60
#: Degrees of freedom beyond 2, at which a Student-t distribution ceases to have a variance.
_LEAST_SPARE_DOF = 0.1


def predictive_check(
    model: Model, X: TableLike, y: OutcomeLike, *, draws: int = TRUTH_DRAWS, random_state: Seed = 0
) -> xr.Dataset:
    """Compare labelled rows with rows that the model simulates, and warn if they differ.

    Where the model does not fit, implied curves and per-case intervals mislead, while results on
    test rows still hold. Only the numeric columns are checked.

    Parameters
    ----------
    model : BayesianDiscriminant or GaussianClasses
        A fitted model that can simulate the features of each class.
    X : table or array-like of shape (n_rows, n_features)
        The training rows, or new ones.
    y : array-like of shape (n_rows,)
        Their labels. None may be censored.
    draws : int, default=1000
        The number of simulated sets of rows.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the simulation.

    Returns
    -------
    xarray.Dataset
        ``p_value(check, label)``, the share of simulated sets that are at least as extreme in
        their ``tails`` (the largest kurtosis of a feature), ``flatness`` (the smallest), ``skew``
        and ``covariance``. ``fits`` is false if any is below 0.05 divided by their number, and the
        attribute ``finding`` says it in words. A class with under three rows has NaN.

    See Also
    --------
    compare_covariances : Rank the covariance structures on held-out rows.
    implied_risk : The risk of a rule if the model holds.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, predictive_check
    >>> model = GaussianClasses(mean={"a": 0, "b": 2}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> X, y = model.sample(100)
    >>> predictive_check(model, X, y).attrs["finding"]
    'No misfit was found.'
    """
    posterior = generative_posterior(model)
    sampling = MonteCarlo.read(draws, random_state)
    labelled = Training.of(read_rows_for(X, posterior.schema).in_memory(), y)
    labelled.target.require_no_censoring("A predictive check")
    codes = labelled.target.codes_among(posterior.labels)
    result = check_rows(posterior, labelled.rows, codes, sampling)
    if not result["fits"]:
        warn(f"{result.attrs['finding']} Implied ROC curves and risks will mislead.", ModelWarning)
    return result


def check_rows(posterior: Product, rows: Rows, codes: IntArray, sampling: MonteCarlo) -> xr.Dataset:
    """Give the result of `predictive_check` for rows that have been read, without its warning."""
    block = gaussian_block(posterior)
    if block is None:
        raise ValueError("The check concerns numeric columns, and this model has none.")
    numbers = block.coordinates.standard(rows.values)
    has_numbers = ~np.isnan(numbers).all(axis=1)
    require_memory(32 * numbers.shape[1] ** 2, "A check of the covariances", "Use fewer features.")

    classes = block.draws.classes.thinned(sampling.size)
    by_label = [
        _p_values(classes, label, numbers[(codes == label) & has_numbers], sampling)
        for label in range(len(posterior.labels))
    ]
    p_value = np.column_stack(by_label)
    n_tests = np.isfinite(p_value).sum()
    if n_tests == 0:
        raise ValueError(f"The check needs at least {FEWEST_ROWS} rows of some class.")

    is_rejected = (p_value < _SIGNIFICANCE_LEVEL / n_tests).any(axis=1)
    failed = [check for check, rejected in zip(_FINDINGS, is_rejected, strict=True) if rejected]
    if failed:
        faults = "; ".join(_FINDINGS[check] for check in failed)
        advice = _advice(failed, block, classes)
        finding = f"The model does not fit: the rows have {faults}. {advice}"
    else:
        finding = "No misfit was found."
    return xr.Dataset(
        {"p_value": (("check", "label"), p_value), "fits": not failed},
        coords={"check": list(_FINDINGS), "label": posterior.labels},
        attrs={"finding": finding},
    )


def _advice(failed: list[str], block: GaussianBlock, classes: Gaussians) -> str:
    """Suggest the settings that address the failed checks, and that this model lacks."""
    is_gaussianized = block.coordinates.transforms is not None
    is_student = classes.dof is not None
    is_full = classes.cov.shape[1] > 1 and classes.cov.shape[-1] == classes.width

    remedies = []
    if not is_gaussianized and ("skew" in failed or "flatness" in failed):
        remedies.append("gaussianize=True")
    if not is_student and "tails" in failed:
        remedies.append("likelihood='student'")
    if not is_full and "covariance" in failed:
        remedies.append("covariance='full'")
    remedies.append("Stack()")
    return f"Try {listed(remedies, 'or')}."


def _p_values(classes: Gaussians, label: int, rows: FloatArray, sampling: MonteCarlo) -> FloatArray:
    """Give the posterior predictive p-values (check,) of the rows of one class."""
    if len(rows) < FEWEST_ROWS:
        return np.full(len(_FINDINGS), np.nan)
    observed = ~np.isnan(rows)
    draw_numbers = spread_out(sampling.size, len(classes))

    def count_as_extreme(block: slice) -> FloatArray:
        draws = classes.take(draw_numbers[block])
        simulated = draws.sample(label, len(rows), sampling.rng(label, block.start))
        of_real = _discrepancies(draws, label, rows, observed)
        of_simulated = _discrepancies(draws, label, simulated, observed)
        return (of_simulated >= of_real).sum(axis=1)

    blocks = slices(sampling.size, rows.size + rows.shape[1] ** 2, BLOCK_FLOATS // 4)
    counts = gather(count_as_extreme, blocks, "Simulating rows")
    return np.sum(counts, axis=0) / sampling.size


def _discrepancies(
    draws: Gaussians, label: int, rows: FloatArray, observed: BoolArray
) -> FloatArray:
    """Give statistics (check, draw) that are large where the rows are unusual under that draw.

    `rows` is (obs, feature) or (draw, obs, feature). Only the `observed` cells count, so that
    simulated rows have the gaps of the real ones.
    """
    cov = draws.cov[:, label % draws.cov.shape[1]]  # the classes may share one
    spread = np.sqrt(variances(cov))[:, None]
    z = (rows - flat(draws.mean[:, [label]])) / spread  # (draw, obs, feature)
    z = np.where(observed, np.clip(z, -_LARGEST_Z, _LARGEST_Z), 0.0)

    n_observed = np.maximum(observed.sum(axis=0), 1)
    centred = (z - z.sum(axis=1, keepdims=True) / n_observed) * observed
    squares = centred * centred
    variance = np.maximum(squares.sum(axis=1) / n_observed, _LEAST_VARIANCE)
    third_moment = (squares * centred).sum(axis=1) / n_observed
    fourth_moment = (squares**2).sum(axis=1) / n_observed
    skewness = abs(third_moment) / variance**1.5
    kurtosis = np.where(n_observed >= FEWEST_ROWS, fourth_moment / variance**2, _NORMAL_KURTOSIS)

    n_pairs = observed.T.astype(float) @ observed  # (feature, feature): rows that have both
    expected_product = dense(cov) / (spread * spread.mT)
    if draws.dof is not None:
        inflation = draws.dof / np.maximum(draws.dof - 2, _LEAST_SPARE_DOF)
        expected_product *= inflation[:, None, None]
    product_errors = z.mT @ z - n_pairs * expected_product
    covariance_misfit = (product_errors**2 / np.maximum(n_pairs, 1)).sum(axis=(1, 2))

    return np.stack(
        [kurtosis.max(axis=1), -kurtosis.min(axis=1), skewness.max(axis=1), covariance_misfit]
    )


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
