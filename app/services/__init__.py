"""One module per use case. Services own the transactions."""
