import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import pymc_decide as pdc
from pymc_decide import plots
from tests.simulation import classes

X, y = classes(labels=["$x_$", "_a"])
X = X.rename(columns={"x0": "$y_$"})
MODEL = pdc.BayesianDiscriminant(draws=50, random_state=0).fit(X, y)
P, ON = MODEL.classify(X), {"positive": "_a", "draws": 100}
BOTH = {"$x_$": MODEL.plug_in().classify(X), "_a": P}
RESULTS = {
    "roc": lambda: {name: pdc.roc(one, y, **ON) for name, one in BOTH.items()},
    "auc": lambda: pdc.compare(BOTH, y, **ON),
    "risks": lambda: pdc.decide(P),
    "confusion": lambda: pdc.evaluate(P, y),
    "calibration": lambda: pdc.evaluate(P, y, positive="$x_$"),
    "cost_curve": lambda: pdc.cost_curve(BOTH, y, **ON),
    "decision_curve": lambda: pdc.decision_curve(BOTH, y, **ON),
    "comparison": lambda: pdc.compare(BOTH, y, **ON),
    "cut_points": lambda: pdc.cut_points(pdc.BayesianDiscriminant().fit(X[["$y_$"]], y)),
    "decision_regions": lambda: pdc.decision_regions(MODEL, features=["$y_$", "x1"], resolution=20),
    "learning_curve": lambda: pdc.learning_curve(MODEL, X, y, sizes=[6, 30], repeats=3),
}
BANDED = set(RESULTS) - {"confusion", "comparison", "cut_points"}


@pytest.mark.parametrize("name", [name.removeprefix("plot_") for name in plots.__all__])
def test_each_plot_uses_the_callers_axes_keeps_text_and_explains_its_band(name):
    figure = Figure()
    ax = figure.subplots()
    assert getattr(plots, f"plot_{name}")(RESULTS[name](), ax=ax) is ax
    figure.savefig(io.BytesIO())  # as a formula, $x_$ would raise here
    shown = " ".join(text.get_text() for text in figure.findobj(Text))
    assert ("plug-in undefined" if name == "learning_curve" else "$x_$") in shown
    assert ("95%" in shown) or name not in BANDED
    with pytest.raises(TypeError, match="takes the result of"):
        getattr(plots, f"plot_{name}")(P, ax=ax)


def test_a_second_curve_joins_the_legend_in_another_line_style():
    ax, curve = Figure().subplots(), pdc.roc(P, y, **ON)
    plots.plot_roc({"_a": curve}, ax=ax)
    plots.plot_roc(curve, ax=ax, points=pdc.operating_points(P, y, **ON))
    legend = ax.get_legend()
    assert [text.get_text()[:3] for text in legend.get_texts()] == ["_a:", "AUC", "you"]
    assert len({line.get_linestyle() for line in legend.legend_handles[:2]}) == 2
    assert_allclose(ax.lines[3].get_ydata(), np.r_[0, curve["tpr"]])
