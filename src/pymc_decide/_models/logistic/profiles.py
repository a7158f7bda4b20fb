"""The maximum of a penalised likelihood, and its profile along linear combinations.

A *link* is the vector that gives such a combination from a point. At each value of it, the profile
is the best that the other coefficients can do. Its *root* is the signed square root of twice the
profile's fall from the maximum, and is about standard normal at the true value.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from pymc_decide._models.logistic.jeffreys import Evaluated, PenalisedLikelihood
from pymc_decide._types import BoolArray, FloatArray

_ROOTS = (1.0, 2.0, 3.0, 4.0)  #: at about which a profile is evaluated, on either side
_MOST_STEPS = 200
_LONGEST_STEP = 5.0  #: in any row's log odds. Beyond that the curvature says nothing
#: Gains in the log likelihood at which Newton's method ends. The last gain of a profile is added to
#: it without being checked, so its error is far smaller.
_MAXIMUM_TOLERANCE = 1e-10
_PROFILE_TOLERANCE = 0.005
_ROUNDING = 1e-12  #: the share of the value that a step may lose without being halved
#: A likelihood is normal along a link if its root is right to this share, at that many standard
#: errors. A bound of a 95% interval is then right to about a hundredth of its distance.
_NORMAL_TOLERANCE = 0.02
_NORMAL_REACH = 4.0
_LEAST_RISE = 1e-3  #: from one root to the next, where a likelihood has a second peak


@dataclass(frozen=True)
class Profile:
    """Values of one combination with their roots, both ascending."""

    values: FloatArray
    roots: FloatArray

    def value_at(self, roots: FloatArray) -> FloatArray:
        return _monotone_curve(roots, self.roots, self.values)

    def root_at(self, values: FloatArray) -> FloatArray:
        return _monotone_curve(values, self.values, self.roots)


def _monotone_curve(x: FloatArray, knots: FloatArray, heights: FloatArray) -> FloatArray:
    """Interpolate smoothly between the knots, and go on along the outer chords beyond them."""
    nearest = np.clip(x, knots[0], knots[-1])
    slopes = np.diff(heights) / np.diff(knots)
    beyond = (x - nearest) * np.where(x < nearest, slopes[0], slopes[-1])
    return scipy.interpolate.PchipInterpolator(knots, heights)(nearest) + beyond


def find_maximum(likelihood: PenalisedLikelihood, start: FloatArray) -> FloatArray:
    """Give the point of the greatest penalised likelihood."""
    points, _ = _climb(likelihood, start[None], links=None, tolerance=_MAXIMUM_TOLERANCE)
    return points[0]


def profiles(
    likelihood: PenalisedLikelihood, maximum: FloatArray, links: FloatArray
) -> list[Profile]:
    """Give the profile along each of the `links` (link, D)."""
    both_ways = np.r_[links, -links]
    pulls = np.linalg.solve(likelihood.information(maximum), both_ways.T).T
    errors = np.sqrt((pulls * both_ways).sum(axis=1))
    steps = pulls / errors[:, None]  # of one standard error, in which the other coefficients follow

    distances = np.outer(errors, _ROOTS)
    roots = np.tile(_ROOTS, (len(both_ways), 1))
    is_curved = np.tile(~_is_normal(likelihood, maximum, steps).reshape(2, -1).all(axis=0), 2)
    if is_curved.any():
        distances[is_curved], roots[is_curved] = _walk(
            likelihood, maximum, links=both_ways[is_curved], first_steps=steps[is_curved]
        )

    n_links = len(links)
    offsets = np.c_[-distances[n_links:, ::-1], np.zeros(n_links), distances[:n_links]]
    signed_roots = np.c_[-roots[n_links:, ::-1], np.zeros(n_links), roots[:n_links]]
    values = (links @ maximum)[:, None] + offsets
    return [Profile(*pair) for pair in zip(values, signed_roots, strict=True)]


def _is_normal(
    likelihood: PenalisedLikelihood, maximum: FloatArray, steps: FloatArray
) -> BoolArray:
    """Say along which steps the likelihood falls as a normal one would, as it does for many rows.

    This spares the penalty, which costs the most, and is all but linear there.
    """
    moves = _NORMAL_REACH * steps
    values, gradients = likelihood.without_penalty(np.r_[maximum[None], maximum + moves])
    falls = values[0] + moves @ gradients[0] - values[1:]
    roots = np.sqrt(2 * np.maximum(falls, 0))
    return abs(roots / _NORMAL_REACH - 1) < _NORMAL_TOLERANCE


def _walk(
    likelihood: PenalisedLikelihood,
    maximum: FloatArray,
    *,
    links: FloatArray,
    first_steps: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Follow each profile outward. Give the distances (link, stop) of its stops, and the roots."""
    peak = likelihood.evaluate(maximum[None]).value[0]
    points = maximum + _ROOTS[0] * first_steps
    distances = [np.zeros(len(links))]
    roots = [np.zeros(len(links))]
    for next_root in (*_ROOTS[1:], None):
        points, at_best = _climb(likelihood, points, links, _PROFILE_TOLERANCE)
        root = np.sqrt(2 * np.maximum(peak - at_best.value, 0))
        roots.append(np.maximum(root, roots[-1] + _LEAST_RISE))
        distances.append(((points - maximum) * links).sum(axis=1))
        if next_root is None:
            break

        # The next stop lies along the tangent, at least half a root on.
        pulls = np.linalg.solve(at_best.curvature, links[..., None])[..., 0]
        tangents = pulls / (pulls * links).sum(axis=1, keepdims=True)
        fall_per_unit = -(tangents * at_best.gradient).sum(axis=1)
        wanted_fall = (np.maximum(next_root, roots[-1] + 0.5) ** 2 - roots[-1] ** 2) / 2
        mean_root_ratio = 2 * roots[-1] / (roots[-1] + next_root)  # the fall steepens as it goes
        length = wanted_fall * mean_root_ratio / np.maximum(fall_per_unit, _ROUNDING)
        length = np.minimum(length, 2 * len(_ROOTS) * distances[-1])
        points = points + length[:, None] * tangents
    return np.column_stack(distances[1:]), np.column_stack(roots[1:])


def _climb(
    likelihood: PenalisedLikelihood, points: FloatArray, links: FloatArray | None, tolerance: float
) -> tuple[FloatArray, Evaluated]:
    """Maximise from each point by Newton's method with halved steps, with its link held fixed."""
    points = points.copy()
    best = likelihood.evaluate(points)
    steps, gains = _newton_steps(likelihood, best, links)
    for _ in range(_MOST_STEPS):
        active = np.flatnonzero(gains > tolerance)
        if not active.size:
            break
        tried = likelihood.evaluate(points[active] + steps[active])
        is_better = tried.value >= best.value[active] - _ROUNDING * abs(tried.value)
        is_better &= np.isfinite(tried.value)
        steps[active[~is_better]] /= 2
        gains[active[~is_better]] /= 2

        moved = active[is_better]
        points[moved] += steps[moved]
        accepted = Evaluated(*(part[is_better] for part in tried))
        for part, new_part in zip(best, accepted, strict=True):
            part[moved] = new_part
        steps[moved], gains[moved] = _newton_steps(
            likelihood, accepted, None if links is None else links[moved]
        )
    return points + steps, best._replace(value=best.value + gains)


def _newton_steps(
    likelihood: PenalisedLikelihood, at: Evaluated, links: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Give the steps (point, D) that leave the links as they are, and what each would gain."""
    if links is None:
        steps = np.linalg.solve(at.curvature, at.gradient[..., None])[..., 0]
    else:
        solved = np.linalg.solve(at.curvature, np.stack([at.gradient, links], axis=2))
        along_link = np.einsum("pd,pdm->pm", links, solved)
        steps = solved[..., 0] - solved[..., 1] * (along_link[:, :1] / along_link[:, 1:])
    gains = (steps * at.gradient).sum(axis=1) / 2
    moves = abs(likelihood.design @ likelihood.by_direction(steps)).max(axis=(1, 2), initial=0)
    return steps * (_LONGEST_STEP / np.maximum(moves, _LONGEST_STEP))[:, None], gains
