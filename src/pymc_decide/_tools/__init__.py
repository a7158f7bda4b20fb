"""Questions put to a model: validation, implied curves, explanations, regions and checks."""
