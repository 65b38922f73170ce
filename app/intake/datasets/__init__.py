"""Assembling and serializing training loans and application matrices."""
