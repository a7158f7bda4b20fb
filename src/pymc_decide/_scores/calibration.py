"""Whether probabilities mean what they say: in the large, in their slope, and along their range.

Each label is set against the rest. So the private functions take the bootstrap of a sample of two
classes, and the probabilities (repeat, obs) of the second.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, logit

from pymc_decide._prediction.draws import of_side
from pymc_decide._results import Intervals, Variables, ratio, with_bounds
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.calibration_likelihood import log_likelihoods
from pymc_decide._scores.predictor import Predictor
from pymc_decide._scores.rates import JEFFREYS, EstimateAndDraws
from pymc_decide._scores.sample import TINY
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray, Side

_SCALARS = ("calibration_slope", "calibration_intercept", "observed_over_expected")
_RATIO = _SCALARS.index("observed_over_expected")
_MOST_LABELS = 20  #: beyond these, only the positive label has a slope and a smooth curve
_CLIP = np.finfo(float).eps

_BINS = 10
_EDGES = np.arange(_BINS + 1) / _BINS
_BIN_DECIMALS = 14  #: of a probability, so that rounding does not move it across an edge
_GRID = np.arange(1, 100) / 100
#: Probabilities are crowded if, but for two tails, they lie within this of each other.
_CROWDED_SPAN = 0.25
_TAIL = 0.005  #: the share of the population in each of those tails
_FINER_POINTS = 50  #: further points of a curve over a crowded range
_NEAREST = 1e-9  #: they come so near to 0 and 1

_CURVE_RANGE = 7.0  #: of log odds
_CURVE_RIDGE = 0.05  #: rows, toward a straight line through the diagonal
_CURVE_DECIMALS = 2  #: of the log odds behind a curve, so that many rows merge into few cells
_KNOTS = (0.05, 0.35, 0.65, 0.95)  #: the usual quantiles for four knots of a natural spline
_LEAST_KNOT_SPAN = 1e-9  #: to divide by, where all knots coincide
_MOST_LEVERAGE = 0.5  #: a residual is at most doubled for its row's pull on the fit

_MOST_NEWTON_STEPS = 60
_SINGULAR = 1e13  #: a condition number beyond which the curvature counts as singular
_CONVERGED = 1e-9  #: the relative size of a last step
_OBJECTIVE_ROUNDING = 1e-14  #: a step may lower the objective by this much, and still be taken


@dataclass(frozen=True)
class CalibrationLayout:
    """The bins and the curve's points for each side. They are the same in all subgroups."""

    edges: dict[Side, FloatArray]  #: the inner ones
    grid: FloatArray
    is_crowded: bool  #: even bins would hold nearly all rows in one or two, as for a rare disease

    @classmethod
    def of(
        cls, probability: FloatArray, shares: FloatArray, positive: Side | None
    ) -> "CalibrationLayout":
        """Lay out probabilities (repeat, obs, label), by each row's share of the population."""
        sides: list[Side] = [*range(probability.shape[2])]
        if isinstance(positive, tuple):
            sides = [positive]
        by_side = {side: of_side(probability, side) for side in sides}
        shown = list(by_side.values()) if positive is None else [by_side[positive]]

        spans = [np.ptp(_quantiles(values, shares, [_TAIL, 1 - _TAIL])) for values in shown]
        if not 0 < max(spans) < _CROWDED_SPAN:
            return cls(edges=dict.fromkeys(sides, _EDGES[1:-1]), grid=_GRID, is_crowded=False)

        finer_grids = [_finer_grid(values) for values in shown[:_MOST_LABELS]]
        return cls(
            edges={side: _equal_count_edges(values, shares) for side, values in by_side.items()},
            grid=np.unique(np.concatenate([_GRID, *finer_grids])),
            is_crowded=True,
        )

    @property
    def coords(self) -> dict[str, Any]:
        """A result's coordinates. Even bins are named by their middles, and others numbered."""
        middles = _EDGES[:-1] + 0.5 / _BINS
        return {"bin": np.arange(_BINS) if self.is_crowded else middles, "predicted": self.grid}


def _finer_grid(probability: FloatArray) -> FloatArray:
    """Lay points over the range of these probabilities, evenly in the log odds."""
    low, high = logit(np.clip([probability.min(), probability.max()], _NEAREST, 1 - _NEAREST))
    return expit(np.linspace(low, high, _FINER_POINTS))


def _equal_count_edges(probability: FloatArray, shares: FloatArray) -> FloatArray:
    """Find inner edges that give each bin as many rows, or each of a few values a bin."""
    probability = probability.round(_BIN_DECIMALS)
    distinct = np.unique(probability)
    if len(distinct) <= _BINS:
        return distinct[:-1]
    return np.unique(_quantiles(probability, shares, _EDGES[1:-1]))


def _quantiles(values: FloatArray, shares: FloatArray, levels: Any) -> FloatArray:
    """Give the population's quantiles of values (repeat, obs)."""
    weights = np.broadcast_to(shares, values.shape).ravel()
    return np.quantile(values.ravel(), levels, weights=weights, method="inverted_cdf")


def calibration(
    boot: Bootstrap,
    *,
    model: Predictor,
    positive: Side | None,
    layout: CalibrationLayout,
    intervals: Intervals,
) -> Variables:
    """Give the calibration of each label against the rest, or of several positive ones together."""
    sample = boot.sample
    probability = model.probability(sample)
    n_sides = len(layout.edges)
    has_few_sides = n_sides <= _MOST_LABELS

    bins = []
    scalars = np.full((n_sides, len(_SCALARS)), np.nan)
    scalar_draws = np.full((boot.size, n_sides, len(_SCALARS)), np.nan)
    curves = np.full((n_sides, len(layout.grid)), np.nan)
    bands = np.full((*curves.shape, 2), np.nan)
    for place, (side, edges) in enumerate(layout.edges.items()):
        binary = sample.against_rest(side)
        binary_boot = boot.on(binary, view=place)
        predicted = of_side(probability, side)
        bins.append(_binned(binary_boot, predicted, edges, intervals))
        needs_scalars = side == positive or (positive is None and has_few_sides)
        if len(binary.members) < 2 or not binary.mix.all():
            if needs_scalars and len(binary.members) < 2:
                scalars[place, _RATIO], scalar_draws[:, place, _RATIO] = _ratio_in_one_class(
                    binary_boot, predicted
                )
            continue

        if needs_scalars:
            has_log_odds = _has_log_odds(probability, side)
            scalars[place], scalar_draws[:, place] = _scalars(binary_boot, predicted, has_log_odds)
            if sample.censoring is not None and sample.stated is None:
                estimate, draws = _censored_observed_over_expected(boot, model, place)
                scalars[place, _RATIO] = estimate
                scalar_draws[:, place, _RATIO] = draws
        if side == positive or has_few_sides:
            curves[place], bands[place] = _smooth_curve(binary_boot, predicted, layout, intervals)

    variables = _bin_variables(bins)
    variables |= with_bounds("calibration_curve", curves, bands, ("label", "predicted"))
    if isinstance(positive, tuple):  # their sum is the only side, and has no label
        variables = {name: (dims[1:], values[0]) for name, (dims, values) in variables.items()}

    probability_of_truth = probability[:, np.arange(len(sample)), sample.codes]
    variables["sure_misses"] = ((), (probability_of_truth == 0).mean(axis=0) @ sample.counts)

    if positive is None:
        scalar_dims: tuple[str, ...] = ("label",)
    else:
        place = list(layout.edges).index(positive)
        scalars = scalars[place]
        scalar_draws = scalar_draws[:, place]
        scalar_dims = ()
    for column, name in enumerate(_SCALARS):
        estimates = scalars.take(column, axis=-1)
        variables |= intervals.variables(name, estimates, scalar_draws[..., column], scalar_dims)
    return variables


def for_pooling(boot: Bootstrap, model: Predictor, positive: Side) -> Variables:
    """Give what `heterogeneity` needs of a subgroup, beyond estimates and draws."""
    sample = boot.sample
    probability = model.probability(sample)
    predicted = of_side(probability, positive)
    of_slope, of_intercept = log_likelihoods(
        boot.on(sample.against_rest(positive)),
        logits=logit(np.clip(predicted, _CLIP, 1 - _CLIP)),
        has_log_odds=_has_log_odds(probability, positive),
    )
    return {
        "calibration_slope_log_likelihood": ("knot", of_slope),
        "calibration_intercept_log_likelihood": ("knot", of_intercept),
        "positive_share": ((), of_side(sample.mix, positive)),
        "n_expected": ((), sample.everyone.counts.sum() * sample.mean(predicted.mean(axis=0))),
    }


def _has_log_odds(probability: FloatArray, side: Side) -> BoolArray:
    """Mark the rows (repeat, obs) that give both this side and the rest some probability."""
    return (of_side(probability, side) > 0) & np.delete(probability, side, axis=2).any(axis=2)


@dataclass(frozen=True)
class _CalibrationBins:
    """One side's predicted and observed shares, in bins of the probability."""

    count: Array  #: (bin,): the number of rows, as a mean over any repeats
    predicted: FloatArray  #: (bin,)
    observed: FloatArray  #: (bin,)
    bounds: FloatArray  #: (bin, 2), of the observed share


def _binned(
    boot: Bootstrap, probability: FloatArray, edges: FloatArray, intervals: Intervals
) -> _CalibrationBins:
    """Bin the rows. A probability on an edge goes to the bin below, as in scikit-learn."""
    sample = boot.sample
    n_repeats = len(probability)
    bin_of_row = np.searchsorted(edges, probability.round(_BIN_DECIMALS))  # (repeat, obs)

    def bin_totals(values: ArrayLike) -> FloatArray:
        flat_values = np.broadcast_to(values, bin_of_row.shape).ravel()
        return np.bincount(bin_of_row.ravel(), flat_values, _BINS) / n_repeats

    count = bin_totals(sample.counts)
    bin_shares = bin_totals(sample.shares)

    cells, kept = sample.condensed(bin_of_row.T)
    cell_boot = boot.on(cells)
    sums, class_weights = cell_boot.totals(np.eye(_BINS)[bin_of_row[:, kept]].mean(axis=0))
    sums = np.maximum(sums, 0) + cell_boot.prior(JEFFREYS, (_BINS,))
    # (draw, class, bin): the population's share that is of each class and in each bin.
    joint = cell_boot.mix(class_weights) * sums / np.maximum(class_weights, TINY)
    observed_draws = ratio(joint[:, 1], joint.sum(axis=1))

    return _CalibrationBins(
        count=count.astype(int) if n_repeats == 1 else count,
        predicted=ratio(bin_totals(sample.shares * probability), bin_shares),
        observed=ratio(bin_totals(sample.shares * sample.codes), bin_shares),
        bounds=np.where(count[:, None] > 0, intervals.of(observed_draws), np.nan),
    )


def _bin_variables(by_side: list[_CalibrationBins]) -> Variables:
    """Stack each side's bins into a result's variables along ``label``."""
    dims = ("label", "bin")
    observed = np.stack([bins.observed for bins in by_side])
    bounds = np.stack([bins.bounds for bins in by_side])
    return {
        "calibration_count": (dims, np.stack([bins.count for bins in by_side])),
        "calibration_predicted": (dims, np.stack([bins.predicted for bins in by_side])),
        **with_bounds("calibration_observed", observed, bounds, dims),
    }


def _scalars(boot: Bootstrap, probability: FloatArray, has_log_odds: BoolArray) -> EstimateAndDraws:
    """Estimate (3,) and draw (draw, 3) the slope, the intercept, and observed over expected.

    A probability of 0 or 1 has no log odds, and any stand-in would decide the slope. Such a row
    gets terms of 0, which leaves it out. That depends on no label, and so biases nothing.
    """
    sample = boot.sample
    constant = has_log_odds.astype(float)
    logits = logit(np.clip(probability, _CLIP, 1 - _CLIP)) * has_log_odds

    line = _CalibrationRegression.fit(boot, np.dstack([constant, logits]), np.zeros_like(logits))
    slope, slope_draws = line.combine(np.array([[0.0, 1.0]]))
    shift = _CalibrationRegression.fit(boot, constant[..., None], offset=logits)
    intercept, intercept_draws = shift.combine(np.ones((1, 1)))

    observed_and_expected = np.c_[sample.codes, probability.mean(axis=0)]
    observed, expected = sample.mean(observed_and_expected)
    observed_draws, expected_draws = boot.means(observed_and_expected).T

    estimates = np.r_[slope, intercept, ratio(observed, expected)]
    draws = np.c_[slope_draws, intercept_draws, ratio(observed_draws, expected_draws)]
    return estimates, draws


def _ratio_in_one_class(boot: Bootstrap, probability: FloatArray) -> tuple[float, FloatArray]:
    """Estimate and draw observed over expected, for rows of which none or all are events.

    No resample of them would differ, so the share of events has Jeffreys' posterior.
    """
    sample = boot.sample
    expected = sample.mean(probability.mean(axis=0))
    others, events = sample.effective_sizes / boot.variance
    observed_draws = boot.rng.beta(events + JEFFREYS, others + JEFFREYS, boot.size)
    return float(ratio(float(events > 0), expected)), ratio(observed_draws, expected)


def _censored_observed_over_expected(
    boot: Bootstrap, model: Predictor, label: int
) -> tuple[float, FloatArray]:
    """Estimate and draw observed over expected, where a censored row has its expectation too."""
    censoring = boot.sample.censoring
    assert censoring is not None
    everyone = censoring.everyone
    events = censoring.influence if label == 1 else 1 - censoring.influence
    observed_and_expected = np.c_[events, model.probability(everyone)[..., label].mean(axis=0)]
    observed, expected = everyone.mean(observed_and_expected)

    # A censored row is of no class, so all rows are resampled as one.
    pooled = replace(everyone, labels=everyone.labels[:1], codes=np.zeros_like(everyone.codes))
    observed_draws, expected_draws = boot.on(pooled).means(observed_and_expected).T
    return float(ratio(observed, expected)), ratio(np.maximum(observed_draws, 0), expected_draws)


def _smooth_curve(
    boot: Bootstrap, probability: FloatArray, layout: CalibrationLayout, intervals: Intervals
) -> tuple[FloatArray, FloatArray]:
    """Give the calibration curve (point,) and its band (point, 2).

    It is a logistic regression on a natural cubic spline of the log odds, and NaN outside their
    range.
    """
    middle = 0
    if layout.is_crowded:
        middle = logit(np.clip(probability.mean(), _NEAREST, 1 - _NEAREST))
    logits = np.clip(logit(probability), middle - _CURVE_RANGE, middle + _CURVE_RANGE)
    logits = logits.round(_CURVE_DECIMALS)
    cells, kept = boot.sample.condensed(logits.T)
    logits = logits[:, kept]

    knots = np.unique(_quantiles(logits, cells.shares, _KNOTS))
    regression = _CalibrationRegression.fit(
        boot.on(cells), _spline_terms(logits, knots), offset=logits, ridge=_CURVE_RIDGE
    )
    grid = logit(layout.grid)
    correction, correction_draws = regression.combine(_spline_terms(grid, knots))
    curve = expit(grid + correction)
    band = intervals.of(expit(grid + correction_draws))

    rounding = 10.0**-_CURVE_DECIMALS
    is_in_range = (logits.min() - rounding <= grid) & (grid <= logits.max() + rounding)
    return np.where(is_in_range, curve, np.nan), np.where(is_in_range[:, None], band, np.nan)


def _spline_terms(x: FloatArray, knots: FloatArray) -> FloatArray:
    """Give 1, x, and terms that bend between the knots and run straight beyond: (..., term)."""
    linear = np.stack([np.ones_like(x), x], axis=-1)
    cubes = np.maximum(x[..., None] - knots, 0) ** 3
    bends = (cubes[..., :-1] - cubes[..., -1:]) / (knots[-1] - knots[:-1])
    natural_bends = (bends[..., :-1] - bends[..., -1:]) / max(np.ptp(knots), _LEAST_KNOT_SPAN)
    return np.concatenate([linear, natural_bends], axis=-1)


@dataclass(frozen=True)
class _CalibrationRegression:
    """A weighted logistic regression, with the bootstrap of its coefficients to first order."""

    coefficients: FloatArray  #: (term,)
    deviations: FloatArray  #: (draw, term): of the coefficients from their estimates
    #: Their covariance, if the fitted probabilities were the true ones.
    model_covariance: FloatArray

    @classmethod
    def fit(
        cls, boot: Bootstrap, terms: FloatArray, offset: FloatArray, ridge: float = 0
    ) -> "_CalibrationRegression":
        """Regress the labels on terms (repeat, obs, term), with a `ridge` of so many rows.

        Where the classes are separated, all is NaN.
        """
        sample = boot.sample
        n_repeats, _, n_terms = terms.shape
        design = terms.reshape(-1, n_terms)
        weights = np.tile(sample.shares, n_repeats) / n_repeats
        case_shares = sample.shares / sample.counts  # of one occurrence of each row
        penalty = ridge * (sample.shares @ case_shares) * np.eye(n_terms)

        coefficients = _maximise_logistic_by_newton(
            design=design,
            y=np.tile(sample.codes, n_repeats),
            offset=offset.ravel(),
            weights=weights,
            penalty=penalty,
        )
        if coefficients is None:
            return cls(
                coefficients=np.full(n_terms, np.nan),
                deviations=np.full((boot.size, n_terms), np.nan),
                model_covariance=np.eye(n_terms),
            )

        fitted = expit(offset + terms @ coefficients)
        slopes = (fitted * (1 - fitted))[..., None] * terms  # of `fitted` in the coefficients
        flat_slopes = slopes.reshape(-1, n_terms)
        inverse_curvature = np.linalg.inv((flat_slopes.T * weights) @ design + penalty)

        leverage = case_shares * (slopes @ inverse_curvature * terms).sum(axis=2)
        residuals = (sample.codes - fitted) / (1 - np.minimum(leverage, _MOST_LEVERAGE))
        gradients = (terms * residuals[..., None]).mean(axis=0)  # (obs, term)
        deviations = (boot.means(gradients) - sample.mean(gradients)) @ inverse_curvature

        squared_weights = weights * np.tile(case_shares, n_repeats)
        gradient_covariance = (flat_slopes.T * squared_weights) @ design
        gradient_covariance = gradient_covariance + penalty * case_shares.mean()
        return cls(
            coefficients=coefficients,
            deviations=deviations,
            model_covariance=inverse_curvature @ gradient_covariance @ inverse_curvature,
        )

    def combine(self, terms: FloatArray) -> EstimateAndDraws:
        """Estimate (m,) and draw (draw, m) linear combinations (m, term) of the coefficients.

        Where few rows went against the fit, the bootstrap is too sure, so the draws are at least
        as wide as the fit itself implies.
        """
        estimate = terms @ self.coefficients
        deviations = self.deviations @ terms.T
        model_variance = (terms @ self.model_covariance * terms).sum(axis=1)
        model_spread = np.sqrt(np.maximum(model_variance, 0))
        stretch = np.maximum(ratio(model_spread, deviations.std(axis=0) + TINY), 1)
        return estimate, estimate + deviations * stretch


def _maximise_logistic_by_newton(
    *,
    design: FloatArray,
    y: IntArray,
    offset: FloatArray,
    weights: FloatArray,
    penalty: FloatArray,
) -> FloatArray | None:
    """Maximise a weighted logistic likelihood, by Newton's method with halved steps.

    `design` is (obs, term), `y` is 0 or 1, and `penalty` (term, term) is the precision of a normal
    prior around 0. This gives the coefficients, or None if there is no single maximum.
    """
    signs = 2 * y - 1

    def objective(coefficients: FloatArray) -> float:
        log_likelihood = weights @ log_expit(signs * (offset + design @ coefficients))
        return float(log_likelihood - coefficients @ penalty @ coefficients / 2)

    coefficients = np.zeros(design.shape[1])
    for _ in range(_MOST_NEWTON_STEPS):
        fitted = expit(offset + design @ coefficients)
        curvature = (design.T * (weights * fitted * (1 - fitted))) @ design + penalty
        if np.linalg.cond(curvature) > _SINGULAR:
            return None
        gradient = design.T @ (weights * (y - fitted)) - penalty @ coefficients
        step = np.linalg.solve(curvature, gradient)
        if abs(step).max() < _CONVERGED * (1 + abs(coefficients).max()):
            return coefficients + step

        before_step = objective(coefficients)
        while objective(coefficients + step) < before_step - _OBJECTIVE_ROUNDING:
            step /= 2
        coefficients = coefficients + step
    return None
