"""A program that uses every public name of release 0.1, and a record of what it saw.

Run against that release, `python -m tests.release.program` writes the record.
"""

import inspect
import json
import warnings
from pathlib import Path

import numpy as np

import pymc_decide as pdc
from pymc_decide import plots, priors
from tests.simulation import STRUCTURES, classes, with_gaps

RECORD = Path(__file__).with_name("0.1.json")
LOSS = pdc.Loss({"keep": {"a": 0, "b": 5}, "act": {"a": 1, "b": 0}, "refer": 0.4})
STATED = priors.Conjugate(mean=[5, 5, 5], mean_strength=0.5, cov=[1, 100, 1e4], cov_strength=3)


def signatures():
    """Each public callable's parameters, with their kinds and defaults."""
    found = {}
    for module in (pdc, priors, plots):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value) and not issubclass(value, Warning):
                members = [m for m in dir(value) if not m.startswith("_")]
                found |= {f"{name}.{m}": getattr(value, m, None) for m in members}
            found[name] = value
    return {name: parameters(value) for name, value in found.items() if "_request" not in name}


def parameters(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Warning)):
        return []
    listed = inspect.signature(value).parameters.values()
    return [[one.name, one.kind.name, repr(one.default)] for one in listed]


def results():
    """Results under a stated prior, whose estimates have no reason to change."""
    (X, y), (new, truth), found = classes(), classes(seed=1), {}
    for structure in STRUCTURES:
        model = pdc.BayesianDiscriminant(structure, prior=STATED, draws=100, random_state=0)
        prediction = model.fit(X, y).classify(with_gaps(new), prevalence={"a": 0.7, "b": 0.3})
        found[f"decide {structure}"] = pdc.decide(prediction, LOSS)
        found[f"left out {structure}"] = pdc.decide(model.leave_one_out(X, y), LOSS)
    both = {"plug-in": model.plug_in().classify(new), "Bayes": model.classify(new)}
    options = {"positive": "b", "draws": 50}
    one = pdc.BayesianDiscriminant(prior=priors.Reference()).fit(X[["x1"]], y)
    two_way = pdc.Loss.binary(false_positive=1, false_negative=3, positive="b", negative="a")
    return found | {
        "evaluate": pdc.evaluate(prediction, truth, **options),
        "compare": pdc.compare(both, truth, LOSS, **options),
        "roc": pdc.roc(prediction, truth, fpr_range=(0, 0.2), **options),
        "operating_points": pdc.operating_points(prediction, truth, max_fpr=0.1, **options),
        "cost_curve": pdc.cost_curve(both, truth, **options),
        "decision_curve": pdc.decision_curve(both, truth, **options),
        "threshold": pdc.threshold(two_way, positive="b", prevalence={"a": 0.7, "b": 0.3}),
        "cut_points": pdc.cut_points(one, LOSS),
        "decision_regions": pdc.decision_regions(model, LOSS, features=["x0", "x1"], resolution=4),
        "implied_risk": pdc.implied_risk(model, draws=50),
        "implied_roc": pdc.implied_roc(model, **options),
        "predictive_check": pdc.predictive_check(model, new, truth, draws=50),
        "prior_sensitivity": pdc.prior_sensitivity(model, X, y, new, LOSS),
        "compare_covariances": pdc.compare_covariances(X, y, draws=50),
        "covariance_difference": pdc.covariance_difference(model),
        "learning_curve": pdc.learning_curve(model, X, y, sizes=[20], repeats=2),
        "prior_predictive": model.sample_prior_predictive(X, y, draws=5),
    }


ESTIMATES = {
    **{
        f"{kind} {s}": ["risk", "typicality"] for kind in ("decide", "left out") for s in STRUCTURES
    },
    "evaluate": ["confusion", "risk", "log_loss", "brier", "precision", "calibration_observed"],
    "compare": ["risk", "auc_diff", "log_loss", "flips"],
    "roc": ["auc", "partial_auc", "tpr"],
    "operating_points": ["threshold", "sensitivity", "precision"],
    "cost_curve": ["risk"],
    "decision_curve": ["net_benefit"],
    "threshold": ["likelihood_ratio"],
    "cut_points": ["cut"],
    "decision_regions": ["risk", "plug_in_risk"],
}


def observe():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pdc.DecideWarning)
        found = results()
        model = pdc.BayesianDiscriminant("full", draws=50, random_state=0).fit(*classes())
        page = pdc.report(model, *classes(seed=1), LOSS, positive="b", draws=50)
    return {
        "signatures": signatures(),
        "layouts": {
            name: {str(v): list(one[v].dims) for v in one.variables} for name, one in found.items()
        },
        "attributes": {name: sorted(one.attrs) for name, one in found.items()},
        "estimates": {
            f"{name}: {v}": np.ravel(found[name][v])[:24].tolist()
            for name, variables in ESTIMATES.items()
            for v in variables
        },
        "tables": {name: list(table.columns) for name, table in page.tables.items()},
        "learned": sorted(model.learned_),
    }


if __name__ == "__main__":
    RECORD.write_text(json.dumps(observe()))
