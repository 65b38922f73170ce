"""The scoring path's pipelined connection, which commits batches of decisions."""
