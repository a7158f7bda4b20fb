"""How long a sampler runs, whether to trust its chains, and their draws as ArviZ takes them."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_decide._data.names import counted, fix_seed, quote, whole_number
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, warn

CLASS = "class"  #: the labels' dimension in draws and graphs: ArviZ 1 cannot summarise "label"
REMEDIES = "To mend this,"  #: opens the advice in a warning about chains
_refit_draws = ContextVar("refit_draws", default=0)
_pooled = ContextVar("pooled", default=False)
_choosing = ContextVar("choosing", default=False)
_OWN_ARGUMENTS = {"draws", "chains", "random_seed", "progressbar", "model", "return_inferencedata"}
#: Those of pm.sample's arguments that nutpie takes too, with the same meaning.
_TUNING_ARGUMENTS = {"tune", "target_accept", "cores"}
_CERTAIN = 1e-10
_MOST_RHAT = 1.01
_LEAST_ESS = 400
_SUSPECTS = 12
_SAMPLERS = {
    "NUTS": "NUTS (Hoffman and Gelman 2014) from a PyMC model",
    "Gibbs": "a Gibbs sampler",
    "Hamiltonian": "Hamiltonian Monte Carlo (Neal 2011) within a Gibbs sampler",
}


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def refitting(draws: int) -> AbstractContextManager[None]:
    """Within this, a fit is one of many, also inside a stack or a pipeline.

    Only its predictions are used, so it keeps at most `draws` draws, and it leaves the checks of
    the table to the fit on all rows.
    """
    return _setting(_refit_draws, draws)


def is_refit() -> bool:
    return bool(_refit_draws.get())


def pooling() -> AbstractContextManager[None]:
    """Within this, a fit is a member of a stack, which uses only its predictions."""
    return _setting(_pooled, True)


def is_pooled() -> bool:
    return _pooled.get()


def choosing() -> AbstractContextManager[None]:
    """Within this, a refit only serves to choose among models or to weigh them. No result shows
    its predictions, so they may be rough."""
    return _setting(_choosing, True)


def is_choosing() -> bool:
    return _choosing.get()


@dataclass(frozen=True)
class Run:
    draws: int
    chains: int
    seed: int
    progressbar: bool
    sample_kwargs: dict[str, Any]

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> "Run":
        extra = {} if params["sample_kwargs"] is None else params["sample_kwargs"]
        if not isinstance(extra, Mapping):
            raise TypeError(
                f"sample_kwargs must be a dict of pm.sample's arguments, not {extra!r}."
            )
        if taken := _OWN_ARGUMENTS & set(extra):
            raise ValueError(
                f"sample_kwargs cannot set {quote(sorted(taken))}. Use the estimator's own draws=, "
                "chains=, random_state= and progressbar=."
            )
        return cls(
            whole_number(params["draws"], "draws", least=2),
            whole_number(params["chains"], "chains"),
            fix_seed(params["random_state"]),
            bool(params["progressbar"]) and not is_refit(),
            dict(extra),
        )

    def arguments(self) -> dict[str, Any]:
        """What `read` turns into this."""
        names = ("draws", "chains", "progressbar", "sample_kwargs")
        return {name: getattr(self, name) for name in names} | {"random_state": self.seed}

    def require_only(self, honoured: set[str], sampler: str) -> None:
        """For a sampler that is not NUTS. In a refit, the fit to all rows has checked this."""
        if not is_refit() and (others := set(self.sample_kwargs) - honoured):
            raise ValueError(
                f"sample_kwargs has {quote(sorted(others))}, which {sampler} cannot honour. Drop "
                'that, or pass sampler="nuts".'
            )

    @property
    def size(self) -> int:
        return self.draws * self.chains

    @property
    def case_draws(self) -> int:
        """Those that are kept. In a refit NUTS still makes all, which its own checks need."""
        return min(_refit_draws.get() or self.size, self.size)

    @property
    def needs_pymc(self) -> bool:
        """Whether `sample_kwargs` ask for more than tuning, which only ``pm.sample`` can give."""
        return not set(self.sample_kwargs) <= _TUNING_ARGUMENTS


@cache
def arviz() -> Any:
    """The module, without the notice of a coming version that its first line gives on import."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        return import_module("arviz")


def _has_data_trees() -> bool:
    return not arviz().__version__.startswith("0.")


def inference_data(groups: dict[str, xr.Dataset]) -> Any:
    """What this version's ``pm.sample`` returns."""
    groups = {
        name: group.rename(label=CLASS) if "label" in group.dims else group
        for name, group in groups.items()
    }
    return xr.DataTree.from_dict(groups) if _has_data_trees() else arviz().InferenceData(**groups)


def group_of(idata: Any, name: str) -> Any:
    """A group as a Dataset. What has no such group comes back as it is."""
    group = getattr(idata, name, idata)
    return group.to_dataset() if isinstance(group, xr.DataTree) else group


def pareto_smooth(log_likelihood: FloatArray) -> tuple[FloatArray, FloatArray]:
    """(obs, draw) -> the log weights that leave each row out, and their Pareto k (obs,)."""
    with np.errstate(all="ignore"):
        if not _has_data_trees():
            return arviz().psislw(-log_likelihood)
        from arviz_stats.base import array_stats

        return array_stats.psislw(log_likelihood.copy(), axis=-1)


def default_transform(variable: Any) -> Any:
    """What PyMC would map this variable's support by; None if that is the whole line."""
    from pymc.distributions.transforms import _default_transform

    return _default_transform(variable.owner.op, variable)


def with_statistics(posterior: xr.Dataset, stats: xr.Dataset | None) -> dict[str, xr.Dataset]:
    """The groups for `inference_data`."""
    if stats is None:
        return {"posterior": posterior}
    coords = {dim: posterior[dim].values for dim in ("chain", "draw")}
    return {"posterior": posterior, "sample_stats": stats.copy(deep=True).assign_coords(coords)}


def by_chain(samples: xr.Dataset, chains: int) -> xr.Dataset:
    """Cut the leading dimension ``sample`` into ``chain`` and ``draw``."""
    draws = samples.sizes["sample"] // chains
    variables = {
        name: (
            ("chain", "draw", *one.dims[1:]),
            one.values.reshape(chains, draws, *one.shape[1:]),
            one.attrs,
        )
        for name, one in samples.items()
    }
    coords = {"chain": np.arange(chains), "draw": np.arange(draws), **samples.coords}
    return xr.Dataset(variables, coords, samples.attrs)


def likelihood_dataset(values: FloatArray, run: Run, index: Any) -> xr.Dataset:
    """From (obs, draw). ArviZ 1 refuses a row that is equally certain in all draws, so values
    that round to 0 are parted by less than any result could show."""
    parted = _CERTAIN * np.linspace(1, 2, run.size)
    values = np.where(abs(values) < _CERTAIN, -parted, values)
    by_chain = values.T.reshape(run.chains, run.draws, len(values))
    coords = {"chain": np.arange(run.chains), "draw": np.arange(run.draws)}
    coords["obs"] = np.arange(len(values)) if index is None else index
    return xr.Dataset({"y": (("chain", "draw", "obs"), by_chain)}, coords)


def worst_of(values: FloatArray) -> tuple[float, float]:
    """(chain, draw, parameter) -> ArviZ's largest rank-normalised R-hat, and least bulk ESS
    (Vehtari et al. 2021)."""
    az, every = arviz(), xr.Dataset({"value": (("chain", "draw", "parameter"), values)})
    with np.errstate(all="ignore"):
        r_hat = az.rhat(every)["value"].values.max() if len(values) > 1 else np.nan
        return float(r_hat), float(az.ess(every)["value"].values.min())


@dataclass(frozen=True)
class Diagnostics:
    """The worst over all parameters."""

    divergences: int
    r_hat: float  #: NaN for one chain
    ess: float
    sampler: str = "NUTS"

    @classmethod
    def of(
        cls, values: FloatArray, stats: xr.Dataset | None, other: str = "Gibbs"
    ) -> "Diagnostics":
        """From (chain, draw, parameter), and the statistics of NUTS. Any `other` sampler has
        none."""
        divergences = 0 if stats is None else int(np.sum(stats.get("diverging", 0)))
        return cls(divergences, *worst_of(_suspects(values)), other if stats is None else "NUTS")

    @property
    def faults(self) -> list[str]:
        findings = (
            (self.divergences > 0, counted(self.divergences, "divergence")),
            (self.r_hat > _MOST_RHAT, f"R-hat up to {self.r_hat:.3f}"),
            (not self.ess >= _LEAST_ESS, f"an effective sample size (ESS) of {self.ess:.0f}"),
        )
        return [finding for found, finding in findings if found]

    def warn(self) -> None:
        if not self.faults:
            return
        remedies = ["take more draws= or sample_kwargs={'tune': 2000}"]
        if self.sampler == "Hamiltonian":
            remedies = ["take more draws=", "use sampler='nuts'"]
        if self.divergences:
            remedies.insert(0, "pass sample_kwargs={'target_accept': 0.99}")
        if self.sampler == "Gibbs":
            remedies.append("drop columns that are nearly all missing")
        warn(
            f"{self.sampler} sampling gave {' and '.join(self.faults)}, so the results may be "
            f"wrong. {REMEDIES} {', or '.join(remedies)}.",
            SamplingWarning,
        )


def describe_convergence(chains: tuple[Diagnostics, ...]) -> str:
    if not chains:
        return ""
    r_hat, ess = np.max([one.r_hat for one in chains]), min(one.ess for one in chains)
    worst = "undefined" if np.isnan(r_hat) else f"at most {r_hat:.3f}"
    return f"; R-hat was {worst} and the effective sample size at least {ess:,.0f}"


def describe_chains(run: Run, checks: Diagnostics) -> str:
    nuts = checks.sampler == "NUTS"
    return (
        f"The posterior was sampled with {_SAMPLERS[checks.sampler]}"
        f", in {counted(run.chains, 'chain')} of {run.draws:,} draws (seed {run.seed})"
        + (f", with {counted(checks.divergences, 'divergence')}" if nuts else "")
        + f"{describe_convergence((checks,))}."
    )


def standardised_by_run(values: FloatArray, lengths: IntArray) -> FloatArray:
    """Chains made of consecutive runs under different priors, as if they had one target."""
    runs = [run for run in np.split(values, np.cumsum(lengths)[:-1], axis=1) if run.shape[1]]
    centred = [run - run.mean(axis=(0, 1)) for run in runs]
    return np.concatenate([run / (run.std(axis=(0, 1)) + 1e-300) for run in centred], axis=1)


def _suspects(values: FloatArray) -> FloatArray:
    """The parameters that mix worst, in their level or their spread, for ArviZ to judge.

    Batch means find them at a small part of the cost of ranking every parameter's draws.
    """
    n_chains, n_draws, n_parameters = values.shape
    if n_parameters <= 4 * _SUSPECTS or n_draws < 100:
        return values
    centred, suspect = values - values.mean(axis=(0, 1)), np.zeros(n_parameters, bool)
    for series in (centred, abs(centred)):
        for n_batches in (2, 25):
            length = n_draws // n_batches
            batches = series[:, : n_batches * length].reshape(n_chains * n_batches, length, -1)
            drift = batches.mean(axis=1).var(axis=0) / (series.var(axis=(0, 1)) + 1e-300)
            suspect[np.argsort(drift)[-_SUSPECTS:]] = True
    return values[..., suspect]


def boundaries(shares: FloatArray, size: int | IntArray) -> IntArray:
    """(..., member) -> (..., member + 1): where each member's run of the `size` draws starts."""
    edges = np.zeros((*shares.shape[:-1], shares.shape[-1] + 1), dtype=np.int64)
    edges[..., 1:] = np.rint(np.cumsum(shares, axis=-1) * np.expand_dims(size, -1))
    return edges


def apportion(weights: FloatArray, size: int) -> IntArray:
    """(member,): how many of the draws each one makes."""
    return np.diff(boundaries(weights, size))


def interleaving(counts: IntArray, rng: np.random.Generator) -> IntArray:
    """An order for draws that were made member by member, which keeps each member's own order.

    It is random, so that any evenly spaced subset has every member in its share.
    """
    members = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    return np.argsort(np.argsort(members, kind="stable"))


def add_resampled(logs: FloatArray, edges: IntArray, rows: IntArray, out: FloatArray) -> None:
    """Add whole draws of a factor's log densities (row, label, draw) to `out`, given each row.

    Among the draws that suppose a label, they are resampled by the density that they give the row
    under it. That suits a factor of few parameters, whose weights are nearly even.
    """
    cumulative = np.cumsum(softmax(logs, axis=2), axis=2)[..., :-1]
    for own, ends, i in zip(logs, cumulative, rows.tolist(), strict=True):
        for label, (start, stop) in enumerate(pairwise(edges[i].tolist())):
            chosen = np.searchsorted(
                ends[label], (np.arange(stop - start) + 0.5) / max(stop - start, 1)
            )
            out[i, :, start:stop] += own[:, chosen]
