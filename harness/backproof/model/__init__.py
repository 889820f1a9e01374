"""The case model: what a case is, and which tensors each of its steps computes."""
