"""The runner and its loops."""
