"""The benchmarks as registered metrics."""
