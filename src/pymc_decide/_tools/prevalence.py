"""The mix of classes behind unlabelled rows."""

from dataclasses import replace

import numpy as np
import scipy
import xarray as xr
from scipy.special import softmax

from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._decision.decide import too_many_atypical
from pymc_decide._models.discriminant.posterior import gaussian_block
from pymc_decide._models.moments import flat
from pymc_decide._prediction.draws import RowJob
from pymc_decide._prediction.prediction import Cases, Prediction, cases_of
from pymc_decide._results import Intervals, MonteCarlo, spread_out, with_bounds
from pymc_decide._runtime import BLOCK_FLOATS, gather, slices
from pymc_decide._types import FloatArray, Seed
from pymc_decide._warnings import ModelWarning, warn

JEFFREYS = 0.5
_MOST_STEPS = 80
_SHIFT_CHANCE, _LEAST_SHIFT = 1e-4, 0.3  #: the second in standard deviations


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
    model shows otherwise. The interval holds the classifier's own uncertainty, so it does not
    shrink to nothing as the rows grow. A prediction without draws has none to add, and the
    attribute ``ci_covers`` then says so.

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

    Examples
    --------
    >>> from pymc_decide import GaussianClasses, estimate_prevalence
    >>> model = GaussianClasses(mean={"a": 0, "b": 9}, cov=1, prevalence={"a": 0.5, "b": 0.5})
    >>> rows = [[0.0]] * 90 + [[9.0]] * 10
    >>> estimate_prevalence(model.classify(rows))["prevalence"].values.round(1).tolist()
    [0.9, 0.1]
    """
    cases, intervals = cases_of(prediction), Intervals(ci_prob, ci_kind)
    sampling, n_labels = MonteCarlo.read(draws, random_state), len(cases.labels)
    if not cases.knows_prior:
        raise ValueError(
            "This prediction does not know the prevalence that its probabilities hold. Make it "
            "with training_prevalence=: the class proportions of the model's training rows."
        )
    if not len(cases):
        raise ValueError("The prediction has no rows, so there is nothing to estimate from.")
    cases = replace(cases, rows=cases.rows.in_memory())
    scorer, uncertain = cases.scorer, cases.scorer.n_parameter_draws > 1 and cases.shares_draws
    job = RowJob(
        lambda rows, _: scorer.integrate(rows)[:1],
        ((n_labels,),),
        scorer.floats_per_row,
        "Evaluation",
    )
    integrated = softmax(job.on(cases.rows)[0], axis=1).T[None]
    drawn = _draws(cases, None if uncertain else integrated, sampling)
    best = most_likely(integrated, np.ones((1, len(cases))), np.full((1, n_labels), JEFFREYS))[0]
    _warn_of_misfit(cases, drawn)
    estimate, mirrored = _centred(best, drawn)
    mirrored = mirrored if uncertain else drawn
    ends = np.array([intervals.of(one) for one in (drawn, mirrored)])
    bounds = np.c_[ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)]
    variables = with_bounds("prevalence", estimate, bounds, ("label",))
    drawn[1::2] = mirrored[1::2]
    variables["prevalence_draws"] = ("label", "draw"), drawn.T
    spread = ((drawn - estimate) ** 2).mean(axis=0).sum()
    variables["dirichlet_counts"] = (
        "label",
        estimate * max(estimate @ (1 - estimate) / spread - 1, 0.1),
    )
    covers = "the population behind these rows; " + (
        "the classifier's parameters are uncertain"
        if uncertain
        else "the classifier is taken as exact"
    )
    return intervals.dataset(variables, {"label": cases.labels}, covers, n_rows=len(cases))


def _centred(best: FloatArray, drawn: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The estimate, and the draws mirrored in it.

    Each draw is a noisier classifier than their average is, which pulls it toward an even mix. So
    the estimate is that of the averaged classifier, and the interval holds both images. But where
    the draws are as wide as the prior, that maximum is arbitrary, and their mean takes over.
    """
    n_labels = len(best)
    prior_variance = (1 - 1 / n_labels) / (JEFFREYS * n_labels + 1)
    doubt = min(drawn.var(axis=0).sum() / prior_variance, 1)
    estimate = best + doubt * (drawn.mean(axis=0) - best)
    mirrored = np.maximum(2 * estimate - drawn, 0)
    return estimate, mirrored / mirrored.sum(axis=1, keepdims=True)


def _draws(cases: Cases, fixed: FloatArray | None, sampling: MonteCarlo) -> FloatArray:
    """(draw, label). Each takes a draw of the parameters, and bootstrap weights for the rows.

    The rows do not reweight the parameter draws. With many rows one draw would get all the
    weight, and any flaw in the model would choose which.
    """
    n_rows, n_labels = len(cases), len(cases.labels)
    even = Prevalence(np.full(n_labels, 1 / n_labels))
    neutral = replace(cases, scorer=replace(cases.scorer, prior=even))  # type: ignore[type-var]
    chosen = spread_out(sampling.size, cases.scorer.n_parameter_draws)

    def work(block: slice) -> FloatArray:
        rng, size = sampling.rng(block.start), block.stop - block.start
        likelihood = fixed
        if likelihood is None:
            likelihood = softmax(np.ascontiguousarray(neutral.log_joint(chosen[block]).T), axis=1)
        prior = rng.standard_gamma(JEFFREYS, (size, n_labels)) + 1e-12
        return most_likely(likelihood, rng.standard_exponential((size, n_rows)), prior)

    blocks = slices(sampling.size, n_rows * n_labels, 4 * BLOCK_FLOATS)
    return np.concatenate(gather(work, blocks, "Estimating the prevalence"))


def most_likely(likelihood: FloatArray, weights: FloatArray, prior: FloatArray) -> FloatArray:
    """The π that maximises Σ_i w_i log Σ_k π_k p(x_i | k) + Σ_k g_k log π_k, for each draw.

    The shapes are (draw or 1, label, obs), (draw, obs) and (draw, label). With gamma weights the
    result is exactly Dirichlet where the rows say everything, and where they say nothing. EM
    crawls between those two, so these are the Newton steps of an interior-point method.
    """
    total = weights.sum(axis=1, keepdims=True) + prior.sum(axis=1, keepdims=True)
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


def _warn_of_misfit(cases: Cases, drawn: FloatArray) -> None:
    scorer, found = cases.scorer, None
    if scorer.knows_typicality:
        job = RowJob(
            lambda rows, _: (scorer.typicality(rows),), ((),), scorer.floats_per_row, "Checking"
        )
        found = too_many_atypical(job.on(cases.rows)[0]) or _shifted_features(cases, drawn)
    if found is not None:
        warn(
            f"These rows fit no mix of the known classes: {found} There may be a new class, or "
            "another unit or instrument, and then the estimate is wrong.",
            ModelWarning,
        )


def _shifted_features(cases: Cases, drawn: FloatArray) -> str | None:
    """Those whose mean lies where the mix of the classes' means does not. It needs no normality."""
    model = cases.origin.posterior if cases.origin is not None and cases.shares_draws else None
    posterior = None if model is None else model.generative_part()
    if posterior is None or (block := gaussian_block(posterior)) is None or len(cases) < 2:
        return None
    rows = np.ma.masked_invalid(
        block.coordinates.standard(cases.rows.used_by(posterior.schema).values)
    )
    means = flat(block.draws.classes.mean)
    mixed = np.einsum("sk,skd->sd", drawn, means[spread_out(len(drawn), len(means))])
    spread = block.outline()[1].max(axis=0)
    error = np.sqrt(
        mixed.var(axis=0) + np.maximum(rows.var(axis=0), spread**2) / rows.count(axis=0)
    )
    gap = abs(rows.mean(axis=0) - mixed.mean(axis=0))
    bar = -scipy.special.ndtri(_SHIFT_CHANCE / len(error))
    odd = np.ma.filled((gap > bar * error) & (gap > _LEAST_SHIFT * spread), False)
    names = posterior.schema.features[block.coordinates.columns[odd]]
    return (
        f"the mean of {quote(names)} is not where the classes would put it." if odd.any() else None
    )
