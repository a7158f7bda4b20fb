"""Check whether a discriminant fits its rows, against rows that it simulates."""

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import (
    OutcomeLike,
    TableLike,
)
from pymc_decide._data.names import listed
from pymc_decide._data.rows import Rows, read_rows_for
from pymc_decide._data.training import Training
from pymc_decide._models.base import Model
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._models.discriminant.known import generative_posterior
from pymc_decide._models.discriminant.posterior import GaussianBlock, gaussian_block
from pymc_decide._models.discriminant.product import Product
from pymc_decide._results import MonteCarlo, spread_out
from pymc_decide._runtime import BLOCK_FLOATS, gather, require_memory, slices
from pymc_decide._statistics.moments import dense, flat, variances
from pymc_decide._tools.integration import TRUTH_DRAWS
from pymc_decide._types import BoolArray, FloatArray, IntArray, Seed
from pymc_decide._warnings import ModelWarning, warn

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
