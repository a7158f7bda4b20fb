"""Losses, and the actions of least risk."""
