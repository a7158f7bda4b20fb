"""Questions about a Gaussian model itself, which a prediction alone cannot answer."""
