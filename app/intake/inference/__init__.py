"""Inferring column types, roles, the target and leakage."""
