"""Editing a policy as tables, while its TOML keeps its comments and the keys that no table shows."""
