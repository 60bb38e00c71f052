"""The job model: definitions, arguments, retries, limits, outcomes and states. It reads no clock and does no I/O."""
