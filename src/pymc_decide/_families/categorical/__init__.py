"""Categorical columns, which are independent of all others given the class."""
