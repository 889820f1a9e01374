"""Check a user's optimizer against their reference for it. It imports no framework."""
