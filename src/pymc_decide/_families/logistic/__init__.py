"""Multinomial logistic regression, with the scale of its prior integrated out."""
