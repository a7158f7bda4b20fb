"""Fit, decide and score more data than two Dask workers may hold.

python -m tests.benchmarks.cluster
"""

import time

import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster
from scipy.stats import norm

from pymc_decide import BayesianDiscriminant, decide, evaluate

ROWS, FEATURES, CHUNK, LIMIT = 6_000_000, 100, 50_000, 1e9


def main():
    """Unit normals, two deviations apart in one feature, have a known least error."""
    y = da.arange(ROWS, chunks=CHUNK) % 2
    noise = da.random.default_rng(0).standard_normal((ROWS, FEATURES), chunks=(CHUNK, -1))
    X = xr.DataArray(noise + 2 * y[:, None] * np.eye(FEATURES)[0], dims=["obs", "feature"])
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, memory_limit=LIMIT, **options) as cluster, Client(cluster):
        print(f"{X.nbytes / 1e9:.1f} GB of features; two workers of {LIMIT / 1e9:.0f} GB each")
        start = time.perf_counter()
        model = BayesianDiscriminant("shared").fit(X, y)
        print(f"fit: {time.perf_counter() - start:.0f} s")
        prediction = model.classify(X)
        wrong = float((decide(prediction, ci_prob=None)["decision"] != y).mean().compute())
        scored = evaluate(prediction, y)["error_rate"].item()
        print(f"error: decide {wrong:.4f}, evaluate {scored:.4f}, theory {norm.cdf(-1):.4f}")
        print(f"in all: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
