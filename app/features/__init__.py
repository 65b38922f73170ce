"""Feature engineering: from normalised values to cells, bins, weights of evidence (WoE) and model inputs."""
