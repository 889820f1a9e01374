"""Replay cases on a backend, by default in worker processes that may die."""
