"""What a backend is, how it is found, and how a case is walked on it."""
