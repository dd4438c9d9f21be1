"""Support code, with one subject in each module."""
