"""Discriminant analysis: normal classes for the numeric columns, times the categorical ones."""
