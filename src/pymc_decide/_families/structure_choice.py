"""Choose a discriminant's covariance structure by how well it predicts held-out labels.

The marginal likelihood cannot make this choice. It judges the fit to the features, and reads their
skew as a difference between the classes.
"""

from dataclasses import replace

import numpy as np

from pymc_decide._data.parameters import positive_by_label
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.training import Training
from pymc_decide._families.categorical.blocks import CategoricalBlock
from pymc_decide._families.categorical.links import find_links
from pymc_decide._families.gaussian.blocks import ConjugateBlock, GaussianBlock
from pymc_decide._families.gaussian.fit import GaussianFit
from pymc_decide._families.gaussian.problem import Problem
from pymc_decide._families.gaussian.settings import Settings
from pymc_decide._families.gaussian.structure import STRUCTURES, Structure
from pymc_decide._families.product import Product
from pymc_decide._families.tally import Tally
from pymc_decide._prediction.scorer import log_posterior
from pymc_decide._runtime.blocks import slices
from pymc_decide._sampling.run import Run
from pymc_decide._types import BoolArray, FloatArray, IntArray
from pymc_decide._warnings import holding_warnings

FOLDS = 5
#: Standard errors by which another structure must beat the shared one. A covariance for each class
#: makes rare, large errors on skewed features, which few held-out rows may not show.
_MARGIN = 0.5
_ROWS, _ROWS_A_FEATURE = 2000, 50  #: enough for the choice: the larger of the two
_MOST_FULL_FEATURES = 500  #: beyond these, five fits of full covariances would take minutes
_RUN = Run(200, 1, 0, False, {}, brief=200)  #: its own seed, so that the rows alone decide
_LEAST_LOG = np.log(np.finfo(float).eps)


def choose_structure(settings: Settings, training: Training) -> Structure:
    """From labelled rows, after any maps. Where none can be held out, it is that of `settings`."""
    if not (losses := _held_out_losses(settings, training)):
        return settings.structure

    def excess(name: str) -> float:
        gaps = losses[name] - losses["shared"]
        return gaps.mean() + _MARGIN * gaps.std() / np.sqrt(len(gaps))

    return STRUCTURES[min(losses, key=excess)]


def _held_out_losses(settings: Settings, training: Training) -> dict[str, FloatArray]:
    """Each structure's log loss for each row."""
    width = int(training.rows.schema.numeric.sum())
    if width == 0:
        return {}
    if len(training.rows) > (most := max(_ROWS, _ROWS_A_FEATURE * width)):
        training = training.take(np.random.default_rng(0).choice(len(training.rows), most, False))
    names = ["full", "shared", "diagonal"][width > _MOST_FULL_FEATURES : 2 + (width > 1)]
    settings = replace(settings, sampler="auto", run=_RUN)
    fold = _folds(training)
    with holding_warnings():
        found = [
            _one_fold(settings, names, training, fold == f) for f in np.unique(fold[fold >= 0])
        ]
    if not (found := [one for one in found if one is not None]):
        return {}
    return dict(zip(names, np.concatenate(found, axis=1), strict=True))


def _folds(training: Training) -> IntArray:
    """Each class's rows go to the folds in turn, from the central ones outward. So the folds are
    alike, and depend on neither a seed, nor the units, nor the order of the rows or the columns.
    The only row of a class has -1."""
    values, codes = training.rows.values[:, training.rows.schema.numeric], training.codes
    values = np.ma.masked_invalid(values)
    with np.errstate(all="ignore"):
        distance = (((values - values.mean(axis=0)) / values.std(axis=0)) ** 2).sum(axis=1)
    order, sizes = np.lexsort([distance.filled(0), codes]), np.bincount(codes)
    fold = np.empty(len(codes), int)
    fold[order] = (np.arange(len(codes)) - (np.cumsum(sizes) - sizes)[codes[order]]) % FOLDS
    return np.where(sizes[codes] > 1, fold, -1)


def _one_fold(
    settings: Settings, names: list[str], training: Training, held: BoolArray
) -> FloatArray | None:
    """(structure, obs); or None where the other rows leave no numeric column that varies."""
    train, test = (training.take(np.flatnonzero(rows)) for rows in (~held, held))
    given = Tally.of(STRUCTURES[names[0]], train)
    tally = given.select(given.useful())
    if tally.numeric is None:
        return None
    rows, numeric = test.rows.used_by(tally.schema).values, tally.schema.numeric
    concentration = positive_by_label(settings.concentration, tally.labels, "concentration")
    shares = Prevalence.from_counts(concentration + tally.rows)
    common: FloatArray = np.zeros((len(rows), len(tally.labels)))
    losses = []
    if tally.levels:
        links = find_links(tally.levels, tally.pairs)
        common = CategoricalBlock.of(tally.schema, tally.levels, links, 1, 0).log_predictive(rows)
    each = (
        (train.rows.used_by(tally.schema).values[:, numeric], train.codes)
        if settings.student
        else None
    )
    for structure in (STRUCTURES[name] for name in names):
        own = replace(settings, structure=structure)
        problem = Problem.of(own, tally.with_structure(structure), concentration, None, each)
        block = _posterior(problem)
        numbers = Product(tally.labels, tally.schema, (block,), shares)
        parts = slices(len(rows), block.floats_per_row)
        logs = np.concatenate([numbers.log_predictive(rows[part]) for part in parts])
        logs = log_posterior(common + logs, shares.mean)[np.arange(len(rows)), test.codes]
        losses.append(-np.maximum(logs, _LEAST_LOG))
    return np.array(losses)


def _posterior(problem: Problem) -> GaussianBlock:
    """For normal classes, missing values stand at the moments that EM expects of them."""
    if problem.settings.student or problem.prior is None:
        return GaussianFit.of(problem)[0].block
    return ConjugateBlock(
        problem.coordinates, problem.prior.members.updated(problem.expected), 1, 0
    )
