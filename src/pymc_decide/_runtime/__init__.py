"""Threads, progress bars and memory checks for long jobs."""
