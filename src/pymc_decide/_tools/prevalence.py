"""The mix of classes behind unlabelled rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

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

_MOST_STEPS = 80
_LEANING_DRAWS = 200  #: enough for a mean
_LEAST_STRENGTH = 0.1  #: rows, of the Dirichlet distribution that stands for the draws


def estimate_prevalence(
    prediction: Prediction,
    *,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = 1000,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The mix of classes in the population behind unlabelled rows, such as a new site's.

    It assumes that only the mix differs from the training rows, and warns where a generative
    model shows otherwise. The interval includes the classifier's own uncertainty, so it does not
    shrink to nothing as the rows grow. A prediction without draws has none to add.

    A default :class:`BayesianDiscriminant` is corrected by what it said of held-out rows. Any
    other model must be calibrated, as stacks and logistic models are fitted to be. The attribute
    ``ci_covers`` says which holds, and a discriminant that is plainly not calibrated gets a
    warning.

    Parameters
    ----------
    prediction
        For the unlabelled rows. One from another model needs ``training_prevalence=``.
    ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        ``prevalence(label)`` with ``_ci`` and ``_draws``. Pass the whole result as ``prevalence=``,
        and its uncertainty goes along, as the Dirichlet distribution of ``dirichlet_counts``.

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
    cases, intervals = cases_of(prediction), Intervals(ci_prob, ci_kind)
    sampling = MonteCarlo.read(draws, random_state)
    if not cases.knows_prior:
        raise ValueError(
            "This prediction does not know the prevalence that its probabilities hold. Make it "
            "with training_prevalence=: the class proportions of the model's training rows."
        )
    if not len(cases):
        raise ValueError("The prediction has no rows, so there is nothing to estimate from.")
    cases = replace(cases, rows=cases.rows.in_memory())
    fit = cases.origin.fit if cases.origin is not None and cases.shares_draws else None
    if (tried := fit and fit.held_out()) is not None:
        best, drawn = _by_confusion(cases, tried[0], tried[1], sampling)
        basis = "corrected by what the classifier said of held-out rows"
    else:
        best, drawn = _by_likelihood(cases, sampling)
        doubt = "its parameters are uncertain" if _is_uncertain(cases) else "is taken as exact"
        basis = f"the classifier must be calibrated, and {doubt}"
    warn_of_misfit(cases, drawn, corrected=tried is not None)
    estimate = _estimate(best, drawn)
    variables = with_bounds("prevalence", estimate, intervals.of(drawn), ("label",))
    variables["prevalence_draws"] = ("label", "draw"), drawn.T
    spread = ((drawn - estimate) ** 2).mean(axis=0).sum()
    strength = max(estimate @ (1 - estimate) / spread - 1, _LEAST_STRENGTH)
    variables["dirichlet_counts"] = "label", estimate * strength
    covers = f"the population behind these rows; {basis}"
    return intervals.dataset(variables, {"label": cases.labels}, covers, n_rows=len(cases))


def _is_uncertain(cases: Cases) -> bool:
    return cases.scorer.n_parameter_draws > 1 and cases.shares_draws


def _estimate(best: FloatArray, drawn: FloatArray) -> FloatArray:
    """Where the draws are as wide as the prior, the maximum is arbitrary, and their mean takes
    over."""
    prior_variance = (1 - 1 / len(best)) / (JEFFREYS * len(best) + 1)
    doubt = min(drawn.var(axis=0).sum() / prior_variance, 1)
    return best + doubt * (drawn.mean(axis=0) - best)


def _under_even_shares(scorer: Scorer, rows: Rows) -> FloatArray:
    """(label, obs): the probabilities, which are then in proportion to the likelihood."""
    shape = (len(scorer.prior.mean),)
    job = RowJob(
        lambda values, _: scorer.integrate(values)[:1],
        (shape,),
        scorer.floats_per_row,
        "Evaluation",
    )
    return softmax(job.on(rows)[0], axis=1).T


def _by_confusion(
    cases: Cases, posterior: Posterior, confusion: Confusion, sampling: MonteCarlo
) -> tuple[FloatArray, FloatArray]:
    """The mix under which the rows' mean probabilities are what held-out rows would give: the
    maximum (label,), and draws (draw, label). That holds however the classifier is calibrated."""
    said = _under_even_shares(posterior.scorer(), cases.rows)
    n_labels, n_rows = said.shape

    def work(block: slice) -> FloatArray:
        rng, size = sampling.rng(block.start), block.stop - block.start
        totals = rng.standard_exponential((size, n_rows)) @ said.T
        return most_likely(confusion.draw(size, rng) + 1e-12, totals, _prior(size, n_labels, rng))

    blocks = slices(sampling.size, n_rows + n_labels**2, 4 * BLOCK_FLOATS)
    prior = np.full((1, n_labels), JEFFREYS)
    best = most_likely(confusion.mean[None] + 1e-12, said.sum(axis=1)[None], prior)[0]
    return best, np.concatenate(gather(work, blocks, "Estimating the prevalence"))


def _by_likelihood(cases: Cases, sampling: MonteCarlo) -> tuple[FloatArray, FloatArray]:
    """The maximum (label,), and draws (draw, label), each under one draw of the parameters and
    bootstrap weights on the rows.

    One draw is a noisier classifier than their average, and so leans toward an even mix. At the
    maximum, a class's expected rows show that lean, and a factor on them takes it out. It is of the
    second order in the errors of an intercept and a slope, so its size is χ² with two degrees of
    freedom, which is exponential.
    """
    said = _under_even_shares(cases.scorer, cases.rows)[None]
    n_labels, n_rows = said.shape[1:]
    best = most_likely(said, np.ones((1, n_rows)), np.full((1, n_labels), JEFFREYS))[0]
    blocks = slices(sampling.size, n_rows * n_labels, 4 * BLOCK_FLOATS)
    even = Prevalence(np.full(n_labels, 1 / n_labels))
    neutral = replace(cases, scorer=replace(cases.scorer, prior=even))  # type: ignore[type-var]
    chosen = spread_out(sampling.size, cases.scorer.n_parameter_draws)

    def under(draws: IntArray) -> FloatArray:
        """(draw or 1, label, obs)."""
        if not _is_uncertain(cases):
            return said
        return softmax(np.ascontiguousarray(neutral.log_joint(draws).T), axis=1)

    def log_rows(likelihood: FloatArray) -> FloatArray:
        return np.log(best * (likelihood / (best @ likelihood)[:, None]).sum(axis=2) + JEFFREYS)

    some = chosen[spread_out(min(_LEANING_DRAWS, len(chosen)), len(chosen))]
    parts = slices(len(some), n_rows * n_labels, 4 * BLOCK_FLOATS)
    lean = np.vstack([log_rows(under(some[part])) for part in parts]).mean(axis=0) - log_rows(said)

    def work(block: slice) -> FloatArray:
        rng, size = sampling.rng(block.start), block.stop - block.start
        weights, prior = rng.standard_exponential((size, n_rows)), _prior(size, n_labels, rng)
        factors = np.exp(-lean * rng.standard_exponential((size, 1)))
        return most_likely(under(chosen[block]), weights, prior, factors)

    return best, np.concatenate(gather(work, blocks, "Estimating the prevalence"))


def _prior(size: int, n_labels: int, rng: np.random.Generator) -> FloatArray:
    return rng.standard_gamma(JEFFREYS, (size, n_labels)) + 1e-12


def most_likely(
    likelihood: FloatArray, weights: FloatArray, prior: FloatArray, factors: Any = 1.0
) -> FloatArray:
    """The π that maximises Σ_i w_i log Σ_k π_k p(x_i | k) + Σ_k g_k log π_k, for each draw.

    The shapes are (draw or 1, label, obs), (draw, obs) and (draw, label). With gamma weights the
    result is exactly Dirichlet where the rows say everything, and where they say nothing. EM
    crawls between those two, so these are the Newton steps of an interior-point method. `factors`
    (draw, label) multiply each class's expected rows.
    """
    total = (weights.sum(axis=1, keepdims=True) + prior.sum(axis=1, keepdims=True)) / factors
    shares, identity = np.full(prior.shape, 1 / prior.shape[1]), np.eye(prior.shape[1])
    dual = np.broadcast_to(total / 10, prior.shape)
    for _ in range(_MOST_STEPS):
        ratios = likelihood / (shares[:, None] @ likelihood)
        weighted = ratios * weights[:, None]
        curvature = weighted @ ratios.mT + (dual / shares)[..., None] * identity
        gradient = weighted.sum(axis=2) + prior / shares - total
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        dual_step = (prior - dual * (shares + step)) / shares
        shares, dual = _short_of_zero(shares, step), _short_of_zero(dual, dual_step)
        if (abs(step) < 1e-3 * np.minimum(shares, 1e-2) + 1e-9).all():
            break
    return shares / shares.sum(axis=1, keepdims=True)


def _short_of_zero(values: FloatArray, step: FloatArray) -> FloatArray:
    return values + step / np.maximum((-step / values).max(axis=1, keepdims=True) / 0.95, 1)
