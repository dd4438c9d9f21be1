"""Latency and memory benchmarks of the heads, detectors and operators."""
