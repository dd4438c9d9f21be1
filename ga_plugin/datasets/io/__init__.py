"""Image and video decoding and encoding."""
