"""NUTS, diagnostics, and all that differs between the lines of PyMC."""
