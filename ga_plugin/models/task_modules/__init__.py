"""Anchor generators and assigners."""
