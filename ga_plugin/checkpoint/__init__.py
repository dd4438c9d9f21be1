"""Read and write checkpoints, and compare them with a config."""
