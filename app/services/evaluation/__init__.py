"""Gates, backtests, shadow scoring and promotion."""
