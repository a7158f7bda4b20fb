"""Check Laplace's approximation against the posterior, and correct it where it falls short.

It does where classes are nearly separated or rows are few: the posterior is then skewed away from
its mode. Many walkers start from the approximation and take Hamiltonian steps in its coordinates,
in which the posterior is nearly round, so that a few dozen steps are enough.
"""

from dataclasses import dataclass

import numpy as np

from pymc_decide._families.logistic.laplace import Laplace
from pymc_decide._families.logistic.regression import INTERCEPT_SD
from pymc_decide._results import spread_out
from pymc_decide._runtime.progress import progress
from pymc_decide._sampling.diagnostics import Diagnostics
from pymc_decide._types import BoolArray, FloatArray

GOOD_ENOUGH = 0.97  #: efficiency, from which the approximation stands as it is
_CHECKED = 200
_WALKERS, _FEWEST_WALKERS, _STEPS_EACH = 100, 24, 12
_WARM_UP, _MOST_WARM_UPS, _MOST_RUNS = 8, 6, 6
_PATH, _MOST_LEAPS = 1.6, 12


@dataclass(frozen=True)
class Sampled:
    points: FloatArray  #: (draw, D)
    log_scale: FloatArray
    efficiency: float  #: the effective share of the approximation's draws, as importance samples
    diagnostics: Diagnostics | None  #: of the correction, if there was one


def sample(laplace: Laplace, size: int, rng: np.random.Generator, checked: bool) -> Sampled:
    """Where the result is `checked`, the walkers go on until their draws are enough."""
    normal, log_scale = laplace.draw(_CHECKED, rng)
    logs = _log_posterior(laplace, normal, log_scale)[0] + (normal**2).sum(axis=1) / 2
    logs -= laplace.log_scale_density(log_scale)
    weights = np.exp(logs - logs.max())
    efficiency = float(weights.mean() ** 2 / (weights**2).mean())
    if efficiency >= GOOD_ENOUGH:
        normal, log_scale = laplace.draw(size, rng)
        points = laplace.coordinates(normal, log_scale) @ laplace.axes.T
        return Sampled(points, log_scale, efficiency, None)
    n_walkers = int(np.clip(size // _STEPS_EACH, _FEWEST_WALKERS, _WALKERS))
    walkers, n_steps = _Walkers(laplace, n_walkers, rng), max(-(-size // n_walkers), 2)
    with progress("Correcting the approximation", _MOST_WARM_UPS + _MOST_RUNS) as advance:
        for _ in range(_MOST_WARM_UPS):
            before = walkers.log_scale.copy()
            walkers.walk(_WARM_UP, adapt=True)
            advance()
            if not _drifted(walkers.log_scale - before) and walkers.at_home():
                break
            walkers.recentre()
        else:
            walkers.walk(_WARM_UP, adapt=True)
        paths = walkers.walk(n_steps, adapt=False)
        for _ in range(_MOST_RUNS - 1 if checked else 0):
            if (found := _diagnose(paths)).ess >= size / 4 and not found.faults:
                break
            paths = np.hstack([paths, walkers.walk(n_steps, adapt=False)])
            advance()
    every = paths.reshape(-1, paths.shape[2])
    kept = every[spread_out(size, len(every))]
    return Sampled(kept[:, 1:] @ walkers.laplace.axes.T, kept[:, 0], efficiency, _diagnose(paths))


def _log_posterior(
    laplace: Laplace, normal: FloatArray, log_scale: FloatArray, values: bool = True
) -> tuple[FloatArray, FloatArray]:
    """Its density in the approximation's standard normals (point,), and its gradient in those."""
    regression, (mean, spread) = laplace.regression, laplace.given(log_scale)
    points = (mean + spread * normal) @ laplace.axes.T
    precision = np.where(laplace.slopes, np.exp(-2 * log_scale)[:, None], INTERCEPT_SD**-2)
    total, gradient = regression.at(points, values)
    if values:
        total += (np.log(spread) - precision * points**2 / 2).sum(axis=1)
        total += regression.log_scale_prior(log_scale) - laplace.slopes.sum() * log_scale
    return total, (gradient - precision * points) @ laplace.axes * spread


class _Walkers:
    """Independent chains that move in step."""

    def __init__(self, laplace: Laplace, size: int, rng: np.random.Generator) -> None:
        self.laplace, self.rng = laplace, rng
        self.normal, self.log_scale = laplace.draw(size, rng)
        self.value, self.gradient = _log_posterior(laplace, self.normal, self.log_scale)
        self.widths = np.array([0.5, *[self.log_scale.std()] * 2])  #: of the three kinds of move
        self.path = _PATH
        self.leaps = np.zeros(size)  #: that each one has taken

    def walk(self, n_steps: int, adapt: bool) -> FloatArray:
        """(walker, step, 1 + axis): the log scale, and the coordinates."""
        states = []
        for _ in range(n_steps):
            accepted = np.mean([self._leap(), self._rescale(), self._stretch()], axis=1)
            if adapt:
                self.widths *= np.exp(accepted - [0.8, 0.45, 0.45])
                self.widths[0] = min(self.widths[0], _PATH / 2)
            coordinates = self.laplace.coordinates(self.normal, self.log_scale)
            states.append(np.c_[self.log_scale, coordinates])
        return np.stack(states, axis=1)

    def at_home(self) -> bool:
        """Whether the approximation's coordinates still suit the place that they have reached."""
        near = (self.normal**2).mean(axis=0).max() < 2 + 20 / len(self.normal)
        return bool(near and self.leaps.all())

    def recentre(self) -> None:
        """Fit the approximation to where they are. Those that got stuck join the others."""
        regression, size = self.laplace.regression, len(self.value)
        points = self.laplace.coordinates(self.normal, self.log_scale) @ self.laplace.axes.T
        kept = np.resize(np.flatnonzero(self.leaps >= np.median(self.leaps) / 2), size)
        points, self.log_scale, self.leaps = points[kept], self.log_scale[kept], np.zeros(size)
        self.laplace = laplace = Laplace.around(regression, points)
        self.normal = laplace.normal(np.linalg.solve(laplace.axes, points.T).T, self.log_scale)
        self.value, self.gradient = _log_posterior(laplace, self.normal, self.log_scale)
        self.path = _PATH * max(float(self.normal.std(axis=0).max()) / 1.3, 1)

    def _leap(self) -> BoolArray:
        """A Hamiltonian step, with the scale held."""
        size, n_leaps = len(self.value), min(int(np.ceil(self.path / self.widths[0])), _MOST_LEAPS)
        step = self.widths[0] * self.rng.uniform(0.1, 1.5, (size, 1))
        start = self.rng.standard_normal(self.normal.shape)
        normal, momentum, gradient = self.normal, start, self.gradient
        for leap in range(1, n_leaps + 1):
            momentum = momentum + step / 2 * gradient
            normal = normal + step * momentum
            value, gradient = _log_posterior(self.laplace, normal, self.log_scale, leap == n_leaps)
            momentum = momentum + step / 2 * gradient
        energy = (start**2 - momentum**2).sum(axis=1) / 2
        taken = self._accept(normal, self.log_scale, (value, gradient), energy)
        self.leaps += taken
        return taken

    def _rescale(self) -> BoolArray:
        """Another scale, with the coefficients where the approximation would move them."""
        log_scale = self.log_scale + self.widths[1] * self.rng.standard_normal(len(self.value))
        found = _log_posterior(self.laplace, self.normal, log_scale)
        return self._accept(self.normal, log_scale, found, np.zeros(1))

    def _stretch(self) -> BoolArray:
        """The scale and all coefficients grow together, as separated classes allow."""
        laplace, change = self.laplace, self.widths[2] * self.rng.standard_normal(len(self.value))
        log_scale = self.log_scale + change
        stretched = laplace.coordinates(self.normal, self.log_scale) * np.exp(change)[:, None]
        normal = laplace.normal(stretched, log_scale)
        spreads = laplace.given(self.log_scale)[1] / laplace.given(log_scale)[1]
        volume = (np.log(spreads) + change[:, None]).sum(axis=1)
        return self._accept(normal, log_scale, _log_posterior(laplace, normal, log_scale), volume)

    def _accept(
        self,
        normal: FloatArray,
        log_scale: FloatArray,
        found: tuple[FloatArray, FloatArray],
        correction: FloatArray,
    ) -> BoolArray:
        taken = self.rng.standard_exponential(len(self.value)) > self.value - found[0] - correction
        self.normal[taken], self.log_scale[taken] = normal[taken], log_scale[taken]
        self.value[taken], self.gradient[taken] = found[0][taken], found[1][taken]
        return taken


def _drifted(change: FloatArray) -> bool:
    return bool(abs(change.mean()) > 1.5 * change.std() / np.sqrt(len(change)))


def _diagnose(paths: FloatArray) -> Diagnostics:
    """From (walker, step, quantity). Walkers are short and independent, so R-hat sets their early
    steps against their late ones, and the ESS comes from the spread of their means."""
    variance, half = paths.var(axis=(0, 1)), paths.shape[1] // 2
    change = paths[:, half:].mean(axis=1) - paths[:, :half].mean(axis=1)
    drift = np.maximum(change.mean(axis=0) ** 2 - 9 * change.var(axis=0) / len(paths), 0)
    ess = len(paths) * variance / paths.mean(axis=1).var(axis=0, ddof=1)
    r_hat = np.sqrt(1 + (drift / 2 / variance).max())
    return Diagnostics(0, float(r_hat), float(ess.min()), "Hamiltonian")
