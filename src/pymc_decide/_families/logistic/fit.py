"""A logistic model from its training rows to its saved form."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import flag, one_of
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.training import Training
from pymc_decide._families.logistic import correction
from pymc_decide._families.logistic.laplace import Laplace
from pymc_decide._families.logistic.posterior import Coefficients
from pymc_decide._families.logistic.regression import Regression
from pymc_decide._families.logistic.terms import Terms
from pymc_decide._families.missingness.selection import find_absences
from pymc_decide._families.product import by_chain
from pymc_decide._families.protocols import Degenerate
from pymc_decide._families.record import Record
from pymc_decide._families.tally import screened
from pymc_decide._runtime.memory import require_memory
from pymc_decide._sampling.diagnostics import Diagnostics
from pymc_decide._sampling.run import Run
from pymc_decide._types import Array, FloatArray

_MOST_COEFFICIENTS = 5000
_FLAT = 1e-7, 1e-9  #: two precisions that leave a maximum of the likelihood where it is


@dataclass(frozen=True)
class Settings:
    gaussianize: bool
    sampler: str
    run: Run

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> "Settings":
        sampler = one_of(params["sampler"], ("auto", "nuts"), "sampler")
        settings = cls(flag(params["gaussianize"], "gaussianize"), sampler, Run.read(params))
        if settings.run.sample_kwargs and sampler != "nuts":
            raise ValueError("sample_kwargs concern NUTS. Drop them, or pass sampler='nuts'.")
        return settings

    def arguments(self) -> dict[str, Any]:
        return {"gaussianize": self.gaussianize, "sampler": self.sampler} | self.run.arguments()


def prepare(settings: Settings, training: Training) -> tuple[Terms, Regression]:
    training = screened(training, part=bool(settings.run.brief))
    telling = [one.column for one in find_absences(training.sample())]
    terms = Terms.learn(training.rows.values, training.rows.schema, settings.gaussianize, telling)
    size = terms.width * (len(training.labels) - 1)
    if size > _MOST_COEFFICIENTS:
        raise ValueError(
            f"A logistic model of these columns and classes has {size:,} coefficients, and the "
            f"limit is {_MOST_COEFFICIENTS:,}. Use fewer columns, or BayesianDiscriminant."
        )
    floats = 3 * size * settings.run.case_draws + 3 * len(training.rows) * terms.width
    require_memory(floats, f"{size:,} coefficients", "Fit with fewer draws= or rows.")
    design = terms.design(training.rows.values)
    return terms, Regression(design, training.codes, len(training.labels))


@dataclass(frozen=True)
class Logistic:
    settings: Settings
    posterior: Coefficients
    class_rows: FloatArray
    scales: FloatArray  #: (draw,)
    #: The maximum-likelihood estimate, if there is one. A refit leaves it for later.
    maximum: FloatArray | Regression | None
    efficiency: float  #: of Laplace's approximation; NaN under NUTS
    diagnostics: Diagnostics | None
    sample_stats: xr.Dataset | None = None

    @classmethod
    def of(cls, settings: Settings, training: Training) -> "Logistic":
        (terms, regression), run, stats = prepare(settings, training), settings.run, None
        if settings.sampler == "nuts":
            from pymc_decide._families.logistic.graph import sample

            points, scales, stats = sample(regression, run)
            every = np.c_[points, scales].reshape(run.chains, run.draws, -1)
            checks = Diagnostics.of(every, int(stats["diverging"].sum()), "NUTS")
            found = correction.Sampled(points, np.log(scales), np.nan, checks)
        else:
            rng = np.random.default_rng([run.seed, 0])
            found = correction.sample(Laplace.of(regression), run.case_draws, rng, not run.brief)
        if found.diagnostics is not None and (not run.brief or stats is not None):
            found.diagnostics.warn()
        rows = 1.0 * np.bincount(regression.codes, minlength=regression.n_labels)
        odds = regression.as_odds(found.points)
        return cls(
            settings,
            _posterior(training.labels, terms, rows, odds, run),
            rows,
            np.exp(found.log_scale),
            regression if run.brief else _maximum(regression),
            found.efficiency,
            found.diagnostics,
            stats,
        )

    def plug_in(self, estimate: str) -> Coefficients:
        if one_of(estimate, ("mle", "posterior_mean"), "estimate") == "posterior_mean":
            return replace(self.posterior, odds=self.posterior.odds.mean(axis=0, keepdims=True))
        maximum = _maximum(self.maximum) if isinstance(self.maximum, Regression) else self.maximum
        if maximum is None:
            raise Degenerate(
                "The maximum-likelihood plug-in is undefined, since the features separate some "
                "rows of one class from those of another.",
                "Use plug_in('posterior_mean').",
            )
        return replace(self.posterior, odds=maximum)

    def groups(self) -> dict[str, xr.Dataset]:
        draws = self.posterior.dataset().assign(prior_scale=("sample", self.scales.copy()))
        groups = {"posterior": by_chain(draws, self.settings.run.chains)}
        if self.sample_stats is not None:
            coords = {dim: groups["posterior"][dim].values for dim in ("chain", "draw")}
            groups["sample_stats"] = self.sample_stats.copy(deep=True).assign_coords(coords)
        return groups

    def record(self) -> Record:
        record, checks = Record(), self.diagnostics and astuple(self.diagnostics)
        self.posterior.terms.add_to(record)
        record.values.update(fitted_with=self.settings.arguments(), labels=self.posterior.labels)
        record.values.update(efficiency=self.efficiency, diagnostics=checks)
        record.arrays.update(rows=self.class_rows, odds=self.posterior.odds, scales=self.scales)
        if isinstance(self.maximum, np.ndarray):
            record.arrays["maximum"] = self.maximum
        record.put_statistics(self.sample_stats)
        return record

    @classmethod
    def read(cls, record: Record) -> "Logistic":
        values, arrays = record.values, record.arrays
        settings, rows = Settings.read(values["fitted_with"]), arrays["rows"]
        return cls(
            settings,
            _posterior(values["labels"], Terms.read(record), rows, arrays["odds"], settings.run),
            rows,
            arrays["scales"],
            arrays.get("maximum"),
            values["efficiency"],
            values["diagnostics"] and Diagnostics(*values["diagnostics"]),
            record.get_statistics(),
        )


def _posterior(
    labels: Array, terms: Terms, rows: FloatArray, odds: FloatArray, run: Run
) -> Coefficients:
    shares = np.maximum(rows, 0.5)  # a refit may lack the only row of a class
    return Coefficients(
        labels, terms, Prevalence(shares / shares.sum()), odds, run.seed, rows.sum()
    )


def _maximum(regression: Regression) -> FloatArray | None:
    """Where classes are separated, the log odds go on growing as the prior fades."""
    if len(regression.codes) <= regression.shape[1]:
        return None
    point: FloatArray = np.zeros(len(regression.slopes))
    found = []
    for precision in _FLAT:
        point = regression.mode(np.full(len(point), precision), point, 1e-3 * precision)
        found.append(regression.as_odds(point[None]))
    return found[1] if abs((found[1] - found[0]) @ regression.design.T).max() < 0.1 else None
