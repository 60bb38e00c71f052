"""Dependency injection: `Depends`, providers, services and scopes."""
