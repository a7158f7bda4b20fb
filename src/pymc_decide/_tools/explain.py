"""Each feature's share of the evidence about a case, which is its log likelihood ratio."""

import numpy as np
import xarray as xr
from scipy.special import logit

from pymc_decide._data.arguments import Estimator, Positive, PrevalenceLike, TableLike
from pymc_decide._data.labels import find_side, side_name
from pymc_decide._data.names import counted
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import read_rows_for
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.base import Model
from pymc_decide._models.composites import final_step
from pymc_decide._prediction.draws import log_odds, of_side
from pymc_decide._results import MonteCarlo, storable
from pymc_decide._runtime import require_memory, slices
from pymc_decide._tools.background import with_background
from pymc_decide._tools.shapley import count_pairs, exact_shapley, sampled_shapley
from pymc_decide._types import BoolArray, FloatArray, IntArray, Seed, Side
from pymc_decide._warnings import ModelWarning, warn

MOST_EXACT = 12  #: features. Each further one doubles the passes over the rows
#: Draws, and passes over the rows, for a report, which shows only two digits of a mean.
_ROUGH_DRAWS = 100
_ROUGH_PASSES = 128
_DECISIVE = np.log(1e4)  #: a log likelihood ratio beyond which no row may outweigh the others


def explain(
    model: Model | Estimator,
    X: TableLike,
    *,
    positive: Positive | None = None,
    prevalence: PrevalenceLike | None = None,
    background: TableLike | None = None,
    draws: int = 100,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Split each row's log likelihood ratio into the Shapley shares of its features.

    A feature's share is what it adds to the ratio, on average over the orders in which the
    features could become known. Those not known yet are marginalised. So correlated features
    divide their common evidence, and a share is no causal effect.

    Parameters
    ----------
    model : classifier
        Any fitted classifier, of this package or of scikit-learn.
    X : table or array-like of shape (n_rows, n_features)
        The rows. A missing value has a share of 0, unless its absence depends on the label.
    positive : label or list of labels, optional
        The label that the evidence is for, against all the rest. Several count as one. It is
        needed unless the labels are 0 and 1, or False and True.
    prevalence : mapping, priors.Dirichlet or xarray.Dataset, optional
        Replaces the model's class probabilities: by label, or the result of
        :func:`estimate_prevalence`. It gives the prior odds, and the mix of the rest.
    background : table or array-like, optional
        Rows that show how the features are distributed, such as the training rows. A model that
        cannot leave a feature out needs them: your own, scikit-learn's, or a stack with either.
    draws : int, default=100
        The number of orders that are sampled beyond 12 features. Up to there the shares are exact.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of those orders.

    Returns
    -------
    xarray.Dataset
        ``evidence(obs, feature)``, which adds up to ``log_likelihood_ratio(obs)``; with
        ``prior_log_odds`` that gives the row's log odds. ``evidence_error`` is the standard error
        from sampling the orders, or 0. ``feature_value`` has the rows as they were given. A row
        to which the model gives a probability of exactly 0 or 1 has no shares, and gets NaN.

    See Also
    --------
    effects : The odds ratios of a logistic model.
    value_of_measuring : What it would save to measure each feature that a row lacks.

    References
    ----------
    Aas, K., Jullum, M. and Løland, A. (2021). Explaining individual predictions when features are
    dependent: more accurate approximations to Shapley values. Artificial Intelligence 298, 103502.

    Shapley, L. S. (1953). A value for n-person games. Contributions to the Theory of Games II,
    Princeton University Press, 307-317.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, explain
    >>> model = GaussianClasses(mean={0: [0, 0], 1: [2, 1]}, cov=1, prevalence={0: 0.5, 1: 0.5})
    >>> explain(model, [[2.0, 0.0]])["evidence"].values.round(6).tolist()
    [[2.0, -0.5]]
    """
    posterior = with_background(model, background, X)
    sampling = MonteCarlo.read(draws, random_state)
    n_features = len(posterior.schema.features)
    all_features = np.ones(n_features, bool)
    posterior.leaving_out(all_features)  # a model that cannot is refused here
    if isinstance(final_step(model), Model):  # for another, the background gives the prior odds
        posterior.require_known_prevalence("The evidence cannot be told from the prior odds.")
    rows = read_rows_for(X, posterior.schema).in_memory()
    side = find_side(positive, posterior.labels, required=True)
    assert side is not None
    require_memory(12 * rows.values.size, f"Explaining {len(rows):,} rows", "Pass fewer at a time.")

    stated_prevalence = posterior.read_prevalence(prevalence)
    prior = posterior.prevalence if stated_prevalence is None else stated_prevalence
    log_shares = log(_shares_within_sides(side, prior.mean, posterior.prevalence.mean))

    def log_ratio(known: BoolArray) -> FloatArray:
        """Give the rows' log likelihood ratios (obs,) from the `known` features alone."""
        if not known.any() or not len(rows):
            return np.zeros(len(rows))
        log_likelihood = _log_likelihood(posterior, stated_prevalence, rows.values, known)
        return log_odds(log_likelihood + log_shares, side)

    total_evidence = log_ratio(all_features)
    is_absent = np.isnan(rows.values) & ~posterior.informative_absences()
    total_evidence[is_absent.all(axis=1)] = 0

    def evidence_from(known: BoolArray) -> FloatArray:
        """Give `log_ratio`, with NaN where it is infinite.

        An absent value changes nothing by becoming known.
        """
        knows_all = (is_absent | known).all(axis=1)
        knows_nothing = (is_absent | ~known).all(axis=1)
        ratios = np.where(knows_all, total_evidence, log_ratio(known))
        ratios[knows_nothing] = 0
        return np.where(np.isfinite(ratios), ratios, np.nan)

    if n_features <= MOST_EXACT:
        method = "exact"
        evidence = exact_shapley(evidence_from, rows.values.shape)
        standard_error = np.zeros(rows.values.shape)
    else:
        method = f"{2 * count_pairs(sampling):,} sampled orders"
        evidence, standard_error = sampled_shapley(evidence_from, rows.values.shape, sampling)

    is_undefined = np.isnan(evidence).any(axis=1)
    if is_undefined.any():
        evidence[is_undefined] = np.nan
        warn(
            f"For {counted(int(is_undefined.sum()), 'row')} the model gives a probability of "
            "exactly 0 or 1, which is infinite evidence, so their shares are NaN. Calibrate the "
            "model, as with CalibratedClassifierCV.",
            ModelWarning,
        )

    dims = ("obs", "feature")
    variables = {
        "evidence": (dims, np.where(is_absent, 0.0, evidence)),
        "evidence_error": (dims, np.where(is_absent, 0.0, standard_error)),
        "log_likelihood_ratio": ("obs", total_evidence),
        "prior_log_odds": logit(of_side(prior.mean, side)),
        "feature_value": (dims, rows.decoded()),
    }
    attrs = {"positive": side_name(posterior.labels, side), "method": method}
    coords = {"obs": rows.obs, "feature": posterior.schema.features}
    return storable(xr.Dataset(variables, coords, attrs))


def rough_evidence(posterior: Posterior, rows: FloatArray, labels: IntArray) -> FloatArray:
    """Give the shares (obs, feature) of the evidence for each row's entry of `labels`.

    They come from few draws and few orders, which is enough for their averages over the rows.
    """
    posterior = posterior.thinned(_ROUGH_DRAWS)
    n_features = rows.shape[1]
    is_explained = labels[:, None] == np.arange(len(posterior.labels))  # (obs, label)
    rest_shares = np.where(is_explained, 0, posterior.prevalence.mean)
    log_rest_shares = log(rest_shares / rest_shares.sum(axis=1, keepdims=True))

    def log_ratio(known: BoolArray) -> FloatArray:
        if not known.any():
            return np.zeros(len(rows))
        log_likelihood = _log_likelihood(posterior, prevalence=None, rows=rows, known=known)
        of_rest = np.logaddexp.reduce(log_likelihood + log_rest_shares, axis=1)
        return np.clip(log_likelihood[is_explained] - of_rest, -_DECISIVE, _DECISIVE)

    if 2**n_features <= _ROUGH_PASSES:
        return exact_shapley(log_ratio, rows.shape)
    sampling = MonteCarlo(size=_ROUGH_PASSES // n_features, seed=0)
    evidence, _ = sampled_shapley(log_ratio, rows.shape, sampling)
    return evidence


def _shares_within_sides(side: Side, prior: FloatArray, fallback: FloatArray) -> FloatArray:
    """Give each label's share (label,) of its side: the positive labels, or the rest.

    A side to which the `prior` gives no probability is mixed by the `fallback`.
    """
    is_positive = np.isin(np.arange(len(prior)), side)
    shares = np.ones(len(prior))
    for members in (is_positive, ~is_positive):
        if members.sum() > 1:
            mix = prior[members] if prior[members].any() else fallback[members]
            shares[members] = mix / mix.sum()
    return shares


def _log_likelihood(
    posterior: Posterior, prevalence: Prevalence | None, rows: FloatArray, known: BoolArray
) -> FloatArray:
    """Give log p(known features | label), up to a constant for each row (obs, label)."""
    scorer = posterior.leaving_out(~known).scorer(prevalence)
    masked = np.where(known, rows, np.nan)
    blocks = slices(len(rows), scorer.floats_per_row)
    return np.concatenate([scorer.integrate(masked[block])[0] for block in blocks])
