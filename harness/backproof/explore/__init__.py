"""Search for bugs beyond the recorded cases. docs/explore.md describes the method."""
