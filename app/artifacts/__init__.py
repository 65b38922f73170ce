"""Stored models: their file format and each host's cache."""
