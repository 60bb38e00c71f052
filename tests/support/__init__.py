"""Code that the tests, the chaos harness and the benchmarks share."""
