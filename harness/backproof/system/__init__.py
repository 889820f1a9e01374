"""Errors, files, processes and text: what has nothing to do with training."""
