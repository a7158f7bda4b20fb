"""What the rest of the package may ask of a family.

Rows are (obs, feature) in the user's units, with codes for levels. A NaN is marginalised.
"""

from typing import Any, Protocol, Self

import numpy as np
import xarray as xr

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._families.record import Record
from pymc_decide._prediction.scorer import Scorer
from pymc_decide._types import Array, FloatArray, IntArray


class Degenerate(ValueError):
    """An estimate or a posterior does not exist for these data."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause


class Posterior(Protocol):
    """Any fitted family: it classifies."""

    @property
    def labels(self) -> Array: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def prevalence(self) -> Prevalence: ...

    @property
    def seed(self) -> int: ...

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer: ...


class Fit(Protocol):
    """What a family's fit offers to its estimator."""

    @property
    def posterior(self) -> Posterior: ...

    @property
    def class_rows(self) -> FloatArray: ...

    def plug_in(self, estimate: str) -> Posterior: ...

    def record(self) -> Record: ...


class Block(Protocol):
    """A generative family's posterior for some of the columns."""

    @property
    def draws(self) -> "Draws": ...

    @property
    def closed_form(self) -> "ClosedForm | None": ...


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

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """(obs, label), on the scale of its draws' densities."""

    def typicality(self, rows: FloatArray) -> FloatArray: ...

    def case_sampler(self, rng: np.random.Generator) -> "CaseSampler": ...


class CaseSampler(Protocol):
    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        """Add draws of each row's log densities, given that row, to `out` (obs, label, draw).

        The draws from ``edges[i, c]`` up to ``edges[i, c + 1]`` suppose row i to be of class c.
        """
