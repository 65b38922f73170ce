"""Reading a points card from a table, and building the model that scores it."""
