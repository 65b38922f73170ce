"""Approval ratios by protected group, and the proxy scan."""
