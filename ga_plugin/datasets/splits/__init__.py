"""Declared splits, and the automatic split."""
