"""Exporting, erasing and purging personal data."""
