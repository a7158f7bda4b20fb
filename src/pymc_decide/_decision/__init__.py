"""Losses, and the actions of least risk. An action's risk is its posterior expected cost."""
