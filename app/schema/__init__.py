"""Field definitions and the one normaliser behind training, files, the API and the console."""
