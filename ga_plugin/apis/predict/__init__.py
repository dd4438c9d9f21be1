"""Run a model on image and video files, and save the results."""
