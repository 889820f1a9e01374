"""Explain a bug by the simplest change to the NumPy reference that gives its numbers."""
