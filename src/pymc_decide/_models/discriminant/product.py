"""A generative model whose blocks of columns are independent given the class.

The numeric columns, the categorical ones and the informatively missing values are each a block.
Here are the protocols that a block follows, the `Product` of blocks, and its scorer in closed form.

Rows are (obs, feature) in the user's units, with codes for levels. A NaN is marginalised.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any, Protocol, Self

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_decide import _kernels
from pymc_decide._data.prevalence import Prevalence, log, log_gamma
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.inference_data import by_chain
from pymc_decide._fitting.mixtures import boundaries
from pymc_decide._fitting.population import Population
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.discriminant.typicality import LatePopulation, typicality
from pymc_decide._prediction.draws import Scorer, WeightedDraws, log_posterior
from pymc_decide._results import spread_out
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

#: Of imputed data sets that carry a row. Each has the parameters integrated out, so fewer will do
#: than of plain draws: with 16, nine in ten probabilities are within 0.07 of their mean over seeds.
_ENOUGH_IMPUTATIONS = 16

# Each of these follows the fit's seed, to give a random stream for one purpose.
_PREVALENCE_STREAM = 1
_CASE_STREAM = 2


class Block(Protocol):
    """A generative family's posterior for some of the columns."""

    @property
    def draws(self) -> "Draws":
        """Whole draws of its parameters."""

    @property
    def closed_form(self) -> "ClosedForm | None":
        """The block with its parameters integrated out, if that can be done exactly."""

    def leaving_out(self, features: BoolArray) -> "Block":
        """Give the block for rows in which a NaN in these features says nothing of the label."""

    def added_to(self, features: FeatureModel) -> FeatureModel:
        """Add the outline of the block's columns to a model of the features."""


class Draws(Block, Protocol):
    """A block's class densities under draws of its parameters. One draw means known values."""

    def __len__(self) -> int: ...

    @property
    def floats_per_row(self) -> int:
        """The working memory that the densities of a row need."""

    @property
    def n_uniforms(self) -> int:
        """How many numbers `from_uniform` needs for a row."""

    def take(self, draws: IntArray | list[int] | slice) -> Self: ...

    def average(self) -> Self:
        """Give the mean of each parameter, as a single draw."""

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give new arrays: each label's term (obs, label, draw), and the shared (obs, draw)."""

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        """(obs, label, draw): log densities, up to a term that labels share.

        Equal rows give equal bits.
        """

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        """(obs,): what turns the block's log densities into ones of the user's units."""

    def typicality(self, rows: FloatArray) -> FloatArray:
        """(obs,): the largest over labels of the probability of a row further out."""

    def from_uniform(self, label: int, uniform: FloatArray, out: FloatArray) -> None:
        """Fill its columns of `out` (draw, n, feature) from `uniform` (draw, n, n_uniforms)."""

    def dataset(self, schema: Schema) -> xr.Dataset:
        """Give its parameters along ``sample``, with the user's names."""


class ClosedForm(Protocol):
    """A block whose parameters integrate out exactly, so that no draw needs a weight."""

    @property
    def size(self) -> int:
        """The number of draws that it makes on request."""

    @property
    def floats_per_row(self) -> int:
        """The working memory that `log_predictive` needs for a row."""

    def drawing(self, size: int) -> Block:
        """Give the same block, but making only `size` draws on request."""

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """(obs, label): log p(x | label), on the scale of its draws' densities."""

    def log_density_under(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        """(obs, label, draw): log densities under these draws, up to a term that labels share."""

    def typicality(self, rows: FloatArray) -> FloatArray:
        """(obs,): the largest over labels of the predictive probability of a row further out."""

    def case_sampler(self, rng: np.random.Generator) -> "CaseSampler": ...


class CaseSampler(Protocol):
    """It draws a block's log densities for each row, from the posterior that includes that row."""

    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        """Add draws of each row's log densities, given that row, to `out` (obs, label, draw).

        The draws from ``edges[i, c]`` up to ``edges[i, c + 1]`` suppose row i to be of class c.
        """


def _sum_in_place(arrays: Iterable[FloatArray]) -> FloatArray:
    """Add the arrays up in the first of them, which must be the caller's to overwrite."""
    return reduce(iadd, arrays)


def _least_typicality(blocks: Iterable[Draws | ClosedForm], rows: FloatArray) -> FloatArray:
    """Give the typicality (obs,) of each row in the block in which it is least typical."""
    return np.min([block.typicality(rows) for block in blocks], axis=0)


@dataclass(frozen=True)
class Classes:
    """The densities of whole rows under draws of all parameters."""

    parts: tuple[Draws, ...]  #: the draws of each block
    n_labels: int
    width: int  #: the number of features
    population: Population | LatePopulation | None = None

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def n_draws(self) -> int:
        return len(self)

    @property
    def floats_per_row(self) -> int:
        return max(block.floats_per_row for block in self.parts)

    @property
    def n_uniforms(self) -> int:
        return sum(block.n_uniforms for block in self.parts)

    def take(self, draws: IntArray | list[int] | slice) -> "Classes":
        return replace(self, parts=tuple(block.take(draws) for block in self.parts))

    def thinned(self, most: int) -> "Classes":
        """Keep at most so many draws, evenly spaced."""
        return self.take(spread_out(min(most, len(self)), len(self)))

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        """(obs, label, draw): log densities, up to a term that labels share."""
        return _sum_in_place(block.relative_log_density(rows) for block in self.parts)

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Give `whole_log_density` as a scorer needs it.

        The term that labels share only weighs the draws. So it is left at 0 if there is a single
        draw, or if particular `draws` are asked for.
        """
        chosen = self
        if len(self) > 1:
            if draws is None:
                return self.whole_log_density(rows)
            chosen = self.take(draws)
        specific = chosen.relative_log_density(rows)
        n_rows, _, n_draws = specific.shape
        return specific, np.zeros((n_rows, n_draws))

    def whole_log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give each label's term (obs, label, draw), and the term that they share (obs, draw)."""
        by_block = [block.log_density(rows) for block in self.parts]
        specific, common = zip(*by_block, strict=True)
        return _sum_in_place(specific), _sum_in_place(common)

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        """(obs,): what turns these log densities into ones of the user's units."""
        return _sum_in_place(block.log_jacobian(rows) for block in self.parts)

    def typicality(self, rows: FloatArray) -> FloatArray:
        return typicality(self.population, rows, partial(_least_typicality, self.parts))

    def from_uniform(self, label: int, uniform: FloatArray) -> FloatArray:
        """Turn uniform numbers (draw, n, n_uniforms) into rows (draw, n, feature) of one class."""
        rows = np.empty((*uniform.shape[:2], self.width))
        start = 0
        for block in self.parts:
            stop = start + block.n_uniforms
            block.from_uniform(label, uniform[..., start:stop], rows)
            start = stop
        return rows


@dataclass(frozen=True)
class Product(Posterior):
    """A generative posterior: it classifies, simulates and marginalises."""

    labels: Array
    schema: Schema
    blocks: tuple[Block, ...]
    prevalence: Prevalence
    seed: int = 0
    population: Population | LatePopulation | None = None  #: it judges typicality, if there is one

    @property
    def draws(self) -> Classes:
        return Classes(
            parts=tuple(block.draws for block in self.blocks),
            n_labels=len(self.labels),
            width=len(self.schema.features),
            population=self.population,
        )

    @property
    def closed_forms(self) -> list[ClosedForm]:
        """The closed form of each block, or an empty list if any block lacks it."""
        forms = []
        for block in self.blocks:
            form = block.closed_form
            if form is None:
                return []
            forms.append(form)
        return forms

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        if prevalence is None:
            prevalence = self.prevalence
        if self.closed_forms:
            return ExactScorer(self, prevalence)
        return WeightedDraws(self.draws, prevalence, self.seed)

    def leaving_out(self, features: BoolArray) -> "Product":
        return replace(self, blocks=tuple(block.leaving_out(features) for block in self.blocks))

    def informative_absences(self) -> BoolArray:
        """Mark the informatively missing features, and those that explain their absence."""
        is_informative = np.zeros(len(self.schema.features), bool)
        for block in self.blocks:
            for absence in getattr(block, "absences", ()):
                is_informative[[absence.column, *absence.covariates.column]] = True
        return is_informative

    def feature_model(self) -> FeatureModel:
        """Start from a model of no features, and let each block add its columns."""
        blank = FeatureModel.spanning(self.schema, np.empty(0), np.empty(0))
        features = replace(blank, log_density=self.log_predictive, support=None)
        for block in self.blocks:
            features = block.added_to(features)
        return features

    def thinned(self, most: int) -> "Product":
        forms = self.closed_forms
        if forms:
            if forms[0].size <= most:
                return self
            return replace(self, blocks=tuple(form.drawing(most) for form in forms))

        draws = self.draws
        if len(draws) <= most:
            return self
        kept = spread_out(most, len(draws))
        prevalence = self.prevalence
        if prevalence.samples is not None:
            prevalence = replace(prevalence, samples=prevalence.samples[kept])
        return replace(self, blocks=draws.take(kept).parts, prevalence=prevalence)

    def generative_part(self) -> "Product":
        return self

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """(obs, label): log p(x | label) but for the Jacobian, which no parameter changes."""
        forms = self.closed_forms
        if forms:
            return _sum_in_place(form.log_predictive(rows) for form in forms)
        specific, common = self.draws.whole_log_density(rows)
        n_draws = specific.shape[2]
        return logsumexp(specific + common[:, None], axis=2) - np.log(n_draws)

    def prevalence_draws(self, prevalence: Prevalence | None = None) -> FloatArray:
        """(draw, label): class probabilities to go with `draws`, by default the model's."""
        if prevalence is None:
            prevalence = self.prevalence
        rng = np.random.default_rng([self.seed, _PREVALENCE_STREAM])
        return prevalence.draws(len(self.draws), rng)

    def dataset(self, chains: int) -> xr.Dataset:
        """Give the draws with the user's names, along ``chain`` and ``draw``."""
        prevalence = xr.Dataset({"class_prob": (("sample", "label"), self.prevalence_draws())})
        by_block = [block.dataset(self.schema) for block in self.draws.parts]
        merged = xr.merge([*by_block, prevalence], combine_attrs="no_conflicts")
        return by_chain(merged.assign_coords(label=self.labels), chains)


@dataclass
class ExactScorer(Scorer):
    """The scorer of a product whose blocks all have a closed form.

    All rows share the variates behind their per-case draws, which are therefore right for each row
    on its own, and not jointly across rows.
    """

    posterior: Product
    prior: Prevalence

    @property
    def n_parameter_draws(self) -> int:
        return self.posterior.closed_forms[0].size

    @property
    def floats_per_row(self) -> int:
        return max(form.floats_per_row for form in self.posterior.closed_forms)

    @cached_property
    def _imputed_block(self) -> Any:
        """The `ConjugateBlock` that is a mixture over imputed data sets, or None."""
        for form in self.posterior.closed_forms:
            if getattr(form, "is_imputed", False):
                return form
        return None

    @property
    def weighted(self) -> bool:
        return self._imputed_block is not None

    @property
    def least_ess(self) -> float:
        if self._imputed_block is None:
            return super().least_ess
        return min(_ENOUGH_IMPUTATIONS, len(self._imputed_block.members) / 4)

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        imputed = self._imputed_block
        if imputed is None:
            return self.posterior.log_predictive(rows), np.full(len(rows), float(self.n_draws))
        log_predictive, ess = imputed.predictive_with_ess(rows, self.prior.mean)
        for form in self.posterior.closed_forms:
            if form is not imputed:
                log_predictive = log_predictive + form.log_predictive(rows)
        return log_predictive, ess

    def case_draws(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Draw class probabilities, supposing each label true in its predictive share of draws."""
        predictive = np.exp(log_posterior(self.posterior.log_predictive(rows), self.prior.mean))
        edges = boundaries(predictive, self.n_draws)
        log_prevalence, samplers = self._case_samplers

        draws = _kernels.normal.start(log_prevalence, edges)
        for sampler in samplers:
            sampler.add(rows, edges, draws)
        _kernels.draws.normalise(draws)  # from log joint densities to probabilities, in place
        weights = np.full((1, self.n_draws), 1 / self.n_draws)
        return draws, weights

    def log_joint(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        by_block = (form.log_density_under(rows, draws) for form in self.posterior.closed_forms)
        return _sum_in_place(by_block) + self._log_prior[:, draws]

    def typicality(self, rows: FloatArray) -> FloatArray:
        by_classes = partial(_least_typicality, self.posterior.closed_forms)
        return typicality(self.posterior.population, rows, by_classes)

    @cached_property
    def _log_prior(self) -> FloatArray:
        """(label, draw): the log class probabilities that go with whole parameter draws."""
        rng = np.random.default_rng([self.posterior.seed, _PREVALENCE_STREAM])
        return self.prior.log_draws(self.n_draws, rng).T

    @cached_property
    def _case_samplers(self) -> tuple[FloatArray, list[CaseSampler]]:
        """Unnormalised log class probabilities, and each block's sampler, from one random stream.

        The probabilities are (2, label, draw): without the row in that class, and with it.
        """
        rng = np.random.default_rng([self.posterior.seed, _CASE_STREAM])
        n_labels = len(self.prior.mean)
        n_draws = self.n_draws
        require_memory(
            6 * n_labels * n_draws,
            f"{n_draws:,} draws a case, of {n_labels:,} labels,",
            "Fit with fewer draws=.",
        )
        shape = (2, n_labels, n_draws)
        if self.prior.counts is None:
            log_prevalence = np.broadcast_to(log(self.prior.mean)[:, None], shape).copy()
        else:
            added_rows = np.arange(2)[:, None, None]
            log_prevalence = log_gamma(self.prior.counts[:, None] + added_rows, shape, rng)
        return log_prevalence, [form.case_sampler(rng) for form in self.posterior.closed_forms]
