"""Signs, in unlabelled rows, that a model cannot tell their mix of classes."""

from typing import Any

import numpy as np
import scipy

from pymc_decide._data.names import quote
from pymc_decide._models.discriminant.posterior import gaussian_block
from pymc_decide._prediction.prediction import Cases
from pymc_decide._results import spread_out
from pymc_decide._statistics.moments import flat
from pymc_decide._types import FloatArray
from pymc_decide._warnings import ModelWarning, warn

_SHIFT_CHANCE, _LEAST_SHIFT = 1e-4, 0.3  #: the second in standard deviations
_DRAWS, _ROWS = 60, 200  #: of the parameters, and of simulated rows under each
_SURER = 3.0  #: standard deviations of the simulated spreads: chance gives it once in some 700
_FURTHEST = 30.0  #: log odds, so that a few remote rows do not decide


def warn_of_misfit(cases: Cases, drawn: FloatArray, corrected: bool) -> None:
    """`drawn` are draws of the mix. One that is `corrected` needs no calibration."""
    found = _shifted_features(cases, drawn)
    if found is not None:
        warn(
            f"These rows fit no mix of the known classes: {found} There may be a new class, or "
            "another unit or instrument, and then the estimate is wrong.",
            ModelWarning,
        )
    elif not corrected and _too_sure(cases, drawn):
        warn(
            "This model is surer of these rows than of rows that follow it, so its probabilities "
            "are not calibrated, and the estimate is biased. Use Stack(), or "
            "BayesianDiscriminant() with its default covariance and prior.",
            ModelWarning,
        )


def _too_sure(cases: Cases, drawn: FloatArray) -> bool:
    """Whether the log odds spread more than under the model itself, as where it counts correlated
    features twice."""
    model = cases.origin.posterior if cases.origin is not None and cases.shares_draws else None
    if model is None or model.as_generative() is None or model.informative_absences().any():
        return False
    few = model.thinned(_DRAWS)
    scorer = few.scorer()

    def spread(some: FloatArray) -> float:
        logs = scorer.integrate(some)[0]
        odds = np.maximum(logs - logs.max(axis=1, keepdims=True), -_FURTHEST)
        return float(np.log((odds - odds.mean(axis=1, keepdims=True)).var(axis=0).sum() + 1e-12))

    own = spread(cases.rows.values[spread_out(min(len(cases), 10 * _ROWS), len(cases))])
    simulated = np.array([spread(one) for one in _simulate(few, drawn, min(len(cases), _ROWS))])
    return bool(own > simulated.mean() + _SURER * simulated.std() + 1e-9)


def _simulate(model: Any, drawn: FloatArray, n_rows: int) -> FloatArray:
    """(table, obs, feature), each under one draw of the parameters and of the mix."""
    classes, rng = model.draws, np.random.default_rng(0)
    n_tables = len(classes) * -(-_DRAWS // len(classes))
    edges = np.cumsum(drawn[spread_out(n_tables, len(drawn))], axis=1)[:, None, :-1]
    codes = (rng.random((n_tables, n_rows, 1)) > edges).sum(axis=2).reshape(len(classes), -1)
    uniform = rng.random((*codes.shape, classes.n_uniforms))
    rows = np.empty((*codes.shape, classes.width))
    for label in np.unique(codes):
        rows[codes == label] = classes.from_uniform(label, uniform)[codes == label]
    return rows.reshape(n_tables, n_rows, -1)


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
