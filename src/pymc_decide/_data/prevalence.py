"""Read a prevalence, and draw from it. It is known, Dirichlet, or given as draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import log_softmax

from pymc_decide._data.names import as_mapping, by_label, plain
from pymc_decide._data.options import number, positive_number
from pymc_decide._types import Array, FloatArray

_SUM_TOLERANCE = 1e-6  #: by which stated probabilities may miss a sum of 1


@dataclass(frozen=True)
class Dirichlet:
    """A prevalence that is itself uncertain.

    Pass it as ``prevalence=``, in place of known class probabilities. Their means are the counts'
    shares of the total, and the larger that total is, the less they vary.

    Parameters
    ----------
    counts : mapping or pandas.Series
        A positive count for each label, such as the cases seen in a survey. These are the
        parameters of the Dirichlet distribution, and need not be whole numbers.

    See Also
    --------
    pymc_decide.estimate_prevalence : Estimate the mix of classes behind unlabelled rows.

    Examples
    --------
    >>> from pymc_decide import priors
    >>> priors.Dirichlet({"No": 90, "Yes": 10})
    Dirichlet(counts={'No': 90, 'Yes': 10})
    """

    counts: Mapping[Any, float]

    def __post_init__(self) -> None:
        counts = as_mapping(self.counts)
        if counts is None:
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
        """Draw log probabilities (size, label). Samples are repeated in their order."""
        if self.counts is not None:
            log_variates = log_gamma(self.counts, (size, len(self.counts)), rng)
            return log_softmax(log_variates, axis=1)
        values = self.mean if self.samples is None else self.samples
        return log(np.resize(values, (size, len(self.mean))))

    def draws(self, size: int, rng: np.random.Generator) -> FloatArray:
        return np.exp(self.log_draws(size, rng))

    def same_as(self, other: "Prevalence") -> bool:
        """Say whether both have the same Dirichlet counts or, without those, the same mean."""
        mine = self.mean if self.counts is None else self.counts
        theirs = other.mean if other.counts is None else other.counts
        return bool(np.allclose(mine, theirs, rtol=1e-9, atol=0))

    def describe(self, labels: Array) -> str:
        """Write each label's share and, if they are uncertain, the number of cases behind them."""
        shares = zip(labels.tolist(), self.mean, strict=True)
        text = ", ".join(f"{label}: {share:.3g}" for label, share in shares)
        if self.counts is None:
            return text
        return f"{text} (uncertain, {self.counts.sum():g} cases)"


def log(probability: FloatArray) -> FloatArray:
    """Take the logarithm, with no warning for a probability of 0."""
    with np.errstate(divide="ignore"):
        return np.log(probability)


def log_gamma(a: Any, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
    """Draw the logs of Gamma(a) variates.

    With U uniform, Gamma(a) = Gamma(a + 1) U^(1/a), which in logs cannot underflow.
    """
    log_variates = np.log(rng.standard_gamma(a + 1, shape))
    minus_log_uniform = rng.standard_exponential(shape)
    return log_variates - minus_log_uniform / a


def read_prevalence(value: Any, labels: Array, name: str = "prevalence") -> Prevalence:
    """Read the argument `name`: shares by label, a `Dirichlet`, or an estimated prevalence."""
    if isinstance(value, xr.Dataset) and "dirichlet_counts" in value:  # from estimate_prevalence
        value = Dirichlet(value["dirichlet_counts"].to_series())
    if isinstance(value, Dirichlet):
        counts = np.array(by_label(value.counts, labels, name), dtype=float)
        return Prevalence.from_counts(counts)
    mapping = as_mapping(value)
    if mapping is None:
        raise TypeError(
            f"{name} must be a mapping from label to probability, a priors.Dirichlet, or the "
            f"result of estimate_prevalence, not {value!r}."
        )

    # value_counts gives a 0 for each unused level of a categorical.
    known = set(labels.tolist())
    mapping = {
        label: share for label, share in mapping.items() if plain(label) in known or share != 0
    }
    shares = np.empty(len(labels))
    for k, share in enumerate(by_label(mapping, labels, name)):
        subject = f"The {name} of {plain(labels[k])!r}"
        shares[k] = number(share, subject)
        if shares[k] < 0:
            raise ValueError(f"{subject} is negative: {share}.")
    if abs(shares.sum() - 1) > _SUM_TOLERANCE:
        raise ValueError(f"{name} must sum to 1, but it sums to {shares.sum():.8g}.")
    return Prevalence(shares / shares.sum())


def stated_prevalence(value: Any, labels: Array) -> Prevalence | None:
    """Read a prevalence that may have been left as None."""
    return None if value is None else read_prevalence(value, labels)
