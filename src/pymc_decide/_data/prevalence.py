"""Class probabilities: known, Dirichlet, or given as draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import log_softmax

from pymc_decide._data.names import as_mapping, by_label, number, plain, positive_number
from pymc_decide._types import Array, FloatArray


@dataclass(frozen=True)
class Dirichlet:
    """A prevalence that is itself uncertain.

    Parameters
    ----------
    counts
        A positive count for each label, such as the cases seen in a survey.

    Examples
    --------
    >>> from pymc_decide import priors
    >>> priors.Dirichlet({"No": 90, "Yes": 10})
    Dirichlet(counts={'No': 90, 'Yes': 10})
    """

    counts: Mapping[Any, float]

    def __post_init__(self) -> None:
        if (counts := as_mapping(self.counts)) is None:
            raise TypeError(f"Dirichlet takes a mapping from label to count, not {self.counts!r}.")
        for label, count in counts.items():
            positive_number(count, f"The Dirichlet count of {label!r}")
        object.__setattr__(self, "counts", dict(counts))


@dataclass(frozen=True)
class Prevalence:
    """Class probabilities in the order of the labels."""

    mean: FloatArray
    counts: FloatArray | None = None  #: if it is a Dirichlet distribution
    samples: FloatArray | None = None  #: (draw, label), if it is part of a posterior's draws

    @classmethod
    def from_counts(cls, counts: FloatArray) -> "Prevalence":
        return cls(counts / counts.sum(), counts=counts)

    @classmethod
    def from_samples(cls, samples: FloatArray) -> "Prevalence":
        return cls(samples.mean(axis=0), samples=samples)

    def log_draws(self, size: int, rng: np.random.Generator) -> FloatArray:
        """(size, label). Samples are repeated in their order."""
        if self.counts is not None:
            return log_softmax(log_gamma(self.counts, (size, len(self.counts)), rng), axis=1)
        values = self.mean if self.samples is None else self.samples
        return log(np.resize(values, (size, len(self.mean))))

    def draws(self, size: int, rng: np.random.Generator) -> FloatArray:
        return np.exp(self.log_draws(size, rng))

    def same_as(self, other: "Prevalence") -> bool:
        mine, theirs = (p.mean if p.counts is None else p.counts for p in (self, other))
        return bool(np.allclose(mine, theirs, rtol=1e-9, atol=0))

    def describe(self, labels: Array) -> str:
        shares = zip(labels.tolist(), self.mean, strict=True)
        text = ", ".join(f"{label}: {share:.3g}" for label, share in shares)
        return text if self.counts is None else f"{text} (uncertain, {self.counts.sum():g} cases)"


def log(probability: FloatArray) -> FloatArray:
    """The logarithm, where 0 is an ordinary value."""
    with np.errstate(divide="ignore"):
        return np.log(probability)


def log_gamma(a: Any, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
    """Logs of gamma variates. Gamma(a) = Gamma(a + 1) U^(1/a), which in logs cannot underflow."""
    return np.log(rng.standard_gamma(a + 1, shape)) - rng.standard_exponential(shape) / a


def read_prevalence(value: Any, labels: Array, name: str = "prevalence") -> Prevalence:
    if isinstance(value, xr.Dataset) and "dirichlet_counts" in value:  # from estimate_prevalence
        value = Dirichlet(value["dirichlet_counts"].to_series())
    if isinstance(value, Dirichlet):
        return Prevalence.from_counts(np.array(by_label(value.counts, labels, name), dtype=float))
    if (mapping := as_mapping(value)) is None:
        raise TypeError(
            f"{name} must be a mapping from label to probability, a priors.Dirichlet, or the "
            f"result of estimate_prevalence, not {value!r}."
        )
    known, shares = set(labels.tolist()), np.empty(len(labels))
    # value_counts gives a 0 for each unused level of a categorical.
    mapping = {k: share for k, share in mapping.items() if plain(k) in known or share != 0}
    for k, share in enumerate(by_label(mapping, labels, name)):
        shares[k] = number(share, what := f"The {name} of {plain(labels[k])!r}")
        if shares[k] < 0:
            raise ValueError(f"{what} is negative: {share}.")
    if abs(shares.sum() - 1) > 1e-6:
        raise ValueError(f"{name} must sum to 1, but it sums to {shares.sum():.8g}.")
    return Prevalence(shares / shares.sum())


def stated_prevalence(value: Any, labels: Array) -> Prevalence | None:
    return None if value is None else read_prevalence(value, labels)
