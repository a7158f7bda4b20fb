"""A Bambi formula as a classifier."""

import re
import threading
import warnings
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import one_of, quote
from pymc_decide._data.prevalence import log
from pymc_decide._data.rows import Schema
from pymc_decide._data.training import Training
from pymc_decide._fitting.inference_data import arviz, group_of, inference_data, with_statistics
from pymc_decide._fitting.run import Run
from pymc_decide._models.custom.sampled import (
    CustomClassifier,
    CustomFit,
    CustomPosterior,
    Draws,
    as_the_model_has_it,
    depends_on_other_rows,
    diagnose,
    read_idata,
    require_complete,
    stacked,
)
from pymc_decide._prediction.draws import group_positions, patterns
from pymc_decide._types import BoolArray, FloatArray, IntArray, Seed

_FAMILIES = ("bernoulli", "categorical", "cumulative", "sratio")
_predicting = threading.Lock()  # Bambi changes a global setting while it predicts
_NEW = "a new group of "  #: starts the name of the draws for one


class BambiClassifier(CustomClassifier):
    """A Bambi model, with splines, varying effects or ordered labels.

    Parameters
    ----------
    formula
        With or without its left side, as in ``"bs(age, df=4) + sex + (1|site)"``. Of two labels,
        the coefficients are for the last, unless the left side names one: ``"y['ill'] ~ age"``.
        A group that training never had gets a new draw from the groups' distribution.
    family
        By default ``"bernoulli"`` for two labels, ``"cumulative"`` for more that are an ordered
        categorical, and otherwise ``"categorical"``. Or ``"sratio"``.
    priors, model_kwargs
        For ``bambi.Model``. The second may hold ``link`` or ``extra_namespace``.
    categorical, draws, chains, random_state, progressbar, sample_kwargs
        As in :class:`PyMCClassifier`.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn. See also ``idata_`` and ``diagnostics_``.
    """

    def __init__(
        self,
        formula: str,
        *,
        family: str | None = None,
        priors: dict[str, Any] | None = None,
        model_kwargs: dict[str, Any] | None = None,
        categorical: Any = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: Seed = None,
        progressbar: bool = True,
        sample_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.priors = priors
        self.model_kwargs = model_kwargs
        self.categorical = categorical
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sample_kwargs = sample_kwargs

    def _sample(self, training: Training, run: Run, idata: Any) -> CustomFit:
        spec = _Specification.read(self, training)
        schema = spec.schema()
        training = as_the_model_has_it(training, schema)
        if given := idata is not None:
            posterior, stats = spec.read_draws(idata)
        else:
            posterior, stats = spec.sample(run, training.mass)
            idata = (
                None if run.effort.is_refit else inference_data(with_statistics(posterior, stats))
            )
        names = [str(name) for name in posterior if "__obs__" not in posterior[name].dims]
        draws = stacked(posterior, names)
        draws |= spec.new_groups(draws, np.random.default_rng([run.seed, 11]))
        predictor = _Predictor(spec, schema, posterior[names].isel(chain=[0], draw=[0]))
        if depends_on_other_rows(predictor, training.rows.values, draws):
            raise ValueError(
                "A term of the formula depends on the other rows, so it would be wrong for new "
                "ones. Write center(x) or scale(x), and not I(x - x.mean())."
            )
        found = CustomPosterior.of(training, draws, predictor, run.seed)
        found = found.with_mean_as_prevalence(training)
        kind = f"the {spec.family} Bambi model {spec.formula}"
        checks = diagnose(posterior, names, stats)
        return CustomFit.of(found, training, kind, None if given else run, checks, idata)


def _bambi() -> Any:
    arviz()  # quietly
    try:
        return import_module("bambi")
    except ModuleNotFoundError as error:
        raise ImportError("BambiClassifier needs Bambi. Install it: pip install bambi") from error


@dataclass(frozen=True)
class _Specification:
    """All that makes the ``bambi.Model``, which cannot be pickled."""

    formula: str
    response: str
    family: str
    data: pd.DataFrame
    options: dict[str, Any]
    columns: Schema
    places: IntArray  #: of each label among Bambi's outcomes

    @classmethod
    def read(cls, given: BambiClassifier, training: Training) -> "_Specification":
        _bambi()
        if not isinstance(given.formula, str):
            raise TypeError(
                f"formula must be text, such as 'age + (1|site)', not {given.formula!r:.60}."
            )
        left, _, right = given.formula.rpartition("~")
        if (
            parts := re.fullmatch(r"\s*(\w+)?\s*(?:\[\s*['\"]?(.*?)['\"]?\s*\])?\s*", left)
        ) is None:
            raise ValueError(
                f"The labels are y, so leave the left side {left!r} out of the formula."
            )
        schema, response = training.rows.schema, parts[1] or "outcome_"
        names = import_module("formulae").model_description(right).var_names - {""}
        known = {*schema.features.tolist(), *(given.model_kwargs or {}).get("extra_namespace", ())}
        if lacking := sorted(names - known):
            raise ValueError(
                f"The formula has {quote(lacking)}, which X lacks. Its columns are "
                f"{quote(schema.features)}."
            )
        if response in names:
            raise ValueError(f"The formula has {response!r} on both sides. Leave the left one out.")
        schema = schema.using(names)
        require_complete(rows := training.rows.used_by(schema).values, schema)
        data = schema.frame(rows, categoricals=True)
        for name in data.select_dtypes("category"):
            data[name] = data[name].cat.remove_unused_categories()
        family, places = _family(given.family, training, parts[2])
        data[response] = places[training.codes]
        if family != "bernoulli":
            outcomes = training.labels[np.argsort(places)].astype(str)
            data[response] = pd.Categorical.from_codes(data[response], outcomes, ordered=True)
        options = (given.model_kwargs or {}) | {"priors": given.priors or {}}
        return cls(f"{response} ~ {right.strip()}", response, family, data, options, schema, places)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}

    @cached_property
    def model(self) -> Any:
        """Bambi fails to scale the prior of a Bernoulli model's spline. This is the one it
        means."""
        bambi, priors = _bambi(), {}
        if (
            self.family == "bernoulli"
            and "common" not in self.options["priors"]
            and self.options.get("auto_scale", True)
        ):
            for name, term in _terms(self._made(auto_scale=False)).common_terms.items():
                if term.kind == "numeric" and term.data.ndim == 2:
                    priors[name] = bambi.Prior("Normal", mu=0, sigma=1 / term.data.std(axis=0))
        return self._made(priors=priors | self.options["priors"])

    def _made(self, **changes: Any) -> Any:
        options = self.options | changes
        options["priors"] = deepcopy(options["priors"])  # Bambi changes them
        options["extra_namespace"] = {"np": np} | options.get("extra_namespace", {})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The intercept is omitted in ordinal families")
            return _bambi().Model(self.formula, self.data, family=self.family, **options)

    def sample(self, run: Run, mass: FloatArray | None) -> tuple[xr.Dataset, xr.Dataset]:
        """Bambi's own `fit` would compile every fold anew, so only its last step is used."""
        from pymc_decide._models.custom import graphs

        (model := self.model).build()
        graph = model.backend.model
        recorded = [*graph.free_RVs, *(one for one in graph.deterministics if one.name != "p")]
        graphs.weigh_rows(graph, mass, generative=False)
        posterior, stats = graphs.sample(graph, recorded, run, len(self.data))
        idata = model.backend._clean_results(inference_data({"posterior": posterior}), True, False)
        return group_of(idata, "posterior"), stats

    def read_draws(self, idata: Any) -> tuple[xr.Dataset, xr.Dataset]:
        (model := self.model).build()
        graph = model.backend.model
        own = [one.name for one in (*graph.free_RVs, *graph.deterministics)]
        needed = [name for name in own if name != "p" and not name.endswith("_offset")]
        posterior, stats = read_idata(idata, graph, needed)
        if others := [name for name in posterior if name not in own]:
            raise ValueError(f"idata has the variable {quote(others)}, which the formula lacks.")
        return posterior, stats

    def factors(self) -> dict[str, list[str]]:
        """Each varying term's grouping columns."""
        terms = _terms(self.model).group_specific_terms
        return {name: sorted(term.term.factor.var_names - {""}) for name, term in terms.items()}

    def other_columns(self) -> set[str]:
        """Those that are more than a grouping."""
        terms = _terms(self.model)
        varying = (term.term.expr for term in terms.group_specific_terms.values())
        every = (*(term.term for term in terms.common_terms.values()), *varying)
        return {name for term in every for name in term.var_names}

    def grouping_columns(self) -> set[str]:
        """Those that are a grouping and nothing else."""
        return {name for names in self.factors().values() for name in names} - self.other_columns()

    def schema(self) -> Schema:
        groups = self.grouping_columns()
        policy = ("nothing" if name in groups else "error" for name in self.columns.names.tolist())
        return replace(self.columns, new_levels=tuple(policy))

    def new_groups(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """For each varying term, one new effect in each draw, in the place of every group's."""
        found = {}
        for name, term in _terms(self.model).group_specific_terms.items():
            if term.prior.name == "Normal":
                shape = draws[name].shape[:-1]
                mu, sigma = (
                    _by_draw(draws[f"{name}_{key}"], shape)
                    if f"{name}_{key}" in draws
                    else np.squeeze(term.prior.args.get(key, default))
                    for key, default in (("mu", 0), ("sigma", 1))
                )
                found[_NEW + name] = (mu + sigma * rng.standard_normal(shape))[..., None]
        return found


def _by_draw(values: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    return values.reshape(len(values), *(1,) * (len(shape) - values.ndim), *values.shape[1:])


def _terms(model: Any) -> Any:
    """Bambi 0.21 renamed its components."""
    return (getattr(model, "parameters", None) or model.components)["p"]


def _family(family: str | None, training: Training, event: str | None) -> tuple[str, IntArray]:
    """With each label's place among the outcomes."""
    labels, ranks = training.labels, training.target.ranks
    if family is None:
        family = (
            "bernoulli" if len(labels) == 2 else "categorical" if ranks is None else "cumulative"
        )
    family, places = one_of(family, _FAMILIES, "family"), np.arange(len(labels))
    if family == "bernoulli" and len(labels) > 2:
        raise ValueError(f"family='bernoulli' takes two labels, and y has {quote(labels)}.")
    if event is not None:
        if family != "bernoulli" or event not in labels.astype(str):
            raise ValueError(
                f"The left side must name one of two labels, and y has {quote(labels)}."
            )
        return family, (labels.astype(str) == event).astype(int)
    if family in ("bernoulli", "categorical"):
        return family, places
    if ranks is None and labels.dtype.kind not in "iuf":
        raise ValueError(
            f"family={family!r} needs the labels' order. Pass y as pd.Categorical(y, "
            "categories=[...], ordered=True)."
        )
    return family, places if ranks is None else ranks


@dataclass(frozen=True)
class _Predictor:
    """Bambi's own predictions. A new group borrows a known one's name, and has its own draws."""

    spec: _Specification
    schema: Schema
    layout: xr.Dataset  #: one draw, for its dimensions

    def __call__(self, rows: FloatArray, draws: Draws) -> FloatArray:
        spec, factors = self.spec, self.spec.factors()
        grouping = spec.grouping_columns()
        require_complete(rows, self.schema, excused=grouping)
        frame = self.schema.frame(rows, categoricals=True)
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))
        for name in self.schema.features[~self.schema.numeric].tolist():
            if name not in grouping and (new := ~self._known(frame, [name])).any():
                raise ValueError(
                    f"Column {name!r} has the level {quote(frame[name][new].unique())}, which "
                    f"training never had. Merge rare levels, or make it a group: (1|{name})."
                )
        new = (
            np.array([~self._known(frame, names) for names in factors.values()], bool)
            .reshape(-1, len(rows))
            .T
        )
        logs = np.empty((len(rows), len(spec.places), len(next(iter(draws.values())))))
        for places in group_positions(patterns(new)):
            terms = [name for name, is_new in zip(factors, new[places[0]], strict=True) if is_new]
            logs[places] = self._predict(self._renamed(frame.iloc[places], terms), draws, terms)
        return logs

    def _known(self, frame: pd.DataFrame, names: list[str]) -> BoolArray:
        known = set(self.spec.data[names].itertuples(index=False))
        return np.array([row in known for row in frame[names].itertuples(index=False)])

    def _renamed(self, frame: pd.DataFrame, terms: list[str]) -> pd.DataFrame:
        """The groups of these terms become known ones, and all other terms stay as they are."""
        if not terms:
            return frame
        factors = self.spec.factors()
        own = {name for term in terms for name in factors[term]}
        others = self.spec.other_columns().union(
            *(names for term, names in factors.items() if term not in terms)
        )
        free, fixed = sorted(own - others), sorted(own & others)
        known = self.spec.data[free + fixed].astype(object)
        rest = frame.drop(columns=free)
        if fixed:
            found = rest.astype(dict.fromkeys(fixed, object)).merge(
                known.drop_duplicates(fixed), "left", fixed
            )
        else:
            found = rest.merge(known[:1], "cross")
        if not free or found[free].isna().any(axis=None):
            raise ValueError(
                f"Some rows are of a new group of {quote(terms)}, whose columns other terms use "
                "too. This model cannot predict them."
            )
        return found.infer_objects()

    def _predict(self, frame: pd.DataFrame, draws: Draws, new: list[str]) -> FloatArray:
        if lacking := [name for name in new if _NEW + name not in draws]:
            raise ValueError(f"A new group of {quote(lacking)} needs a normal prior on that term.")
        own = draws | {name: draws[_NEW + name] + 0 * draws[name] for name in new}
        size = len(next(iter(draws.values())))
        variables = {name: (one.dims, own[str(name)][None]) for name, one in self.layout.items()}
        posterior = xr.Dataset(
            variables, {**self.layout.coords, "chain": [0], "draw": np.arange(size)}
        )
        with _predicting, np.errstate(all="ignore"):
            found = self.spec.model.predict(
                inference_data({"posterior": posterior}),
                data=frame.reset_index(drop=True),
                inplace=False,
            )
        p = (
            group_of(found, "posterior")["p"]
            .transpose("__obs__", ..., "chain", "draw")
            .values[..., 0, :]
        )
        p = np.stack([1 - p, p], axis=1) if self.spec.family == "bernoulli" else p
        return log(np.clip(p, 0, 1))[:, self.spec.places]
