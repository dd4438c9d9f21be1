"""Discover and read each annotation format."""
