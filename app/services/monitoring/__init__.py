"""Drift, fairness and performance of a product's decisions."""
