"""From a PyMC posterior to a decision."""

from pymc_decide import priors
from pymc_decide._decision.decide import decide
from pymc_decide._decision.loss import Loss
from pymc_decide._decision.threshold import threshold
from pymc_decide._evaluation.compare import compare
from pymc_decide._evaluation.cost_curves import cost_curve, decision_curve
from pymc_decide._evaluation.evaluate import evaluate
from pymc_decide._evaluation.operating import operating_points
from pymc_decide._evaluation.roc import roc
from pymc_decide._models.estimator import BayesianDiscriminant, load
from pymc_decide._models.gaussian_classes import GaussianClasses
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._warnings import DataWarning, DecideWarning, ModelWarning, SamplingWarning
