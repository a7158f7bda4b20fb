"""Compute a score in each subgroup, and its differences from the first subgroup."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pymc_decide._data.names import quote
from pymc_decide._results import Intervals, MonteCarlo
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.sample import LacksClass, ScoredRows
from pymc_decide._types import Array, IntArray, Side
from pymc_decide._warnings import DataWarning, warn


@dataclass(frozen=True)
class Subgroups:
    """The subgroups that the argument `by` names."""

    codes: IntArray  #: for every row of the prediction, its place among the names
    names: Array

    def run(
        self,
        score: Callable[[Bootstrap], xr.Dataset],
        sample: ScoredRows,
        sampling: MonteCarlo,
        *,
        validated: bool,
        positive: Side | None,
    ) -> xr.Dataset:
        """Score each subgroup of the sample, and join the results along ``subgroup``.

        A subgroup that lacks a class which the score needs becomes NaN, with a warning.
        """
        codes = self.codes[sample.everyone.rows]
        results = {}
        lacking_a_class = []
        for code, name in enumerate(self.names):
            positions = np.flatnonzero(codes == code)
            if not positions.size:  # none of its rows has any weight
                lacking_a_class.append(name)
                continue
            try:
                subgroup = sample.subgroup(positions)
                if set(subgroup.members) != set(sample.members):
                    lacking_a_class.append(name)
                boot = Bootstrap.of(subgroup, sample, sampling, validated=validated, stream=code)
                results[code] = score(boot)
            except LacksClass:
                lacking_a_class.append(name)

        if not results:
            raise ValueError(
                f"Every subgroup of by= lacks a class that this score needs: {quote(self.names)}."
            )
        if lacking_a_class:
            or_horizon = "" if sample.censoring is None else ", or any row that reaches the horizon"
            warn(
                f"The subgroup {quote(dict.fromkeys(lacking_a_class))} lacks a class, in all its "
                f"rows or in every fold{or_horizon}, so the scores that need it are NaN.",
                DataWarning,
            )

        joined = self._join(results)
        sizes = np.bincount(codes, sample.everyone.counts, len(self.names))
        joined["n_rows"] = ("subgroup", sizes.astype(int))
        if positive is not None:
            positive_counts = sample.counts * np.isin(sample.codes, positive)
            n_positive = np.bincount(self.codes[sample.rows], positive_counts, len(self.names))
            joined["n_positive"] = ("subgroup", n_positive.astype(int))
        return joined

    def _join(self, results: dict[int, xr.Dataset]) -> xr.Dataset:
        """Join results by their subgroup's code, with NaN for the subgroups that have none."""
        joined = xr.concat(
            [result.assign_coords(subgroup=code) for code, result in results.items()],
            "subgroup",
            data_vars="all",
            join="exact",
            combine_attrs="override",
        )
        return joined.reindex(subgroup=range(len(self.names))).assign_coords(subgroup=self.names)


def add_subgroup_differences(result: xr.Dataset, intervals: Intervals, suffix: str) -> None:
    """Add the difference from the first subgroup, for each score whose draws the result keeps."""
    names = [str(name).removesuffix("_draws") for name in result if str(name).endswith("_draws")]
    for name in names:
        estimate = result[name].values
        draws = result[f"{name}_draws"].transpose("draw", ...).values
        with np.errstate(invalid="ignore"):  # infinite likelihood ratios
            difference = estimate - estimate[0]
            difference_draws = draws - draws[:, :1]
        dims = tuple(map(str, result[name].dims))
        result.update(intervals.variables(f"{name}_{suffix}", difference, difference_draws, dims))
        result[f"{name}_{suffix}_ci"].attrs = result[f"{name}_ci"].attrs
