"""Arrays, dtypes, and the names and roles of a case's tensors."""
