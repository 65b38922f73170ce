"""Files in, loans and applications out: reading, inferring fields, guarding against leaks, writing."""
