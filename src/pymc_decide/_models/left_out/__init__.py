"""Predictions for the training rows, each left out, without refits.

The scorers here take rows whose last column is the label's code.
"""
