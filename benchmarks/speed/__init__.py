"""Timings of every path beside its peers: `python -m benchmarks.speed --help`."""
