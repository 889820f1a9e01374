"""Copied by `backproof init`, which fills in only the workflow."""
