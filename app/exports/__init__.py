"""A points card as SQL and as PMML."""
