"""Importing and exporting model versions."""
