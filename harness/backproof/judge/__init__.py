"""Compare what a backend gave with a golden."""
