"""Searching, exporting, reviewing and replaying logged decisions."""
