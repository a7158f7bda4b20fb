"""The scikit-learn faces of the families, their refits and their files."""
