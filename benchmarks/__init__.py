"""Benchmarks, one for each module that `__main__` lists. docs/performance.md has their results."""
