"""What all fits share: the prepared rows, the effort, the folds and the diagnostics."""
