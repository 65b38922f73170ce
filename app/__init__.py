"""Lendscore: self-hosted credit decisions."""
