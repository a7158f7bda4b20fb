"""A Gaussian process for the log odds, on basis functions.

`estimator` is the public class, and `fit` leads from training rows to draws. `basis` has the
functions and their prior. By default `relevance` finds the hyperparameters, and `sites`
approximates the likelihood; `graph` is the same model for NUTS. `posterior` applies the draws to
new rows, and `describe` words the fit for a report.
"""
