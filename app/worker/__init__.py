"""Runs queued jobs, each in a subprocess."""
