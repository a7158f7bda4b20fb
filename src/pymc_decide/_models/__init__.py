"""The classifiers, and what several of them use."""
