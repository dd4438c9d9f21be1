"""Second stages and RoI extractors."""
