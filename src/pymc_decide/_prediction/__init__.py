"""The joint between models and decisions."""
