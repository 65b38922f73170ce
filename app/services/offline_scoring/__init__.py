"""Scoring files and data frames, without logging decisions."""
