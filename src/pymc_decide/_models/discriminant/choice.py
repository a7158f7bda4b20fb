"""Choose the covariances' structure by how well it predicts held-out labels.

The marginal likelihood cannot make this choice. It judges the fit to the features, and reads their
skew as a difference between the classes.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.training import Training
from pymc_decide._fitting.confusion import Confusion
from pymc_decide._fitting.cross_fit import Fold, cross_fit, folds_of
from pymc_decide._fitting.effort import FULL_EFFORT
from pymc_decide._fitting.folds import inner_folds
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.run import Run
from pymc_decide._fitting.sufficient import SufficientStatistics
from pymc_decide._models.discriminant.categorical import CategoricalBlock, find_links
from pymc_decide._models.discriminant.numeric import GaussianFit
from pymc_decide._models.discriminant.prior import positive_by_label
from pymc_decide._models.discriminant.problem import (
    Problem,
    Settings,
)
from pymc_decide._models.discriminant.product import Product
from pymc_decide._prediction.draws import log_posterior
from pymc_decide._runtime import slices
from pymc_decide._statistics.moments import STRUCTURES, Structure
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import holding_warnings
from pymc_decide.priors import Conjugate

FOLDS = 5  #: each one costs a fit of every structure
#: Standard errors by which another structure must beat the shared one. A covariance for each class
#: makes rare, large errors on skewed features, which few held-out rows may not show. The value was
#: chosen with the benchmark tables in view.
_MARGIN = 0.5
_ROWS, _ROWS_A_FEATURE = 2000, 50  #: enough for the choice: the larger of the two
_MOST_FULL_FEATURES = 500  #: beyond these, five fits of full covariances would take minutes
_FOLD_DRAWS = 200
#: It has its own seed, so that the rows alone decide.
_RUN = Run(
    draws=_FOLD_DRAWS,
    chains=1,
    seed=0,
    progressbar=False,
    sample_kwargs={},
    effort=FULL_EFFORT.for_choice(_FOLD_DRAWS),
)
_LEAST_LOG = np.log(np.finfo(float).eps)


def choose_structure(settings: Settings, training: Training) -> tuple[Structure, Confusion | None]:
    """From labelled rows, after any transforms; and what it said of the rows that it never saw.
    Where none can be held out, it is the structure of `settings`."""
    found, codes, counts = _held_out(settings, training)
    if not found:
        return settings.structure, None
    losses = {name: one[:, 0] for name, one in found.items()}

    def excess(name: str) -> float:
        mean = np.average(gaps := losses[name] - losses["shared"], weights=counts)
        return mean + _MARGIN * np.sqrt(counts @ (gaps - mean) ** 2) / counts.sum()

    best = min(losses, key=excess)
    return STRUCTURES[best], Confusion.of(found[best][:, 1:], codes, counts)


def _held_out(
    settings: Settings, training: Training
) -> tuple[dict[str, FloatArray], IntArray, FloatArray]:
    """What `_one_fold` gives for each structure; the rows' labels, and what they count for."""
    width = int(training.rows.schema.numeric.sum())
    if not len(training.rows):
        return {}, training.codes, training.counts
    training, units = Prepared(training).for_inner_folds
    most = int(max(_ROWS, _ROWS_A_FEATURE * width) / min(training.counts.mean(), 1))
    if len(training.rows) > most:
        some = np.sort(np.random.default_rng(0).choice(len(training.rows), most, False))
        training, units = training.take(some), None if units is None else units[some]
    names = ["full", "shared", "diagonal"][width > _MOST_FULL_FEATURES : 2 + (width > 1)]
    names = names if width else ["shared"]
    settings = replace(settings, prior=Conjugate(), sampler="auto", run=_RUN)

    def score(prepared: Prepared, fold: Fold) -> FloatArray | None:
        with holding_warnings():
            return _one_fold(settings, names, prepared.training, training.take(fold.test))

    folds = folds_of(_folds(training.codes, units))
    found, scored = [], []
    for fold, losses in zip(folds, cross_fit(training, folds, score, None), strict=True):
        if losses is not None:
            found.append(losses)
            scored += fold.test.tolist()
    by_name = dict(zip(names, np.concatenate(found, axis=1), strict=True)) if found else {}
    return by_name, training.codes[scored], training.counts[scored]


def _folds(codes: IntArray, units: IntArray | None) -> IntArray:
    """Each class's rows go to the folds in turn, from the central ones outward. So the folds are
    alike, and depend on no seed. The only row of a class has -1."""
    if units is not None:
        return inner_folds(codes, pd.factorize(units)[0], FOLDS, np.random.default_rng(0))
    turn = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    return np.where(np.bincount(codes)[codes] > 1, turn % FOLDS, -1)


def _one_fold(
    settings: Settings, names: list[str], train: Training, test: Training
) -> FloatArray | None:
    """(structure, obs, 1 + label): each row's log loss, and its probabilities under even class
    shares. None where the other rows leave no column that varies."""
    given = SufficientStatistics.of(STRUCTURES[names[0]], train)
    tally = given.select(given.useful())
    if tally.numeric is None and not tally.levels:
        return None
    rows, numeric = test.rows.used_by(tally.schema).values, tally.schema.numeric
    concentration = positive_by_label(settings.concentration, tally.labels, "concentration")
    shares = Prevalence.from_counts(concentration + tally.rows)
    common: FloatArray = np.zeros((len(rows), len(tally.labels)))
    found = []
    if tally.levels:
        links = find_links(tally.levels, tally.pairs)
        common = CategoricalBlock.of(tally.schema, tally.levels, links, 1, 0).log_predictive(rows)
    each = (
        (train.rows.used_by(tally.schema).values[:, numeric], train.codes, train.counts)
        if settings.student
        else None
    )
    for structure in (STRUCTURES[name] for name in names):
        logs = common
        if tally.numeric is not None:
            own = replace(settings, structure=structure)
            problem = Problem.of(own, tally.with_structure(structure), concentration, None, each)
            block = GaussianFit.of(problem)[0].block
            numbers = Product(tally.labels, tally.schema, (block,), shares)
            parts = slices(len(rows), block.floats_per_row)
            logs = logs + np.concatenate([numbers.log_predictive(rows[part]) for part in parts])
        truth = log_posterior(logs, shares.mean)[np.arange(len(rows)), test.codes]
        found.append(np.c_[-np.maximum(truth, _LEAST_LOG), softmax(logs, axis=1)])
    return np.array(found)
