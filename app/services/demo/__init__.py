"""The demo product and its simulated history."""
