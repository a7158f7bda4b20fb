"""Saved models. docs/saving.md states the format; a change to it needs a new version."""
