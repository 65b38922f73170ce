"""Measures of a model and of a population, as pure functions of arrays."""
