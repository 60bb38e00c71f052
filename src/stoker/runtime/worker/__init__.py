"""The claim loop: claims jobs, runs them in a bounded pool of slots, and records their outcomes."""
