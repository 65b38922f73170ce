"""Fit, calibrate and compare models. This package has no database access."""
