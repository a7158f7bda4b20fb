"""A user's own PyMC or Bambi model."""
