"""Which decisions hang on the prior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import xarray as xr
from sklearn.base import clone

from pymc_decide._data.names import name_array, require_distinct
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss
from pymc_decide._estimators.discriminant import BayesianDiscriminant, require_discriminant
from pymc_decide._families.gaussian.stated_prior import Completed
from pymc_decide.priors import LKJ, Conjugate

_FACTOR = 3


def prior_sensitivity(
    model: BayesianDiscriminant,
    X_train: Any,
    y_train: Any,
    X: Any,
    loss: Loss | None = None,
    *,
    priors: Mapping[Any, Any] | None = None,
    prevalence: Any = None,
) -> xr.Dataset:
    """Refit under other priors, and say which decisions change.

    Parameters
    ----------
    model, X_train, y_train
        A fitted model, and its training rows again. The structure that ``"auto"`` chose is kept,
        except under a prior that states covariances.
    X, loss, prevalence
        The rows to decide, and how.
    priors
        ``{name: prior}``. By default a conjugate prior is made three times weaker and three times
        stronger; LKJ gets ``eta`` 1 and 10, and the default prior; the reference prior gets the
        default one.

    Returns
    -------
    xarray.Dataset
        Along ``prior``, whose first is ``"fitted"``: ``decision(prior, obs)``, ``risk(prior, obs,
        action)``, ``probability(prior, obs, label)`` and ``flips(prior)``, the number of changed
        decisions. ``changed(obs)`` marks the rows that change under any.
    """
    fit = require_discriminant(model)._fit
    model._training_again(X_train, y_train)
    others = _alternatives(model.prior_) if priors is None else priors
    if not isinstance(others, Mapping):
        raise TypeError(f"priors must be a mapping from a name to a prior, not {others!r}.")
    require_distinct(names := name_array(["fitted", *others]), "With 'fitted', priors", "prior")

    def outcome(fitted: BayesianDiscriminant) -> xr.Dataset:
        prediction = fitted.classify(X, prevalence=prevalence)
        result = decide(prediction, loss, ci_prob=None)[["decision", "risk"]]
        return result.assign(probability=prediction.probability)

    def refit(prior: Any) -> BayesianDiscriminant:
        sampler = "auto" if isinstance(prior, LKJ) else fit.settings.sampler
        settings = fit.settings.arguments() | {"prior": prior, "sampler": sampler}
        if (
            isinstance(prior, Conjugate)
            and not isinstance(prior, Completed)
            and prior.cov is not None
        ):
            settings["covariance"] = model.covariance  # under "auto" it may differ by label
        fresh = clone(model).set_params(**settings)
        if fit.class_rows.all():
            return fresh.fit(X_train, y_train)
        return fresh.partial_fit(X_train, y_train, classes=model.classes_)

    each = [outcome(model), *(outcome(refit(prior)) for prior in others.values())]
    result = xr.concat(each, "prior", data_vars="all", join="exact").assign_coords(prior=names)
    flipped = result["decision"] != result["decision"].isel(prior=0, drop=True)
    return result.assign(flips=flipped.sum("obs"), changed=flipped.any("prior"))


def _alternatives(prior: Any) -> dict[str, Any]:
    if isinstance(prior, Conjugate) and prior.cov_strength is None:
        raise ValueError("prior= concerns numeric columns, and this model has none.")
    if isinstance(prior, Conjugate):
        return {"weaker": _scaled(prior, 1 / _FACTOR), "stronger": _scaled(prior, _FACTOR)}
    etas = (1.0, 10.0) if isinstance(prior, LKJ) else ()
    return {f"eta={eta:g}": replace(prior, eta=eta) for eta in etas} | {"default": Conjugate()}


def _scaled(prior: Conjugate, factor: float) -> Conjugate:
    def scale(value: Any) -> Any:
        return (
            {k: factor * v for k, v in value.items()} if isinstance(value, dict) else factor * value
        )

    strengths = {name: scale(getattr(prior, name)) for name in ("mean_strength", "cov_strength")}
    if not isinstance(prior, Completed):
        return replace(prior, **strengths)
    members = tuple((weight, _scaled(own, factor), tied) for weight, own, tied in prior.members)
    fields: dict[str, Any] = vars(prior) | strengths | {"members": members}
    return Completed.of(**fields)
