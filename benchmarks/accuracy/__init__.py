"""What the benchmarks on Cora and CiteSeer share: the splits, the methods and their scores."""
