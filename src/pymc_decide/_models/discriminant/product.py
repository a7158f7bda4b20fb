"""A generative model whose blocks of columns are independent given the class.

Rows are (obs, feature) in the user's units, with codes for levels. A NaN is marginalised.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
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
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._prediction.draws import Scorer, WeightedDraws, log_posterior
from pymc_decide._results import spread_out
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

#: Of imputed data sets that carry a row. Each has the parameters integrated out, so fewer will do
#: than of plain draws: with 16, nine in ten probabilities are within 0.07 of their mean over seeds.
_ENOUGH_IMPUTATIONS = 16


class Block(Protocol):
    """A generative family's posterior for some of the columns."""

    @property
    def draws(self) -> "Draws": ...

    @property
    def closed_form(self) -> "ClosedForm | None": ...

    def leaving_out(self, features: BoolArray) -> "Block": ...

    def added_to(self, features: FeatureModel) -> FeatureModel:
        """With the outline of its own columns."""


class Draws(Block, Protocol):
    """A block's class densities under draws of its parameters. One draw means known values."""

    def __len__(self) -> int: ...

    @property
    def floats_per_row(self) -> int: ...

    @property
    def n_uniforms(self) -> int:
        """How many numbers `from_uniform` needs for a row."""

    def take(self, draws: Any) -> Self: ...

    def average(self) -> Self: ...

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """New arrays: what is particular to each label (obs, label, draw), and (obs, draw)."""

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        """(obs, label, draw), up to a term that labels share. Equal rows give equal bits."""

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        """(obs,): what turns the block's log densities into ones of the user's units."""

    def typicality(self, rows: FloatArray) -> FloatArray: ...

    def from_uniform(self, label: int, uniform: FloatArray, out: FloatArray) -> None:
        """Fill its columns of `out` (draw, n, feature) from `uniform` (draw, n, n_uniforms)."""

    def dataset(self, schema: Schema) -> xr.Dataset:
        """Its parameters along ``sample``, with the user's names."""


class ClosedForm(Protocol):
    """A block whose parameters integrate out exactly, so that no draw needs a weight."""

    @property
    def size(self) -> int:
        """The number of draws that it makes on request."""

    @property
    def floats_per_row(self) -> int: ...

    def drawing(self, size: int) -> Block:
        """The same, with fewer of those."""

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """(obs, label), on the scale of its draws' densities."""

    def log_density_under(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        """(obs, label, draw) under some of its draws, up to a term that labels share."""

    def typicality(self, rows: FloatArray) -> FloatArray: ...

    def case_sampler(self, rng: np.random.Generator) -> "CaseSampler": ...


class CaseSampler(Protocol):
    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        """Add draws of each row's log densities, given that row, to `out` (obs, label, draw).

        The draws from ``edges[i, c]`` up to ``edges[i, c + 1]`` suppose row i to be of class c.
        """


@dataclass(frozen=True)
class Classes:
    """The densities of whole rows under draws of all parameters."""

    parts: tuple[Draws, ...]
    n_labels: int
    width: int

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def n_draws(self) -> int:
        return len(self)

    @property
    def floats_per_row(self) -> int:
        return max(part.floats_per_row for part in self.parts)

    @property
    def n_uniforms(self) -> int:
        return sum(part.n_uniforms for part in self.parts)

    def take(self, draws: Any) -> "Classes":
        return replace(self, parts=tuple(part.take(draws) for part in self.parts))

    def thinned(self, most: int) -> "Classes":
        return self.take(spread_out(min(most, len(self)), len(self)))

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        return reduce(iadd, (part.relative_log_density(rows) for part in self.parts))

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """As a scorer needs it: what labels share is left out where it weighs no draws."""
        if draws is None and len(self) > 1:
            return self.whole_log_density(rows)
        chosen = self if draws is None or len(self) == 1 else self.take(draws)
        specific = chosen.relative_log_density(rows)
        return specific, np.zeros(specific.shape[::2])

    def whole_log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        specific, common = zip(*(part.log_density(rows) for part in self.parts), strict=True)
        return reduce(iadd, specific), reduce(iadd, common)

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        return reduce(iadd, (part.log_jacobian(rows) for part in self.parts))

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.min([part.typicality(rows) for part in self.parts], axis=0)

    def from_uniform(self, label: int, uniform: FloatArray) -> FloatArray:
        """(draw, n, n_uniforms) -> (draw, n, feature) rows of one class."""
        rows, start = np.empty((*uniform.shape[:2], self.width)), 0
        for part in self.parts:
            part.from_uniform(label, uniform[..., start : start + part.n_uniforms], rows)
            start += part.n_uniforms
        return rows


@dataclass(frozen=True)
class Product(Posterior):
    """A generative posterior: it classifies, simulates and marginalises."""

    labels: Array
    schema: Schema
    blocks: tuple[Block, ...]
    prevalence: Prevalence
    seed: int = 0

    @property
    def draws(self) -> Classes:
        parts = tuple(block.draws for block in self.blocks)
        return Classes(parts, len(self.labels), len(self.schema.features))

    @property
    def closed_forms(self) -> list[ClosedForm]:
        """One for each block, or none if any block lacks it."""
        forms = [form for block in self.blocks if (form := block.closed_form) is not None]
        return forms if len(forms) == len(self.blocks) else []

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        prior = prevalence or self.prevalence
        if self.closed_forms:
            return ExactScorer(self, prior)
        return WeightedDraws(self.draws, prior, self.seed)

    def leaving_out(self, features: BoolArray) -> "Product":
        return replace(self, blocks=tuple(block.leaving_out(features) for block in self.blocks))

    def informative_absences(self) -> BoolArray:
        """With those that explain the absence of another."""
        found = np.zeros(len(self.schema.features), bool)
        for one in (one for block in self.blocks for one in getattr(block, "absences", ())):
            found[[one.column, *one.covariates.column]] = True
        return found

    def feature_model(self) -> FeatureModel:
        none = FeatureModel.spanning(self.schema, np.empty(0), np.empty(0))
        found = replace(none, log_density=self.log_predictive, support=None)
        return reduce(lambda so_far, block: block.added_to(so_far), self.blocks, found)

    def thinned(self, most: int) -> "Product":
        if forms := self.closed_forms:
            return (
                self
                if forms[0].size <= most
                else replace(self, blocks=tuple(one.drawing(most) for one in forms))
            )
        if len(self.draws) <= most:
            return self
        kept, shares = spread_out(most, len(self.draws)), self.prevalence
        if shares.samples is not None:
            shares = replace(shares, samples=shares.samples[kept])
        return replace(self, blocks=self.draws.take(kept).parts, prevalence=shares)

    def generative_part(self) -> "Product":
        return self

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """(obs, label): log p(x | label) but for the Jacobian, which no parameter changes."""
        if forms := self.closed_forms:
            return reduce(iadd, (form.log_predictive(rows) for form in forms))
        specific, common = self.draws.whole_log_density(rows)
        return logsumexp(specific + common[:, None], axis=2) - np.log(specific.shape[2])

    def prevalence_draws(self, prevalence: Prevalence | None = None) -> FloatArray:
        """(draw, label), to go with `draws`."""
        rng = np.random.default_rng([self.seed, 1])
        return (prevalence or self.prevalence).draws(len(self.draws), rng)

    def dataset(self, chains: int) -> xr.Dataset:
        """The draws with the user's names, along ``chain`` and ``draw``."""
        shares = xr.Dataset({"class_prob": (("sample", "label"), self.prevalence_draws())})
        parts = [part.dataset(self.schema) for part in self.draws.parts]
        merged = xr.merge([*parts, shares], combine_attrs="no_conflicts")
        return by_chain(merged.assign_coords(label=self.labels), chains)


@dataclass
class ExactScorer(Scorer):
    """Scores in closed form. All rows share the variates behind their per-case draws, which are
    therefore right for each row on its own, and not jointly across rows."""

    posterior: Product
    prior: Prevalence

    @property
    def n_parameter_draws(self) -> int:
        return self.posterior.closed_forms[0].size

    @property
    def floats_per_row(self) -> int:
        return max(form.floats_per_row for form in self.posterior.closed_forms)

    @cached_property
    def _imputed(self) -> Any:
        """The block that is a mixture over imputed data sets, if there is one."""
        forms = self.posterior.closed_forms
        return next((form for form in forms if getattr(form, "is_imputed", False)), None)

    @property
    def weighted(self) -> bool:
        return self._imputed is not None

    @property
    def least_ess(self) -> float:
        if self._imputed is None:
            return super().least_ess
        return min(_ENOUGH_IMPUTATIONS, len(self._imputed.members) / 4)

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        if self._imputed is None:
            return self.posterior.log_predictive(rows), np.full(len(rows), float(self.n_draws))
        logs, ess = self._imputed.predictive_with_ess(rows, self.prior.mean)
        for form in self.posterior.closed_forms:
            if form is not self._imputed:
                logs = logs + form.log_predictive(rows)
        return logs, ess

    def case_draws(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each label is supposed true in its predictive share of the draws."""
        shares = np.exp(log_posterior(self.posterior.log_predictive(rows), self.prior.mean))
        edges, (log_prevalence, samplers) = boundaries(shares, self.n_draws), self._samplers
        result = _kernels.normal.start(log_prevalence, edges)
        for sampler in samplers:
            sampler.add(rows, edges, result)
        _kernels.draws.normalise(result)
        return result, np.full((1, self.n_draws), 1 / self.n_draws)

    def log_joint(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        each = (form.log_density_under(rows, draws) for form in self.posterior.closed_forms)
        return reduce(iadd, each) + self._log_prior[:, draws]

    def typicality(self, rows: FloatArray) -> FloatArray:
        return np.min([form.typicality(rows) for form in self.posterior.closed_forms], axis=0)

    @cached_property
    def _log_prior(self) -> FloatArray:
        return self.prior.log_draws(self.n_draws, np.random.default_rng([self.posterior.seed, 1])).T

    @cached_property
    def _samplers(self) -> tuple[FloatArray, list[CaseSampler]]:
        """Unnormalised log class probabilities without and with the row, and each block's part."""
        prior, rng = self.prior, np.random.default_rng([self.posterior.seed, 2])
        shape = (2, len(prior.mean), self.n_draws)
        what = f"{self.n_draws:,} draws a case, of {shape[1]:,} labels,"
        require_memory(6 * shape[1] * shape[2], what, "Fit with fewer draws=.")
        if prior.counts is not None:
            logs = log_gamma(prior.counts[:, None] + np.arange(2)[:, None, None], shape, rng)
        else:
            logs = np.broadcast_to(log(prior.mean)[:, None], shape).copy()
        return logs, [form.case_sampler(rng) for form in self.posterior.closed_forms]
