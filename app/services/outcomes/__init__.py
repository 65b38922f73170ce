"""Recording and reading loan outcomes."""
