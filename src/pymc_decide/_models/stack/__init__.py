"""A weighted pool of several models."""
