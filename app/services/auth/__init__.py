"""API keys, single sign-on, permissions and console sessions."""
