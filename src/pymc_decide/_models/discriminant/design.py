"""A discriminant before its posterior is found: screened training data, and a prior.

A `Design` can be solved, turned into a PyMC model, or asked for draws from its prior. Here it is
made from rows in memory; `batches` makes it from batches and from Dask arrays.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from pymc_decide._checks.watchlist import Exposure
from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._fitting.confusion import Confusion
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.sufficient import SufficientStatistics
from pymc_decide._models.discriminant import gibbs
from pymc_decide._models.discriminant.absences import AbsenceBlock
from pymc_decide._models.discriminant.belief_steps import prior_draws
from pymc_decide._models.discriminant.categorical import CategoricalBlock
from pymc_decide._models.discriminant.checks import require_small_graph, warn_of_two_values
from pymc_decide._models.discriminant.choice import choose_structure
from pymc_decide._models.discriminant.fit import Discriminant, blocks_of
from pymc_decide._models.discriminant.gaussians import Gaussians, prior_dof
from pymc_decide._models.discriminant.links import find_links, without_lone_lines
from pymc_decide._models.discriminant.numeric import GaussianFit
from pymc_decide._models.discriminant.posterior import GaussianDraws
from pymc_decide._models.discriminant.prior_values import positive_by_label
from pymc_decide._models.discriminant.problem import LabelledRows, Problem
from pymc_decide._models.discriminant.product import Draws, Product
from pymc_decide._models.discriminant.settings import DiscriminantSettings
from pymc_decide._models.discriminant.typicality import population_for
from pymc_decide._statistics.absences import NEEDS_A_COLUMN, Absence
from pymc_decide._statistics.missing_values import Statistics
from pymc_decide._statistics.normal_scores import NormalScores
from pymc_decide._types import Array, FloatArray

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class Design:
    """The sufficient statistics of screened training rows, with the settings and the prior."""

    settings: DiscriminantSettings
    all_columns: SufficientStatistics
    used_columns: SufficientStatistics  #: those that screening kept
    concentration: FloatArray  #: (label,): of the Dirichlet prior on the class probabilities
    absences: tuple[Absence, ...]  #: the models of the informatively missing columns
    #: The held-out confusion matrix from the choice of the structure, if that was made under this
    #: design's own prior.
    confusion: Confusion | None

    # The rest concerns the numeric columns in use, and is None if there are none.
    problem: Problem | None = None  #: their statistics and prior, in the units of the solvers
    exposure: Exposure | None = None  #: what a saved file would tell of single training rows
    #: Their statistics before any lone row was hidden. A loaded model that hid one lacks them.
    observed: Statistics | None = None

    @classmethod
    def of(cls, settings: DiscriminantSettings, prepared: Prepared) -> "Design":
        """Make the design of rows in memory. Under "auto", cross-validation picks the structure."""
        training = prepared.training
        schema = training.rows.schema
        require_room(settings, training)
        transforms = None
        if settings.gaussianize and schema.numeric.any():
            transforms, training = NormalScores.learn_and_apply(training)

        settings = settings.for_table(training.labels, schema)
        confusion = None
        if settings.chooses_structure:
            settings, confusion = choose_structure(settings, training.sample())

        all_columns = SufficientStatistics.watched(settings.structure, training)
        screening = prepared.screen(all_columns)
        is_used = screening.is_useful
        is_used_number = schema.numeric & is_used
        asks_for_class_variances = not (settings.chooses_structure or settings.structure.pooled)
        if asks_for_class_variances and not settings.run.effort.is_refit:
            suspects = is_used_number & ~screening.is_leak
            warn_of_two_values(prepared.training.rows.values, schema.features, suspects)

        student_rows = None
        if settings.student:
            numeric_values = training.rows.values[:, is_used_number]
            student_rows = (numeric_values, training.codes, training.counts)
        if transforms is not None:
            transforms = transforms.select(is_used[schema.numeric])
        return cls.from_statistics(
            settings,
            all_columns=all_columns,
            used_columns=all_columns.select(is_used),
            absences=prepared.absences,
            confusion=confusion,
            transforms=transforms,
            student_rows=student_rows,
        )

    @classmethod
    def from_statistics(
        cls,
        settings: DiscriminantSettings,
        *,
        all_columns: SufficientStatistics,
        used_columns: SufficientStatistics,
        absences: tuple[Absence, ...],
        confusion: Confusion | None = None,
        transforms: NormalScores | None = None,
        student_rows: LabelledRows | None = None,
    ) -> "Design":
        """Add the prior to the statistics of screened rows.

        The cells by which a file would give a row away count in no covariance. That holds for the
        fit itself, so that it agrees with its file.
        """
        labels = used_columns.labels
        design = cls(
            settings=settings,
            all_columns=all_columns,
            used_columns=used_columns,
            concentration=positive_by_label(settings.concentration, labels, "concentration"),
            absences=absences,
            confusion=confusion if settings.has_default_prior else None,
        )
        if used_columns.numeric is None:
            return design

        watchlist = all_columns.watchlist
        assert watchlist is not None
        # Both schemas mark columns of the user's table. This marks the same among all_columns.
        is_used = used_columns.schema.used[all_columns.schema.used]
        exposure = watchlist.exposure(
            is_used[all_columns.schema.numeric], hidden=settings.hides_lone_rows
        )
        to_fit = used_columns
        if settings.hides_lone_rows and watchlist.can_hide:
            to_fit = all_columns.with_lone_rows_hidden().select(is_used)
        problem = Problem.of(
            settings,
            to_fit,
            concentration=design.concentration,
            transforms=transforms,
            rows=student_rows,
        )

        observed: Statistics | None = used_columns.numeric
        if watchlist.inherited is not None and watchlist.inherited.n_cells_apart:
            observed = None
        return replace(design, problem=problem, exposure=exposure, observed=observed)

    @property
    def sampler(self) -> str:
        """The sampler that runs. Categorical columns alone have an exact posterior."""
        return "exact" if self.problem is None else self.problem.sampler

    def solve(self, prepared: Prepared | None) -> Discriminant:
        """Find the posterior of the numeric columns, the categorical ones and the absences.

        The `prepared` rows, where there are any, give the model by which typicality is judged.
        """
        used = self.used_columns
        run = self.settings.run
        if self.sampler == "exact":
            run.require_only(set(), "the exact sampler")
        elif self.sampler == "gibbs":
            run.require_only({"tune"}, "the Gibbs sampler")

        gaussian = None
        prevalence = Prevalence.from_counts(self.concentration + used.rows)
        n_draws = run.case_draws
        if self.problem is not None:
            gaussian, class_probabilities = GaussianFit.of(self.problem)
            if self.exposure is not None:
                gaussian = gaussian.with_exposure(self.exposure, self.observed)
            if class_probabilities is not None:
                prevalence = Prevalence.from_samples(class_probabilities)
            if gaussian.block.closed_form is None:  # the other blocks must match its draws
                n_draws = len(gaussian.block.draws)

        levels = self._categorical_block(n_draws, run.seed)
        missing = AbsenceBlock(
            absences=self.absences,
            n_labels=len(used.labels),
            left_out=None,
            size=n_draws,
            seed=run.seed,
        )
        population = None
        if prepared is not None:
            population = population_for(self.settings.structure, prepared, run.effort)
        posterior = Product(
            labels=used.labels,
            schema=used.schema,
            blocks=blocks_of(gaussian, levels, missing),
            prevalence=prevalence,
            seed=run.seed,
            population=population,
        )
        return Discriminant(
            settings=self.settings,
            posterior=posterior,
            class_rows=used.rows,
            gaussian=gaussian,
            levels=levels,
            missing=missing,
            confusion=self.confusion,
        )

    def graph(self) -> "pm.Model":
        """Build the PyMC model, with what the prior learned held at its average."""
        from pymc_decide._models.discriminant.graph import Graph, add_levels, labels_only

        used = self.used_columns
        if self.absences:
            columns = [absence.column for absence in self.absences]
            raise ValueError(NEEDS_A_COLUMN.format(quote(used.schema.features[columns])))

        if self.problem is None:
            model = labels_only(used.labels, self.concentration, used.rows)
        else:
            prior = self.problem.prior
            average_prior = None if prior is None else prior.average
            model = Graph.of(self.problem, average_prior).for_user()
        levels = self._categorical_block(n_draws=1, seed=0)
        if levels is not None:
            add_levels(model, levels, used.schema)
        return model

    def prior_predictive(self, n_draws: int, seed: int) -> xr.Dataset:
        """Draw the parameters from the prior, and under each draw one row of each class."""
        labels = self.used_columns.labels
        schema = self.used_columns.schema
        rng = np.random.default_rng(seed)

        blocks: list[Draws] = []
        if self.problem is not None:
            gaussians = _gaussians_from_prior(self.problem, n_draws, rng)
            blocks.append(GaussianDraws(self.problem.coordinates, self.problem.lift(gaussians)))
        levels = self._categorical_block(n_draws, seed)
        if levels is not None:
            blocks.append(levels.prior_draws())
        prior = Product(
            labels=labels,
            schema=schema,
            blocks=tuple(blocks),
            prevalence=Prevalence.from_counts(self.concentration),
            seed=seed,
        )

        classes = prior.draws
        uniforms = rng.random((len(labels), n_draws, 1, classes.n_uniforms))
        by_class = [classes.from_uniform(label, uniform) for label, uniform in enumerate(uniforms)]
        rows = np.hstack(by_class)[None]  # (chain, draw, label, feature)

        result = prior.dataset(chains=1)
        dims = ("chain", "draw", "label")
        if schema.numeric.any():
            result["x"] = ((*dims, "feature"), rows[..., schema.numeric])
        if not schema.numeric.all():
            result["x_level"] = ((*dims, "categorical"), _levels_in(rows, schema))
            result.coords["categorical"] = schema.features[~schema.numeric]
        return result

    def _categorical_block(self, n_draws: int, seed: int) -> CategoricalBlock | None:
        """Give the posterior of the categorical columns, if there are any."""
        used = self.used_columns
        if not used.levels:
            return None
        # A link ties a column to another that nearly repeats it, so that it does not count twice.
        links = without_lone_lines(find_links(used.levels, used.pairs))
        return CategoricalBlock.of(
            schema=used.schema, counts=used.levels, links=links, size=n_draws, seed=seed
        )


def require_room(settings: DiscriminantSettings, training: Training | LazyTraining) -> None:
    """Refuse what is too large for the sampler, before any work is done.

    Under covariance="auto" no structure has been chosen yet. The check is then made for "shared",
    which needs the least room of those that need a sampler.
    """
    is_numeric = training.rows.schema.numeric
    structure = settings.structure
    if settings.sampler_for(incomplete=False) == "nuts":
        # Any table has at least two labels.
        require_small_graph(structure, n_labels=2, n_features=int(is_numeric.sum()))
        return
    if not isinstance(training, Training) or training.rows.complete or settings.run.effort.is_refit:
        return

    values = training.rows.values[:, is_numeric]
    varies = np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)
    values = values[:, varies]
    if not structure.independent and np.isnan(values).any():
        n_covariances, _, n_features = structure.shape(len(training.labels), values.shape[1])
        gibbs.require_room(settings.run, n_covariances * n_features**2, n_features)


def _gaussians_from_prior(problem: Problem, n_draws: int, rng: np.random.Generator) -> Gaussians:
    """Draw the classes' parameters from the prior: directly if it is conjugate, or else by PyMC."""
    if problem.prior is None:
        from pymc_decide._models.discriminant.graph import Graph

        return Graph.of(problem, None).prior_draws(n_draws, int(rng.integers(2**31)))

    members = problem.prior.members
    if problem.beliefs is None:
        draws = members.draw(n_draws, rng)
    else:
        draws = prior_draws(members, problem.beliefs, size=n_draws, rng=rng)
    if problem.settings.student:
        draws = replace(draws, dof=prior_dof(n_draws, rng))
    return draws


def _levels_in(rows: FloatArray, schema: Schema) -> Array:
    """Give the levels (..., categorical feature) whose codes are in the `rows` (..., feature)."""
    column_levels = [levels for levels in schema.feature_levels if levels is not None]
    column_codes = np.moveaxis(rows[..., ~schema.numeric].astype(int), -1, 0)
    columns = [
        levels.astype(object)[codes]
        for levels, codes in zip(column_levels, column_codes, strict=True)
    ]
    return np.stack(columns, axis=-1)
