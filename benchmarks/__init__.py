"""Benchmarks and reliability runs: `python -m benchmarks --help`."""
