"""One entry point for each command, and `Detector`."""
