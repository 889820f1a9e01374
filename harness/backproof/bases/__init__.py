"""What `backproof.torch.Backend` and `backproof.jax.Backend` share. It imports no framework."""
