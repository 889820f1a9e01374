"""The NumPy reference, and the adapters for other frameworks."""
