"""Choose the covariances' structure by how well it predicts held-out labels.

The marginal likelihood cannot make this choice. It judges the fit to the features, and reads their
skew as a difference between the classes.

Among many features, shared classes that differ only in a few principal components are tried too.
The default prior spreads a difference over all directions, and so buries one that lies in few.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
from pymc_decide._models.discriminant.categorical import CategoricalBlock
from pymc_decide._models.discriminant.components import PrincipalAxes
from pymc_decide._models.discriminant.links import find_links
from pymc_decide._models.discriminant.numeric import GaussianFit
from pymc_decide._models.discriminant.prior_values import positive_by_label
from pymc_decide._models.discriminant.problem import LabelledRows, Problem
from pymc_decide._models.discriminant.product import Product
from pymc_decide._models.discriminant.settings import DiscriminantSettings
from pymc_decide._prediction.draws import log_posterior
from pymc_decide._runtime import slices
from pymc_decide._statistics.moments import STRUCTURES
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import holding_warnings
from pymc_decide.priors import Conjugate

FOLDS = 5  #: each one costs a fit of every structure
#: Standard errors by which another structure must beat the simplest: the best number of components
#: if those are tried, and otherwise the shared one. A covariance for each class makes rare, large
#: errors on skewed features, which few held-out rows may not show. The value was chosen with the
#: benchmark tables in view.
_MARGIN = 0.5
#: The larger of these two is enough for the choice.
_ENOUGH_ROWS = 2000
_ENOUGH_ROWS_PER_FEATURE = 50
_MOST_FULL_FEATURES = 500  #: beyond these, five fits of full covariances would take minutes
_COMPONENTS = (2, 4, 8, 16, 32)
_FEWEST_FEATURES_FOR_COMPONENTS = 16  #: among fewer, the default prior finds the signal by itself
_FEATURES_AND_ROWS_A_COMPONENT = 2  #: at least
_FOLD_DRAWS = 200
#: The run of each fold's fit. It has its own seed, so that the rows alone decide.
_FOLD_RUN = Run(
    draws=_FOLD_DRAWS,
    chains=1,
    seed=0,
    progressbar=False,
    sample_kwargs={},
    effort=FULL_EFFORT.for_choice(_FOLD_DRAWS),
)
_LEAST_LOG_PROBABILITY = np.log(np.finfo(float).eps)  #: which bounds the loss of a single row


class _Candidate(NamedTuple):
    structure: str
    n_components: int = 0


_SHARED = _Candidate("shared")


def choose_structure(
    settings: DiscriminantSettings, training: Training
) -> tuple[DiscriminantSettings, Confusion | None]:
    """Give the settings with the structure of least held-out log loss, and its confusion matrix.

    `training` holds labelled rows, after any transforms. Where none of them can be held out, the
    settings stay as they are.
    """
    if not len(training.rows):
        return settings, None
    candidates = _candidates(settings, training)
    training, units = _rows_for_choice(training)
    fold_settings = replace(
        settings, prior=Conjugate(), sampler="auto", run=_FOLD_RUN, n_components=0
    )

    def score(prepared: Prepared, fold: Fold) -> FloatArray | None:
        with holding_warnings():
            return _score_fold(
                fold_settings, candidates, train=prepared.training, test=training.take(fold.test)
            )

    folds = folds_of(_assign_folds(training.codes, units))
    results = cross_fit(training, folds, score, description=None)
    fold_scores = []
    held_out_rows = []
    for fold, result in zip(folds, results, strict=True):
        if result is not None:
            fold_scores.append(result)
            held_out_rows += fold.test.tolist()
    if not fold_scores:
        return settings, None

    scores = np.concatenate(fold_scores, axis=1)  # (candidate, obs, 1 + label)
    losses = dict(zip(candidates, scores[:, :, 0], strict=True))
    probabilities = dict(zip(candidates, scores[:, :, 1:], strict=True))
    counts = training.counts[held_out_rows]
    in_components = [candidate for candidate in candidates if candidate.n_components]
    simplest = min(in_components or [_SHARED], key=lambda candidate: counts @ losses[candidate])
    best = min(candidates, key=lambda other: _excess_loss(losses[other], losses[simplest], counts))
    confusion = Confusion.of(probabilities[best], training.codes[held_out_rows], counts)
    chosen = replace(settings, structure=STRUCTURES[best.structure], n_components=best.n_components)
    return chosen, confusion


def _candidates(settings: DiscriminantSettings, training: Training) -> list[_Candidate]:
    """List what is to be tried. The statistics of the first give those of all the others."""
    n_features = int(training.rows.schema.numeric.sum())
    candidates = [_SHARED]
    if 0 < n_features <= _MOST_FULL_FEATURES:
        candidates.insert(0, _Candidate("full"))
    if n_features > 1:
        candidates.append(_Candidate("diagonal"))

    # A belief about one feature, or heavy tails, have no place among the components.
    takes_components = settings.has_default_prior and not settings.student
    if takes_components and n_features >= _FEWEST_FEATURES_FOR_COMPONENTS:
        most = min(n_features, training.counts.sum()) / _FEATURES_AND_ROWS_A_COMPONENT
        candidates += [_Candidate("shared", size) for size in _COMPONENTS if size <= most]
    return candidates


def _rows_for_choice(training: Training) -> tuple[Training, IntArray | None]:
    """Give no more rows than the choice needs, and the units that no fold may part."""
    n_features = int(training.rows.schema.numeric.sum())
    training, units = Prepared(training).for_inner_folds
    enough_rows = max(_ENOUGH_ROWS, _ENOUGH_ROWS_PER_FEATURE * n_features)
    # It takes more rows where they count for less than one apiece.
    most_rows = int(enough_rows / min(training.counts.mean(), 1))
    if len(training.rows) <= most_rows:
        return training, units
    rng = np.random.default_rng(0)
    kept = np.sort(rng.choice(len(training.rows), size=most_rows, replace=False))
    if units is not None:
        units = units[kept]
    return training.take(kept), units


def _assign_folds(codes: IntArray, units: IntArray | None) -> IntArray:
    """Give the number of each row's fold, or -1 for the only row of a class.

    Each class's rows go to the folds in turn, from the central ones outward. So the folds are
    alike, and depend on no seed.
    """
    if units is not None:
        unit_codes = pd.factorize(units)[0]
        return inner_folds(codes, unit_codes, n_folds=FOLDS, rng=np.random.default_rng(0))
    place_in_class = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    class_size = np.bincount(codes)[codes]
    return np.where(class_size > 1, place_in_class % FOLDS, -1)


def _excess_loss(losses: FloatArray, rival_losses: FloatArray, counts: FloatArray) -> float:
    """Give a structure's mean loss less its rival's, with the margin for chance added."""
    differences = losses - rival_losses
    mean = np.average(differences, weights=counts)
    standard_error = np.sqrt(counts @ (differences - mean) ** 2) / counts.sum()
    return mean + _MARGIN * standard_error


def _score_fold(
    settings: DiscriminantSettings, candidates: list[_Candidate], *, train: Training, test: Training
) -> FloatArray | None:
    """Fit each candidate to the `train` rows, and score it on the `test` rows.

    The result is (candidate, obs, 1 + label): each row's log loss, and its probabilities under even
    class shares. It is None where the training rows leave no column that varies.
    """
    all_columns = SufficientStatistics.of(STRUCTURES[candidates[0].structure], train)
    sufficient = all_columns.select(all_columns.useful())
    if sufficient.numeric is None and not sufficient.levels:
        return None
    schema = sufficient.schema
    test_rows = test.rows.used_by(schema).values
    concentration = positive_by_label(settings.concentration, sufficient.labels, "concentration")
    prevalence = Prevalence.from_counts(concentration + sufficient.rows)
    categorical_log_density = _categorical_log_density(sufficient, test_rows)

    student_rows = None
    if settings.student:
        numeric_values = train.rows.used_by(schema).values[:, schema.numeric]
        student_rows = (numeric_values, train.codes, train.counts)

    log_densities = [categorical_log_density] * len(candidates)
    if sufficient.numeric is not None:
        log_densities = []
        for problem in _problems(settings, candidates, sufficient, concentration, student_rows):
            fit, _ = GaussianFit.of(problem)
            posterior = Product(
                labels=sufficient.labels, schema=schema, blocks=(fit.block,), prevalence=prevalence
            )
            batches = slices(len(test_rows), fit.block.floats_per_row)
            numeric_log_density = [posterior.log_predictive(test_rows[batch]) for batch in batches]
            log_densities.append(categorical_log_density + np.concatenate(numeric_log_density))

    scores = []
    for log_density in log_densities:
        log_probability = log_posterior(log_density, prevalence.mean)
        of_true_label = log_probability[np.arange(len(test_rows)), test.codes]
        log_loss = -np.maximum(of_true_label, _LEAST_LOG_PROBABILITY)
        scores.append(np.c_[log_loss, softmax(log_density, axis=1)])
    return np.array(scores)


def _problems(
    settings: DiscriminantSettings,
    candidates: list[_Candidate],
    sufficient: SufficientStatistics,
    concentration: FloatArray,
    student_rows: LabelledRows | None,
) -> Iterator[Problem]:
    """Give each candidate's problem. Those of components follow from the shared one."""
    shared = None
    axes = None
    for candidate in candidates:
        if not candidate.n_components:
            structure = STRUCTURES[candidate.structure]
            problem = Problem.of(
                replace(settings, structure=structure),
                sufficient.with_structure(structure),
                concentration=concentration,
                transforms=None,
                rows=student_rows,
            )
            shared = problem if candidate == _SHARED else shared
            yield problem
            continue

        assert shared is not None
        if candidate.n_components >= shared.statistics.width:  # as where most columns are constant
            yield shared
            continue
        axes = axes or PrincipalAxes.of(shared.expected)
        yield shared.in_components(axes.leading(candidate.n_components, shared.expected))


def _categorical_log_density(sufficient: SufficientStatistics, rows: FloatArray) -> FloatArray:
    """Give the categorical columns' log predictive density (obs, label) under any structure."""
    if not sufficient.levels:
        return np.zeros((len(rows), len(sufficient.labels)))
    links = find_links(sufficient.levels, sufficient.pairs)
    block = CategoricalBlock.of(
        schema=sufficient.schema, counts=sufficient.levels, links=links, size=1, seed=0
    )
    return block.log_predictive(rows)
