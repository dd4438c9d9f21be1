"""Parameter groups and mixed precision."""
