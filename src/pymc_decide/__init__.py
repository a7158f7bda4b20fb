"""From a PyMC posterior to a decision."""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from pymc_decide import priors
from pymc_decide._analysis.checks import predictive_check
from pymc_decide._analysis.covariances import compare_covariances, covariance_difference
from pymc_decide._analysis.explain import explain
from pymc_decide._analysis.implied.risk import implied_risk
from pymc_decide._analysis.implied.roc import implied_roc
from pymc_decide._analysis.learning import learning_curve
from pymc_decide._analysis.measuring import value_of_measuring
from pymc_decide._analysis.prevalence import estimate_prevalence
from pymc_decide._analysis.regions import cut_points, decision_regions
from pymc_decide._analysis.sensitivity import prior_sensitivity
from pymc_decide._analysis.validation import validate
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss
from pymc_decide._decision.threshold import threshold
from pymc_decide._estimators.discriminant import BayesianDiscriminant
from pymc_decide._estimators.gaussian_classes import GaussianClasses
from pymc_decide._estimators.loading import load
from pymc_decide._estimators.logistic import BayesianLogistic
from pymc_decide._estimators.stack import Stack
from pymc_decide._evaluation.compare import compare
from pymc_decide._evaluation.cost_curves import cost_curve, decision_curve
from pymc_decide._evaluation.evaluate import evaluate
from pymc_decide._evaluation.operating import operating_points
from pymc_decide._evaluation.roc import roc
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._reporting.report import Report, report
from pymc_decide._reporting.summary import summary
from pymc_decide._warnings import DataWarning, DecideWarning, ModelWarning, SamplingWarning

__version__ = _version("pymc-decide")
__all__ = [
    "BayesianDiscriminant",
    "BayesianLogistic",
    "DataWarning",
    "DecideWarning",
    "GaussianClasses",
    "Loss",
    "ModelWarning",
    "Prediction",
    "Report",
    "SamplingWarning",
    "Stack",
    "compare",
    "compare_covariances",
    "cost_curve",
    "covariance_difference",
    "cut_points",
    "decide",
    "decision_curve",
    "decision_regions",
    "estimate_prevalence",
    "evaluate",
    "explain",
    "implied_risk",
    "implied_roc",
    "learning_curve",
    "load",
    "operating_points",
    "predictive_check",
    "prior_sensitivity",
    "priors",
    "report",
    "roc",
    "summary",
    "threshold",
    "validate",
    "value_of_measuring",
]


def __getattr__(name: str) -> _ModuleType:
    if name == "plots":  # it loads matplotlib
        return _import_module("pymc_decide.plots")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
