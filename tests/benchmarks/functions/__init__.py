"""Right and wrong kernels for ops outside the catalogue, and four ways to judge them."""
