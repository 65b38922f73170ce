"""The sections of the model report."""
