"""Multinomial logistic regression.

`estimator` is the public class, and `fit` leads from training rows to draws. That takes the
`prior`, and either the compiled `sampler` or the PyMC `graph`. `posterior` applies the draws to new
rows, and `describe` words the fit for a report.

`unshrunk` has the second estimate, of the odds ratios to report. It takes the penalised likelihood
from `jeffreys` and its `profiles`, and allows for priors in `stated_ratios` and for groups in
`grouped_ratios`.
"""
