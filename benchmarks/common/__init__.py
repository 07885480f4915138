"""What the benchmarks share: data, a clock, a cache and tables."""
