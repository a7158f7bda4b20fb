"""The report, and short tables of any result."""
