"""Stored schedules: loading, firing, run outcomes, reconciliation with code, and operator changes."""
