"""Training a product and registering its model versions."""
