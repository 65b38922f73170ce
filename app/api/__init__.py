"""The HTTP API: each endpoint is one service call."""
