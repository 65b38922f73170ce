"""Scoring requests in batches, and committing each decision before its response."""
