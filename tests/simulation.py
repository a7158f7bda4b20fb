"""Data with a known truth, made with scipy alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

from pymc_decide import priors

STRUCTURES = ["full", "shared", "diagonal"]
D = [[-1], [0], [1], [1], [2], [3]], list("aaabbb")


def classes(n=30, d=3, labels=("a", "b"), seed=0):
    """`n` rows of each label, with correlated features in unlike units."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(d) + 0.3 * np.tri(d, k=-1)
    parts = [
        (rng.normal(size=(n, d)) * (1 + 0.3 * k) + np.roll([1.5 * k, *[0] * (d - 1)], k)) @ mixing.T
        for k in range(len(labels))
    ]
    values = np.vstack(parts) * 10.0 ** (np.arange(d) % 3) + 5
    return pd.DataFrame(values, columns=[f"x{j}" for j in range(d)]), np.repeat(labels, n)


def with_gaps(X, share=0.15, seed=0):
    return X.mask(np.random.default_rng(seed).random(X.shape) < share)


def mixed(n=40, labels=("a", "b"), seed=0):
    """Two skewed measurements, and two text columns of which only "ward" says anything."""
    (X, y), rng = classes(n, 2, labels, seed), np.random.default_rng([seed, 1])
    shares = {label: np.roll([0.6, 0.3, 0.1], k) for k, label in enumerate(labels)}
    ward = [str(rng.choice(["east", "north", "west"], p=shares[label])) for label in y]
    return X.assign(x0=np.exp(X["x0"] - 5), ward=ward, sex=rng.choice(["f", "m"], len(y))), y


@dataclass
class World:
    """Two classes whose parameters are drawn from `prior`."""

    prior: priors.Conjugate
    densities: list
    shares: np.ndarray
    rng: np.random.Generator

    CONCENTRATION = 20.0

    @classmethod
    def draw(cls, covariance, d, rng, likelihood="normal"):
        # As features are added the classes move closer in each, so the task stays as hard.
        mean_strength, cov_strength = 1.0 * d, 0.4 * d * d + 2
        wishart = stats.invwishart(cov_strength + d + 1, cov_strength * np.eye(d))
        covs = [np.atleast_2d(wishart.rvs(random_state=rng)) for _ in range(2)]
        covs = [covs[0]] * 2 if covariance == "shared" else covs
        means = [rng.multivariate_normal(np.zeros(d), cov / mean_strength) for cov in covs]
        prior = priors.Conjugate(
            mean=0, mean_strength=mean_strength, cov=1, cov_strength=cov_strength
        )
        densities = [stats.multivariate_normal(*pair) for pair in zip(means, covs, strict=True)]
        if likelihood == "student":
            dof = 2 + rng.gamma(2, 10)
            densities = [stats.multivariate_t(one.mean, one.cov, dof) for one in densities]
        return cls(prior, densities, rng.dirichlet([cls.CONCENTRATION] * 2), rng)

    def rows(self, n):
        counts = self.rng.multinomial(n, self.shares)
        parts = [
            one.rvs(count, random_state=self.rng).reshape(count, one.dim)
            for one, count in zip(self.densities, counts, strict=True)
        ]
        return np.vstack(parts), np.repeat([0, 1], counts)

    def probability(self, X):
        """A NaN is marginalised."""
        if np.isnan(X).any():
            logs = np.array([[marginal(one, row) for one in self.densities] for row in X])
        else:
            logs = np.column_stack([one.logpdf(X) for one in self.densities])
        return softmax(logs + np.log(self.shares), axis=1)


def marginal(density, row):
    if not (seen := ~np.isnan(row)).any():
        return 0.0
    if hasattr(density, "df"):
        shape = density.shape[np.ix_(seen, seen)]
        return stats.multivariate_t.logpdf(row[seen], density.loc[seen], shape, density.df)
    cov = density.cov[np.ix_(seen, seen)]
    return stats.multivariate_normal.logpdf(row[seen], density.mean[seen], cov)


def at_its_average(prior):
    """A fitted prior, less its doubt about what it learned."""
    names = ("mean", "mean_strength", "cov", "cov_strength")
    return priors.Conjugate(**{name: getattr(prior, name) for name in names})


def spectra(n_rows, noise=0.002, width=100, seed=0):
    """Absorbances with a baseline, a slope and six broad bands. The label moves two weak bands."""
    rng = np.random.default_rng([n_rows, seed])
    y = np.arange(n_rows) % 2
    channels = np.linspace(0, 1, width)
    centres = np.array([0.1, 0.25, 0.42, 0.5, 0.7, 0.85])
    bands = np.exp(-(((channels - centres[:, None]) / 0.08) ** 2) / 2)
    amounts = rng.normal(size=(n_rows, 6)) + np.outer(y, [0, 0, 2.2, 0, -1.2, 0])
    amounts *= [0.3, 0.2, 0.03, 0.1, 0.02, 0.1]
    baseline = rng.normal(3, 0.5, (n_rows, 1)) + rng.normal(0, 0.2, (n_rows, 1)) * channels
    return baseline + amounts @ bands + rng.normal(0, noise, (n_rows, width)), y
