"""Missing values that are evidence about the label."""
