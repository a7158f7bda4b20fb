"""Sums over training rows, and what can be learned from those for any model."""
