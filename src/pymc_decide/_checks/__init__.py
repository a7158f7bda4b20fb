"""Every guess at a user's mistake, the recognition of training rows, and what a file gives away."""
