"""What the package leaves alone, and what it refuses to start."""

import io
import logging
import pickle
import subprocess
import sys
import threading
import time
import warnings
from functools import partial

import matplotlib
import numpy as np
import pytest
import rich.console
import threadpoolctl

import pymc_decide as pdc
from pymc_decide import _runtime
from tests.simulation import classes, with_gaps


def python(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, pymc_decide; print(*sys.modules)").split()
    assert not {"pymc", "pytensor", "matplotlib", "arviz", "numba", "jinja2"} & set(loaded)


def test_neither_inputs_nor_global_state_change(triage):
    def state():
        pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        seed = pickle.dumps(np.random.get_state())  # noqa: NPY002
        root = logging.getLogger()
        return (
            pools,
            seed,
            dict(matplotlib.rcParams),
            np.geterr(),
            root.level,
            [*root.handlers],
            [*warnings.filters],
        )

    def study(X, y):
        model = pdc.BayesianDiscriminant("diagonal", draws=50).fit(X, y)
        pdc.report(model, X + 0.1, y, triage, positive="b", draws=50)
        pdc.decide(pdc.validate(model, X, y, repeats=1), ci_prob=None)

    X, y = classes(2000)
    X = with_gaps(X).to_numpy()
    X.flags.writeable = y.flags.writeable = False
    study(X[::50], y[::50])  # what imports do is not ours
    before = state()
    study(X, y)
    assert state() == before


@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is Linux's.")
@pytest.mark.slow
def test_the_stated_limits_hold_under_a_memory_cap():
    output = python("""
import resource, warnings, numpy as np, pymc_decide as pdc
resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (300,) * 2)
warnings.simplefilter("ignore", pdc.ModelWarning)
rng = np.random.default_rng(0)
for n_labels, d in ((1000, 10), (2, 2000)):
    y = np.arange(n_labels * 30) % n_labels
    X = rng.normal(size=(len(y), d)) + 5 * rng.normal(size=(n_labels, d))[y]
    for covariance in ("diagonal", "shared", "full"):
        model = pdc.BayesianDiscriminant(covariance).fit(X, y)
        print((pdc.decide(model.classify(X[:50]), ci_prob=None)["decision"] == y[:50]).all().item())
for request in (lambda: model.idata_, lambda: model.set_params(sampler="nuts").fit(X, y)):
    try:
        request()
    except ValueError as error:
        print(error)
""").splitlines()
    assert output[:6] == ["True"] * 6
    assert "GB of memory" in output[6]
    assert "too large for NUTS: 2,000 features" in output[7]


def test_a_long_job_shows_a_bar_and_stops_on_an_interrupt(monkeypatch):
    screen, started = io.StringIO(), []
    terminal = partial(
        rich.console.Console, file=screen, force_terminal=True, force_interactive=True, _environ={}
    )
    monkeypatch.setattr(rich.console, "Console", terminal)
    monkeypatch.setattr(_runtime, "PATIENCE_SECONDS", 0)

    def work(item):
        started.append(item)
        if item == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(_runtime, "thread_limit", lambda: 2)
    with pytest.raises(KeyboardInterrupt):
        _runtime.for_each(work, range(1000), "Counting")
    assert "Counting" in screen.getvalue()
    assert len(started) < 50


def test_reprs_are_short_and_say_what_it_is(fitted, triage):
    assert (
        repr(fitted.classify(classes()[0])) == "<Prediction: 60 rows; labels 'a', 'b'; 1,000 draws>"
    )
    assert "3 features" in repr(fitted.plug_in())
    assert "refer" in repr(triage)


def test_a_long_job_says_so_where_there_is_no_terminal(monkeypatch, capsys):
    monkeypatch.setattr(_runtime, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(_runtime, "_LOG_PATIENCE_SECONDS", 0)
    _runtime.for_each(time.sleep, [0.02] * 10, "Waiting", threads=False)
    assert capsys.readouterr().err == "Waiting: this takes a while.\n"


def test_thread_limits_are_obeyed(monkeypatch):
    def threads():
        return set(_runtime.gather(lambda _: threading.get_ident(), range(50), "Counting"))

    with threadpoolctl.threadpool_limits(1):
        assert threads() == {threading.get_ident()}
    with threadpoolctl.threadpool_limits(2):
        monkeypatch.setattr(_runtime, "_cores", lambda: 2)
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        assert threading.get_ident() not in threads()
        monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as joblib does in its workers
        assert threads() == {threading.get_ident()}


def test_a_kernel_runs_where_numba_has_no_folder_for_its_cache():
    from pymc_decide._kernels.jit import kernel

    names = {}
    exec("def double(x): return 2 * x", names)  # it has no file, and so no place for a cache
    assert kernel(names["double"])(21) == 42


def test_absurd_sizes_are_refused_by_name(fitted):
    X, y = classes(seed=1)
    with pytest.raises(ValueError, match="draws=10,000,000,000"):
        pdc.evaluate(fitted.classify(X), y, draws=10**10)
    with pytest.raises(ValueError, match="resolution=1,000,000"):
        pdc.decision_regions(fitted, features=["x0", "x1"], resolution=10**6)
