"""Bugs planted in a PyTorch backend, written without sight of the catalogue's code.

A bug replaces some of the small functions in `parts.CORRECT`. Keep this package independent: take
a bug from its explanation, and never from `backproof.faults` or the NumPy backend.
"""
