"""Products, their model versions and their policies."""
