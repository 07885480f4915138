"""What the benchmarks share: data, cases, a clock, a cache and tables."""
