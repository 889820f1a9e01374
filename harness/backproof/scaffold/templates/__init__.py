"""Copied as they are by `backproof init`."""
