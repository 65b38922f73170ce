"""One module per model family, and the numerical routines that they share."""
