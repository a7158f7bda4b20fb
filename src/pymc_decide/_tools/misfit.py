"""Signs, in unlabelled rows, that a model cannot tell their mix of classes.

There are two: a feature whose mean no mix of the classes explains, and probabilities that are
more extreme than the model itself expects.
"""

import math

import numpy as np
import scipy

from pymc_decide._data.names import quote
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.discriminant.posterior import gaussian_block
from pymc_decide._models.discriminant.product import Classes
from pymc_decide._prediction.draws import Scorer
from pymc_decide._prediction.prediction import Cases
from pymc_decide._results import spread_out
from pymc_decide._statistics.moments import flat
from pymc_decide._types import FloatArray
from pymc_decide._warnings import ModelWarning, warn

_SHIFT_CHANCE = 1e-4  #: of a false alarm in each direction, over all features
_LEAST_SHIFT = 0.3  #: in standard deviations
_DRAWS = 60  #: of the parameters
_SIMULATED_ROWS = 200  #: under each draw
_MOST_REAL_ROWS = 2000
_SURER = 3.0  #: standard deviations of the simulated spreads: chance gives it once in some 700
_FURTHEST = 30.0  #: log odds, so that a few remote rows do not decide
_LEAST_VARIANCE = 1e-12  #: so that constant log odds have a finite log spread
_ROUNDING = 1e-9


def warn_of_misfit(cases: Cases, prevalence_draws: FloatArray, is_corrected: bool) -> None:
    """Warn if the rows cast doubt on `prevalence_draws` (draw, label), their estimated mix.

    An estimate that `is_corrected` by held-out rows needs no calibration.
    """
    if cases.origin is None or not cases.shares_draws or cases.origin.posterior is None:
        return
    posterior = cases.origin.posterior

    shifted = _shifted_features(posterior, cases, prevalence_draws)
    if shifted is not None:
        warn(
            f"These rows fit no mix of the known classes: the mean of {shifted} is not where the "
            "classes would put it. There may be a new class, or another unit or instrument, and "
            "then the estimate is wrong.",
            ModelWarning,
        )
    elif not is_corrected and _is_overconfident(posterior, cases, prevalence_draws):
        warn(
            "This model is surer of these rows than of rows that follow it, so its probabilities "
            "are not calibrated, and the estimate is biased. Use Stack(), or "
            "BayesianDiscriminant() with its default covariance and prior.",
            ModelWarning,
        )


def _shifted_features(
    posterior: Posterior, cases: Cases, prevalence_draws: FloatArray
) -> str | None:
    """Name the features whose mean lies where the mix of the classes' means does not, if any.

    The comparison needs no normality.
    """
    generative = posterior.generative_part()
    if generative is None:
        return None
    block = gaussian_block(generative)
    if block is None or len(cases) < 2:
        return None
    values = cases.rows.used_by(generative.schema).values
    rows = np.ma.masked_invalid(block.coordinates.standard(values))

    class_means = flat(block.draws.classes.mean)  # (draw, label, feature)
    class_means = class_means[spread_out(len(prevalence_draws), len(class_means))]
    expected_mean = np.einsum("sk,skd->sd", prevalence_draws, class_means)
    shift = abs(rows.mean(axis=0) - expected_mean.mean(axis=0))

    _, class_spreads = block.outline()
    spread = class_spreads.max(axis=0)
    sampling_variance = np.maximum(rows.var(axis=0), spread**2) / rows.count(axis=0)
    standard_error = np.sqrt(expected_mean.var(axis=0) + sampling_variance)
    critical_z = -scipy.special.ndtri(_SHIFT_CHANCE / len(standard_error))

    is_significant = shift > critical_z * standard_error
    is_large = shift > _LEAST_SHIFT * spread
    is_shifted = np.ma.filled(is_significant & is_large, False)
    if not is_shifted.any():
        return None
    return quote(generative.schema.features[block.coordinates.columns[is_shifted]])


def _is_overconfident(posterior: Posterior, cases: Cases, prevalence_draws: FloatArray) -> bool:
    """Say whether the rows' log odds spread more than those of rows that the model simulates.

    They do, for example, where the model counts correlated features twice.
    """
    generative = posterior.as_generative()
    if generative is None or generative.informative_absences().any():
        return False
    thinned = generative.thinned(_DRAWS)
    scorer = thinned.scorer()

    kept = spread_out(min(len(cases), _MOST_REAL_ROWS), len(cases))
    real_spread = _log_spread(scorer, cases.rows.values[kept])
    tables = _simulate(thinned.draws, prevalence_draws, min(len(cases), _SIMULATED_ROWS))
    simulated_spreads = np.array([_log_spread(scorer, table) for table in tables])
    limit = simulated_spreads.mean() + _SURER * simulated_spreads.std() + _ROUNDING
    return bool(real_spread > limit)


def _log_spread(scorer: Scorer, rows: FloatArray) -> float:
    """Give the logarithm of the total variance of the rows' centred log likelihoods."""
    log_likelihood, _ = scorer.integrate(rows)
    relative = np.maximum(log_likelihood - log_likelihood.max(axis=1, keepdims=True), -_FURTHEST)
    centred = relative - relative.mean(axis=1, keepdims=True)
    return float(np.log(centred.var(axis=0).sum() + _LEAST_VARIANCE))


def _simulate(classes: Classes, prevalence_draws: FloatArray, n_rows: int) -> FloatArray:
    """Simulate tables (table, obs, feature), each under one draw of the parameters and the mix."""
    rng = np.random.default_rng(0)
    tables_per_draw = math.ceil(_DRAWS / len(classes))
    n_tables = len(classes) * tables_per_draw

    mixes = prevalence_draws[spread_out(n_tables, len(prevalence_draws))]
    edges = np.cumsum(mixes, axis=1)[:, None, :-1]
    codes = (rng.random((n_tables, n_rows, 1)) > edges).sum(axis=2)
    codes = codes.reshape(len(classes), -1)  # (draw, the rows of all its tables)

    uniform = rng.random((*codes.shape, classes.n_uniforms))
    rows = np.empty((*codes.shape, classes.width))
    for label in np.unique(codes):
        in_class = codes == label
        rows[in_class] = classes.from_uniform(label, uniform)[in_class]
    return rows.reshape(n_tables, n_rows, -1)
