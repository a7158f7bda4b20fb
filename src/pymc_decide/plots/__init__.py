"""Draw finished results. Each function takes ``ax=None``, and returns its axes."""

from pymc_decide.plots._cases import plot_comparison, plot_risks
from pymc_decide.plots._curves import plot_cost_curve, plot_decision_curve, plot_learning_curve
from pymc_decide.plots._regions import plot_cut_points, plot_decision_regions
from pymc_decide.plots._roc import plot_auc, plot_roc
from pymc_decide.plots._scores import plot_calibration, plot_confusion

__all__ = [
    "plot_auc",
    "plot_calibration",
    "plot_comparison",
    "plot_confusion",
    "plot_cost_curve",
    "plot_cut_points",
    "plot_decision_curve",
    "plot_decision_regions",
    "plot_learning_curve",
    "plot_risks",
    "plot_roc",
]
