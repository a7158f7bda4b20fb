"""The priors that `prior_sensitivity` tries in place of a discriminant's own."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pymc_decide._models.discriminant.beliefs import UNIT_STRENGTH
from pymc_decide._models.discriminant.settings import DiscriminantPrior
from pymc_decide._models.discriminant.stated_prior import Completed
from pymc_decide.priors import LKJ, Conjugate

#: Of an LKJ prior: uniform over correlation matrices, and in favour of weak correlations.
_OTHER_ETAS = (1.0, 10.0)


def other_priors(
    prior: DiscriminantPrior, beliefs: Collection[str], factor: float
) -> dict[str, DiscriminantPrior]:
    """Give priors by name: weaker and stronger by this `factor`, where the prior has a strength.

    `beliefs` names those of "mean" and "cov" that are stated for only some labels or features. If
    there are any, only their strengths vary. A prior with no strength is set against the default.
    """
    if isinstance(prior, Conjugate):
        if beliefs:
            return {
                "weaker": _with_scaled_beliefs(prior, beliefs, 1 / factor),
                "stronger": _with_scaled_beliefs(prior, beliefs, factor),
            }
        if prior.cov_strength is None:
            raise ValueError("prior= concerns numeric columns, and this model has none.")
        return {"weaker": _scaled(prior, 1 / factor), "stronger": _scaled(prior, factor)}

    priors: dict[str, DiscriminantPrior] = {}
    if isinstance(prior, LKJ):
        for eta in _OTHER_ETAS:
            priors[f"eta={eta:g}"] = replace(prior, eta=eta)
    priors["default"] = Conjugate()
    return priors


def _with_scaled_beliefs(prior: Conjugate, beliefs: Collection[str], factor: float) -> Conjugate:
    """Multiply the strengths of the arguments that `beliefs` names, and of no others."""
    strengths = {}
    for argument in beliefs:
        strength = getattr(prior, f"{argument}_strength")
        if strength is None:
            strength = UNIT_STRENGTH
        strengths[f"{argument}_strength"] = _times(strength, factor)
    return replace(prior, **strengths)


def _scaled(prior: Conjugate, factor: float) -> Conjugate:
    """Multiply both strengths of a prior, and those of all its members if it is a mixture."""
    strengths = {
        "mean_strength": _times(prior.mean_strength, factor),
        "cov_strength": _times(prior.cov_strength, factor),
    }
    if not isinstance(prior, Completed):
        return replace(prior, **strengths)
    members = tuple(
        (weight, _scaled(member, factor), is_tied) for weight, member, is_tied in prior.members
    )
    fields: dict[str, Any] = vars(prior) | strengths | {"members": members}
    return Completed.of(**fields)


def _times(strength: Any, factor: float) -> Any:
    """Multiply a strength, which is a number or a dict of numbers by label."""
    if isinstance(strength, dict):
        return {label: factor * value for label, value in strength.items()}
    return factor * strength
