"""Fitted models as NumPy arrays, so that scoring imports no training library."""
