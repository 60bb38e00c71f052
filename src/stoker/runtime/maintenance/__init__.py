"""A worker's background threads. None of them can delay the claim loop."""
