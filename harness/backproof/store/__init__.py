"""Golden files, and folders of them."""
