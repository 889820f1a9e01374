"""Baselines: the results that a backend is known to give, and the gate that holds it to them."""
