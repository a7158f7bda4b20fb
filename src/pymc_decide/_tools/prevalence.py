"""The mix of classes behind unlabelled rows, by their likelihood or by a confusion matrix."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_decide._data.arguments import IntervalKind
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Rows
from pymc_decide._fitting.confusion import Confusion
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._prediction.draws import RowJob, Scorer
from pymc_decide._prediction.prediction import Cases, Prediction, cases_of
from pymc_decide._results import Intervals, MonteCarlo, spread_out, with_bounds
from pymc_decide._runtime import BLOCK_FLOATS, gather, slices
from pymc_decide._scores.rates import JEFFREYS
from pymc_decide._tools.misfit import warn_of_misfit
from pymc_decide._types import FloatArray, IntArray, Seed

_BIAS_DRAWS = 200  #: enough for a mean
_LEAST_STRENGTH = 0.1  #: rows, of the Dirichlet distribution that stands for the draws
_TINY = 1e-12  #: keeps a probability or a prior count above 0
_FLOATS_PER_BLOCK = 4 * BLOCK_FLOATS

_MOST_NEWTON_STEPS = 80
_FRACTION_TO_BOUNDARY = 0.95  #: of the way to 0, which a step may go at most
#: The search ends when no step exceeds the relative tolerance of its share, or of _LARGE_SHARE if
#: that is less, by the absolute tolerance.
_RELATIVE_TOLERANCE = 1e-3
_ABSOLUTE_TOLERANCE = 1e-9
_LARGE_SHARE = 1e-2


def estimate_prevalence(
    prediction: Prediction,
    *,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = 1000,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Estimate the mix of classes in the population behind unlabelled rows, such as a new site's.

    It assumes that only the mix differs from the training rows, and warns where a generative
    model shows otherwise. The interval includes the classifier's own uncertainty, so it does not
    shrink to nothing as the rows grow. A prediction without draws has none to add.

    A default :class:`BayesianDiscriminant` is corrected by what it said of held-out rows. Any
    other model must be calibrated, as stacks and logistic models are fitted to be. The attribute
    ``ci_covers`` says which holds, and a discriminant that is plainly not calibrated gets a
    warning.

    Parameters
    ----------
    prediction : Prediction
        For the unlabelled rows. One from another model needs ``training_prevalence=``.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether the intervals have equal tails, or are the shortest.
    draws : int, default=1000
        The number of draws of the mix.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of those draws.

    Returns
    -------
    xarray.Dataset
        ``prevalence(label)`` with ``_ci`` and ``_draws``. Pass the whole result as ``prevalence=``,
        and its uncertainty goes along, as the Dirichlet distribution of ``dirichlet_counts``.

    See Also
    --------
    priors.Dirichlet : A prevalence that is itself uncertain.
    Prediction.from_probability : A prediction from another model's probabilities.

    References
    ----------
    Saerens, Latinne and Decaestecker (2002) for the likelihood; Garg et al. (2020) for why it needs
    calibration; Lipton, Wang and Smola (2018) for the correction. The manual lists them in full.

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, estimate_prevalence
    >>> model = GaussianClasses(mean={"a": 0, "b": 9}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> rows = [[0.0]] * 90 + [[9.0]] * 10
    >>> estimate_prevalence(model.classify(rows))["prevalence"].values.round(1).tolist()
    [0.9, 0.1]
    """
    cases = cases_of(prediction)
    intervals = Intervals(ci_prob, ci_kind)
    sampling = MonteCarlo.read(draws, random_state)
    if not cases.knows_prior:
        raise ValueError(
            "This prediction does not know the prevalence that its probabilities hold. Make it "
            "with training_prevalence=: the class proportions of the model's training rows."
        )
    if not len(cases):
        raise ValueError("The prediction has no rows, so there is nothing to estimate from.")
    cases = replace(cases, rows=cases.rows.in_memory())

    held_out = _held_out_confusion(cases)
    if held_out is not None:
        classifier, confusion = held_out
        mode, prevalence_draws = _by_confusion(
            cases.rows, classifier=classifier, confusion=confusion, sampling=sampling
        )
        basis = "corrected by what the classifier said of held-out rows"
    else:
        mode, prevalence_draws = _by_likelihood(cases, sampling)
        if _has_parameter_draws(cases):
            basis = "the classifier must be calibrated, and its parameters are uncertain"
        else:
            basis = "the classifier must be calibrated, and is taken as exact"
    warn_of_misfit(cases, prevalence_draws, is_corrected=held_out is not None)

    estimate = _point_estimate(mode, prevalence_draws)
    bounds = intervals.of(prevalence_draws)
    variables = with_bounds("prevalence", estimate, bounds, dims=("label",))
    variables["prevalence_draws"] = (("label", "draw"), prevalence_draws.T)
    variables["dirichlet_counts"] = ("label", _dirichlet_counts(estimate, prevalence_draws))
    return intervals.dataset(
        variables,
        coords={"label": cases.labels},
        covers=f"the population behind these rows; {basis}",
        n_rows=len(cases),
    )


def _held_out_confusion(cases: Cases) -> tuple[Posterior, Confusion] | None:
    """Give the classifier behind the cases and what it said of held-out rows, if that is known."""
    if cases.origin is None or not cases.shares_draws or cases.origin.fit is None:
        return None
    return cases.origin.fit.held_out()


def _has_parameter_draws(cases: Cases) -> bool:
    return cases.scorer.n_parameter_draws > 1 and cases.shares_draws


def _point_estimate(mode: FloatArray, draws: FloatArray) -> FloatArray:
    """Move the mode toward the draws' mean, by their variance as a share of the prior's.

    Where the draws are as wide as the prior, the mode is arbitrary, and their mean takes over.
    """
    n_labels = len(mode)
    prior_variance = (1 - 1 / n_labels) / (JEFFREYS * n_labels + 1)
    weight_of_mean = min(draws.var(axis=0).sum() / prior_variance, 1)
    return mode + weight_of_mean * (draws.mean(axis=0) - mode)


def _dirichlet_counts(estimate: FloatArray, draws: FloatArray) -> FloatArray:
    """Match a Dirichlet distribution to the estimate, and to the draws' spread around it."""
    total_variance = ((draws - estimate) ** 2).mean(axis=0).sum()
    strength = max(estimate @ (1 - estimate) / total_variance - 1, _LEAST_STRENGTH)
    return estimate * strength


def _under_even_shares(scorer: Scorer, rows: Rows) -> FloatArray:
    """Give the probabilities (label, obs) under even shares, which follow the likelihood."""

    def log_likelihood_of(values: FloatArray, positions: IntArray) -> tuple[FloatArray]:
        log_likelihood, _ = scorer.integrate(values)
        return (log_likelihood,)

    n_labels = len(scorer.prior.mean)
    job = RowJob(
        work=log_likelihood_of,
        shapes=((n_labels,),),
        floats_per_row=scorer.floats_per_row,
        description="Evaluation",
    )
    return softmax(job.on(rows)[0], axis=1).T


def _by_confusion(
    rows: Rows, classifier: Posterior, confusion: Confusion, sampling: MonteCarlo
) -> tuple[FloatArray, FloatArray]:
    """Find the mix under which the rows' mean probabilities are what held-out rows would give.

    That holds however the classifier is calibrated. The result is the mode (label,), and draws
    (draw, label).
    """
    probability = _under_even_shares(classifier.scorer(), rows)
    n_labels, n_rows = probability.shape
    mode = _most_likely_mix(
        likelihood=confusion.mean[None] + _TINY,
        weights=probability.sum(axis=1)[None],
        prior_counts=np.full((1, n_labels), JEFFREYS),
    )[0]

    def draw_block(block: slice) -> FloatArray:
        rng = sampling.rng(block.start)
        size = block.stop - block.start
        label_totals = rng.standard_exponential((size, n_rows)) @ probability.T
        confusion_draws = confusion.draw(size, rng) + _TINY
        prior_counts = _draw_prior_counts(size, n_labels, rng)
        return _most_likely_mix(confusion_draws, label_totals, prior_counts)

    blocks = slices(sampling.size, n_rows + n_labels**2, _FLOATS_PER_BLOCK)
    return mode, np.concatenate(gather(draw_block, blocks, "Estimating the prevalence"))


def _by_likelihood(cases: Cases, sampling: MonteCarlo) -> tuple[FloatArray, FloatArray]:
    """Find the mix that makes the rows most likely: the mode (label,), and draws (draw, label).

    Each draw is under one draw of the parameters, and bootstrap weights on the rows.

    One draw is a noisier classifier than their average, and so is biased toward an even mix. At the
    mode, a class's expected rows show that bias, and a factor on them takes it out. It is of the
    second order in the errors of an intercept and a slope, so its size is χ² with two degrees of
    freedom, which is exponential.
    """
    mean_likelihood = _under_even_shares(cases.scorer, cases.rows)[None]
    n_labels, n_rows = mean_likelihood.shape[1:]
    mode = _most_likely_mix(
        likelihood=mean_likelihood,
        weights=np.ones((1, n_rows)),
        prior_counts=np.full((1, n_labels), JEFFREYS),
    )[0]

    even_shares = Prevalence(np.full(n_labels, 1 / n_labels))
    even_scorer = replace(cases.scorer, prior=even_shares)  # type: ignore[type-var]
    even_cases = replace(cases, scorer=even_scorer)
    parameter_draws = spread_out(sampling.size, cases.scorer.n_parameter_draws)

    def likelihood_under(draws: IntArray) -> FloatArray:
        """Give the likelihood (draw or 1, label, obs), up to a factor for each row."""
        if not _has_parameter_draws(cases):
            return mean_likelihood
        return softmax(np.ascontiguousarray(even_cases.log_joint(draws).T), axis=1)

    def log_expected_rows(likelihood: FloatArray) -> FloatArray:
        """Give the logarithm of each class's expected rows (draw, label) at the mode."""
        ratios = likelihood / (mode @ likelihood)[:, None]
        return np.log(mode * ratios.sum(axis=2) + JEFFREYS)

    n_bias_draws = min(_BIAS_DRAWS, len(parameter_draws))
    bias_draws = parameter_draws[spread_out(n_bias_draws, len(parameter_draws))]
    log_rows_by_draw = [
        log_expected_rows(likelihood_under(bias_draws[block]))
        for block in slices(n_bias_draws, n_rows * n_labels, _FLOATS_PER_BLOCK)
    ]
    log_bias = np.vstack(log_rows_by_draw).mean(axis=0) - log_expected_rows(mean_likelihood)

    def draw_block(block: slice) -> FloatArray:
        rng = sampling.rng(block.start)
        size = block.stop - block.start
        weights = rng.standard_exponential((size, n_rows))
        prior_counts = _draw_prior_counts(size, n_labels, rng)
        factors = np.exp(-log_bias * rng.standard_exponential((size, 1)))
        likelihood = likelihood_under(parameter_draws[block])
        return _most_likely_mix(likelihood, weights, prior_counts, factors=factors)

    blocks = slices(sampling.size, n_rows * n_labels, _FLOATS_PER_BLOCK)
    return mode, np.concatenate(gather(draw_block, blocks, "Estimating the prevalence"))


def _draw_prior_counts(size: int, n_labels: int, rng: np.random.Generator) -> FloatArray:
    """Draw gamma weights (draw, label) for the rows that Jeffreys' prior stands for."""
    return rng.standard_gamma(JEFFREYS, (size, n_labels)) + _TINY


def _most_likely_mix(
    likelihood: FloatArray,
    weights: FloatArray,
    prior_counts: FloatArray,
    factors: FloatArray | float = 1.0,
) -> FloatArray:
    """Find the mix π that maximises Σ_i w_i log Σ_k π_k p(x_i | k) + Σ_k g_k log π_k, by draw.

    The `likelihood` p is (draw or 1, label, obs), the `weights` w are (draw, obs), and the
    `prior_counts` g are (draw, label). `factors` (draw, label) multiply each class's expected rows.

    With gamma weights the result is exactly Dirichlet where the rows say everything, and where they
    say nothing. EM crawls between those two, so these are the Newton steps of an interior-point
    method.
    """
    n_labels = prior_counts.shape[1]
    identity = np.eye(n_labels)
    total_weight = weights.sum(axis=1, keepdims=True) + prior_counts.sum(axis=1, keepdims=True)
    multiplier = total_weight / factors  # Lagrange's, for the sum of the shares

    shares = np.full(prior_counts.shape, 1 / n_labels)
    dual = np.broadcast_to(multiplier / 10, prior_counts.shape)  # it tends to g / π
    for _ in range(_MOST_NEWTON_STEPS):
        ratios = likelihood / (shares[:, None] @ likelihood)
        weighted_ratios = ratios * weights[:, None]
        curvature = weighted_ratios @ ratios.mT + (dual / shares)[..., None] * identity
        gradient = weighted_ratios.sum(axis=2) + prior_counts / shares - multiplier
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        dual_step = (prior_counts - dual * (shares + step)) / shares

        shares = _step_short_of_zero(shares, step)
        dual = _step_short_of_zero(dual, dual_step)
        tolerance = _RELATIVE_TOLERANCE * np.minimum(shares, _LARGE_SHARE) + _ABSOLUTE_TOLERANCE
        if (abs(step) < tolerance).all():
            break
    return shares / shares.sum(axis=1, keepdims=True)


def _step_short_of_zero(values: FloatArray, step: FloatArray) -> FloatArray:
    """Take each draw's step (draw, label), shortened if need be to keep all values positive."""
    largest_fall = (-step / values).max(axis=1, keepdims=True)
    return values + step / np.maximum(largest_fall / _FRACTION_TO_BOUNDARY, 1)
