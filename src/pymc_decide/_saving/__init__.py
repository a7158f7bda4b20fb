"""The saved file, its migrations, and settings and priors as text."""
