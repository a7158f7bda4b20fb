"""What a user's PyMC and Bambi models share: draws, and a way from them to the rows' classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_decide._data.names import one_of, quote
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.repeats import same_rows
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.training import Training
from pymc_decide._fitting.design_effect import discounted
from pymc_decide._fitting.diagnostics import Diagnostics, describe_chains, describe_convergence
from pymc_decide._fitting.effort import Effort, carried_effort
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.inference_data import group_of
from pymc_decide._fitting.posterior import Description, Fit, Posterior, class_shares
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.run import Run
from pymc_decide._fitting.sufficient import screen_labels
from pymc_decide._models.base import Classifier
from pymc_decide._prediction.draws import Scorer, WeightedDraws, log_probability
from pymc_decide._results import spread_out
from pymc_decide._saving.record import Record
from pymc_decide._types import Array, FloatArray, IntArray

Draws = dict[str, Array]  #: (draw, ...) by name
#: (obs, label, draw): log p(label | x, θ), or log p(x, label | θ).
Evaluate = Callable[[FloatArray, Draws], FloatArray]
CHECKED_DRAWS = 3
TOLERANCE = 1e-5  #: between two ways to one probability, which may be of single precision
_GROUPS = ("observed_data", "sample_stats")
_BLOCKS = 16  #: times the usual size, since each block costs a call for every draw
_PREVALENCE_DRAWS = 200


def take(draws: Draws, chosen: Any) -> Draws:
    return {name: values[chosen] for name, values in draws.items()}


@dataclass(frozen=True)
class CustomPosterior(Posterior):
    labels: Array
    schema: Schema
    prevalence: Prevalence  #: with samples, where a generative model has draws of it
    seed: int
    draws: Draws
    evaluate: Evaluate
    ranges: FeatureModel
    fault: str | None = None  #: why the prevalence is not known
    block_factor = _BLOCKS // 4
    typicality = None

    @classmethod
    def of(
        cls, training: Training, draws: Draws, evaluate: Evaluate, seed: int
    ) -> "CustomPosterior":
        """With the labels' shares as its prevalence, for a start."""
        schema = training.rows.schema
        numbers = training.rows.values[:, schema.numeric]
        ranges = FeatureModel.spanning(
            schema, np.nanmin(numbers, axis=0), np.nanmax(numbers, axis=0)
        )
        shares = class_shares(training.class_rows)
        return cls(training.labels, schema, shares, seed, draws, evaluate, ranges)

    def with_mean_as_prevalence(self, training: Training) -> "CustomPosterior":
        """What is predicted need not be what was observed, as with an imperfect reference test."""
        logs = log_probability(self.thinned(_PREVALENCE_DRAWS).scorer(), training.rows.values)
        return replace(self, prevalence=class_shares(training.counts @ np.exp(logs)))

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        return WeightedDraws(self, prevalence or self.prevalence, self.seed)

    @property
    def unknown_prevalence(self) -> str | None:
        return self.fault

    def feature_model(self) -> FeatureModel:
        return self.ranges

    def thinned(self, most: int) -> "CustomPosterior":
        kept, samples = spread_out(min(most, self.n_draws), self.n_draws), self.prevalence.samples
        shares = self.prevalence if samples is None else Prevalence.from_samples(samples[kept])
        return replace(self, draws=take(self.draws, kept), prevalence=shares)

    @property
    def n_draws(self) -> int:
        return len(next(iter(self.draws.values())))

    @property
    def floats_per_row(self) -> int:
        return max(len(self.labels) * self.n_draws // _BLOCKS, len(self.schema.features))

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        chosen = np.arange(self.n_draws) if draws is None else draws % self.n_draws
        if not len(rows):
            return np.empty((0, len(self.labels), len(chosen))), np.empty((0, len(chosen)))
        logs, samples = self.evaluate(rows, take(self.draws, chosen)), self.prevalence.samples
        if not (logs < np.inf).all() or np.isneginf(logs).all(axis=(1, 2)).any():
            raise ValueError(
                "For some rows this model gives no probabilities: they are NaN, or outside [0, 1]. "
                "Their values may lie where it is not defined, as below 0 for a logarithm."
            )
        shares = self.prevalence.mean[:, None] if samples is None else samples[chosen].T
        return np.ascontiguousarray(logs - log(shares)), np.zeros(logs.shape[::2])


def require_complete(rows: FloatArray, schema: Schema, excused: Any = ()) -> None:
    unknown = schema.unknown(rows).any(axis=0)
    if names := [name for name in schema.features[unknown].tolist() if name not in excused]:
        raise ValueError(
            f"The column {quote(names)} has missing values (NaN) or new levels, for which this "
            "model has no term. Impute them in a pipeline, or use Stack(), which takes them."
        )


def as_the_model_has_it(training: Training, schema: Schema) -> Training:
    """With the columns that it uses. One that knows the groups allows for them itself."""
    training = replace(training, rows=training.rows.used_by(schema))
    if (units := training.units) is None:
        return training
    own, values = same_rows(units[:, None]), training.rows.values
    for column, levels in zip(values.T, schema.feature_levels, strict=True):
        names = levels is not None or set(np.diff(np.unique(column))) == {1}
        if names and np.array_equal(same_rows(column[:, None]), own):
            return training
    return discounted(training)


def depends_on_other_rows(evaluate: Evaluate, rows: FloatArray, draws: Draws) -> bool:
    """Whether some training rows, in another order and alone, get other probabilities."""
    few = take(draws, slice(CHECKED_DRAWS))
    whole = softmax(evaluate(rows, few), axis=1)
    try:
        return not all(
            (part := evaluate(rows[some], few)).shape == whole[some].shape
            and np.allclose(softmax(part, axis=1), whole[some], 0, TOLERANCE, equal_nan=True)
            for some in (slice(None, None, -2), slice(1), slice(-1, None))
        )
    except (ValueError, IndexError, AssertionError):  # as the backends report shapes that differ
        return True


def read_idata(idata: Any, model: Any, names: list[str]) -> tuple[xr.Dataset, xr.Dataset]:
    """The posterior and the sampler's statistics, if they fit the ``pm.Model`` and have `names`."""
    posterior = group_of(idata, "posterior")
    if not isinstance(posterior, xr.Dataset) or not {"chain", "draw"} <= set(posterior.dims):
        raise TypeError(
            "idata must be what pm.sample returns, or its posterior group, with the dimensions "
            f"chain and draw. It is a {type(idata).__name__}."
        )
    if lacking := [name for name in names if name not in posterior]:
        raise ValueError(f"idata lacks the variable {quote(lacking)}, so it is not of this model.")
    groups = {
        name: group_of(idata, name) if hasattr(idata, name) else xr.Dataset() for name in _GROUPS
    }
    seen, observed = dict(groups["observed_data"].items()), observed_data(model)
    if len(seen) == len(observed) == 1:  # whatever its name
        seen = dict(zip(observed, seen.values(), strict=True))
    for name in set(seen) & set(observed):
        if not np.array_equal(seen[name].values.ravel(), observed[name].values.ravel()):
            raise ValueError(
                f"idata was fitted to other values of {name!r} than these rows give. Pass the same "
                "X and y, in the same order. A label is coded by its place among the sorted "
                "labels, unless the left side of a formula names one."
            )
    return _aligned(posterior, model, names).transpose("chain", "draw", ...), groups["sample_stats"]


def observed_data(model: Any) -> xr.Dataset:
    variables = {}
    for one in model.observed_RVs:
        values = np.asarray(model.rvs_to_values[one].eval(mode="FAST_COMPILE"))
        variables[one.name] = [f"{one.name}_dim_{i}" for i in range(values.ndim)], values
    return xr.Dataset(variables)


def _aligned(posterior: xr.Dataset, model: Any, names: list[str]) -> xr.Dataset:
    """In the order of the model's coordinates, since its graph reads the draws by position."""
    for dim in {dim for name in names for dim in posterior[name].dims} & set(posterior.indexes):
        found, wanted = (
            [str(one) for one in values or ()]
            for values in (posterior[dim].values.tolist(), model.coords.get(dim))
        )
        if wanted and sorted(found) != sorted(wanted):
            raise ValueError(
                f"In idata {dim!r} runs over {quote(found)}, and in the model over "
                f"{quote(wanted)}. Give each categorical column the type that it had in sampling."
            )
        if wanted and found != wanted:
            posterior = posterior.isel({dim: [found.index(one) for one in wanted]})
    return posterior


def stacked(posterior: xr.Dataset, names: list[str]) -> Draws:
    return {name: np.concatenate(posterior[name].values) for name in names}


@dataclass(frozen=True)
class CustomFit(Fit):
    posterior: CustomPosterior
    class_rows: FloatArray
    kind: str
    run: Run | None  #: None where the user brought the draws
    diagnostics: Diagnostics
    idata: Any  #: None for a refit

    @classmethod
    def of(
        cls,
        posterior: CustomPosterior,
        training: Training,
        kind: str,
        run: Run | None,
        checks: Diagnostics,
        idata: Any,
    ) -> "CustomFit":
        checks.warn()
        kept = posterior if run is None else posterior.thinned(run.case_draws)
        return cls(kept, training.class_rows, kind, run, checks, idata)

    @property
    def estimates(self) -> tuple[str, ...]:
        """The mean of a discrete parameter is none of its values."""
        continuous = all(one.dtype.kind == "f" for one in self.posterior.draws.values())
        return ("posterior_mean",) if continuous else ()

    def plug_in(self, estimate: str) -> CustomPosterior:
        if not self.estimates:
            raise TypeError("This model has discrete parameters, so their mean is no estimate.")
        one_of(estimate, self.estimates, "estimate")
        own = self.posterior
        means = {name: values.mean(axis=0, keepdims=True) for name, values in own.draws.items()}
        return replace(own, draws=means, prevalence=Prevalence(own.prevalence.mean))

    def describe(self) -> Description:
        chains = (self.diagnostics,)
        sampler = (
            f"{self.posterior.n_draws:,} draws were supplied{describe_convergence(chains)}."
            if self.run is None
            else describe_chains(self.run, self.diagnostics)
        )
        method = f"Class probabilities came from {self.kind}. {self.fitted_to()}"
        return Description(self.kind, method, sampler, chains)

    def record(self) -> Record:
        raise TypeError(
            "Your own model is code, and a saved file runs none. Keep model.idata_ with its "
            "to_netcdf, and restore the model with fit(X, y, idata=...)."
        )


def diagnose(posterior: xr.Dataset, names: list[str], stats: xr.Dataset) -> Diagnostics:
    shape = posterior.sizes["chain"], posterior.sizes["draw"], -1
    values = np.concatenate([posterior[name].values.reshape(shape) for name in names], axis=2)
    varies = np.ptp(values, axis=(0, 1)) > 0  # a matrix may have cells that are fixed
    return Diagnostics.of(values[..., varies] if varies.any() else values, stats)


class CustomClassifier(Classifier):
    """A subclass gives `_sample`."""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, idata: Any = None
    ) -> Self:
        """Sample the posterior; or take `idata`, draws of this model for these rows.

        That is also how a model is restored: ``model.idata_.to_netcdf(path)`` keeps its draws.

        A whole `sample_weight` repeats the rows, and any other multiplies their log likelihoods.
        Rows count for less by their `groups`, unless the model has a column that names those.
        """
        effort = carried_effort()
        training = self._read_training(X, y, sample_weight, groups, effort)
        prepared = Prepared(training.in_memory(type(self).__name__))
        return self._keep(self._solve(prepared, effort, idata), prepared, effort)

    @property
    def idata_(self) -> Any:
        """The draws as ArviZ takes them."""
        return self._fit.idata

    @property
    def diagnostics_(self) -> dict[str, float]:
        """The worst ``r_hat`` and ``ess`` of the parameters, and the ``divergences``."""
        checks = self._fit.diagnostics
        return {"r_hat": checks.r_hat, "ess": checks.ess, "divergences": checks.divergences}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    def _takes_wild_cells(self) -> bool:
        """That is for its author to judge."""
        return True

    def _read_rows(self, X: Any) -> Rows:
        return super()._read_rows(X).with_declared_levels()

    def _solve(self, prepared: Prepared, effort: Effort, idata: Any = None) -> CustomFit:
        training = prepared.as_given  # the design effect depends on the columns that the model uses
        training = training.repeated() or training
        screen_labels(training.labels, training.class_rows)
        return self._sample(training, Run.read(vars(self), effort), idata)

    def _sample(self, training: Training, run: Run, idata: Any) -> CustomFit:
        raise NotImplementedError
