"""Gaussian class models: their data, priors, posteriors, graphs and files."""
