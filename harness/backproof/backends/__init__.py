"""The backend interface, its registry, and the backends that ship with the harness."""
