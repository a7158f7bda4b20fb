"""The joint between models and decisions: models give a `Prediction`, and decisions read it."""
