"""Check a user's kernel against their reference, in any framework. See docs/functions.md."""
