"""The large cases: their scripts, which each define `recipes()`, and their recorder."""
